// The gradients of attention, from scores that are computed again. It builds on attention.wgsl.

// For each query, the log-sum-exp beside the dot product of the result with its gradient.
fn attention_statistics(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let head = vec2u(row / p.queries / p.heads, row / p.queries % p.heads);
  let query = row % p.queries;
  var sum = 0.0;
  for (var feature = lane_of(thread); feature < columns_of(row); feature += p.lanes) {
    sum += load_y(head.x, head.y, query, feature) * load_dy(head.x, head.y, query, feature);
  }
  let total = row_sum(vec2f(sum, 0), thread).x;
  if (row < p.rows && lane_of(thread) == 0) {
    store_statistics(head.x, head.y, query, 0, load_log_sum_exp(head.x, head.y, query));
    store_statistics(head.x, head.y, query, 1, total);
  }
}

// Backward is two kernels, since without float atomics each result needs one owner. Where the keys'
// kernel keeps the scores' gradients, their product with the keys takes the place of this one.
fn attention_query_gradients(group: u32, thread: u32) {
  let head = head_of(group);
  let first = first_query(group);
  hold(0, QUERIES, head, first, thread);
  hold(1, GRADIENTS, head, first, thread);
  var statistics: array<vec2f, THREAD_ROWS>;
  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    statistics[i] = statistics_of(head, first + held_row(i, thread));
  }

  var sums: Features;
  var fetched = prefetch(VALUES, head, 0, thread);
  for (var first_key = 0u; first_key < end_of_keys(first); first_key += STREAMED) {
    stream(fetched, thread);
    fetched = prefetch(KEYS, head, first_key, thread);
    var gradients = products(1, thread);
    stream(fetched, thread);
    var scores = products(0, thread);
    for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
      let queries = vec4u(first + held_row(i, thread));
      for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
        let keys = first_key + streamed_rows(j, thread);
        let shares = exponentials(masked4(scores[i][j], head, queries, keys) - statistics[i].x);
        let centred = gradients[i][j] * kept(head, queries, keys) - statistics[i].y;
        set_weights(i, j, thread, shares * centred);
      }
    }
    fetched = prefetch(VALUES, head, first_key + STREAMED, thread);
    workgroupBarrier();
    add_weighted(&sums, thread);
  }

  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    let query = first + held_row(i, thread);
    if (query < p.queries) {
      for (var d = 0u; d < RESULT_QUADS; d++) { // unroll
        let feature = (d * COLUMN_THREADS + thread_column(thread)) * 4;
        put4_out(head.x, head.y, query, feature, sums[i][d] * p.scale);
      }
    }
  }
}

fn statistics_of(head: vec2u, query: u32) -> vec2f {
  let row = min(query, p.queries - 1);
  return vec2f(load_statistics(head.x, head.y, row, 0), load_statistics(head.x, head.y, row, 1));
}

fn attention_key_gradients(group: u32, thread: u32) {
  let head = head_of(group);
  let first = group / p.all_heads * HELD;
  hold(0, KEYS, head, first, thread);
  hold(1, VALUES, head, first, thread);

  var key_sums: Features;
  var value_sums: Features;
  let start = select(0, first / STREAMED * STREAMED, IS_CAUSAL);
  for (var first_row = start; first_row < p.queries; first_row += STREAMED) {
    let queries_tile = prefetch(QUERIES, head, first_row, thread);
    stream(queries_tile, thread);
    let gradients_tile = prefetch(GRADIENTS, head, first_row, thread);
    var shares = products(0, thread);
    var means: array<vec4f, SCORE_QUADS>;
    var factors: Scores;
    for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
      let queries = first_row + streamed_rows(j, thread);
      var log_sums: vec4f;
      for (var lane = 0u; lane < 4; lane++) { // unroll
        let statistics = statistics_of(head, queries[lane]);
        log_sums[lane] = statistics.x;
        means[j][lane] = statistics.y;
      }
      for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
        let keys = vec4u(first + held_row(i, thread));
        shares[i][j] = exponentials(masked4(shares[i][j], head, queries, keys) - log_sums);
        factors[i][j] = kept(head, queries, keys);
        set_weights(i, j, thread, shares[i][j] * factors[i][j]);
      }
    }

    stream(gradients_tile, thread);
    add_weighted(&value_sums, thread);
    let queries_again = prefetch(QUERIES, head, first_row, thread);
    var gradients = products(1, thread);
    workgroupBarrier();
    for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
      for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
        let quad = shares[i][j] * (gradients[i][j] * factors[i][j] - means[j]);
        set_weights(i, j, thread, quad);
        keep(head, first + held_row(i, thread), first_row + streamed_rows(j, thread), quad);
      }
    }
    stream(queries_again, thread);
    add_weighted(&key_sums, thread);
  }

  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    let key = first + held_row(i, thread);
    if (key < p.keys) {
      for (var d = 0u; d < RESULT_QUADS; d++) { // unroll
        let feature = (d * COLUMN_THREADS + thread_column(thread)) * 4;
        put4_out(head.x, head.y, key, feature, key_sums[i][d]);
        put4_dv(head.x, head.y, key, feature, value_sums[i][d]);
      }
    }
  }
}

// A head keeps a row for each key. A causal one leaves out the queries before the key's band.
fn kept_position(key: u32, query: u32) -> u32 {
  let skipped = select(0, key / KEPT_BAND * KEPT_BAND, IS_CAUSAL);
  let skipped_before = skipped * (skipped - KEPT_BAND) / 2 + (key - skipped) * skipped;
  return key * p.kept_row - skipped_before + query - skipped;
}

// `keep` is this or `forget`.
fn keep_score_gradients(head: vec2u, key: u32, queries: vec4u, gradients: vec4f) {
  for (var lane = 0u; lane < 4; lane++) { // unroll
    let query = queries[lane];
    // Each `&&` would be one more branch. Unrolled, those take SwiftShader minutes to compile.
    if ((key < p.keys) & (query < p.queries) & !(IS_CAUSAL & (key > query))) {
      let position = kept_position(key, query);
      store_score_gradients(head.x * p.heads + head.y, position, gradients[lane] * p.scale);
    }
  }
}

fn forget(head: vec2u, key: u32, queries: vec4u, gradients: vec4f) {}

fn kept_quad(head: u32, key: u32, query: u32) -> vec4f {
  return load4_score_gradients(head, kept_position(key, query));
}

// Attention that never stores the scores. Tensors are seen as (batch, head, row, feature).
//
// A workgroup holds HELD rows, and streams the other side past them STREAMED rows at a time.
// A thread has THREAD_ROWS of the held rows. For each, it has SCORE_QUADS quads of the scores and
// RESULT_QUADS quads of the result. attention_tiles.wgsl has the products themselves.

var<workgroup> row_values: array<array<f32, COLUMN_THREADS>, HELD>;

alias Scores = array<array<vec4f, SCORE_QUADS>, THREAD_ROWS>;
alias Features = array<array<vec4f, RESULT_QUADS>, THREAD_ROWS>;

const QUERIES = 0u;
const KEYS = 1u;
const VALUES = 2u;
const GRADIENTS = 3u;

// Zero past the last row and the last feature.
fn fetch(tensor: u32, head: vec2u, row: u32, quad: u32) -> vec4f {
  let rows = select(p.keys, p.queries, tensor == QUERIES || tensor == GRADIENTS);
  var value: vec4f;
  if (tensor == QUERIES) {
    value = load4_q(head.x, head.y, row, quad * 4) * p.scale;
  } else if (tensor == KEYS) {
    value = load4_k(head.x, head.y, row, quad * 4);
  } else if (tensor == VALUES) {
    value = load4_v(head.x, head.y, row, quad * 4);
  } else {
    value = load4_dy(head.x, head.y, row, quad * 4);
  }
  if (FEATURES != FEATURE_QUADS * 4) {
    value = select(vec4f(), value, quad * 4 + vec4u(0, 1, 2, 3) < vec4u(FEATURES));
  }
  return select(vec4f(), value, row < rows);
}

fn hold(tile: u32, tensor: u32, head: vec2u, first: u32, thread: u32) {
  for (var item = thread; item < HELD * FEATURE_QUADS; item += THREADS) {
    let row = item / FEATURE_QUADS;
    let quad = item % FEATURE_QUADS;
    set_held(tile, row, quad, fetch(tensor, head, first + row, quad));
  }
}

alias Fetched = array<vec4f, STREAM_ROUNDS>;

// Fetching is apart from storing, so that the loads can be in flight during other work.
fn prefetch(tensor: u32, head: vec2u, first: u32, thread: u32) -> Fetched {
  var values: Fetched;
  for (var turn = 0u; turn < STREAM_ROUNDS; turn++) { // unroll
    let item = turn * THREADS + thread % THREADS;
    values[turn] = fetch(tensor, head, first + item / FEATURE_QUADS, item % FEATURE_QUADS);
  }
  return values;
}

// Replaces the streamed tile, once every thread is done with the last one.
fn stream(fetched: Fetched, thread: u32) {
  var values = fetched;
  workgroupBarrier();
  for (var turn = 0u; turn < STREAM_ROUNDS; turn++) { // unroll
    let item = turn * THREADS + thread % THREADS;
    if (item < STREAMED * FEATURE_QUADS) {
      set_streamed(item / FEATURE_QUADS, item % FEATURE_QUADS, values[turn]);
    }
  }
  workgroupBarrier();
}

fn held_row(i: u32, thread: u32) -> u32 {
  return i * ROW_THREADS + thread_row(thread);
}

fn streamed_rows(j: u32, thread: u32) -> vec4u {
  return rows_of_quad(j * COLUMN_THREADS + thread_column(thread));
}

// The least that a mask adds without hiding its key, and so the least maximum of a row. HIDDEN lies
// so far below it that its weight is exactly zero.
const FAINTEST = -0x1p127f;

// The score after the masks: HIDDEN where the query may not see the key.
fn masked(score: f32, head: vec2u, query: u32, key: u32) -> f32 {
  var is_seen = key < p.keys && query < p.queries && !(IS_CAUSAL && key > query);
  var result = score;
  if (HAS_MASK && is_seen) {
    let mask = f32(load_mask(head.x, head.y, query, key));
    if (MASK_IS_BOOL) {
      is_seen = mask != 0;
    } else {
      result += select(select(mask, FAINTEST, mask < FAINTEST), HIDDEN, is_negative_infinity(mask));
    }
  }
  return select(HIDDEN, result, is_seen);
}

fn masked4(scores: vec4f, head: vec2u, queries: vec4u, keys: vec4u) -> vec4f {
  var result: vec4f;
  for (var lane = 0u; lane < 4; lane++) { // unroll
    result[lane] = masked(scores[lane], head, queries[lane], keys[lane]);
  }
  return result;
}

// What dropout multiplies the probabilities by.
fn kept(head: vec2u, queries: vec4u, keys: vec4u) -> vec4f {
  var result = vec4f(1);
  if (HAS_RANDOM_KEY) {
    let positions = ((head.x * p.heads + head.y) * p.queries + queries) * p.keys + keys;
    for (var lane = 0u; lane < 4; lane++) { // unroll
      let word = random_word(positions[lane], i32(load_random_key(0)), i32(load_random_key(1)));
      result[lane] = select(p.kept_scale, 0, unit_interval(word) < p.dropout);
    }
  }
  return result;
}

// Groups go through all heads before the next tile, so that the longest causal rows start first.
fn head_of(group: u32) -> vec2u {
  return vec2u(group % p.all_heads / p.heads, group % p.heads);
}

fn first_query(group: u32) -> u32 {
  return ((p.queries - 1) / HELD - group / p.all_heads) * HELD;
}

fn end_of_keys(first: u32) -> u32 {
  return select(p.keys, min(p.keys, first + HELD), IS_CAUSAL);
}

// The online softmax: each row's result is rescaled whenever its maximum grows.
fn attention(group: u32, thread: u32) {
  let head = head_of(group);
  let first = first_query(group);
  let x = thread_column(thread);
  hold(0, QUERIES, head, first, thread);

  var sums: Features;
  var maxima: array<f32, THREAD_ROWS>;
  var totals: array<f32, THREAD_ROWS>;
  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    maxima[i] = FAINTEST;
  }
  var fetched = prefetch(KEYS, head, 0, thread);
  for (var first_key = 0u; first_key < end_of_keys(first); first_key += STREAMED) {
    stream(fetched, thread);
    fetched = prefetch(VALUES, head, first_key, thread);
    var scores = products(0, thread);
    for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
      var best = vec4f(FAINTEST);
      for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
        let keys = first_key + streamed_rows(j, thread);
        scores[i][j] = masked4(scores[i][j], head, vec4u(first + held_row(i, thread)), keys);
        best = max(best, scores[i][j]);
      }
      row_values[held_row(i, thread)][x] = max(max(best.x, best.y), max(best.z, best.w));
    }
    workgroupBarrier();

    for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
      var maximum = maxima[i];
      for (var other = 0u; other < COLUMN_THREADS; other++) { // unroll
        maximum = max(maximum, row_values[held_row(i, thread)][other]);
      }
      let correction = exp(maxima[i] - maximum);
      maxima[i] = maximum;
      totals[i] *= correction;
      for (var d = 0u; d < RESULT_QUADS; d++) { // unroll
        sums[i][d] *= correction;
      }
      for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
        let shares = exponentials(scores[i][j] - maximum);
        totals[i] += (shares.x + shares.y) + (shares.z + shares.w);
        let keys = first_key + streamed_rows(j, thread);
        set_weights(i, j, thread, shares * kept(head, vec4u(first + held_row(i, thread)), keys));
      }
    }
    stream(fetched, thread);
    fetched = prefetch(KEYS, head, first_key + STREAMED, thread);
    add_weighted(&sums, thread);
  }

  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    row_values[held_row(i, thread)][x] = totals[i];
  }
  workgroupBarrier();
  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    let query = first + held_row(i, thread);
    var total = 0.0;
    for (var other = 0u; other < COLUMN_THREADS; other++) { // unroll
      total += row_values[held_row(i, thread)][other];
    }
    if (query < p.queries) {
      for (var d = 0u; d < RESULT_QUADS; d++) { // unroll
        put4_out(head.x, head.y, query, (d * COLUMN_THREADS + x) * 4, sums[i][d] * inverse_total(total));
      }
      if (x == 0) {
        store_log_sum_exp(head.x, head.y, query, log_total(maxima[i], total));
      }
    }
  }
}

// Software drivers turn exp(NaN) into a number.
fn exponentials(x: vec4f) -> vec4f {
  if (IS_SOFTWARE) {
    return vec4f(exponential(x.x), exponential(x.y), exponential(x.z), exponential(x.w));
  }
  return exp(x);
}

// A query that sees no key gives zeros, and in backward every probability of it is exp(HIDDEN - 0).
fn inverse_total(total: f32) -> f32 {
  return select(1 / total, 0, magnitude_bits(total) == 0);
}

fn log_total(maximum: f32, total: f32) -> f32 {
  return select(maximum + logarithm(total), 0, magnitude_bits(total) == 0);
}

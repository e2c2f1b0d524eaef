// Attention for a few queries, as in decoding: a workgroup has one query, and skips masked keys,
// so a mostly empty cache costs little. It builds on attention.wgsl.

const KEY_LANES = THREADS / FEATURE_QUADS;

var<workgroup> key_scores: array<f32, THREADS>;
var<workgroup> lane_sums: array<vec4f, THREADS>;
var<workgroup> lane_totals: array<vec2f, KEY_LANES>;

fn attention_decode(group: u32, thread: u32) {
  let head = head_of(group);
  let query = group / p.all_heads;
  let end = select(p.keys, min(p.keys, query + 1), IS_CAUSAL);
  let quad = thread % FEATURE_QUADS;
  let lane = thread / FEATURE_QUADS;

  var sum = vec4f();
  var maximum = FAINTEST;
  var total = 0.0;
  for (var first = 0u; first < end; first += THREADS) {
    // First each thread scores a key.
    var score = masked(0, head, query, first + thread);
    if (score != HIDDEN) {
      var partial = vec4f();
      for (var d = 0u; d < FEATURE_QUADS; d++) { // unroll
        partial = fma(fetch(QUERIES, head, query, d), fetch(KEYS, head, first + thread, d), partial);
      }
      score += (partial.x + partial.y) + (partial.z + partial.w);
    }
    workgroupBarrier();
    key_scores[thread] = score;
    workgroupBarrier();

    // Then each has a quad of features, and its own online softmax over every KEY_LANES-th key.
    for (var turn = 0u; turn < FEATURE_QUADS; turn += 4) {
      let keys = (turn + vec4u(0, 1, 2, 3)) * KEY_LANES + lane;
      let scores = vec4f(key_scores[keys.x], key_scores[keys.y], key_scores[keys.z], key_scores[keys.w]);
      let is_hidden = bitcast<vec4u>(scores) == bitcast<vec4u>(vec4f(HIDDEN));
      if (all(is_hidden)) {
        continue;
      }
      let grown = max(maximum, max(max(scores.x, scores.y), max(scores.z, scores.w)));
      let correction = exp(maximum - grown);
      let shares = exponentials(scores - grown);
      maximum = grown;
      total = total * correction + (shares.x + shares.y) + (shares.z + shares.w);
      sum *= correction;
      for (var i = 0u; i < 4; i++) { // unroll
        let value = fetch(VALUES, head, first + keys[i], quad);
        sum += select(value * shares[i], vec4f(), is_hidden[i]);
      }
    }
  }

  lane_sums[thread] = sum;
  if (quad == 0) {
    lane_totals[lane] = vec2f(maximum, total);
  }
  workgroupBarrier();
  if (lane != 0) {
    return;
  }
  for (var other = 1u; other < KEY_LANES; other++) {
    maximum = max(maximum, lane_totals[other].x);
  }
  sum = vec4f();
  total = 0.0;
  for (var other = 0u; other < KEY_LANES; other++) {
    let correction = exp(lane_totals[other].x - maximum);
    sum += lane_sums[other * FEATURE_QUADS + quad] * correction;
    total += lane_totals[other].y * correction;
  }
  put4_out(head.x, head.y, query, quad * 4, sum * inverse_total(total));
  if (thread == 0) {
    store_log_sum_exp(head.x, head.y, query, log_total(maximum, total));
  }
}

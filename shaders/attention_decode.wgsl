// Attention for a few queries, as in decoding: a workgroup has one query, and skips masked keys,
// so a mostly empty cache costs little. It builds on attention.wgsl.

var<workgroup> key_scores: array<f32, THREADS>;
var<workgroup> lane_sums: array<vec4f, THREADS>;
var<workgroup> lane_totals: array<vec2f, KEY_LANES>;

fn is_shown(score: f32) -> bool {
  return bitcast<u32>(score) != bitcast<u32>(HIDDEN);
}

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
    var grown = maximum;
    var sees_any = false;
    for (var turn = 0u; turn < FEATURE_QUADS; turn++) { // unroll
      grown = max(grown, key_scores[turn * KEY_LANES + lane]);
      sees_any |= is_shown(key_scores[turn * KEY_LANES + lane]);
    }
    if (sees_any) {
      let correction = exp(maximum - grown);
      maximum = grown;
      total *= correction;
      sum *= correction;
      // Without a branch between them, all the loads are in flight together.
      for (var turn = 0u; turn < FEATURE_QUADS; turn++) { // unroll
        let key = turn * KEY_LANES + lane;
        let counts = is_shown(key_scores[key]);
        let share = exponentials(vec4f(key_scores[key] - grown)).x;
        total += share;
        sum += select(vec4f(), fetch(VALUES, head, select(0, first + key, counts), quad) * share, counts);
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
  for (var other = 0u; other < KEY_LANES; other++) { // unroll
    maximum = max(maximum, lane_totals[other].x);
  }
  sum = vec4f();
  total = 0.0;
  for (var other = 0u; other < KEY_LANES; other++) { // unroll
    let correction = exp(lane_totals[other].x - maximum);
    sum += lane_sums[other * FEATURE_QUADS + quad] * correction;
    total += lane_totals[other].y * correction;
  }
  put4_out(head.x, head.y, query, quad * 4, sum * inverse_total(total));
  if (thread == 0) {
    store_log_sum_exp(head.x, head.y, query, log_total(maximum, total));
  }
}

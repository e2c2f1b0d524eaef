// Products with a thin output, as in decoding: `p.lanes` threads share each dot product.
// Both factors are seen as (batch, line, depth), and `finish` is as in matmul.wgsl.

fn within_depth(quad: vec4f, first: u32) -> vec4f {
  return select(vec4f(), quad, first + vec4u(0, 1, 2, 3) < vec4u(p.depth));
}

// The batch, row and column of a result.
fn place_of_result(position: u32) -> vec3u {
  return vec3u(position / p.columns / p.rows, position / p.columns % p.rows, position % p.columns);
}

fn lanes_total(quad: vec4f, thread: u32) -> f32 {
  return row_sum(vec2f(quad.x + quad.y + quad.z + quad.w, 0), thread).x;
}

fn finish_dot_product(position: u32, thread: u32, sum: vec4f) {
  let total = lanes_total(sum, thread);
  if (lane_of(thread) == 0 && position < p.count) {
    finish(position, total);
  }
}

fn matvec(group: u32, thread: u32) {
  let position = row_of(group, thread);
  let at = place_of_result(position);
  var sum = vec4f();
  for (var first = lane_of(thread) * 4; first < p.depth; first += p.lanes * 16) {
    // Four loads are in flight before the first is used.
    for (var i = 0u; i < 4; i++) { // unroll
      let depth = first + i * p.lanes * 4;
      let inside = select(first, depth, depth < p.depth);
      sum += within_depth(load4_left(at.x, at.y, inside) * load4_right(at.x, at.z, inside), depth);
    }
  }
  finish_dot_product(position, thread, sum);
}

// The left factor first goes through LayerNorm, or RMSNorm unless it CENTERS. A thread has TURNS
// quads, and starts all its loads before it waits for the statistics.
fn normalized_matvec(group: u32, thread: u32) {
  let position = row_of(group, thread);
  let at = place_of_result(position);
  var quads: array<mat4x4f, TURNS>;
  var sum = vec4f();
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let depth = (turn * p.lanes + lane_of(thread)) * 4;
    let inside = select(0, depth, depth < p.depth);
    let weight = select(vec4f(1), load4_weight(inside), HAS_WEIGHT);
    quads[turn] = mat4x4f(load4_left(0, at.y, inside), load4_right(0, at.z, inside), weight, load4_bias(inside));
    sum += within_depth(quads[turn][0], depth);
  }
  var mean = 0.0;
  if (CENTERS) {
    mean = divide(lanes_total(sum, thread), f32(p.depth));
  }
  sum = vec4f();
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let centred = quads[turn][0] - mean;
    sum += within_depth(centred * centred, (turn * p.lanes + lane_of(thread)) * 4);
  }
  let inverse_deviation = inverseSqrt(lanes_total(sum, thread) / f32(p.depth) + p.eps);
  sum = vec4f();
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let normalized = rounded((quads[turn][0] - mean) * inverse_deviation * quads[turn][2] + quads[turn][3]);
    sum += within_depth(normalized * quads[turn][1], (turn * p.lanes + lane_of(thread)) * 4);
  }
  finish_dot_product(position, thread, sum);
}

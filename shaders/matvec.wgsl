// Products with a thin output, as in decoding: `p.lanes` threads share each dot product.
// Both factors are seen as (batch, line, depth), and `finish` is as in matmul.wgsl.

fn within_depth(quad: vec4f, first: u32) -> vec4f {
  return select(vec4f(), quad, first + vec4u(0, 1, 2, 3) < vec4u(p.depth));
}

fn added(quad: vec4f) -> f32 {
  return quad.x + quad.y + quad.z + quad.w;
}

fn lanes_total(quad: vec4f, thread: u32) -> f32 {
  return row_sum(vec2f(added(quad), 0), thread).x;
}

fn matvec(group: u32, thread: u32) {
  let position = row_of(group, thread);
  // The batch, the row and the column.
  let at = vec3u(position / p.columns / p.rows, position / p.columns % p.rows, position % p.columns);
  var sum = vec4f();
  for (var first = lane_of(thread) * 4; first < p.depth; first += p.lanes * 16) {
    // Four loads are in flight before the first is used.
    for (var i = 0u; i < 4; i++) { // unroll
      let depth = first + i * p.lanes * 4;
      let inside = select(first, depth, depth < p.depth);
      sum += within_depth(load4_left(at.x, at.y, inside) * load4_right(at.x, at.z, inside), depth);
    }
  }
  let total = lanes_total(sum, thread);
  if (lane_of(thread) == 0 && position < p.count) {
    finish(position, total);
  }
}

// The left factor first goes through LayerNorm, or RMSNorm unless it CENTERS. That costs more than
// a dot product, so a row's threads compute two neighbouring results. A thread has TURNS quads, and
// starts all its loads before it waits for the statistics.
fn normalized_matvec(group: u32, thread: u32) {
  let pairs = (p.columns + 1) / 2;
  let row = row_of(group, thread) / pairs;
  let column = row_of(group, thread) % pairs * 2;
  var quads: array<mat3x4f, TURNS>;
  var rights: array<mat2x4f, TURNS>;
  var sum = vec4f();
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let depth = (turn * p.lanes + lane_of(thread)) * 4;
    let inside = select(0, depth, depth < p.depth);
    let weight = select(vec4f(1), load4_weight(inside), HAS_WEIGHT);
    rights[turn] = mat2x4f(load4_right(0, column, inside), load4_right(0, column + 1, inside));
    quads[turn] = mat3x4f(load4_left(0, row, inside), weight, load4_bias(inside));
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
  var sums = mat2x4f();
  for (var turn = 0u; turn < TURNS; turn++) { // unroll
    let depth = (turn * p.lanes + lane_of(thread)) * 4;
    let normalized = rounded((quads[turn][0] - mean) * inverse_deviation * quads[turn][1] + quads[turn][2]);
    sums[0] += within_depth(normalized * rights[turn][0], depth);
    sums[1] += within_depth(normalized * rights[turn][1], depth);
  }
  let totals = row_sum(vec2f(added(sums[0]), added(sums[1])), thread);
  for (var i = lane_of(thread); i < 2 && row < p.rows && column + i < p.columns; i += p.lanes) {
    finish(row * p.columns + column + i, totals[i]);
  }
}

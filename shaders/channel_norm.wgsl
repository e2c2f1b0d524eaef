// BatchNorm and GroupNorm. A *plane* is one channel of one sample, and each plane sees its mean,
// variance, weight and bias through a view. The sums are reductions: see reduce.wgsl.

// A mean, the sum of squared deviations from it, and a count.
fn single_moments(output: u32, position: u32) -> Partial {
  let x = load_x(output, position);
  return Partial(x, select(nan(), 0, is_finite(x)), 1);
}

fn quad_moments(output: u32, quad: u32) -> Partial {
  let x = load4_x(output, quad * 4);
  let mean = dot(x, vec4f(0.25));
  return Partial(mean, select(nan(), dot(x - mean, x - mean), is_finite(mean)), 4);
}

// Chan's formula, which does not cancel when the mean is large beside the deviation.
fn merge_moments(a: Partial, b: Partial) -> Partial {
  let count = a.index + b.index;
  let share = f32(b.index) / f32(max(count, 1));
  let gap = b.first - a.first;
  let squares = a.second + b.second + gap * (share * f32(a.index)) * gap;
  return Partial(select(a.first + gap * share, b.first, a.index == 0), squares, count);
}

fn store_moments(output: u32, total: Partial) {
  store_mean(output, total.first);
  store_variance(output, total.second / f32(total.index));
}

fn store_and_track_moments(output: u32, total: Partial) {
  store_moments(output, total);
  if (!is_flagged()) {
    let newest = vec2f(total.first, total.second / f32(total.index - 1));
    let moved = vec2f(load_running_mean(output), load_running_variance(output)) * (1 - p.momentum) + newest * p.momentum;
    store_running_mean(output, moved.x);
    store_running_variance(output, moved.y);
  }
}

fn plane_weight(plane: u32) -> f32 {
  return select(1, load_weight(plane), HAS_WEIGHT);
}

fn inverse_deviation(plane: u32) -> f32 {
  let variance = load_variance(plane) + p.eps;
  return select(inverseSqrt(variance), p.infinity, variance == 0);
}

fn normalized_quad(plane: u32, first: u32) -> vec4f {
  return (load4_x(plane, first) - load_mean(plane)) * inverse_deviation(plane);
}

// In the two elementwise kernels, a thread has one quad of a plane.
fn channel_norm(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad >= p.count) {
    return;
  }
  let plane = quad / p.plane_quads;
  let first = quad % p.plane_quads * 4;
  finish_quad(0, plane, first, normalized_quad(plane, first) * plane_weight(plane) + load_bias(plane));
}

// The sums of dy times the normalized x, and of dy.
fn single_gradients(plane: u32, position: u32) -> Partial {
  let dy = load_dy(plane, position);
  return Partial(dy * (load_x(plane, position) - load_mean(plane)) * inverse_deviation(plane), dy, 0);
}

fn quad_gradients(plane: u32, quad: u32) -> Partial {
  let dy = load4_dy(plane, quad * 4);
  return Partial(dot(dy, normalized_quad(plane, quad * 4)), dot(dy, vec4f(1)), 0);
}

// GroupNorm adds up those of the planes: over the samples, and weighted over each group.
fn plane_gradients(output: u32, position: u32) -> Partial {
  let factor = select(1, load_factor(output, position), HAS_FACTOR);
  return Partial(load_scaled(output, position) * factor, load_plain(output, position) * factor, 0);
}

fn channel_norm_backward(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad >= p.count) {
    return;
  }
  let plane = quad / p.plane_quads;
  let first = quad % p.plane_quads * 4;
  let weight = plane_weight(plane);
  var gradient = load4_dy(plane, first) * weight;
  if (HAS_SCALED) {
    let sums = load_plain(plane) + normalized_quad(plane, first) * load_scaled(plane);
    gradient -= sums * (select(weight, 1, SUMS_ARE_WEIGHTED) / p.divisor);
  }
  put4_dx(plane, first, gradient * inverse_deviation(plane));
}

// BatchNorm. Tensors are seen as (channel, position within the channel).
// The statistics and the parameters' gradients are reductions: see reduce.wgsl.

// A mean, the sum of squared deviations from it, and a count.
fn single_moments(channel: u32, position: u32) -> Partial {
  let x = load_x(channel, position);
  return Partial(x, select(nan(), 0, is_finite(x)), 1);
}

// Chan's formula, which does not cancel when the mean is large beside the deviation.
fn merge_moments(a: Partial, b: Partial) -> Partial {
  let count = a.index + b.index;
  let share = f32(b.index) / f32(max(count, 1));
  let gap = b.first - a.first;
  let squares = a.second + b.second + gap * (share * f32(a.index)) * gap;
  return Partial(select(a.first + gap * share, b.first, a.index == 0), squares, count);
}

fn store_moments(channel: u32, total: Partial) {
  store_mean(channel, total.first);
  store_variance(channel, total.second / f32(total.index));
}

fn channel_weight(channel: u32) -> f32 {
  return select(1, load_weight(channel), HAS_WEIGHT);
}

fn normalize_channel(x: f32, channel: u32) -> f32 {
  return (x - load_mean(channel)) * load_inverse_deviation(channel);
}

// In the two elementwise kernels, a thread has one quad of a (batch, channel, length) tensor.
fn quad_place(quad: u32) -> vec3u {
  let line = quad / p.line_quads;
  return vec3u(line / p.channels, line % p.channels, quad % p.line_quads * 4);
}

fn batch_norm(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad >= p.count) {
    return;
  }
  let at = quad_place(quad);
  let normalized = (load4_x(at.x, at.y, at.z) - load_mean(at.y)) * load_inverse_deviation(at.y);
  put4_out(at.x, at.y, at.z, normalized * channel_weight(at.y) + load_bias(at.y));
}

fn batch_norm_gradients(channel: u32, position: u32) -> Partial {
  let dy = load_dy(channel, position);
  return Partial(dy * normalize_channel(load_x(channel, position), channel), dy, 0);
}

fn batch_norm_backward(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad >= p.count) {
    return;
  }
  let at = quad_place(quad);
  let inverse_deviation = load_inverse_deviation(at.y);
  let normalized = (load4_x(at.x, at.y, at.z) - load_mean(at.y)) * inverse_deviation;
  let through_statistics = (load_dbias(at.y) + normalized * load_dweight(at.y)) / p.channel_size;
  let gradient = load4_dy(at.x, at.y, at.z) - through_statistics;
  put4_out(at.x, at.y, at.z, gradient * inverse_deviation * channel_weight(at.y));
}

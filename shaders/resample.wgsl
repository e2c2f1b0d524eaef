// Changes the resolution of planes. Along each axis, a result blends TAPS neighbouring pixels:
// the nearest one, two linearly, or four by Keys' cubic. Taps past an edge take the pixel on it.

struct Axis {
  pixels: u32,
  results: u32,
  // A result lies over the pixel `(index + offset) * ratio - shift`.
  ratio: f32,
}

struct Blend {
  first: i32,
  weights: vec4f,
}

fn blend_of(axis: Axis, index: u32) -> Blend {
  var source = (f32(index) + p.offset) * axis.ratio - p.shift;
  source = select(max(source, 0), source, TAPS == 4);
  let below = floor(source);
  let part = source - below;
  if (TAPS < 4) {
    return Blend(i32(below), select(vec4f(1 - part, part, 0, 0), vec4f(1), TAPS == 1));
  }
  let near = vec2f(part, 1 - part);
  let inner = (1.25 * near - 2.25) * near * near + 1;
  let outer = ((-0.75 * (near + 1) + 3.75) * (near + 1) - 6) * (near + 1) + 3;
  return Blend(i32(below) - 1, vec4f(outer.x, inner, outer.y));
}

fn tapped_pixel(axis: Axis, blend: Blend, tap: u32) -> u32 {
  return u32(clamp(blend.first + i32(tap), 0, i32(axis.pixels) - 1));
}

fn rows_axis() -> Axis {
  return Axis(p.height, p.output_height, p.ratio_y);
}

fn columns_axis() -> Axis {
  return Axis(p.width, p.output_width, p.ratio_x);
}

fn resample(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let at = place_in_planes(item, p.output_height, p.output_width);
  let down = blend_of(rows_axis(), at.y);
  let across = blend_of(columns_axis(), at.z);
  var result = -0.0;
  for (var i = 0u; i < TAPS; i++) { // unroll
    let y = tapped_pixel(rows_axis(), down, i);
    var line = -0.0;
    for (var j = 0u; j < TAPS; j++) { // unroll
      line += load_image(at.x, y, tapped_pixel(columns_axis(), across, j)) * across.weights[j];
    }
    // A signal is an image of one row, whose infinities must not be multiplied by zero.
    result += select(line * down.weights[i], -0.0, down.weights[i] == 0);
  }
  store_grid(at.x, at.y, at.z, result);
}

// A range of results that holds all which tap a pixel.
fn results_near(axis: Axis, pixel: u32) -> vec2u {
  let reach = vec2f(-f32(TAPS / 2), f32((TAPS + 1) / 2));
  let bounds = (f32(pixel) + reach + p.shift) / max(axis.ratio, 1e-9) - p.offset;
  let range = vec2u(clamp(bounds + vec2f(-1, 2), vec2f(), vec2f(f32(axis.results))));
  return vec2u(range.x, select(range.y, axis.results, pixel + 1 == axis.pixels));
}

// A pixel's weight in a result, and whether it is tapped at all.
fn share_of(axis: Axis, pixel: u32, index: u32) -> vec2f {
  let blend = blend_of(axis, index);
  var share = vec2f();
  for (var tap = 0u; tap < TAPS; tap++) { // unroll
    share += select(vec2f(), vec2f(blend.weights[tap], 1), tapped_pixel(axis, blend, tap) == pixel);
  }
  return share;
}

// Each pixel collects from the results that tap it, so no two threads write to one place.
fn resample_backward(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let at = place_in_planes(item, p.height, p.width);
  let rows = results_near(rows_axis(), at.y);
  let columns = results_near(columns_axis(), at.z);
  var sum = 0.0;
  for (var y = rows.x; y < rows.y; y++) {
    let down = share_of(rows_axis(), at.y, y);
    for (var x = select(columns.y, columns.x, down.y > 0); x < columns.y; x++) {
      let across = share_of(columns_axis(), at.z, x);
      sum += select(0, load_grid(at.x, y, x) * (down.x * across.x), across.y > 0);
    }
  }
  store_image(at.x, at.y, at.z, sum);
}

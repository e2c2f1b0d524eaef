// Sliding windows over images, for convolution and pooling. The image is seen as (plane, y, x),
// and the patches as (plane, window y, window x, output y, output x).

// The plane, row and column that a thread has, in planes of some height and width.
fn place_in_planes(item: u32, height: u32, width: u32) -> vec3u {
  let line = item / width;
  return vec3u(line / height, line % height, item % width);
}

fn unfold(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let at = place_in_planes(item, p.output_height, p.output_width);
  for (var i = 0u; i < WINDOW_HEIGHT; i++) {
    for (var j = 0u; j < WINDOW_WIDTH; j++) { // unroll
      // What lies before the image wraps around to a large number.
      let y = at.y * STRIDE_Y + i * p.dilation_y - p.padding_y;
      let x = at.z * STRIDE_X + j * p.dilation_x - p.padding_x;
      var value = bitcast<Number>(p.fill);
      if (y < p.height && x < p.width) {
        value = load_image(at.x, y, x);
      }
      store_patches(at.x, i, j, at.y, at.z, value);
    }
  }
}

// Each pixel collects from the windows that cover it, so no two threads write to one place.
fn fold(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let at = place_in_planes(item, p.height, p.width);
  var sum = Number();
  for (var i = 0u; i < WINDOW_HEIGHT; i++) {
    let y = at.y + p.padding_y - i * p.dilation_y;
    if (y % STRIDE_Y == 0 && y / STRIDE_Y < p.output_height) {
      for (var j = 0u; j < WINDOW_WIDTH; j++) { // unroll
        let x = at.z + p.padding_x - j * p.dilation_x;
        if (x % STRIDE_X == 0 && x / STRIDE_X < p.output_width) {
          sum += load_patches(at.x, i, j, y / STRIDE_Y, x / STRIDE_X);
        }
      }
    }
  }
  store_image(at.x, at.y, at.z, sum);
}

// The sum of each window, divided; or its maximum, of which the first counts, and NaN above all.
fn pool(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let at = place_in_planes(item, p.output_height, p.output_width);
  var result = select(0, -p.infinity, IS_MAXIMUM);
  var rank = SMALLEST_INTEGER;
  var place = 0u;
  for (var i = 0u; i < WINDOW_HEIGHT; i++) {
    for (var j = 0u; j < WINDOW_WIDTH; j++) { // unroll
      let y = at.y * STRIDE_Y + i * p.dilation_y - p.padding_y;
      let x = at.z * STRIDE_X + j * p.dilation_x - p.padding_x;
      let value = load_image(at.x, y, x);
      let is_inside = (y < p.height) & (x < p.width);
      if (!IS_MAXIMUM) {
        result += select(0, value, is_inside);
      } else if (is_inside & (float_order(value) > rank)) {
        result = value;
        rank = float_order(value);
        place = i * WINDOW_WIDTH + j;
      }
    }
  }
  store_grid(at.x, at.y, at.z, select(divide(result, p.divisor), result, IS_MAXIMUM));
  keep_place(at, i32(place));
}

fn store_place(at: vec3u, place: i32) {
  store_places(at.x, at.y, at.z, place);
}

fn drop_place(at: vec3u, place: i32) {
}

// What a window's gradient gives to the pixel under one of its taps.
fn pooled_share(plane: u32, i: u32, j: u32, y: u32, x: u32) -> f32 {
  let gradient = load_grid(plane, y, x);
  if (HAS_PLACES) {
    return select(0, gradient, u32(load_places(plane, y, x)) == i * WINDOW_WIDTH + j);
  }
  return divide(gradient, p.divisor);
}

// Sliding windows over images, for convolution and pooling. The image is seen as (plane, y, x),
// and the patches as (plane, window y, window x, output y, output x).

fn unfold(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let line = item / p.output_width;
  let plane = line / p.output_height;
  let output = vec2u(line % p.output_height, item % p.output_width);
  for (var i = 0u; i < WINDOW_HEIGHT; i++) {
    for (var j = 0u; j < WINDOW_WIDTH; j++) { // unroll
      // What lies before the image wraps around to a large number.
      let y = output.x * STRIDE_Y + i * p.dilation_y - p.padding_y;
      let x = output.y * STRIDE_X + j * p.dilation_x - p.padding_x;
      var value = bitcast<Number>(p.fill);
      if (y < p.height && x < p.width) {
        value = load_image(plane, y, x);
      }
      store_patches(plane, i, j, output.x, output.y, value);
    }
  }
}

// Each pixel collects from the windows that cover it, so no two threads write to one place.
fn fold(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let line = item / p.width;
  let plane = line / p.height;
  let pixel = vec2u(line % p.height, item % p.width);
  var sum = Number();
  for (var i = 0u; i < WINDOW_HEIGHT; i++) {
    let y = pixel.x + p.padding_y - i * p.dilation_y;
    if (y % STRIDE_Y == 0 && y / STRIDE_Y < p.output_height) {
      for (var j = 0u; j < WINDOW_WIDTH; j++) { // unroll
        let x = pixel.y + p.padding_x - j * p.dilation_x;
        if (x % STRIDE_X == 0 && x / STRIDE_X < p.output_width) {
          sum += load_patches(plane, i, j, y / STRIDE_Y, x / STRIDE_X);
        }
      }
    }
  }
  store_image(plane, pixel.x, pixel.y, sum);
}

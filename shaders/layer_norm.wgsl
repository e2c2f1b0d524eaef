// LayerNorm along rows, or RMSNorm unless it CENTERS.

fn layer_norm(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let columns = columns_of(row);
  var mean = 0.0;
  if (CENTERS) {
    var sum = 0.0;
    for (var column = lane_of(thread); column < columns; column += p.lanes) {
      sum += load_x(row, column);
    }
    mean = divide(row_sum(vec2f(sum, 0), thread).x, f32(p.columns));
  }

  // A second pass, because the mean of squares less the squared mean cancels to noise.
  var squares = 0.0;
  for (var column = lane_of(thread); column < columns; column += p.lanes) {
    let centred = load_x(row, column) - mean;
    squares += centred * centred;
  }
  let variance = row_sum(vec2f(squares, 0), thread).x / f32(p.columns);
  let inverse_deviation = inverseSqrt(variance + p.eps);

  for (var column = lane_of(thread); column < columns; column += p.lanes) {
    let normalized = (load_x(row, column) - mean) * inverse_deviation;
    store_y(row, column, normalized * weight_at(column) + load_bias(column));
  }
  if (row < p.rows && lane_of(thread) == 0) {
    store_statistics(row, 0, mean);
    store_statistics(row, 1, inverse_deviation);
  }
}

fn weight_at(column: u32) -> f32 {
  return select(1, load_weight(column), HAS_WEIGHT);
}

fn normalized_at(row: u32, column: u32) -> f32 {
  return (load_x(row, column) - load_statistics(row, 0)) * load_statistics(row, 1);
}

// `finish` is as in matmul.wgsl, and usually adds the gradient of a residual connection.
fn layer_norm_backward(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let columns = columns_of(row);
  var sums = vec2f();
  for (var column = lane_of(thread); column < columns; column += p.lanes) {
    sums += load_dy(row, column) * weight_at(column) * vec2f(1, normalized_at(row, column));
  }
  let means = row_sum(sums, thread) / f32(p.columns);
  for (var column = lane_of(thread); column < columns; column += p.lanes) {
    let gradient = load_dy(row, column) * weight_at(column);
    let centred = gradient - select(0, means.x, CENTERS) - normalized_at(row, column) * means.y;
    finish(row * p.columns + column, centred * load_statistics(row, 1));
  }
}

// The gradients of weight and bias are a reduction over the rows: see reduce.wgsl.
fn layer_norm_gradients(column: u32, row: u32) -> Partial {
  let dy = load_dy(row, column);
  return Partial(dy * normalized_at(row, column), dy, 0);
}

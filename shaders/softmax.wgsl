// Softmax, log-softmax and cross-entropy along rows.

fn softmax(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let total = row_exponentials(row, thread);
  for (var column = lane_of(thread); column < columns_of(row); column += p.lanes) {
    let x = load_x(row, column);
    if (IS_LOG) {
      store_y(row, column, select(x - total.x - float_log(total.y), x, is_masked(x, total)));
    } else {
      store_y(row, column, divide(exponential_of_difference(x, total.x), total.y));
    }
  }
}

// Whether x is -inf in a row that has a distribution. Its result is then chosen, not computed.
fn is_masked(x: f32, total: vec2f) -> bool {
  return is_negative_infinity(x) & !is_nan(total.y);
}

fn softmax_backward(group: u32, thread: u32) {
  let row = row_of(group, thread);
  var partial = 0.0;
  for (var column = lane_of(thread); column < columns_of(row); column += p.lanes) {
    partial += load_dy(row, column) * select(load_y(row, column), 1, IS_LOG);
  }
  let total = row_sum(vec2f(partial, 0), thread).x;
  for (var column = lane_of(thread); column < columns_of(row); column += p.lanes) {
    let y = load_y(row, column);
    let dy = load_dy(row, column);
    store_dx(row, column, select(y * (dy - total), dy - exponential(y) * total, IS_LOG));
  }
}

// Probabilities are never stored: backward makes them again from the log of their sum.
fn cross_entropy(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let total = row_exponentials(row, thread);
  if (row >= p.rows || lane_of(thread) != 0) {
    return;
  }
  let label = u32(load_targets(row));
  let is_ignored = label == p.ignore_index;
  raise_if(!is_ignored && label >= p.columns, BAD_INDEX);
  let x = load_x(row, min(label, p.columns - 1));
  let loss = select(float_log(total.y) - (x - total.x), p.infinity, is_masked(x, total));
  store_losses(row, select(loss, 0, is_ignored));
  store_log_sum_exp(row, total.x + float_log(total.y));
}

// A row is cut into `p.pieces`, and each piece has its own lanes.
fn cross_entropy_backward(group: u32, thread: u32) {
  let row = row_of(group, thread) / p.pieces;
  if (row >= p.rows) {
    return;
  }
  let label = u32(load_targets(row));
  let log_sum_exp = load_log_sum_exp(row);
  let scale = load_dlosses(row);
  let first = row_of(group, thread) % p.pieces * p.lanes * 4 + lane_of(thread);
  var logits: vec4f;
  for (var i = 0u; i < 4; i++) { // unroll
    logits[i] = load_x(row, min(first + i * p.lanes, p.columns - 1));
  }
  for (var i = 0u; i < 4; i++) { // unroll
    let column = first + i * p.lanes;
    let probability = exponential_of_difference(logits[i], log_sum_exp);
    let gradient = (probability - f32(column == label)) * scale;
    if (column < p.columns) {
      store_dx(row, column, select(gradient, 0, label == p.ignore_index));
    }
  }
}

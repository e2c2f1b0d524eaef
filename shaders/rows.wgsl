// For kernels in which `p.lanes` neighbouring threads, a power of two, share a row.

var<workgroup> row_partials: array<vec2f, THREADS>;

fn row_of(group: u32, thread: u32) -> u32 {
  return (group * THREADS + thread) / p.lanes;
}

fn lane_of(thread: u32) -> u32 {
  return thread & (p.lanes - 1);
}

// A row past the end has no columns. Its threads still have to reach every barrier.
fn columns_of(row: u32) -> u32 {
  return select(0, p.columns, row < p.rows);
}

// Every thread of the row gets the sum.
fn row_sum(value: vec2f, thread: u32) -> vec2f {
  workgroupBarrier();
  row_partials[thread] = value;
  for (var apart = p.lanes / 2; apart > 0; apart /= 2) {
    workgroupBarrier();
    if (lane_of(thread) < apart) {
      row_partials[thread] += row_partials[thread + apart];
    }
  }
  workgroupBarrier();
  return row_partials[thread - lane_of(thread)];
}

// The maximum of no values. It is finite, since fast math promises nothing of -inf.
const LOWEST = -0x1.fffffep127f;

// Each is a maximum, and the sum of exp(x - maximum).
fn merge_exponentials(a: vec2f, b: vec2f) -> vec2f {
  let maximum = max(a.x, b.x);
  return vec2f(maximum, a.y * exponential(a.x - maximum) + b.y * exponential(b.x - maximum));
}

// Every thread of the row gets all of their values merged. A kernel may do this once.
fn merge_row(value: vec2f, thread: u32) -> vec2f {
  row_partials[thread] = value;
  for (var apart = p.lanes / 2; apart > 0; apart /= 2) {
    workgroupBarrier();
    if (lane_of(thread) < apart) {
      row_partials[thread] = merge_exponentials(row_partials[thread], row_partials[thread + apart]);
    }
  }
  workgroupBarrier();
  return row_partials[thread - lane_of(thread)];
}

// Every thread gets the row's maximum and its sum of exp(x - maximum), from one pass over `x`.
fn row_exponentials(row: u32, thread: u32) -> vec2f {
  let columns = columns_of(row);
  var total = vec2f(LOWEST, 0);
  for (var first = lane_of(thread); first < columns; first += 4 * p.lanes) {
    var values: vec4f;
    var counts: vec4<bool>;
    for (var i = 0u; i < 4; i++) { // unroll
      let column = first + i * p.lanes;
      let x = load_x(row, min(column, columns - 1));
      counts[i] = (column < columns) & !is_negative_infinity(x);
      values[i] = select(LOWEST, x, counts[i]);
    }
    let maximum = max(total.x, max(max(values.x, values.y), max(values.z, values.w)));
    total = vec2f(maximum, total.y * exponential(total.x - maximum));
    for (var i = 0u; i < 4; i++) { // unroll
      total.y += select(0, exponential(values[i] - maximum), counts[i]);
    }
  }
  let result = merge_row(total, thread);
  // A row of nothing but -inf has no distribution.
  return vec2f(result.x, select(result.y, nan(), result.y == 0));
}

// Running sums and products. A thread scans one segment of a row, starting from the scanned
// totals of the segments before it. `operation` is a sum or a product.

const SEGMENT = 32u;

fn segment_totals(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let row = item / p.segments;
  let first = item % p.segments * SEGMENT;
  var total = Number(load_x(row, first));
  for (var column = first + 1; column < min(first + SEGMENT, p.length); column++) {
    total = operation(total, Number(load_x(row, column)));
  }
  store_y(row, item % p.segments, total);
}

fn scan(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let row = item / p.segments;
  let segment = item % p.segments;
  var total = Number(p.start);
  if (segment > 0) {
    total = Number(load_carries(row, segment - 1));
  }
  for (var column = segment * SEGMENT; column < min((segment + 1) * SEGMENT, p.length); column++) {
    total = operation(total, Number(load_x(row, column)));
    store_y(row, column, narrow(total));
  }
}

// A stable merge sort along rows. Each pass merges WAYS sorted runs into one: every element counts,
// by binary search, those that go before it. That needs no barrier and no padding.

fn rank_at(row: u32, column: u32) -> i32 {
  let rank = order(load_x(row, column));
  return select(rank, ~rank, p.is_descending != 0);
}

fn sort(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let row = item / p.length;
  let column = item % p.length;
  let rank = rank_at(row, column);
  let own_run = column / p.run;
  let first_run = own_run / WAYS * WAYS;

  var destination = first_run * p.run;
  for (var run = first_run; run < first_run + WAYS && run * p.run < p.length; run++) {
    var low = run * p.run;
    var high = min(low + p.run, p.length);
    if (run == own_run) {
      low = column;
      high = column;
    }
    while (low < high) {
      let middle = (low + high) / 2;
      let other = rank_at(row, middle);
      if (other < rank || (other == rank && run < own_run)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    destination += low - run * p.run;
  }
  store_y(row, destination, load_x(row, column));
  store_new_indices(row, destination, select(i32(column), i32(load_indices(row, column)), HAS_INDICES));
}

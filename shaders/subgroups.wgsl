// Takes the place of the trees in rows.wgsl, where subgroups are quicker. A subgroup is a set of
// threads that exchange values without a barrier. Its width may be any power of two.

var<private> subgroup_width: u32;
var<private> subgroup_lane: u32;

// How many of a row's threads are in one subgroup.
fn lanes_together() -> u32 {
  return min(p.lanes, subgroup_width);
}

// Every GPU makes subgroups of neighbouring threads, but none promises to. Any other gives NaN.
fn share_with_row(value: vec2f, thread: u32) {
  let first = subgroupBroadcastFirst(thread);
  let is_in_order = (first % subgroup_width == 0) & (first + subgroup_lane == thread);
  row_partials[thread] = select(vec2f(nan()), value, subgroupAll(is_in_order));
  workgroupBarrier();
}

fn row_sum(value: vec2f, thread: u32) -> vec2f {
  // This also brings together the threads whose loops ended at different times.
  workgroupBarrier();
  var total = value;
  for (var apart = lanes_together() / 2; apart > 0; apart /= 2) {
    total += subgroupShuffleXor(total, apart);
  }
  share_with_row(total, thread);
  let first = thread - lane_of(thread);
  total = row_partials[first];
  for (var lane = lanes_together(); lane < p.lanes; lane += lanes_together()) {
    total += row_partials[first + lane];
  }
  return total;
}

fn merge_row(value: vec2f, thread: u32) -> vec2f {
  workgroupBarrier();
  var total = value;
  for (var apart = lanes_together() / 2; apart > 0; apart /= 2) {
    total = merge_exponentials(total, subgroupShuffleXor(total, apart));
  }
  share_with_row(total, thread);
  let first = thread - lane_of(thread);
  total = row_partials[first];
  for (var lane = lanes_together(); lane < p.lanes; lane += lanes_together()) {
    total = merge_exponentials(total, row_partials[first + lane]);
  }
  return total;
}

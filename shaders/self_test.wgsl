// Known answers, in the order of QUESTIONS in self_test.py. All that goes in is a parameter, so
// that the GPU computes them, and not a compiler's constant folding.

fn self_test(group: u32, thread: u32) {
  let masked = select(p.one, -p.infinity, p.one > 0);
  store_answers(0, masked);
  store_answers(1, exponential_of_difference(masked, p.one));
  store_answers(2, exp(HIDDEN - p.one));
  store_answers(3, exponential(p.one));
  store_answers(4, divide(6 * p.one, p.three));
  store_answers(5, f32(has_overflowed(p.huge * p.three)));
  store_answers(6, f32(has_overflowed(p.infinity * p.three + p.one)));
  store_answers(7, f32(has_overflowed(round_to_half(p.huge))));
  store_answers(8, f32(is_nan(nan() * p.three + p.one)));
}

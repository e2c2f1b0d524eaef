// Map functions for GPUs whose compilers assume that arithmetic never meets an infinity.
// Each tells one by its bits, and chooses the result instead of computing it.

fn infinity_with_sign(negative: bool) -> f32 {
  return bitcast<f32>(bitcast<u32>(p.infinity) | select(0, SIGN_BIT, negative));
}

fn signs_differ(a: f32, b: f32) -> bool {
  return (bitcast<i32>(a) ^ bitcast<i32>(b)) < 0;
}

fn guarded_add(a: f32, b: f32) -> f32 {
  let is_undefined = !is_ordered(a, b) | (is_infinite(a) & is_infinite(b) & signs_differ(a, b));
  return select(select(select(a + b, b, is_infinite(b)), a, is_infinite(a)), nan(), is_undefined);
}

fn guarded_multiply(a: f32, b: f32) -> f32 {
  let is_undefined = !is_ordered(a, b) | (min(magnitude_bits(a), magnitude_bits(b)) == 0);
  let special = select(infinity_with_sign(signs_differ(a, b)), nan(), is_undefined);
  return select(special, a * b, is_finite(a) & is_finite(b));
}

fn guarded_divide(a: f32, b: f32) -> f32 {
  return select(divide(a, b), infinity_with_sign(signs_differ(a, b)), is_infinite(a) & is_finite(b));
}

fn guarded_maximum(a: f32, b: f32) -> f32 {
  return select(a, b, float_order(b) > float_order(a));
}

fn guarded_minimum(a: f32, b: f32) -> f32 {
  return select(a, b, is_nan(b) | (!is_nan(a) & (float_order(b) < float_order(a))));
}

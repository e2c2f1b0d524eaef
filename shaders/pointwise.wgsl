// The kernel of fused maps, and the map functions that are more than one operator.
// `finish` and `finish4` are generated: they load, compute and store one position, or four.
//
// Map functions, in any file, join conditions with & and |. Each short-circuit is a branch, and
// SwiftShader takes minutes over a chain of those, and then crashes.

fn map(group: u32, thread: u32) {
  let position = group * THREADS + thread;
  if (position < p.count) {
    finish(position, 0);
  }
}

fn map4(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad < p.count) {
    finish4(quad * 4, vec4f());
  }
}

fn float_sign(x: f32) -> f32 {
  return select(sign(x), 0, is_nan(x));
}

fn float_neg(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ SIGN_BIT);
}

fn float_sqrt(x: f32) -> f32 {
  let root = sqrt(x);
  // One Newton step, so that the root of a square is exact.
  let corrected = select(root + fma(-root, root, x) * (0.5 / root), root, IS_SOFTWARE);
  let result = select(corrected, x, !is_finite(x) | (root == 0));
  return select(result, nan(), x < 0);
}

fn float_rsqrt(x: f32) -> f32 {
  return divide(1, float_sqrt(x));
}

fn is_ordered(a: f32, b: f32) -> bool {
  return !is_nan(a) & !is_nan(b);
}

fn float_maximum(a: f32, b: f32) -> f32 {
  return select(nan(), max(a, b), is_ordered(a, b));
}

fn float_minimum(a: f32, b: f32) -> f32 {
  return select(nan(), min(a, b), is_ordered(a, b));
}

// Exact: long division of the mantissas, eight bits at a time.
fn float_fmod(a: f32, b: f32) -> f32 {
  let is_undefined = !is_finite(a) | is_nan(b) | (b == 0);
  let is_smaller = abs(a) < abs(b);
  let dividend = frexp(abs(a));
  let divisor = frexp(abs(b));
  let modulus = u32(divisor.fract * 16777216);
  var rest = u32(dividend.fract * 16777216) % modulus;
  let distance = select(dividend.exp - divisor.exp, 0, is_undefined | is_smaller);
  for (var shift = distance; shift > 0; shift -= 8) {
    rest = (rest << u32(min(shift, 8))) % modulus;
  }
  let result = with_sign_of(ldexp(f32(rest) * 0x1p-24f, divisor.exp), a);
  return select(select(result, a, is_smaller), nan(), is_undefined);
}

fn crosses_zero(rest: f32, b: f32) -> bool {
  return (rest != 0) & !is_nan(rest) & ((rest < 0) != (b < 0));
}

fn float_remainder(a: f32, b: f32) -> f32 {
  let rest = float_fmod(a, b);
  return select(rest, rest + b, crosses_zero(rest, b));
}

fn float_floor_divide(a: f32, b: f32) -> f32 {
  let rest = float_fmod(a, b);
  let quotient = round(divide(a - rest, b)) - f32(crosses_zero(rest, b));
  return select(quotient, a / b, b == 0);
}

// No width holds an infinity or NaN, so PyTorch leaves their results open. T5 converts log(0), and
// then discards it.
fn float_to_int64(x: f32) -> i32 {
  raise_if(is_finite(x) & ((x < -2147483648.0) | (x >= 2147483648.0)), OVERFLOW);
  return select(SMALLEST_INTEGER, i32(x), is_finite(x));
}

fn checked_subtract(a: i32, b: i32) -> i32 {
  let difference = a - b;
  raise_if(((a ^ b) & (a ^ difference)) < 0, OVERFLOW);
  return difference;
}

fn shift_left(a: i32, count: i32) -> i32 {
  return select(0, a << u32(count), u32(count) < 32);
}

fn shift_right(a: i32, count: i32) -> i32 {
  return a >> min(u32(count), 31);
}

fn checked_shift_left(a: i32, count: i32) -> i32 {
  let shifted = shift_left(a, count);
  raise_if((u32(count) < 64) & (shift_right(shifted, count) != a), OVERFLOW);
  return shifted;
}

fn integer_trunc_divide(a: i32, b: i32) -> i32 {
  raise_if(b == 0, ZERO_DIVISION);
  raise_if((a == SMALLEST_INTEGER) & (b == -1), OVERFLOW);
  return a / b;
}

// Vulkan leaves % of negative numbers undefined.
fn integer_fmod(a: i32, b: i32) -> i32 {
  raise_if(b == 0, ZERO_DIVISION);
  let rest = i32(u32(abs(a)) % u32(abs(b)));
  return select(rest, -rest, a < 0);
}

fn integer_remainder(a: i32, b: i32) -> i32 {
  let rest = integer_fmod(a, b);
  return select(rest, rest + b, (rest != 0) & ((rest ^ b) < 0));
}

fn integer_floor_divide(a: i32, b: i32) -> i32 {
  return integer_trunc_divide(a, b) - i32((integer_fmod(a, b) != 0) & ((a ^ b) < 0));
}

fn integer_pow(base: i32, exponent: i32) -> i32 {
  if ((exponent < 0) & (abs(base) != 1)) {
    return 0;
  }
  var result = 1;
  var square = base;
  for (var bits = u32(abs(exponent)); bits != 0; bits >>= 1) {
    result *= select(1, square, (bits & 1) != 0);
    square *= square;
  }
  return result;
}

fn checked_pow(base: i32, exponent: i32) -> i32 {
  let result = integer_pow(base, exponent);
  if ((abs(f32(base)) > 1) & (exponent > 0)) {
    let estimate = exp2(min(f32(exponent) * log2(abs(f32(base))), 40));
    let has_wrong_sign = (result < 0) & ((base > 0) | (exponent % 2 == 0));
    raise_if((estimate - abs(f32(result)) > 1e9) | has_wrong_sign, OVERFLOW);
  }
  return result;
}

// Functions that WGSL lacks, or promises too little of. The polynomials are least-squares fits.

const PI = 3.14159265358979;

fn float_exp(x: f32) -> f32 {
  return exponential(x);
}

fn float_expm1(x: f32) -> f32 {
  let tail = 1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040 + x / 40320)));
  let series = x + x * x * (0.5 + x * (1.0 / 6 + x * tail));
  return select(exponential(x) - 1, series, abs(x) < 0.5);
}

// log(1 + x) = 2 atanh(x / (2 + x)), for x between -0.3 and 0.4.
fn log1p_series(x: f32) -> f32 {
  let ratio = x / (2 + x);
  let s = ratio * ratio;
  return ratio * (2 + s * (2.0 / 3 + s * (2.0 / 5 + s * (2.0 / 7 + s * (2.0 / 9)))));
}

// The built-in has an absolute error, which near 1 is large beside the result.
fn float_log(x: f32) -> f32 {
  return select(logarithm(x), log1p_series(x - 1), (x > 0.7) & (x < 1.4));
}

fn float_log1p(x: f32) -> f32 {
  return select(logarithm(1 + x), log1p_series(x), (x > -0.3) & (x < 0.4));
}

fn float_pow(base: f32, exponent: f32) -> f32 {
  let is_whole = (exponent == floor(exponent)) & !is_nan(exponent);
  if (is_whole & (abs(exponent) <= 64)) {
    // Repeated squaring is exact where the result is.
    var result = 1.0;
    var square = base;
    for (var bits = u32(abs(exponent)); bits != 0; bits >>= 1) {
      result *= select(1, square, (bits & 1) != 0);
      square *= square;
    }
    return select(result, divide(1, result), exponent < 0);
  }
  if ((bitcast<u32>(base) == bitcast<u32>(1f)) | ((base == -1) & is_infinite(exponent))) {
    return 1;
  }
  let magnitude = exponential(exponent * float_log(abs(base)));
  if ((base < 0) & is_finite(base) & !is_whole) {
    return nan();
  }
  let is_odd = is_whole & is_finite(exponent) & (fract(exponent * 0.5) != 0);
  return select(magnitude, with_sign_of(magnitude, base), is_odd);
}

// erfc(x) = t exp(-x²) P(t - 1/2), where t = 1 / (1 + x / 2).
fn erfc_of_positive(x: f32) -> f32 {
  let t = 1 / (1 + 0.5 * x);
  let u = t - 0.5;
  var sum = 0.0129315484 * u - 0.0682030128;
  sum = ((sum * u + 0.0462015018) * u + 0.0975040656) * u - 0.102932253;
  sum = ((sum * u - 0.172033686) * u + 0.145742166) * u + 0.558943333;
  sum = (sum * u + 0.687160946) * u + 0.510791356;
  return t * exp(-x * x) * sum;
}

fn float_erf(x: f32) -> f32 {
  let s = x * x;
  var sum = (7.84725913e-05 * s - 0.000800818932) * s + 0.00518809889;
  sum = (((sum * s - 0.0268536911) * s + 0.112835822) * s - 0.376126256) * s + 1.12837917;
  return select(x * sum, with_sign_of(1 - erfc_of_positive(abs(x)), x), s > 1);
}

// Winitzki's approximation, then Newton's method.
fn float_erfinv(y: f32) -> f32 {
  let goal = abs(y);
  if ((goal >= 1) | is_nan(y)) {
    return select(nan(), y * p.infinity, goal == 1);
  }
  let logged = logarithm((1 - goal) * (1 + goal));
  let shifted = 4.3307 + 0.5 * logged;
  var x = sqrt(max(sqrt(shifted * shifted - logged / 0.147) - shifted, 0));
  x = select(x, 0.886227 * goal, goal < 0.1);
  let complement = 1 - goal;
  for (var iteration = 0; iteration < 3; iteration++) {
    let excess = select(float_erf(x) - goal, complement - erfc_of_positive(x), goal > 0.5);
    x -= excess * 0.886227 * exp(x * x);
  }
  return with_sign_of(x, y);
}

// The binary digits of 1 / (2 pi), after a word of zeros.
const TURNS_PER_RADIAN = array<u32, 8>(
  0x00000000u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u,
  0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau,
);

fn turn_digits(first: u32) -> u32 {
  var digits = TURNS_PER_RADIAN;
  let shift = first % 32;
  return (digits[first / 32] << shift) | ((digits[first / 32 + 1] >> 1) >> (31 - shift));
}

fn high_product(a: u32, b: u32) -> u32 {
  let middle = (a >> 16) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16);
  let other = (a & 0xffffu) * (b >> 16) + (middle & 0xffffu);
  return (a >> 16) * (b >> 16) + (middle >> 16) + (other >> 16);
}

// sin(|x| + quarter_turns * pi / 2). Whole turns are removed in integers, exactly for any x.
fn shifted_sine(x: f32, quarter_turns: u32) -> f32 {
  var angle = abs(x);
  var quadrant = quarter_turns;
  if (angle > PI / 4) {
    let mantissa = (magnitude_bits(x) & 0x7fffffu) | 0x800000u;
    let first = (magnitude_bits(x) >> 23) - 118;
    let fine = turn_digits(first + 32);
    let turns = mantissa * turn_digits(first) + high_product(mantissa, fine);
    let nearest = (turns + 0x20000000u) >> 30;
    let rest = f32(i32(turns - (nearest << 30))) + f32(mantissa * fine) * 0x1p-32f;
    angle = rest * (2 * PI * 0x1p-32);
    quadrant += nearest;
  }
  let s = angle * angle;
  let sine = angle + angle * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s / 362880)));
  let cosine = 1 + s * (-0.5 + s * (1.0 / 24 + s * (-1.0 / 720 + s * (1.0 / 40320 - s / 3628800))));
  let result = select(sine, cosine, (quadrant & 1) != 0);
  return select(nan(), select(result, -result, (quadrant & 2) != 0), is_finite(x));
}

fn float_sin(x: f32) -> f32 {
  return shifted_sine(x, 0) * with_sign_of(1, x);
}

fn float_cos(x: f32) -> f32 {
  return shifted_sine(x, 1);
}

fn float_tan(x: f32) -> f32 {
  return float_sin(x) / float_cos(x);
}

fn float_atan2(y: f32, x: f32) -> f32 {
  let larger = max(abs(x), abs(y));
  var ratio = select(min(abs(x), abs(y)) / larger, 0, larger == 0);
  ratio = select(ratio, 1, is_infinite(x) & is_infinite(y));
  let s = ratio * ratio;
  var sum = ((0.00278170789 * s - 0.0157938357) * s + 0.0422410352) * s - 0.0746577875;
  sum = (((sum * s + 0.106226535) * s - 0.141989198) * s + 0.199920174) * s - 0.33333044;
  var angle = ratio + ratio * s * sum;
  angle = select(angle, PI / 2 - angle, abs(y) > abs(x));
  angle = select(angle, PI - angle, bitcast<i32>(x) < 0);
  return select(with_sign_of(angle, y), nan(), is_nan(x) | is_nan(y));
}

fn float_atan(x: f32) -> f32 {
  return float_atan2(x, 1);
}

fn float_asin(x: f32) -> f32 {
  return float_atan2(x, float_sqrt((1 - x) * (1 + x)));
}

fn float_acos(x: f32) -> f32 {
  return float_atan2(float_sqrt((1 - x) * (1 + x)), x);
}

fn float_normal(position: u32, key0: i32, key1: i32) -> f32 {
  let word = random_word(position, key0, key1);
  let radius = sqrt(-2 * float_log(1 - unit_interval(word)));
  return radius * float_cos(2 * PI * unit_interval(mix_bits(word + 0x9e3779b9u)) - PI);
}

// What every kernel may use.
//
// A kernel is a function `(group: u32, thread: u32)`. Python generates the rest: the uniform `p`,
// constants in capitals, and the load_ and store_ functions of each tensor (see accessors.py).

const BAD_INDEX = 0u;
const OVERFLOW = 1u;
const ZERO_DIVISION = 2u;
const BAD_VALUE = 3u;
const BAD_PROBABILITY = 4u;
const FLAG_KINDS = 8u;

// The words of the fault buffer. Python numbers all instructions, and before a run it sets CLOCK to
// the number of its first. faults.py reads the others.
const FIRST_CLOCK = 0u;
const EARLIEST_FLAG = 1u;
const LATEST_FLAG = 2u;
const CLOCK = 3u;

const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
const LARGEST_BITS = 0x7f7fffffu;
// exp of this or less is zero. They are the bits of -104.
const UNDERFLOW_BITS = 0xc2d00000u;
// The score of a key that a query may not see. Fast math promises nothing of -inf, and this is
// still finite after exp has scaled it by log2(e).
const HIDDEN = -0x1.4p127f;
const SMALLEST_INTEGER = i32(-2147483648);

// Which of a kernel's fused instructions is being computed.
var<private> fused_member: u32;
// The complement of this thread's earliest flag, and its latest. Zeros stand for none.
var<private> own_flags: vec2u;

// Python raises the matching error at the next read.
fn raise_if(condition: bool, fault: u32) {
  let flag = fused_member * FLAG_KINDS + fault;
  own_flags = max(own_flags, select(vec2u(), vec2u(~flag, flag), condition));
}

fn is_upheld(condition: bool, fault: u32) -> bool {
  raise_if(!condition, fault);
  return condition;
}

// Ends every kernel that can flag. `p.site` is the place of its first instruction in the run.
fn report_flags() {
  if (own_flags.x == 0) {
    return;
  }
  let clock = atomicLoad(&faults[CLOCK]);
  if (atomicLoad(&faults[FIRST_CLOCK]) == 0) {
    atomicStore(&faults[FIRST_CLOCK], clock);
  }
  let start = (clock - atomicLoad(&faults[FIRST_CLOCK]) + p.site) * FLAG_KINDS;
  atomicMax(&faults[EARLIEST_FLAG], own_flags.x - start);
  atomicMax(&faults[LATEST_FLAG], own_flags.y + start);
}

fn magnitude_bits(x: f32) -> u32 {
  return bitcast<u32>(x) & ~SIGN_BIT;
}

// Compilers assume that x == x, so the bits are tested.
fn is_nan(x: f32) -> bool {
  return magnitude_bits(x) > INFINITY_BITS;
}

fn is_infinite(x: f32) -> bool {
  return magnitude_bits(x) == INFINITY_BITS;
}

fn is_finite(x: f32) -> bool {
  return magnitude_bits(x) < INFINITY_BITS;
}

fn is_negative_infinity(x: f32) -> bool {
  return bitcast<u32>(x) == (INFINITY_BITS | SIGN_BIT);
}

// Fast math may drop a test for infinity, or stop an overflow at the largest float.
fn has_overflowed(x: f32) -> bool {
  return magnitude_bits(x) >= LARGEST_BITS;
}

fn nan() -> f32 {
  return bitcast<f32>(bitcast<u32>(p.infinity) | 0x400000u);
}

fn with_sign_of(magnitude: f32, x: f32) -> f32 {
  return bitcast<f32>(magnitude_bits(magnitude) | (bitcast<u32>(x) & SIGN_BIT));
}

// GPUs multiply by a rounded reciprocal, which can put 6 / 3 below 2. One correction mends that.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  if (IS_SOFTWARE) {
    return quotient;
  }
  let corrected = quotient + fma(-quotient, b, a) / b;
  return select(quotient, corrected, is_finite(corrected) & (quotient != 0));
}

// The built-ins leave their results open at NaN, infinity and zero.
fn exponential(x: f32) -> f32 {
  let bounded = select(exp(x), p.infinity, x > 88.72283);
  return select(select(bounded, 0, bitcast<u32>(x) >= UNDERFLOW_BITS), x, is_nan(x));
}

// exp(x - shift), in which a masked x takes no part in the arithmetic.
fn exponential_of_difference(x: f32, shift: f32) -> f32 {
  return select(exponential(x - shift), 0, is_negative_infinity(x) & is_finite(shift));
}

fn logarithm(x: f32) -> f32 {
  let result = select(select(log(x), x, !is_finite(x)), nan(), x < 0);
  return select(result, -p.infinity, magnitude_bits(x) == 0);
}

// An integer that orders floats as PyTorch does: NaN above all, and the two zeros equal.
fn float_order(x: f32) -> i32 {
  let magnitude = i32(min(magnitude_bits(x), INFINITY_BITS + 1));
  return select(magnitude, -magnitude, (bitcast<i32>(x) < 0) & !is_nan(x));
}

fn integer_order(x: i32) -> i32 {
  return x;
}

fn wrapping_add(a: i32, b: i32) -> i32 {
  return a + b;
}

fn wrapping_multiply(a: i32, b: i32) -> i32 {
  return a * b;
}

fn checked_add(a: i32, b: i32) -> i32 {
  let sum = a + b;
  raise_if(((a ^ sum) & (b ^ sum)) < 0, OVERFLOW);
  return sum;
}

fn checked_multiply(a: i32, b: i32) -> i32 {
  let product = a * b;
  // A wrapped product is off by a multiple of 2^32, far more than the float's rounding.
  raise_if(abs(f32(a) * f32(b) - f32(product)) > 1e9, OVERFLOW);
  return product;
}

fn float_add(a: f32, b: f32) -> f32 {
  return a + b;
}

fn float_multiply(a: f32, b: f32) -> f32 {
  return a * b;
}

// Rounds to the nearest even half. pack2x16float leaves both rounding and overflow open.
fn half_bits(x: f32) -> u32 {
  let magnitude = magnitude_bits(x);
  let normal = (magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13) & 1)) >> 13;
  let subnormal = u32(round(min(abs(x), 1) * 16777216));
  let finite = select(min(normal, 0x7c00u), subnormal, magnitude < 0x38800000u);
  return select(finite, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16) & 0x8000u);
}

fn round_to_half(x: f32) -> f32 {
  return unpack2x16float(half_bits(x)).x;
}

fn pack_halves(x: vec4f) -> vec2u {
  return vec2u(half_bits(x.x) | (half_bits(x.y) << 16), half_bits(x.z) | (half_bits(x.w) << 16));
}

fn unpack_halves(words: vec2u) -> vec4f {
  return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

// A bfloat16 is the upper half of an f32, rounded to the nearest even.
fn bfloat_bits(x: f32) -> u32 {
  let word = bitcast<u32>(x);
  return select((word + 0x7fffu + ((word >> 16) & 1)) >> 16, 0x7fc0u, is_nan(x));
}

fn round_to_bfloat(x: f32) -> f32 {
  return bitcast<f32>(bfloat_bits(x) << 16);
}

fn unpack_bfloat(word: u32) -> vec2f {
  return bitcast<vec2f>(vec2u(word << 16, word & 0xffff0000u));
}

fn pack_bfloats(x: vec4f) -> vec2u {
  let low = vec2u(bfloat_bits(x.x), bfloat_bits(x.z));
  return low | (vec2u(bfloat_bits(x.y), bfloat_bits(x.w)) << vec2u(16));
}

fn unpack_bfloats(words: vec2u) -> vec4f {
  return vec4f(unpack_bfloat(words.x), unpack_bfloat(words.y));
}

// A thread's place in a grid that is COLUMN_THREADS wide. Each four threads form a square, since
// GPUs serve a quad from workgroup memory in half the time when neighbours share it.
fn thread_column(thread: u32) -> u32 {
  return thread % 2 + thread / 4 % (COLUMN_THREADS / 2) * 2;
}

fn thread_row(thread: u32) -> u32 {
  return thread / 2 % 2 + thread % THREADS / (2 * COLUMN_THREADS) * 2;
}

fn mix_bits(seed: u32) -> u32 {
  var x = seed;
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

// The same on every backend: see webml/core/maps.py.
fn random_word(position: u32, key0: i32, key1: i32) -> u32 {
  return mix_bits(mix_bits(position + u32(key0)) ^ u32(key1));
}

fn unit_interval(word: u32) -> f32 {
  return f32(word >> 8) * 0x1p-24f;
}

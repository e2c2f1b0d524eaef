// Four floats at a time, and functions of them that are right to a few units in the last place.
#pragma once

#include <wasm_simd128.h>

#define INLINE static inline __attribute__((always_inline))

// They may lie anywhere in an array. A comparison gives Integers of 0 or -1.
typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(16), aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(16), aligned(4), may_alias));
typedef double Doubles __attribute__((vector_size(16), aligned(8), may_alias));

INLINE Floats splat(float x) { return (Floats){x, x, x, x}; }
INLINE Floats absolute(Floats x) { return (Floats)wasm_f32x4_abs((v128_t)x); }
INLINE Floats square_root(Floats x) { return (Floats)wasm_f32x4_sqrt((v128_t)x); }
INLINE Floats to_floats(Integers x) { return __builtin_convertvector(x, Floats); }
INLINE Doubles low_half(Floats x) { return (Doubles)wasm_f64x2_promote_low_f32x4((v128_t)x); }
INLINE Doubles high_half(Floats x) { return low_half(__builtin_shufflevector(x, x, 2, 3, 2, 3)); }

INLINE Floats narrowed(Doubles low, Doubles high) {
  return __builtin_convertvector(__builtin_shufflevector(low, high, 0, 1, 2, 3), Floats);
}

INLINE Floats choose(Integers mask, Floats yes, Floats no) {
  return (Floats)wasm_v128_bitselect((v128_t)yes, (v128_t)no, (v128_t)mask);
}

// Both keep a NaN in x.
INLINE Floats at_most(Floats x, float limit) {
  return (Floats)wasm_f32x4_pmin((v128_t)x, (v128_t)splat(limit));
}
INLINE Floats at_least(Floats x, float limit) {
  return (Floats)wasm_f32x4_pmax((v128_t)x, (v128_t)splat(limit));
}

INLINE Floats with_sign_of(Floats magnitude, Floats x) {
  return choose((Integers)splat(-0.0f), x, magnitude);
}

// Reads `count` floats, or four if there are more, that lie `step` apart. The rest are zero.
INLINE Floats gather(const float *source, int step, int count) {
  if (count >= 4 && step == 1) return *(const Floats *)source;
  if (count >= 4) return (Floats){source[0], source[step], source[2 * step], source[3 * step]};
  return (Floats){count > 0 ? source[0] : 0, count > 1 ? source[step] : 0,
                  count > 2 ? source[2 * step] : 0, 0};
}

INLINE void scatter(float *target, int step, int count, Floats values) {
  if (count >= 4 && step == 1) {
    *(Floats *)target = values;
    return;
  }
  for (int lane = 0; lane < 4; lane++) {
    if (lane < count) target[lane * step] = values[lane];
  }
}

INLINE Floats horner(Floats x, const float *coefficients, int count) {
  Floats total = splat(coefficients[count - 1]);
#pragma unroll
  for (int power = count - 2; power >= 0; power--) total = total * x + coefficients[power];
  return total;
}

// The constant term comes first.
#define POLYNOMIAL(x, ...) \
  horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

// Adding this rounds a small float to an integer, which is then the sum's lowest bits.
#define ROUNDER 0x1.8p23f
// The high part has so few bits that its products with exponents are exact.
#define LOG_2_HIGH 0.693359375f
#define LOG_2_LOW -2.12194440e-4f

INLINE Floats power_of_two(Integers exponent) { return (Floats)((exponent + 127) << 23); }

// Returns the small y for which exp(x) = 2 ** exponent * (1 + y).
INLINE Floats split_exponential(Floats x, Integers *exponent) {
  Floats rounded = x * 1.44269504f + ROUNDER;
  *exponent = (Integers)rounded - (Integers)splat(ROUNDER);
  Floats whole = rounded - ROUNDER;
  Floats rest = x - whole * LOG_2_HIGH - whole * LOG_2_LOW;
  Floats series = POLYNOMIAL(rest, 1 / 2., 1 / 6., 1 / 24., 1 / 120., 1 / 720., 1 / 5040.);
  return rest + rest * rest * series;
}

INLINE Floats exponential(Floats x) {
  // Processors underflow slowly, and masked attention scores would do so all the time.
  Integers vanishes = x < -104, exponent;
  Floats y = split_exponential(choose(vanishes, splat(0), at_most(x, 89)), &exponent);
  // Two factors reach the subnormal numbers and infinity, which one cannot.
  Integers half = exponent >> 1;
  return choose(vanishes, splat(0), (1 + y) * power_of_two(half) * power_of_two(exponent - half));
}

INLINE Floats logarithm(Floats x) {
  Integers is_subnormal = x < 0x1p-126f;
  Integers bits = (Integers)choose(is_subnormal, x * 0x1p23f, x);
  // The fraction is between sqrt(1/2) and sqrt(2).
  Integers exponent = (bits - (Integers)splat(0.70710678f)) >> 23;
  Floats excess = (Floats)(bits - (exponent << 23)) - 1;
  Floats whole = to_floats(exponent - (is_subnormal & 23));
  // log(1 + excess) = 2 atanh(ratio), and 2 ratio = excess - ratio * excess.
  Floats ratio = excess / (2 + excess), square = ratio * ratio;
  Floats series = square * POLYNOMIAL(square, 2 / 3., 2 / 5., 2 / 7., 2 / 9.);
  Floats y = whole * LOG_2_HIGH + (excess - (ratio * (excess - series) - whole * LOG_2_LOW));
  Floats infinity = splat(__builtin_inff());
  y = choose(x > 0, y, choose(x == 0, -infinity, splat(__builtin_nanf(""))));
  return choose(x == infinity, x, y);
}

INLINE Floats sigmoid(Floats x) { return 1 / (1 + exponential(-x)); }

INLINE Floats hyperbolic_tangent(Floats x) {
  Integers exponent;
  Floats y = split_exponential(2 * at_most(absolute(x), 10), &exponent);
  Floats scale = power_of_two(exponent);
  Floats less_one = scale * y + (scale - 1);
  return with_sign_of(less_one / (less_one + 2), x);
}

// Returns erfc of numbers that are not negative, by the float32 fit of `_tail` in special.py.
INLINE Floats error_tail(Floats magnitude) {
  Floats t = 2 / (2 + at_most(magnitude, 26));
  Floats fit = POLYNOMIAL((t - 1 / 14.f) * (28 / 13.f) - 1, 0.536052099, 0.337819293, 0.123559787,
                          1.20064508e-2, -8.76444315e-3, -1.75900837e-3, 1.09142131e-3,
                          1.51362807e-4, -1.74263101e-4, -3.18923836e-6, 2.04950829e-5);
  return fit * t * exponential(-magnitude * magnitude);
}

INLINE Floats error_function(Floats x) {
  // Near zero, 1 - erfc would cancel.
  Floats series = POLYNOMIAL(x * x, 1, -1 / 3., 1 / 10., -1 / 42., 1 / 216., -1 / 1320.);
  Floats far = with_sign_of(1 - error_tail(absolute(x)), x);
  return choose(absolute(x) < 0.5f, x * 1.12837917f * series, far);
}

INLINE Floats normal_cdf(Floats x) {
  Floats tail = 0.5f * error_tail(absolute(x) * 0.70710678f);
  return choose(x < 0, tail, 1 - tail);
}

// The angle must be within a few turns of zero.
INLINE void sine_and_cosine(Floats angle, Floats *sine, Floats *cosine) {
  Floats rounded = angle * 0.63661977f + ROUNDER;
  Floats quarters = rounded - ROUNDER;
  // A quarter turn, in three parts.
  Floats x = angle - quarters * 0x1.92p0f - quarters * 0x1.fb54p-12f - quarters * 0x1.10b462p-30f;
  Floats square = x * x;
  Floats odd = x + x * square * POLYNOMIAL(square, -1 / 6., 1 / 120., -1 / 5040., 1 / 362880.);
  Floats even = POLYNOMIAL(square, 1, -1 / 2., 1 / 24., -1 / 720., 1 / 40320., -1 / 3628800.);
  Words quadrant = (Words)rounded;
  Integers swaps = (quadrant & 1) != 0;
  *sine = (Floats)((Words)choose(swaps, even, odd) ^ (quadrant & 2) << 30);
  *cosine = (Floats)((Words)choose(swaps, odd, even) ^ ((quadrant + 1) & 2) << 30);
}

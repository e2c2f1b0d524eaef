// Random float32 numbers: webml's keyed ones of core/maps.py, and PyTorch's of ops/twister.py.
#include "kernels.h"
#include "vectors.h"

#define TURN 6.28318531f

// Of a number on [0, 1).
INLINE Floats radius(Floats unit) { return square_root(-2 * logarithm(1 - unit)); }

INLINE Floats from_24_bits(Words bits) { return to_floats((Integers)bits) * 0x1p-24f; }

INLINE Words mix(Words x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

// Fills a contiguous output by the map "uniform" or "normal".
KERNEL(keyed) {
  int size;
  float *output = as_flat(arguments[3], FLOAT32, &size);
  bool is_normal = is_named(arguments[0], "normal");
  if (!output || !(is_normal || is_named(arguments[0], "uniform"))) return false;
  uint32_t first = PyLong_AsUnsignedLongMask(arguments[1]);
  uint32_t second = PyLong_AsUnsignedLongMask(arguments[2]);
  for (int i = 0; i < size; i += 4) {
    Words bits = mix(mix((Words){0, 1, 2, 3} + (i + first)) ^ second);
    Floats values = from_24_bits(bits >> 8), sine, cosine;
    if (is_normal) {
      sine_and_cosine(TURN * from_24_bits(mix(bits + 0x9e3779b9u) >> 8) - TURN / 2, &sine, &cosine);
      values = radius(values) * cosine;
    }
    scatter(output + i, 1, size - i, values);
  }
  return true;
}

// The Mersenne Twister MT19937 has this many words, and makes each from one that is so far ahead.
enum { WORDS = 624, AHEAD = 397 };

// The array has room for four more words, where the first new ones appear again.
static void renew(uint32_t *words) {
  for (int i = 0; i < WORDS; i += 4) {
    Words here = *(Words *)(words + i), next = *(Words *)(words + i + 1);
    Words joined = (here & 0x80000000u) | (next & 0x7fffffffu);
    Words ahead = *(Words *)(words + (i + AHEAD < WORDS ? i + AHEAD : i + AHEAD - WORDS));
    *(Words *)(words + i) = ahead ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0dfu);
    if (i == 0) *(Words *)(words + WORDS) = *(Words *)words;
  }
}

INLINE Words temper(Words x) {
  x ^= x >> 11;
  x ^= x << 7 & 0x9d2c5680u;
  x ^= x << 15 & 0xefc60000u;
  return x ^ x >> 18;
}

// Fills a contiguous output on [low, high), from the words after `position`, and renews them.
KERNEL(twist) {
  int length, size;
  uint32_t *state = as_flat(arguments[0], UINT32, &length);
  float *output = as_flat(arguments[4], FLOAT32, &size);
  if (!state || length != WORDS || !output) return false;
  int position = PyLong_AsUnsignedLongMask(arguments[1]);
  float low = PyFloat_AsDouble(arguments[2]), high = PyFloat_AsDouble(arguments[3]);
  double span = high - low, start = low;
  uint32_t words[WORDS + 4] = {};
  __builtin_memcpy(words, state, WORDS * sizeof *words);
  while (size) {
    if (position == WORDS) renew(words), position = 0;
    int run = min(size, WORDS - position);
    for (int i = 0; i < run; i += 4) {
      Floats unit = from_24_bits(temper(*(Words *)(words + position + i)) & 0xffffff);
      // PyTorch multiplies and adds with a single rounding, which float64 has room for.
      Floats values = narrowed(low_half(unit) * span + start, high_half(unit) * span + start);
      scatter(output + i, 1, run - i, choose(values == high, splat(low), values));
    }
    output += run, size -= run, position += run;
  }
  __builtin_memcpy(state, words, WORDS * sizeof *words);
  return true;
}

// Turns blocks of 16 uniform numbers into normal ones, in place. Element j pairs with j + 8.
KERNEL(box_muller) {
  int size;
  Floats *values = as_flat(arguments[0], FLOAT32, &size);
  if (!values || size % 16) return false;
  float mean = PyFloat_AsDouble(arguments[1]), deviation = PyFloat_AsDouble(arguments[2]);
  for (Floats *block = values; block != values + size / 4; block += 4) {
    for (int i = 0; i < 2; i++) {
      Floats length = radius(block[i]), sine, cosine;
      sine_and_cosine(TURN * block[i + 2], &sine, &cosine);
      block[i] = length * cosine * deviation + mean;
      block[i + 2] = length * sine * deviation + mean;
    }
  }
  return true;
}

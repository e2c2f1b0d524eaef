// Maps, reductions and Adam, in float32. Each does what its NumPy form in the folder above does.
#include "kernels.h"
#include "vectors.h"

#define GELU_SCALE 0.79788456f
#define GELU_CUBIC (GELU_SCALE * 0.044715f)

// GELU's gate (1 + tanh(u)) / 2 is the sigmoid of 2 u, which does not cancel. This is 2 u.
INLINE Floats gelu_logit(Floats x) { return x * (2 * GELU_SCALE + 2 * GELU_CUBIC * x * x); }

INLINE Floats gelu_tanh_slope(Floats x) {
  // Both terms are saturated long before ±20, and a huge x would give infinity times zero.
  x = at_least(at_most(x, 20), -20);
  Floats odds = exponential(-absolute(gelu_logit(x)));
  Floats larger = 1 / (1 + odds), smaller = odds * larger;
  Floats logit_slope = 2 * GELU_SCALE + 6 * GELU_CUBIC * x * x;
  return choose(x < 0, smaller, larger) + x * logit_slope * larger * smaller;
}

INLINE Floats gelu_slope(Floats x) {
  return normal_cdf(x) + x * (exponential(-0.5f * x * x) * 0.39894228f);
}

// The inputs are a, b and c, in the order of core/maps.py.
#define EACH_MAP(X)                               \
  X(add, a + b)                                   \
  X(mul, a * b)                                   \
  X(copy, a)                                      \
  X(sub, a - b)                                   \
  X(div, a / b)                                   \
  X(neg, -a)                                      \
  X(abs, absolute(a))                             \
  X(where, choose(a != 0, b, c))                  \
  X(sqrt, square_root(a))                         \
  X(rsqrt, 1 / square_root(a))                    \
  X(exp, exponential(a))                          \
  X(log, logarithm(a))                            \
  X(erf, error_function(a))                       \
  X(relu, at_least(a, 0))                         \
  X(relu_backward, choose(b <= 0, splat(0), a))   \
  X(leaky_relu, choose(a > 0, a, a * b))          \
  X(leaky_relu_backward, choose(b > 0, a, a * c)) \
  X(sigmoid, sigmoid(a))                          \
  X(sigmoid_backward, a * (1 - b) * b)            \
  X(tanh, hyperbolic_tangent(a))                  \
  X(tanh_backward, a * (1 - b * b))               \
  X(gelu, a * normal_cdf(a))                      \
  X(gelu_backward, a * gelu_slope(b))             \
  X(gelu_tanh, a * sigmoid(gelu_logit(a)))        \
  X(gelu_tanh_backward, a * gelu_tanh_slope(b))

// An input's step is 1, or 0 where it is one vector over and over.
typedef struct {
  const Floats *data;
  int step;
} Source;

typedef void Loop(const Source *inputs, Floats *output, int vectors);

#define LOOP(name, value)                                                      \
  static void loop_##name(const Source *inputs, Floats *output, int vectors) { \
    Source x = inputs[0], y = inputs[1], z = inputs[2];                        \
    for (Floats *end = output + vectors; output != end; output++) {            \
      __attribute__((unused)) Floats a = *x.data, b = *y.data, c = *z.data;    \
      *output = value;                                                         \
      x.data += x.step, y.data += y.step, z.data += z.step;                    \
    }                                                                          \
  }
#define FIND(name, value) \
  if (is_named(function, #name)) return loop_##name;

EACH_MAP(LOOP)

static Loop *find_loop(PyObject *function) {
  EACH_MAP(FIND)
  return NULL;
}

// What is not whole vectors of adjacent floats passes through a buffer of this many.
enum { CHUNK = 256 };

static Source fetch(const char *data, char dtype, int stride, int count, Floats *buffer) {
  if (!stride) {
    *buffer = splat(dtype == BOOL ? *data : *(const float *)data);
    return (Source){buffer, 0};
  }
  if (dtype == BOOL) {
    for (int i = 0; i < count; i++) ((float *)buffer)[i] = data[i * stride];
  } else if (stride == 4 && count % 4 == 0) {
    return (Source){(const Floats *)data, 1};
  } else {
    for (int i = 0; i < count; i += 4) {
      buffer[i / 4] = gather((const float *)(data + i * stride), stride / 4, count - i);
    }
  }
  return (Source){buffer, 1};
}

KERNEL(map) {
  Loop *loop = find_loop(arguments[0]);
  int inputs = count - 2;
  Array arrays[MAX_OPERANDS], *output = &arrays[inputs];
  if (!loop || !as_array(arguments[count - 1], output) || output->dtype != FLOAT32) return false;
  for (int i = 0; i < inputs; i++) {
    Array *input = &arrays[i];
    if (!as_array(arguments[1 + i], input) || !is_safe_in_place(input, output)) return false;
    if (input->dtype != FLOAT32 && input->dtype != BOOL) return false;
  }
  Floats buffers[MAX_OPERANDS][CHUNK / 4] = {}, *results = buffers[inputs];
  Source sources[] = {{results}, {results}, {results}};
  Walk walk = start_walk(arrays, inputs + 1, output, MAX_RANK);
  const int *strides = walk.strides[0], step = strides[inputs] / 4;
  do {
    for (int start = 0; start < walk.shape[0]; start += CHUNK) {
      int length = min(CHUNK, walk.shape[0] - start);
      for (int i = 0; i < inputs; i++) {
        const char *data = walk.data[i] + start * strides[i];
        sources[i] = fetch(data, arrays[i].dtype, strides[i], length, buffers[i]);
      }
      float *target = (float *)walk.data[inputs] + start * step;
      bool is_direct = step == 1 && length % 4 == 0;
      loop(sources, is_direct ? (Floats *)target : results, (length + 3) / 4);
      for (int i = 0; !is_direct && i < length; i += 4) {
        scatter(target + i * step, step, length - i, results[i / 4]);
      }
    }
  } while (advance(&walk, 1));
  return true;
}

INLINE Doubles combine(bool is_max, Doubles a, Doubles b) {
  return is_max ? (Doubles)wasm_f64x2_max((v128_t)a, (v128_t)b) : a + b;
}

INLINE double combine_one(bool is_max, double a, double b) {
  return is_max ? __builtin_wasm_max_f64(a, b) : a + b;
}

INLINE void accumulate_rows(bool is_max, Walk *walk) {
  int length = walk->shape[0], step = walk->strides[0][0] / 4, total_step = walk->strides[0][1] / 8;
  double identity = is_max ? -__builtin_inf() : 0;
  do {
    const float *x = (const float *)walk->data[0];
    double *totals = (double *)walk->data[1];
    int i = 0;
    if (total_step == 0) {
      Doubles low = {identity, identity}, high = low;
      for (; i + 4 <= length; i += 4) {
        Floats values = gather(x + i * step, step, 4);
        low = combine(is_max, low, low_half(values));
        high = combine(is_max, high, high_half(values));
      }
      low = combine(is_max, low, high);
      *totals = combine_one(is_max, *totals, combine_one(is_max, low[0], low[1]));
    }
    for (; total_step == 1 && i + 4 <= length; i += 4) {
      Floats values = gather(x + i * step, step, 4);
      Doubles *pairs = (Doubles *)(totals + i);
      pairs[0] = combine(is_max, pairs[0], low_half(values));
      pairs[1] = combine(is_max, pairs[1], high_half(values));
    }
    for (; i < length; i++) {
      totals[i * total_step] = combine_one(is_max, totals[i * total_step], x[i * step]);
    }
  } while (advance(walk, 1));
}

// Takes each element of x into the float64 total that is broadcast to it, by "sum" or "max".
KERNEL(accumulate) {
  Array arrays[2];
  if (!as_array(arguments[1], &arrays[0]) || arrays[0].dtype != FLOAT32) return false;
  if (!as_array(arguments[2], &arrays[1]) || arrays[1].dtype != FLOAT64) return false;
  Walk walk = start_walk(arrays, 2, &arrays[0], MAX_RANK);
  if (is_named(arguments[0], "max")) accumulate_rows(true, &walk);
  else accumulate_rows(false, &walk);
  return true;
}

KERNEL(adam) {
  float *arrays[4], settings[8];
  int size;
  for (int i = 0; i < 4; i++) {
    if (!(arrays[i] = as_flat(arguments[i], FLOAT32, &size))) return false;
  }
  for (int i = 0; i < 8; i++) settings[i] = PyFloat_AsDouble(arguments[4 + i]);
  float shrink = settings[0], decay = settings[1], first_rate = settings[2];
  float second_rate = settings[3], eps = settings[4], step_size = settings[5];
  float correction = settings[6], factor = settings[7];
  for (int i = 0; i < size; i += 4) {
    int left = size - i;
    Floats gradient = gather(arrays[0] + i, 1, left) * factor;
    Floats parameter = gather(arrays[1] + i, 1, left);
    Floats first = gather(arrays[2] + i, 1, left), second = gather(arrays[3] + i, 1, left);
    if (decay) gradient += decay * parameter;
    first += (gradient - first) * first_rate;
    second += (gradient * gradient - second) * second_rate;
    Floats change = first / (square_root(second) * correction + eps) * step_size;
    scatter(arrays[1] + i, 1, left, parameter * shrink - change);
    scatter(arrays[2] + i, 1, left, first);
    scatter(arrays[3] + i, 1, left, second);
  }
  return true;
}

// The kernels that Python calls, and what they share. There is no C library.
//
// They use only the 128-bit SIMD that all browsers have, and no fused multiply-add. So the same
// inputs give the same bits on every machine, apart from those inside a NaN.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct PyObject PyObject;

// The few functions of Python's stable ABI that the kernels use, so that no header is needed.
double PyFloat_AsDouble(PyObject *);
unsigned long PyLong_AsUnsignedLongMask(PyObject *);
int Py_IsNone(PyObject *);
int PyUnicode_CompareWithASCIIString(PyObject *, const char *);

// A kernel takes Python's arguments. If they do not suit it, it writes nothing and returns false.
#define KERNEL(name) bool name(PyObject *const *arguments, int count)

KERNEL(map);        // (function, *inputs, output)
KERNEL(accumulate); // (function, x, totals)
KERNEL(matmul);     // (a, b, addend or None, output)
KERNEL(adam);       // (gradient, parameter, first, second, *settings)
KERNEL(keyed);      // (function, first key, second key, output)
KERNEL(twist);      // (words, position, low, high, output)
KERNEL(box_muller); // (values, mean, std)

enum { MAX_RANK = 8, MAX_OPERANDS = 4 };

// NumPy's letters for the dtypes.
enum { BOOL = '?', UINT32 = 'I', FLOAT32 = 'f', FLOAT64 = 'd' };

// A NumPy array. Its dimensions are padded in front to MAX_RANK. The strides count bytes, and are 0
// where the size is 1, so every array is already broadcast.
typedef struct {
  char *data;
  char dtype;
  int shape[MAX_RANK], strides[MAX_RANK];
} Array;

// Returns false for what is not an array, is empty, or has too many dimensions.
bool as_array(PyObject *object, Array *array);
// Returns the elements of a contiguous array of a 32-bit dtype and their number, or else NULL.
void *as_flat(PyObject *object, char dtype, int *size);
bool may_overlap(const Array *a, const Array *b);
// Tells whether writing each element of the output spares the input's other elements.
bool is_safe_in_place(const Array *input, const Array *output);

static inline bool is_named(PyObject *text, const char *name) {
  return PyUnicode_CompareWithASCIIString(text, name) == 0;
}

static inline int min(int a, int b) { return a < b ? a : b; }

// Steps through several arrays of one shape together. The caller handles the innermost dimensions.
typedef struct {
  int operands, rank;
  int shape[MAX_RANK], index[MAX_RANK], strides[MAX_RANK][MAX_OPERANDS];
  char *data[MAX_OPERANDS];
} Walk;

// Covers the first `rank` dimensions of `leader`, in the order of its memory. They are merged where
// they can be, and the innermost becomes the walk's dimension 0.
Walk start_walk(const Array *arrays, int operands, const Array *leader, int rank);

// Moves on, in the dimensions from `first` outward. Returns false at the end.
static inline bool advance(Walk *walk, int first) {
  for (int dim = first; dim < walk->rank; dim++) {
    bool wraps = ++walk->index[dim] == walk->shape[dim];
    int steps = wraps ? 1 - walk->shape[dim] : 1;
    for (int i = 0; i < walk->operands; i++) walk->data[i] += steps * walk->strides[dim][i];
    if (!wraps) return true;
    walk->index[dim] = 0;
  }
  return false;
}

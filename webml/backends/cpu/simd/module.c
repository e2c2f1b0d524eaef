// The extension module, and its view of NumPy's arrays.
#include "kernels.h"

// These layouts and numbers are fixed by Python's stable ABI.
typedef struct {
  char *data;
  PyObject *owner;
  int bytes, itemsize, is_read_only, rank;
  const char *format;
  int *shape, *strides, *suboffsets;
  void *internal;
} Py_buffer;

typedef struct {
  const char *name;
  PyObject *(*function)(PyObject *, PyObject *const *, int);
  int flags;
  const char *doc;
} PyMethodDef;

typedef struct {
  intptr_t references, type, init, index, copy;
  const char *name, *doc;
  int state_size;
  PyMethodDef *methods;
  void *slots, *traverse, *clear, *free;
} PyModuleDef;

enum { STRIDES_AND_FORMAT = 0x1c, METH_FASTCALL = 0x80, ABI_VERSION = 3 };

PyObject *PyBool_FromLong(long);
PyObject *PyModule_Create2(PyModuleDef *, int);
int PyObject_CheckBuffer(PyObject *);
int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
void PyBuffer_Release(Py_buffer *);
void PyErr_Clear(void);

bool as_array(PyObject *object, Array *array) {
  Py_buffer buffer;
  if (!PyObject_CheckBuffer(object)) return false;
  if (PyObject_GetBuffer(object, &buffer, STRIDES_AND_FORMAT)) {
    PyErr_Clear();
    return false;
  }
  // NumPy calls uint32 by two letters. Two letters together are complex, unaligned or swapped.
  array->dtype = buffer.format[0] == 'L' ? UINT32 : buffer.format[0];
  array->data = buffer.data;
  bool is_usable = buffer.rank <= MAX_RANK && !buffer.format[1];
  for (int dim = 0; dim < MAX_RANK; dim++) {
    int given = dim - (MAX_RANK - buffer.rank);
    array->shape[dim] = given < 0 ? 1 : buffer.shape[given];
    array->strides[dim] = array->shape[dim] == 1 ? 0 : buffer.strides[given];
    is_usable &= array->shape[dim] > 0 && array->strides[dim] >= 0;
  }
  // The caller's reference keeps the memory alive.
  PyBuffer_Release(&buffer);
  return is_usable;
}

void *as_flat(PyObject *object, char dtype, int *size) {
  Array array;
  if (!as_array(object, &array) || array.dtype != dtype) return NULL;
  *size = 1;
  for (int dim = MAX_RANK - 1; dim >= 0; dim--) {
    if (array.shape[dim] > 1 && array.strides[dim] != 4 * *size) return NULL;
    *size *= array.shape[dim];
  }
  return array.data;
}

static char *last_element(const Array *array) {
  char *last = array->data;
  for (int dim = 0; dim < MAX_RANK; dim++) last += (array->shape[dim] - 1) * array->strides[dim];
  return last;
}

bool may_overlap(const Array *a, const Array *b) {
  return a->data < last_element(b) + 4 && b->data < last_element(a) + 4;
}

bool is_safe_in_place(const Array *input, const Array *output) {
  bool is_same = input->data == output->data;
  for (int dim = 0; dim < MAX_RANK; dim++) is_same &= input->strides[dim] == output->strides[dim];
  return is_same || !may_overlap(input, output);
}

Walk start_walk(const Array *arrays, int operands, const Array *leader, int rank) {
  int order[MAX_RANK], length = 0;
  for (int dim = rank - 1; dim >= 0; dim--) {
    if (leader->shape[dim] == 1) continue;
    int place = length++;
    for (; place && leader->strides[order[place - 1]] > leader->strides[dim]; place--) {
      order[place] = order[place - 1];
    }
    order[place] = dim;
  }
  Walk walk = {.operands = operands, .shape = {1}};
  for (int i = 0; i < operands; i++) walk.data[i] = arrays[i].data;
  for (int place = 0; place < length; place++) {
    int dim = order[place], inner = walk.rank - 1;
    bool merges = inner >= 0;
    for (int i = 0; merges && i < operands; i++) {
      merges = arrays[i].strides[dim] == (int64_t)walk.strides[inner][i] * walk.shape[inner];
    }
    // A broadcast array can have more elements than an int counts.
    if (merges && (int64_t)walk.shape[inner] * leader->shape[dim] < INT32_MAX / 2) {
      walk.shape[inner] *= leader->shape[dim];
      continue;
    }
    for (int i = 0; i < operands; i++) walk.strides[walk.rank][i] = arrays[i].strides[dim];
    walk.shape[walk.rank++] = leader->shape[dim];
  }
  return walk;
}

#define EACH_KERNEL(X) X(map) X(accumulate) X(matmul) X(adam) X(keyed) X(twist) X(box_muller)
#define CALLER(name)                                                                      \
  static PyObject *call_##name(PyObject *module, PyObject *const *arguments, int count) { \
    return PyBool_FromLong(name(arguments, count));                                       \
  }
#define METHOD(name) {#name, call_##name, METH_FASTCALL},

EACH_KERNEL(CALLER)
static PyMethodDef methods[] = {EACH_KERNEL(METHOD){}};
static PyModuleDef definition = {
    .references = 1, .name = "webml_simd", .state_size = -1, .methods = methods};

__attribute__((visibility("default"))) PyObject *PyInit_webml_simd(void) {
  return PyModule_Create2(&definition, ABI_VERSION);
}

// output = a @ b + addend in float32, for any strides.
//
// Blocks of both factors are first copied into panels, in the order in which a tile reads them. So
// the inner loop is the same for every layout, and works from the processor's caches.
#include "kernels.h"
#include "vectors.h"

// A tile of the output stays in registers, of which x86 has only 16.
enum { TILE_ROWS = 4, TILE_COLUMNS = 8 };
enum { BLOCK_ROWS = 64, BLOCK_COLUMNS = 256, BLOCK_DEPTH = 256, VECTOR_BLOCK = 2048 };

// The steps count floats.
typedef struct {
  float *data;
  int row_step, column_step;
} Matrix;

typedef struct {
  Matrix a, b, addend, output;
  int rows, columns, depth;
} Product;

INLINE float *at(Matrix m, int row, int column) {
  return m.data + row * m.row_step + column * m.column_step;
}

INLINE Matrix from(Matrix m, int row, int column) {
  return (Matrix){at(m, row, column), m.row_step, m.column_step};
}

INLINE Matrix flipped(Matrix m) { return (Matrix){m.data, m.column_step, m.row_step}; }

static Product transposed(Product p) {
  return (Product){flipped(p.b), flipped(p.a), flipped(p.addend), flipped(p.output),
                   p.columns,    p.rows,       p.depth};
}

INLINE void transpose(Floats m[4]) {
  Floats low[2], high[2];
  for (int i = 0; i < 2; i++) {
    low[i] = __builtin_shufflevector(m[2 * i], m[2 * i + 1], 0, 4, 1, 5);
    high[i] = __builtin_shufflevector(m[2 * i], m[2 * i + 1], 2, 6, 3, 7);
  }
  m[0] = __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5);
  m[1] = __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7);
  m[2] = __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5);
  m[3] = __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7);
}

// Copies the first four columns of each row to every `step`th vector. Absent columns are zero.
static void pack(Matrix m, int rows, int columns, Floats *panel, int step) {
  int row = 0;
  for (; m.row_step == 1 && columns >= 4 && row + 4 <= rows; row += 4) {
    Floats square[4];
    for (int i = 0; i < 4; i++) square[i] = *(Floats *)at(m, row, i);
    transpose(square);
    for (int i = 0; i < 4; i++) panel[(row + i) * step] = square[i];
  }
  for (; row < rows; row++) panel[row * step] = gather(at(m, row, 0), m.column_step, columns);
}

// Writes four neighbours in a row of the output, as far as they exist.
INLINE void finish(const Product *p, int row, int column, Floats sums) {
  int count = p->columns - column;
  sums += gather(at(p->addend, row, column), p->addend.column_step, count);
  scatter(at(p->output, row, column), p->output.column_step, count, sums);
}

// By itself, a browser's compiler keeps all the sums in registers.
__attribute__((noinline)) static void multiply_tile(const float *a, const Floats *b, int depth,
                                                    Floats tile[TILE_ROWS][2]) {
  Floats sums[TILE_ROWS][2] = {};
  for (const float *end = a + depth * TILE_ROWS; a != end; a += TILE_ROWS, b += 2) {
    for (int row = 0; row < TILE_ROWS; row++) {
      sums[row][0] += a[row] * b[0];
      sums[row][1] += a[row] * b[1];
    }
  }
  for (int row = 0; row < TILE_ROWS; row++) tile[row][0] = sums[row][0], tile[row][1] = sums[row][1];
}

// The columns and the depth fit a block.
static void multiply_block(const Product *p) {
  Floats left[BLOCK_ROWS * BLOCK_DEPTH / 4], right[BLOCK_COLUMNS * BLOCK_DEPTH / 4];
  Floats tile[TILE_ROWS][2];
  int depth = p->depth;
  for (int column = 0; column < p->columns; column += TILE_COLUMNS) {
    for (int half = 0; half < 2; half++) {
      int first = column + 4 * half;
      pack(from(p->b, 0, first), depth, p->columns - first, right + column / 4 * depth + half, 2);
    }
  }
  for (int top = 0; top < p->rows; top += BLOCK_ROWS) {
    int rows = min(BLOCK_ROWS, p->rows - top);
    for (int row = 0; row < rows; row += TILE_ROWS) {
      pack(flipped(from(p->a, top + row, 0)), depth, rows - row, left + row / 4 * depth, 1);
    }
    for (int column = 0; column < p->columns; column += TILE_COLUMNS) {
      for (int row = 0; row < rows; row += TILE_ROWS) {
        multiply_tile((float *)left + row * depth, right + column / 4 * depth, depth, tile);
        for (int i = 0; i < min(TILE_ROWS, rows - row); i++) {
          finish(p, top + row + i, column, tile[i][0]);
          finish(p, top + row + i, column + 4, tile[i][1]);
        }
      }
    }
  }
}

// With a single row each element of b is used once, so the next two read it where it is.

// The columns of b are contiguous, and the depth fits a vector block.
static void multiply_row_by_columns(const Product *p) {
  Floats row[VECTOR_BLOCK / 4];
  int depth = p->depth, whole = depth / 4;
  for (int k = 0; k < depth; k += 4) {
    row[k / 4] = gather(at(p->a, 0, k), p->a.column_step, depth - k);
  }
  for (int column = 0; column < p->columns; column += 4) {
    const Floats *b[4];
    Floats sums[4] = {};
    for (int i = 0; i < 4; i++) b[i] = (Floats *)at(p->b, 0, min(column + i, p->columns - 1));
    for (int k = 0; k < whole; k++) {
      for (int i = 0; i < 4; i++) sums[i] += row[k] * b[i][k];
    }
    for (int i = 0; depth % 4 && i < 4; i++) {
      sums[i] += row[whole] * gather((const float *)(b[i] + whole), 1, depth % 4);
    }
    transpose(sums);
    finish(p, 0, column, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
}

// The columns fit a vector block.
static void multiply_row_by_rows(const Product *p) {
  Floats sums[VECTOR_BLOCK / 4];
  int columns = p->columns, step = p->b.column_step;
  for (int column = 0; column < columns; column += 4) sums[column / 4] = splat(0);
  for (int k = 0; k < p->depth; k++) {
    float factor = *at(p->a, 0, k);
    const float *b = at(p->b, k, 0);
    int column = 0;
    for (; step == 1 && column + 4 <= columns; column += 4) {
      sums[column / 4] += factor * *(const Floats *)(b + column);
    }
    for (; column < columns; column += 4) {
      sums[column / 4] += factor * gather(b + column * step, step, columns - column);
    }
  }
  for (int column = 0; column < columns; column += 4) finish(p, 0, column, sums[column / 4]);
}

static void in_blocks(Product p, void multiply(const Product *), int columns, int depth) {
  for (int column = 0; column < p.columns; column += columns) {
    for (int k = 0; k < p.depth; k += depth) {
      multiply(&(Product){.a = from(p.a, 0, k),
                          .b = from(p.b, k, column),
                          .addend = from(k ? p.output : p.addend, 0, column),
                          .output = from(p.output, 0, column),
                          .rows = p.rows,
                          .columns = min(columns, p.columns - column),
                          .depth = min(depth, p.depth - k)});
    }
  }
}

static void multiply(Product p) {
  if (p.columns == 1 || (p.rows > 1 && p.output.row_step == 1)) p = transposed(p);
  if (p.rows > 1) in_blocks(p, multiply_block, BLOCK_COLUMNS, BLOCK_DEPTH);
  else if (p.b.row_step == 1) in_blocks(p, multiply_row_by_columns, p.columns, VECTOR_BLOCK);
  else in_blocks(p, multiply_row_by_rows, VECTOR_BLOCK, BLOCK_DEPTH);
}

KERNEL(matmul) {
  enum { ROWS = MAX_RANK - 2, COLUMNS };
  float zero = 0;
  Array arrays[4], *a = &arrays[0], *b = &arrays[1], *addend = &arrays[2], *output = &arrays[3];
  *addend = (Array){.data = (char *)&zero, .dtype = FLOAT32};
  for (int i = 0; i < 4; i++) {
    if (i == 2 && Py_IsNone(arguments[i])) continue;
    if (!as_array(arguments[i], &arrays[i]) || arrays[i].dtype != FLOAT32) return false;
  }
  if (may_overlap(a, output) || may_overlap(b, output)) return false;
  if (!is_safe_in_place(addend, output)) return false;
  Walk batch = start_walk(arrays, 4, output, ROWS);
  do {
    Matrix m[4];
    for (int i = 0; i < 4; i++) {
      const int *strides = arrays[i].strides;
      m[i] = (Matrix){(float *)batch.data[i], strides[ROWS] / 4, strides[COLUMNS] / 4};
    }
    int rows = output->shape[ROWS], columns = output->shape[COLUMNS];
    multiply((Product){m[0], m[1], m[2], m[3], rows, columns, a->shape[COLUMNS]});
  } while (advance(&batch, 0));
  return true;
}

// Attention's tiles in workgroup memory, and its two kinds of product, in plain float32.
// attention_tensor_cores.wgsl has the same functions.

// The odd row lengths keep neighbouring rows in different banks. Nested arrays let the compiler
// lift the bounds checks out of the loops.
var<workgroup> held: array<array<array<vec4f, FEATURE_QUADS + 1>, HELD>, HELD_TILES>;
var<workgroup> streamed: array<array<vec4f, FEATURE_QUADS + 1>, STREAMED>;
var<workgroup> weights: array<array<vec4f, STREAMED / 4 + 1>, HELD>;

fn set_held(tile: u32, row: u32, quad: u32, value: vec4f) {
  held[tile][row][quad] = value;
}

fn set_streamed(row: u32, quad: u32, value: vec4f) {
  streamed[row][quad] = value;
}

fn set_weights(i: u32, j: u32, thread: u32, value: vec4f) {
  weights[held_row(i, thread)][j * COLUMN_THREADS + thread_column(thread)] = value;
}

// The streamed rows that quad `quad` of a row's scores belongs to.
fn rows_of_quad(quad: u32) -> vec4u {
  return (quad / COLUMN_THREADS * 4 + vec4u(0, 1, 2, 3)) * COLUMN_THREADS + quad % COLUMN_THREADS;
}

// The dot products of held rows with streamed rows.
fn products(tile: u32, thread: u32) -> Scores {
  var sums: Scores;
  for (var step = 0u; step < FEATURE_QUADS / 4; step++) {
    for (var part = 0u; part < 4; part++) { // unroll
      let quad = step * 4 + part;
      var others: array<mat4x4f, SCORE_QUADS>;
      for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
        let rows = streamed_rows(j, thread);
        others[j] = transpose(mat4x4f(
          streamed[rows.x][quad],
          streamed[rows.y][quad],
          streamed[rows.z][quad],
          streamed[rows.w][quad],
        ));
      }
      for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
        let own = held[tile][held_row(i, thread)][quad];
        for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
          for (var lane = 0u; lane < 4; lane++) { // unroll
            sums[i][j] = fma(vec4f(own[lane]), others[j][lane], sums[i][j]);
          }
        }
      }
    }
  }
  return sums;
}

// Adds the streamed rows, times their weights.
fn add_weighted(sums: ptr<function, Features>, thread: u32) {
  for (var step = 0u; step < STREAMED / 16; step++) {
    for (var part = 0u; part < 4; part++) { // unroll
      var own: array<vec4f, THREAD_ROWS>;
      for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
        own[i] = weights[held_row(i, thread)][step * 4 + part];
      }
      let rows = rows_of_quad(step * 4) + part;
      for (var lane = 0u; lane < 4; lane++) { // unroll
        for (var d = 0u; d < RESULT_QUADS; d++) { // unroll
          let other = streamed[rows[lane]][d * COLUMN_THREADS + thread_column(thread)];
          for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
            (*sums)[i][d] = fma(vec4f(own[i][lane]), other, (*sums)[i][d]);
          }
        }
      }
    }
  }
}

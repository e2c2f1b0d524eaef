// The functions of attention_tiles.wgsl on tensor cores. Tiles are float16, and each product passes
// through workgroup memory, from which the threads take their usual share of it.

const HALF_PITCH = FEATURE_QUADS + 2;
const WEIGHT_PITCH = STREAMED / 4 + 2;
const RESULT_PITCH = max(FEATURE_QUADS, STREAMED / 4) + 1;

var<workgroup> held: array<vec4h, HELD_TILES * HELD * HALF_PITCH>;
var<workgroup> streamed: array<vec4h, STREAMED * HALF_PITCH>;
var<workgroup> weights: array<vec4h, HELD * WEIGHT_PITCH>;
var<workgroup> results: array<vec4f, HELD * RESULT_PITCH>;

fn set_held(tile: u32, row: u32, quad: u32, value: vec4f) {
  held[(tile * HELD + row) * HALF_PITCH + quad] = vec4h(value);
}

fn set_streamed(row: u32, quad: u32, value: vec4f) {
  streamed[row * HALF_PITCH + quad] = vec4h(value);
}

// An overflow has to become infinite, for loss scaling to notice it.
fn set_weights(i: u32, j: u32, thread: u32, value: vec4f) {
  let quad = j * COLUMN_THREADS + thread_column(thread);
  weights[held_row(i, thread) * WEIGHT_PITCH + quad] = bitcast<vec4h>(pack_halves(value));
}

fn rows_of_quad(quad: u32) -> vec4u {
  return quad * 4 + vec4u(0, 1, 2, 3);
}

fn result_at(i: u32, quad: u32, thread: u32) -> vec4f {
  return results[held_row(i, thread) * RESULT_PITCH + quad * COLUMN_THREADS + thread_column(thread)];
}

// In both products a subgroup has all held rows, and every SUBGROUPS-th block of 16 columns.
fn products(tile: u32, thread: u32) -> Scores {
  workgroupBarrier();
  for (var turn = 0u; turn < SCORE_QUADS; turn++) { // unroll
    let block = turn * SUBGROUPS + thread % THREADS / SUBGROUP;
    var sums: array<Sum, HELD_FRAGMENTS>;
    for (var k = 0u; k < FEATURE_FRAGMENTS; k++) { // unroll
      let right = subgroupMatrixLoad<Right, col_major>(&streamed, block * 16 * HALF_PITCH + k * 4, HALF_PITCH);
      for (var i = 0u; i < HELD_FRAGMENTS; i++) { // unroll
        let left = subgroupMatrixLoad<Left, row_major>(&held, (tile * HELD + i * 16) * HALF_PITCH + k * 4, HALF_PITCH);
        sums[i] = subgroupMatrixMultiplyAccumulate(left, right, sums[i]);
      }
    }
    for (var i = 0u; i < HELD_FRAGMENTS; i++) { // unroll
      subgroupMatrixStore<row_major>(&results, i * 16 * RESULT_PITCH + block * 4, sums[i], RESULT_PITCH);
    }
  }
  workgroupBarrier();
  var scores: Scores;
  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    for (var j = 0u; j < SCORE_QUADS; j++) { // unroll
      scores[i][j] = result_at(i, j, thread);
    }
  }
  return scores;
}

// The barrier that comes after setting the weights also ends the use of the last results.
fn add_weighted(totals: ptr<function, Features>, thread: u32) {
  for (var turn = 0u; turn < RESULT_QUADS; turn++) { // unroll
    let block = turn * SUBGROUPS + thread % THREADS / SUBGROUP;
    var sums: array<Sum, HELD_FRAGMENTS>;
    for (var k = 0u; k < STREAMED_FRAGMENTS; k++) { // unroll
      let right = subgroupMatrixLoad<Right, row_major>(&streamed, k * 16 * HALF_PITCH + block * 4, HALF_PITCH);
      for (var i = 0u; i < HELD_FRAGMENTS; i++) { // unroll
        let left = subgroupMatrixLoad<Left, row_major>(&weights, i * 16 * WEIGHT_PITCH + k * 4, WEIGHT_PITCH);
        sums[i] = subgroupMatrixMultiplyAccumulate(left, right, sums[i]);
      }
    }
    for (var i = 0u; i < HELD_FRAGMENTS; i++) { // unroll
      subgroupMatrixStore<row_major>(&results, i * 16 * RESULT_PITCH + block * 4, sums[i], RESULT_PITCH);
    }
  }
  workgroupBarrier();
  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    for (var d = 0u; d < RESULT_QUADS; d++) { // unroll
      (*totals)[i][d] += result_at(i, d, thread);
    }
  }
}

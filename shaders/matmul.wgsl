// Matrix products. `finish` and `finish4` store the result at a row-major position, after adding
// the bias and applying any maps that were fused.
//
// Both factors are seen as (batch, line, depth), where a line is a row of the left or a column of
// the right, or as (batch, depth, line): whichever has the last index adjacent in memory.

const ROW_THREADS = TILE_ROWS / (4 * ROW_QUADS);
const COLUMN_THREADS = TILE_COLUMNS / (4 * COLUMN_QUADS);
const DEPTH_QUADS = TILE_DEPTH / 4;
const LEFT_BLOCKS = TILE_ROWS * TILE_DEPTH / 16;
const ALL_BLOCKS = (TILE_ROWS + TILE_COLUMNS) * TILE_DEPTH / 16;
// Tiles are visited in bands of this many rows, so that neighbours share factors in the cache.
const BAND = select(8u, 1u, IS_TRIANGULAR);

// For each depth, the lines in quads. The padding spreads a transposing store over the banks.
var<workgroup> left_tile: array<array<vec4f, TILE_ROWS / 4 + 2>, TILE_DEPTH>;
var<workgroup> right_tile: array<array<vec4f, TILE_COLUMNS / 4 + 2>, TILE_DEPTH>;

// A workgroup's tile, and its range of depths. A long depth may be split into parts, whose results
// follow each other like more batches: `matrix` counts through both.
struct Job {
  matrix: u32,
  batch: u32,
  row: u32,
  column: u32,
  start: u32,
  end: u32,
}

fn job_of(group: u32) -> Job {
  let tiles = p.row_tiles * p.column_tiles;
  // The last rows of triangles take longest, so those of all matrices start first.
  let matrix = select(group / tiles, group % p.matrices, IS_TRIANGULAR);
  let tile = select(group % tiles, tiles - 1 - group / p.matrices, IS_TRIANGULAR);
  let first_row = tile / (BAND * p.column_tiles) * BAND;
  let height = min(BAND, p.row_tiles - first_row);
  let within = tile % (BAND * p.column_tiles);
  let row = (first_row + within % height) * TILE_ROWS;
  let column = within / height * TILE_COLUMNS;
  let start = matrix / p.batches * p.part_depth;
  let end = select(p.depth, min(row + TILE_ROWS, p.depth), IS_TRIANGULAR);
  return Job(matrix, matrix % p.batches, row, column, start, min(start + p.part_depth, end));
}

// The left's blocks, then the right's, are dealt out to the threads in turn.
// The first half of each test is known at compile time, and usually decides.
fn is_left(turn: u32, thread: u32) -> bool {
  return turn * THREADS < LEFT_BLOCKS && turn * THREADS + thread % THREADS < LEFT_BLOCKS;
}

fn is_right(turn: u32, thread: u32) -> bool {
  return (turn + 1) * THREADS <= ALL_BLOCKS || turn * THREADS + thread < ALL_BLOCKS;
}

// A thread moves blocks of 4 lines by 4 depths. This gives a block's line quad and depth quad,
// such that neighbouring threads load neighbouring memory.
fn block_place(block: u32, line_quads: u32, along_depth: bool) -> vec2u {
  if (along_depth) {
    return vec2u(block / DEPTH_QUADS, block % DEPTH_QUADS);
  }
  return vec2u(block % line_quads, block / line_quads);
}

// Lines past the edge load anything, since their results are never stored.
fn fetch_left(batch: u32, first: vec2u) -> mat4x4f {
  let at = select(first.yx, first, LEFT_ALONG_DEPTH);
  return mat4x4f(
    load4_left(batch, at.x, at.y),
    load4_left(batch, at.x + 1, at.y),
    load4_left(batch, at.x + 2, at.y),
    load4_left(batch, at.x + 3, at.y),
  );
}

fn fetch_right(batch: u32, first: vec2u) -> mat4x4f {
  let at = select(first.yx, first, RIGHT_ALONG_DEPTH);
  return mat4x4f(
    load4_right(batch, at.x, at.y),
    load4_right(batch, at.x + 1, at.y),
    load4_right(batch, at.x + 2, at.y),
    load4_right(batch, at.x + 3, at.y),
  );
}

// Makes a fetched block one quad of lines for each depth, and zero past the last depth.
fn by_depth(block: mat4x4f, along_depth: bool, first_depth: u32) -> mat4x4f {
  var result = block;
  if (along_depth) {
    result = transpose(block);
  }
  if (IS_RAGGED) {
    for (var i = 0u; i < 4; i++) { // unroll
      result[i] = select(vec4f(), result[i], first_depth + i < p.depth);
    }
  }
  return result;
}

// A triangular left factor counts as zero where the depth exceeds the row, whatever it holds there.
fn up_to_diagonal(block: mat4x4f, first: vec2u) -> mat4x4f {
  var result = block;
  if (IS_TRIANGULAR) {
    for (var i = 0u; i < 4; i++) { // unroll
      result[i] = select(vec4f(), result[i], vec4u(first.y + i) <= first.x + vec4u(0, 1, 2, 3));
    }
  }
  return result;
}

// Every other row goes backwards, so that each product shares a factor with the last. That is 4%
// quicker on an H100, but slower with reversed vectors in place of single lanes. The same lanes,
// written out in place and not in these functions, take several times as long to compile. One
// function for both directions loses the gain on weights' gradients.
fn add_forwards(sum: vec4f, left: f32, right: vec4f) -> vec4f {
  if (IS_SOFTWARE) {
    return fma(vec4f(left), right, sum);
  }
  var result = sum;
  for (var lane = 0u; lane < 4; lane++) { // unroll
    result[lane] = fma(left, right[lane], result[lane]);
  }
  return result;
}

fn add_backwards(sum: vec4f, left: f32, right: vec4f) -> vec4f {
  if (IS_SOFTWARE) {
    return fma(vec4f(left), right, sum);
  }
  var result = sum;
  for (var step = 0u; step < 4; step++) { // unroll
    result[3 - step] = fma(left, right[3 - step], result[3 - step]);
  }
  return result;
}

fn finish_quad(matrix: u32, row: u32, column: u32, value: vec4f) {
  if (row >= p.rows || column >= p.columns) {
    return;
  }
  let position = (matrix * p.rows + row) * p.columns + column;
  if (STORES_QUADS) {
    finish4(position, value);
    return;
  }
  for (var lane = 0u; lane < 4; lane++) { // unroll
    if (column + lane < p.columns) {
      finish(position + lane, value[lane]);
    }
  }
}

// Each thread keeps its outputs in registers, and fetches the next tile while it multiplies.
fn matmul(group: u32, thread: u32) {
  let job = job_of(group);
  let y = thread_row(thread);
  let x = thread_column(thread);

  var places: array<vec2u, BLOCK_ROUNDS>;
  var blocks: array<mat4x4f, BLOCK_ROUNDS>;
  for (var turn = 0u; turn < BLOCK_ROUNDS; turn++) { // unroll
    let block = turn * THREADS + thread % THREADS;
    if (is_left(turn, thread)) {
      places[turn] = block_place(block, TILE_ROWS / 4, LEFT_ALONG_DEPTH);
      blocks[turn] = fetch_left(job.batch, vec2u(job.row, job.start) + places[turn] * 4);
    } else if (is_right(turn, thread)) {
      places[turn] = block_place(block - LEFT_BLOCKS, TILE_COLUMNS / 4, RIGHT_ALONG_DEPTH);
      blocks[turn] = fetch_right(job.batch, vec2u(job.column, job.start) + places[turn] * 4);
    }
  }

  var sums: array<array<vec4f, COLUMN_QUADS>, THREAD_ROWS>;
  for (var depth = job.start; depth < job.end; depth += TILE_DEPTH) {
    // The order of depths within a tile is free, as long as both factors share it.
    for (var turn = 0u; turn < BLOCK_ROUNDS; turn++) { // unroll
      let place = places[turn];
      if (is_left(turn, thread)) {
        let first = vec2u(job.row, depth) + place * 4;
        let block = up_to_diagonal(by_depth(blocks[turn], LEFT_ALONG_DEPTH, first.y), first);
        for (var i = 0u; i < 4; i++) { // unroll
          left_tile[i * DEPTH_QUADS + place.y][place.x] = block[i];
        }
      } else if (is_right(turn, thread)) {
        let block = by_depth(blocks[turn], RIGHT_ALONG_DEPTH, depth + place.y * 4);
        for (var i = 0u; i < 4; i++) { // unroll
          right_tile[i * DEPTH_QUADS + place.y][place.x] = block[i];
        }
      }
    }
    workgroupBarrier();

    for (var turn = 0u; turn < BLOCK_ROUNDS; turn++) { // unroll
      if (is_left(turn, thread)) {
        blocks[turn] = fetch_left(job.batch, vec2u(job.row, depth + TILE_DEPTH) + places[turn] * 4);
      } else if (is_right(turn, thread)) {
        blocks[turn] = fetch_right(job.batch, vec2u(job.column, depth + TILE_DEPTH) + places[turn] * 4);
      }
    }

    for (var k = 0u; k < TILE_DEPTH; k++) { // unroll
      var right: array<vec4f, COLUMN_QUADS>;
      for (var j = 0u; j < COLUMN_QUADS; j++) { // unroll
        right[j] = right_tile[k][j * COLUMN_THREADS + x];
      }
      for (var i = 0u; i < ROW_QUADS; i++) { // unroll
        let left = left_tile[k][i * ROW_THREADS + y];
        for (var pair = 0u; pair < 2; pair++) { // unroll
          let row = i * 4 + pair * 2;
          for (var j = 0u; j < COLUMN_QUADS; j++) { // unroll
            sums[row][j] = add_forwards(sums[row][j], left[pair * 2], right[j]);
          }
          for (var step = 0u; step < COLUMN_QUADS; step++) { // unroll
            let j = COLUMN_QUADS - 1 - step;
            sums[row + 1][j] = add_backwards(sums[row + 1][j], left[pair * 2 + 1], right[j]);
          }
        }
      }
    }
    workgroupBarrier();
  }

  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    let row = job.row + (i / 4 * ROW_THREADS + y) * 4 + i % 4;
    for (var j = 0u; j < COLUMN_QUADS; j++) { // unroll
      finish_quad(job.matrix, row, job.column + (j * COLUMN_THREADS + x) * 4, sums[i][j]);
    }
  }
}

// Adds up the parts of a split product, seen as one long row.
fn matmul_parts(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad >= p.count) {
    return;
  }
  var sum = vec4f();
  for (var first = 0u; first < p.parts; first += 8) {
    for (var i = 0u; i < 8; i++) { // unroll
      let part = load4_parts(min(first + i, p.parts - 1), quad * 4);
      sum += select(vec4f(), part, first + i < p.parts);
    }
  }
  finish_quad(0, 0, quad * 4, sum);
}

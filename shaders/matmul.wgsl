// Matrix products. `finish` and `finish4` store the result at a row-major position, after adding
// the bias and applying any maps that were fused.
//
// Both factors are seen as (batch, line, depth), where a line is a row of the left or a column of
// the right, or as (batch, depth, line): whichever has the last index adjacent in memory.

const ROW_THREADS = TILE_ROWS / (4 * ROW_QUADS);
const COLUMN_THREADS = TILE_COLUMNS / (4 * COLUMN_QUADS);
const DEPTH_QUADS = TILE_DEPTH / 4;
// The padding spreads a transposing store over the banks of workgroup memory.
const LEFT_PITCH = TILE_ROWS / 4 + 2;
const RIGHT_PITCH = TILE_COLUMNS / 4 + 2;
// Tiles are visited in bands of this many rows, so that neighbours share factors in the cache.
const BAND = 8u;

// For each depth, the lines in quads.
var<workgroup> left_tile: array<vec4f, TILE_DEPTH * LEFT_PITCH>;
var<workgroup> right_tile: array<vec4f, TILE_DEPTH * RIGHT_PITCH>;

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

fn finish_quad(row_start: u32, column: u32, value: vec4f) {
  if (STORES_QUADS) {
    if (column < p.columns) {
      finish4(row_start + column, value);
    }
    return;
  }
  for (var lane = 0u; lane < 4; lane++) { // unroll
    if (column + lane < p.columns) {
      finish(row_start + column + lane, value[lane]);
    }
  }
}

// The first row and column of a workgroup's tile.
fn tile_origin(tile: u32) -> vec2u {
  let first_row = tile / (BAND * p.column_tiles) * BAND;
  let height = min(BAND, p.row_tiles - first_row);
  let within = tile % (BAND * p.column_tiles);
  return vec2u((first_row + within % height) * TILE_ROWS, within / height * TILE_COLUMNS);
}

// Each thread keeps its outputs in registers, and fetches the next tile while it multiplies.
// A long depth may be split into parts, whose results then follow each other like more batches.
fn matmul(group: u32, thread: u32) {
  let matrix = group / (p.row_tiles * p.column_tiles);
  let origin = tile_origin(group % (p.row_tiles * p.column_tiles));
  let batch = matrix % p.batches;
  let start = matrix / p.batches * p.part_depth;
  let end = min(start + p.part_depth, p.depth);
  let y = thread / COLUMN_THREADS;
  let x = thread % COLUMN_THREADS;

  // The left's blocks, then the right's, are dealt out to the threads in turn.
  var places: array<vec2u, BLOCK_ROUNDS>;
  var blocks: array<mat4x4f, BLOCK_ROUNDS>;
  for (var turn = 0u; turn < BLOCK_ROUNDS; turn++) { // unroll
    let block = turn * THREADS + thread;
    if (is_left(turn, thread)) {
      places[turn] = block_place(block, TILE_ROWS / 4, LEFT_ALONG_DEPTH);
      blocks[turn] = fetch_left(batch, vec2u(origin.x, start) + places[turn] * 4);
    } else if (is_right(turn, thread)) {
      places[turn] = block_place(block - LEFT_BLOCKS, TILE_COLUMNS / 4, RIGHT_ALONG_DEPTH);
      blocks[turn] = fetch_right(batch, vec2u(origin.y, start) + places[turn] * 4);
    }
  }

  var sums: array<array<vec4f, COLUMN_QUADS>, THREAD_ROWS>;
  for (var depth = start; depth < end; depth += TILE_DEPTH) {
    // The order of depths within a tile is free, as long as both factors share it.
    for (var turn = 0u; turn < BLOCK_ROUNDS; turn++) { // unroll
      let place = places[turn];
      if (is_left(turn, thread)) {
        let block = by_depth(blocks[turn], LEFT_ALONG_DEPTH, depth + place.y * 4);
        for (var i = 0u; i < 4; i++) { // unroll
          left_tile[(i * DEPTH_QUADS + place.y) * LEFT_PITCH + place.x] = block[i];
        }
      } else if (is_right(turn, thread)) {
        let block = by_depth(blocks[turn], RIGHT_ALONG_DEPTH, depth + place.y * 4);
        for (var i = 0u; i < 4; i++) { // unroll
          right_tile[(i * DEPTH_QUADS + place.y) * RIGHT_PITCH + place.x] = block[i];
        }
      }
    }
    workgroupBarrier();

    for (var turn = 0u; turn < BLOCK_ROUNDS; turn++) { // unroll
      if (is_left(turn, thread)) {
        blocks[turn] = fetch_left(batch, vec2u(origin.x, depth + TILE_DEPTH) + places[turn] * 4);
      } else if (is_right(turn, thread)) {
        blocks[turn] = fetch_right(batch, vec2u(origin.y, depth + TILE_DEPTH) + places[turn] * 4);
      }
    }

    for (var k = 0u; k < TILE_DEPTH; k++) { // unroll
      var right: array<vec4f, COLUMN_QUADS>;
      for (var j = 0u; j < COLUMN_QUADS; j++) { // unroll
        right[j] = right_tile[k * RIGHT_PITCH + j * COLUMN_THREADS + x];
      }
      for (var i = 0u; i < ROW_QUADS; i++) { // unroll
        let left = left_tile[k * LEFT_PITCH + i * ROW_THREADS + y];
        for (var lane = 0u; lane < 4; lane++) { // unroll
          for (var j = 0u; j < COLUMN_QUADS; j++) { // unroll
            sums[i * 4 + lane][j] = fma(vec4f(left[lane]), right[j], sums[i * 4 + lane][j]);
          }
        }
      }
    }
    workgroupBarrier();
  }

  for (var i = 0u; i < THREAD_ROWS; i++) { // unroll
    let row = origin.x + (i / 4 * ROW_THREADS + y) * 4 + i % 4;
    if (row < p.rows) {
      for (var j = 0u; j < COLUMN_QUADS; j++) { // unroll
        let column = origin.y + (j * COLUMN_THREADS + x) * 4;
        finish_quad((matrix * p.rows + row) * p.columns, column, sums[i][j]);
      }
    }
  }
}

const LEFT_BLOCKS = TILE_ROWS * TILE_DEPTH / 16;
const ALL_BLOCKS = (TILE_ROWS + TILE_COLUMNS) * TILE_DEPTH / 16;

// The first half of each test is known at compile time, and usually decides.
fn is_left(turn: u32, thread: u32) -> bool {
  return turn * THREADS < LEFT_BLOCKS && turn * THREADS + thread % THREADS < LEFT_BLOCKS;
}

fn is_right(turn: u32, thread: u32) -> bool {
  return (turn + 1) * THREADS <= ALL_BLOCKS || turn * THREADS + thread < ALL_BLOCKS;
}

// Adds up the parts of a split product.
fn matmul_parts(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad >= p.count) {
    return;
  }
  var sum = vec4f();
  for (var part = 0u; part < p.parts; part++) {
    sum += load4_parts(part, quad * 4);
  }
  finish_quad(0, quad * 4, sum);
}

// For a thin output, as in decoding: `p.lanes` threads share each dot product.
fn matvec(group: u32, thread: u32) {
  let position = row_of(group, thread);
  let column = position % p.columns;
  let row = position / p.columns % p.rows;
  let batch = position / p.columns / p.rows;

  var sum = vec4f();
  for (var first = lane_of(thread) * 4; first < p.depth; first += p.lanes * 16) {
    // Four loads are in flight before the first is used.
    for (var i = 0u; i < 4; i++) { // unroll
      let depth = first + i * p.lanes * 4;
      let at = select(first, depth, depth < p.depth);
      let product = load4_left(batch, row, at) * load4_right(batch, column, at);
      sum += select(vec4f(), product, depth + vec4u(0, 1, 2, 3) < vec4u(p.depth));
    }
  }
  let total = row_sum(vec2f(sum.x + sum.y + sum.z + sum.w, 0), thread).x;
  if (lane_of(thread) == 0 && position < p.count) {
    finish(position, total);
  }
}

// The tiled product of matmul.wgsl on tensor cores. A tile keeps the order that its factor has in
// memory, since a fragment can be loaded either way.

// Tiles are held in octets of halves, since fragments load quickest from aligned 16 bytes.
const LEFT_WIDTH = select(TILE_ROWS, TILE_DEPTH, LEFT_ALONG_DEPTH) / 8;
const RIGHT_WIDTH = select(TILE_COLUMNS, TILE_DEPTH, RIGHT_ALONG_DEPTH) / 8;
const LEFT_STRIDE = LEFT_WIDTH + 1;
const RIGHT_STRIDE = RIGHT_WIDTH + 1;
const RIGHT_START = TILE_ROWS * TILE_DEPTH / 8 / LEFT_WIDTH * LEFT_STRIDE;
const TILES_END = RIGHT_START + TILE_COLUMNS * TILE_DEPTH / 8 / RIGHT_WIDTH * RIGHT_STRIDE;
const COLUMN_SUBGROUPS = TILE_COLUMNS / (16 * COLUMN_FRAGMENTS);
// Results leave through the same memory, two fragments a subgroup at a time.
const EXIT_STRIDE = 9u;

var<workgroup> octets: array<vec4u, max(TILES_END, SUBGROUPS * 16 * EXIT_STRIDE)>;

// The row and the octet of a tile that a thread moves in one turn.
fn octet_place(turn: u32, thread: u32, width: u32) -> vec2u {
  let item = turn * THREADS + thread % THREADS;
  return vec2u(item / width, item % width);
}

fn factor_index(place: vec2u, line: u32, depth: u32, along_depth: bool) -> vec2u {
  return place * vec2u(1, 8) + select(vec2u(depth, line), vec2u(line, depth), along_depth);
}

// The bits of an octet that lie before the last depth.
fn depth_mask(place: vec2u, depth: u32, along_depth: bool) -> vec4u {
  if (!IS_RAGGED) {
    return vec4u(0xffffffffu);
  }
  let low = depth + select(vec4u(place.x), place.y * 8 + vec4u(0, 2, 4, 6), along_depth);
  let high = low + u32(along_depth);
  return vec4u(low < vec4u(p.depth)) * 0xffffu + vec4u(high < vec4u(p.depth)) * 0xffff0000u;
}

fn left_fragment(row: u32, depth: u32) -> Left {
  if (LEFT_ALONG_DEPTH) {
    return subgroupMatrixLoad<Left, row_major>(&octets, row * LEFT_STRIDE + depth / 8, LEFT_STRIDE);
  }
  return subgroupMatrixLoad<Left, col_major>(&octets, depth * LEFT_STRIDE + row / 8, LEFT_STRIDE);
}

fn right_fragment(column: u32, depth: u32) -> Right {
  if (RIGHT_ALONG_DEPTH) {
    let start = RIGHT_START + column * RIGHT_STRIDE + depth / 8;
    return subgroupMatrixLoad<Right, col_major>(&octets, start, RIGHT_STRIDE);
  }
  let start = RIGHT_START + depth * RIGHT_STRIDE + column / 8;
  return subgroupMatrixLoad<Right, row_major>(&octets, start, RIGHT_STRIDE);
}

// Quads stay as they lie in memory until they are stored, so that nothing waits for the loads.
struct Quads {
  left: array<array<Raw_left, 2>, LEFT_ROUNDS>,
  right: array<array<Raw_right, 2>, RIGHT_ROUNDS>,
}

fn fetch_quads(job: Job, depth: u32, thread: u32) -> Quads {
  var quads: Quads;
  for (var turn = 0u; turn < LEFT_ROUNDS; turn++) { // unroll
    let place = octet_place(turn, thread, LEFT_WIDTH);
    let at = factor_index(place, job.row, depth, LEFT_ALONG_DEPTH);
    quads.left[turn][0] = load_raw_left(job.batch, at.x, at.y);
    quads.left[turn][1] = load_raw_left(job.batch, at.x, at.y + 4);
  }
  for (var turn = 0u; turn < RIGHT_ROUNDS; turn++) { // unroll
    let place = octet_place(turn, thread, RIGHT_WIDTH);
    let at = factor_index(place, job.column, depth, RIGHT_ALONG_DEPTH);
    quads.right[turn][0] = load_raw_right(job.batch, at.x, at.y);
    quads.right[turn][1] = load_raw_right(job.batch, at.x, at.y + 4);
  }
  return quads;
}

fn matmul_tensor_cores(group: u32, thread: u32) {
  let job = job_of(group);
  let subgroup = thread % THREADS / SUBGROUP;
  let first_row = subgroup / COLUMN_SUBGROUPS * ROW_FRAGMENTS * 16;
  let first_column = subgroup % COLUMN_SUBGROUPS * COLUMN_FRAGMENTS * 16;

  var sums: array<array<Sum, COLUMN_FRAGMENTS>, ROW_FRAGMENTS>;
  var quads = fetch_quads(job, job.start, thread);
  for (var depth = job.start; depth < job.end; depth += TILE_DEPTH) {
    for (var turn = 0u; turn < LEFT_ROUNDS; turn++) { // unroll
      let place = octet_place(turn, thread, LEFT_WIDTH);
      let pair = quads.left[turn];
      let octet = vec4u(halves_of_left(pair[0]), halves_of_left(pair[1]));
      octets[place.x * LEFT_STRIDE + place.y] = octet & depth_mask(place, depth, LEFT_ALONG_DEPTH);
    }
    for (var turn = 0u; turn < RIGHT_ROUNDS; turn++) { // unroll
      let place = octet_place(turn, thread, RIGHT_WIDTH);
      let pair = quads.right[turn];
      let octet = vec4u(halves_of_right(pair[0]), halves_of_right(pair[1]));
      let cell = RIGHT_START + place.x * RIGHT_STRIDE + place.y;
      octets[cell] = octet & depth_mask(place, depth, RIGHT_ALONG_DEPTH);
    }
    workgroupBarrier();
    quads = fetch_quads(job, depth + TILE_DEPTH, thread);

    for (var k = 0u; k < DEPTH_FRAGMENTS; k++) { // unroll
      var left: array<Left, ROW_FRAGMENTS>;
      for (var i = 0u; i < ROW_FRAGMENTS; i++) { // unroll
        left[i] = left_fragment(first_row + i * 16, k * 16);
      }
      for (var j = 0u; j < COLUMN_FRAGMENTS; j++) { // unroll
        let right = right_fragment(first_column + j * 16, k * 16);
        for (var i = 0u; i < ROW_FRAGMENTS; i++) { // unroll
          sums[i][j] = subgroupMatrixMultiplyAccumulate(left[i], right, sums[i][j]);
        }
      }
    }
    workgroupBarrier();
  }

  let exit = subgroup * 16 * EXIT_STRIDE;
  for (var i = 0u; i < ROW_FRAGMENTS; i++) { // unroll
    for (var pair = 0u; pair < COLUMN_PAIRS; pair++) { // unroll
      subgroupMatrixStore<row_major>(&octets, exit, sums[i][pair * 2], EXIT_STRIDE);
      subgroupMatrixStore<row_major>(&octets, exit + 4, sums[i][pair * 2 + 1], EXIT_STRIDE);
      workgroupBarrier();
      for (var line = thread % SUBGROUP / 8; line < 16; line += 4) {
        let row = job.row + first_row + i * 16 + line;
        let column = job.column + first_column + pair * 32 + thread % 8 * 4;
        let value = bitcast<vec4f>(octets[exit + line * EXIT_STRIDE + thread % 8]);
        finish_quad(job.matrix, row, column, value);
      }
      workgroupBarrier();
    }
  }
}

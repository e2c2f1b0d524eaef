// The tiled product of matmul.wgsl on tensor cores. A tile keeps the order that its factor has in
// memory, since a fragment can be loaded either way.

const LEFT_WIDTH = select(TILE_ROWS, TILE_DEPTH, LEFT_ALONG_DEPTH) / 4;
const RIGHT_WIDTH = select(TILE_COLUMNS, TILE_DEPTH, RIGHT_ALONG_DEPTH) / 4;
const LEFT_STRIDE = LEFT_WIDTH + 2;
const RIGHT_STRIDE = RIGHT_WIDTH + 2;
const COLUMN_SUBGROUPS = TILE_COLUMNS / (16 * COLUMN_FRAGMENTS);
// Results leave through workgroup memory, two fragments a subgroup at a time.
const EXIT_STRIDE = 9u;

var<workgroup> left_halves: array<vec4h, TILE_ROWS * TILE_DEPTH / 4 / LEFT_WIDTH * LEFT_STRIDE>;
var<workgroup> right_halves: array<vec4h, TILE_COLUMNS * TILE_DEPTH / 4 / RIGHT_WIDTH * RIGHT_STRIDE>;
var<workgroup> exits: array<vec4f, SUBGROUPS * 16 * EXIT_STRIDE>;

// The row and the quad of a tile that a thread moves in one turn.
fn quad_place(turn: u32, thread: u32, width: u32) -> vec2u {
  let item = turn * THREADS + thread % THREADS;
  return vec2u(item / width, item % width);
}

fn factor_index(place: vec2u, line: u32, depth: u32, along_depth: bool) -> vec2u {
  return place * vec2u(1, 4) + select(vec2u(depth, line), vec2u(line, depth), along_depth);
}

fn within_depth(value: vec4h, place: vec2u, depth: u32, along_depth: bool) -> vec4h {
  let depths = depth + select(vec4u(place.x), place.y * 4 + vec4u(0, 1, 2, 3), along_depth);
  return select(vec4h(), value, (depths < vec4u(p.depth)) | vec4(!IS_RAGGED));
}

fn left_fragment(row: u32, depth: u32) -> Left {
  if (LEFT_ALONG_DEPTH) {
    return subgroupMatrixLoad<Left, row_major>(&left_halves, row * LEFT_STRIDE + depth / 4, LEFT_STRIDE);
  }
  return subgroupMatrixLoad<Left, col_major>(&left_halves, depth * LEFT_STRIDE + row / 4, LEFT_STRIDE);
}

fn right_fragment(column: u32, depth: u32) -> Right {
  if (RIGHT_ALONG_DEPTH) {
    return subgroupMatrixLoad<Right, col_major>(&right_halves, column * RIGHT_STRIDE + depth / 4, RIGHT_STRIDE);
  }
  return subgroupMatrixLoad<Right, row_major>(&right_halves, depth * RIGHT_STRIDE + column / 4, RIGHT_STRIDE);
}

// Quads stay as they lie in memory until they are stored, so that nothing waits for the loads.
struct Quads {
  left: array<Raw_left, LEFT_ROUNDS>,
  right: array<Raw_right, RIGHT_ROUNDS>,
}

fn fetch_quads(job: Job, depth: u32, thread: u32) -> Quads {
  var quads: Quads;
  for (var turn = 0u; turn < LEFT_ROUNDS; turn++) { // unroll
    let at = factor_index(quad_place(turn, thread, LEFT_WIDTH), job.row, depth, LEFT_ALONG_DEPTH);
    quads.left[turn] = load_raw_left(job.batch, at.x, at.y);
  }
  for (var turn = 0u; turn < RIGHT_ROUNDS; turn++) { // unroll
    let at = factor_index(quad_place(turn, thread, RIGHT_WIDTH), job.column, depth, RIGHT_ALONG_DEPTH);
    quads.right[turn] = load_raw_right(job.batch, at.x, at.y);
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
      let place = quad_place(turn, thread, LEFT_WIDTH);
      let value = within_depth(halves_of_left(quads.left[turn]), place, depth, LEFT_ALONG_DEPTH);
      left_halves[place.x * LEFT_STRIDE + place.y] = value;
    }
    for (var turn = 0u; turn < RIGHT_ROUNDS; turn++) { // unroll
      let place = quad_place(turn, thread, RIGHT_WIDTH);
      let value = within_depth(halves_of_right(quads.right[turn]), place, depth, RIGHT_ALONG_DEPTH);
      right_halves[place.x * RIGHT_STRIDE + place.y] = value;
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
      subgroupMatrixStore<row_major>(&exits, exit, sums[i][pair * 2], EXIT_STRIDE);
      subgroupMatrixStore<row_major>(&exits, exit + 4, sums[i][pair * 2 + 1], EXIT_STRIDE);
      workgroupBarrier();
      for (var line = thread % SUBGROUP / 8; line < 16; line += 4) {
        let row = job.row + first_row + i * 16 + line;
        let column = job.column + first_column + pair * 32 + thread % 8 * 4;
        finish_quad(job.matrix, row, column, exits[exit + line * EXIT_STRIDE + thread % 8]);
      }
      workgroupBarrier();
    }
  }
}

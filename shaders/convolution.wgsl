// Convolutions, as products of filters with patches that are read where they lie in `source`.
//
// A *cell* is one place of the window, and a *tap* is one element of a filter. Each row of cells is
// padded to whole quads. A transposed convolution with a stride is several plain ones, one for each
// *phase*: the pixels of its result whose coordinates leave the same remainders. A product's batch
// counts through the groups and their phases.

const PHASES = vec2u(PHASES_DOWN, PHASES_ACROSS);
const PHASE_COUNT = PHASES_DOWN * PHASES_ACROSS;

struct Cell {
  sample: u32,
  y: u32,
  x: u32,
}

fn cell_at(index: u32) -> Cell {
  let row = index / p.padded_across;
  return Cell(row / p.cells_down, row % p.cells_down, index % p.padded_across);
}

fn phase_of(batch: u32) -> vec2u {
  return vec2u(batch / PHASES_ACROSS, batch) % PHASES;
}

// The channel, row and column of a tap.
fn tap_at(index: u32) -> vec3u {
  return vec3u(index / (TAPS_DOWN * TAPS_ACROSS), index / TAPS_ACROSS % TAPS_DOWN, index % TAPS_ACROSS);
}

// Where a phase's tap lies in the whole window. The last may lie outside it.
fn place_in_window(batch: u32, tap: vec2u) -> vec2u {
  return (phase_of(batch) + vec2u(p.shift_y, p.shift_x)) % PHASES + tap * PHASES;
}

fn is_in_window(batch: u32, tap: vec2u) -> bool {
  return PHASES_ARE_EQUAL || all(place_in_window(batch, tap) < vec2u(p.window_height, p.window_width));
}

// What one tap sees in four neighbouring cells. Whatever lies before the source wraps around to a
// large number. The steps along a row are constants, so that taps share the loads of a pixel.
fn gathered_quad(batch: u32, tap: vec3u, cell: Cell) -> vec4f {
  let channel = batch / PHASE_COUNT * p.group_channels + tap.x;
  let start = vec2u(cell.y * p.stride_y, cell.x * STRIDE_X) + (phase_of(batch) + vec2u(p.shift_y, p.shift_x)) / PHASES;
  let reach = vec2i(tap.yz * select(vec2u(1), vec2u(p.dilation_y, p.dilation_x), IS_DILATED)) * select(1, -1, IS_TRANSPOSED);
  let y = start.x + u32(reach.x);
  let has_row = (y < p.source_height) & is_in_window(batch, tap.yz);
  var quad: vec4f;
  for (var lane = 0u; lane < 4; lane++) { // unroll
    let x = start.y + u32(reach.y + i32(lane * STRIDE_X));
    quad[lane] = select(0, load_source(cell.sample, channel, y, x), has_row & (x < p.source_width));
  }
  return quad;
}

// The same where each cell sees one pixel, its own.
fn pointwise_quad(batch: u32, tap: vec3u, cell: Cell) -> vec4f {
  return load4_source(cell.sample, batch * p.group_channels + tap.x, cell.y, cell.x);
}

fn patches(batch: u32, tap: u32, first_cell: u32) -> vec4f {
  return patch_quad(batch, tap_at(tap), cell_at(first_cell));
}

// `part` is that of a split product.
fn finish_cells(part: u32, batch: u32, row: u32, cell: Cell, value: vec4f) {
  let pixel = vec2u(cell.y, cell.x) * PHASES + phase_of(batch);
  if (row >= p.rows || cell.sample >= p.samples || pixel.x >= p.result_height) {
    return;
  }
  let plane = (part * p.samples + cell.sample) * p.result_channels + batch / PHASE_COUNT * p.rows + row;
  let position = (plane * p.result_height + pixel.x) * p.result_width + pixel.y;
  if (STORES_QUADS) {
    finish4(position, value);
    return;
  }
  for (var lane = 0u; lane < 4; lane++) { // unroll
    if (pixel.y + lane * PHASES_ACROSS < p.result_width) {
      finish(position + lane * PHASES_ACROSS, value[lane]);
    }
  }
}

fn finish_tile_cells(matrix: u32, row: u32, first_cell: u32, value: vec4f) {
  finish_cells(matrix / p.batches, matrix % p.batches, row, cell_at(first_cell), value);
}

// With few filters in a group, as in a depthwise convolution, a tile would be mostly padding.
// Here a thread has one quad of cells, for all ROWS filters.
fn convolve_directly(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  var cell = cell_at(item * 4);
  let batch = cell.sample % p.batches;
  cell.sample /= p.batches;
  var sums: array<vec4f, ROWS>;
  for (var line = 0u; line < p.group_channels * TAPS_DOWN; line++) {
    for (var j = 0u; j < TAPS_ACROSS; j++) { // unroll
      let quad = patch_quad(batch, vec3u(line / TAPS_DOWN, line % TAPS_DOWN, j), cell);
      for (var row = 0u; row < ROWS; row++) { // unroll
        sums[row] = fma(vec4f(load_left(batch, row, line * TAPS_ACROSS + j)), quad, sums[row]);
      }
    }
  }
  for (var row = 0u; row < ROWS; row++) { // unroll
    finish_cells(0, batch, row, cell, sums[row]);
  }
}

// Writes the filters of each phase of a transposed convolution, as (batch, row, tap).
fn split_into_phases(group: u32, thread: u32) {
  let item = group * THREADS + thread;
  if (item >= p.count) {
    return;
  }
  let line = item / p.depth;
  let batch = line / p.rows;
  let tap = tap_at(item % p.depth);
  let place = place_in_window(batch, tap.yz);
  let value = load_weight(batch / PHASE_COUNT * p.group_channels + tap.x, line % p.rows, place.x, place.y);
  store_left(batch, line % p.rows, item % p.depth, select(0, value, is_in_window(batch, tap.yz)));
}

// The gradient of the filters sums over the cells, so those that pad a row must be zero.
fn without_padding(quad: vec4f, cell: Cell) -> vec4f {
  return select(vec4f(), quad, vec4(ROWS_ARE_WHOLE_QUADS) | (cell.x + vec4u(0, 1, 2, 3) < vec4u(p.cells_across)));
}

fn unpadded_patches(batch: u32, tap: u32, first_cell: u32) -> vec4f {
  return without_padding(patches(batch, tap, first_cell), cell_at(first_cell));
}

fn grid_quad(batch: u32, row: u32, first_cell: u32) -> vec4f {
  let cell = cell_at(first_cell);
  return without_padding(load4_grid(cell.sample, batch * p.rows + row, cell.y, cell.x), cell);
}

// For groups with few channels: `p.lanes` threads sum a part of the cells for one line of a filter.
fn correlate_directly(group: u32, thread: u32) {
  let item = row_of(group, thread);
  let line = item % p.lines;
  let plane = line / TAPS_DOWN;
  let filter_index = plane / p.group_channels;
  let batch = filter_index / p.rows;
  let start = item / p.lines * p.part_depth;
  let end = select(0, min(start + p.part_depth, p.depth), item < p.count);

  var sums: array<f32, TAPS_ACROSS>;
  for (var first = start + lane_of(thread) * 4; first < end; first += p.lanes * 4) {
    let cell = cell_at(first);
    let gradient = grid_quad(batch, filter_index % p.rows, first);
    for (var j = 0u; j < TAPS_ACROSS; j++) { // unroll
      let quad = patch_quad(batch, vec3u(plane % p.group_channels, line % TAPS_DOWN, j), cell);
      sums[j] += dot(gradient, without_padding(quad, cell));
    }
  }
  for (var j = 0u; j < TAPS_ACROSS; j++) { // unroll
    let total = row_sum(vec2f(sums[j], 0), thread).x;
    if (lane_of(thread) == 0 && item < p.count) {
      finish(item * TAPS_ACROSS + j, total);
    }
  }
}

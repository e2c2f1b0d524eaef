// One time step of a recurrent layer, in all its directions: a thin product with the weight, and
// the gates. A step reads the state `previous` and writes `next`, as (direction, row, part, unit).
// Going backward, the parts are the gradients of the GATES products and then those of the state.
// A row whose sequence is not in this step passes its state on.

const TANH = 0u;
const RELU = 1u;
const LSTM = 2u;

// `p.lanes` threads share a block of the product: four rows by four columns, which are the gates of
// one unit, or UNITS units.
var<workgroup> block_sums: array<array<vec4f, THREADS>, 4>;

struct Site {
  direction: u32,
  row: u32,
  unit: u32,
}

// Neighbouring blocks have the same weights.
fn block_of(group: u32, thread: u32) -> Site {
  let block = (group * THREADS + thread) / p.lanes;
  let column = block / p.row_blocks;
  return Site(column / p.unit_blocks, block % p.row_blocks * 4, column % p.unit_blocks * UNITS);
}

fn unless_ragged(quad: vec4f, first: u32) -> vec4f {
  return select(vec4f(), quad, vec4(!IS_RAGGED) | (first + vec4u(0, 1, 2, 3) < vec4u(p.depth)));
}

fn multiply_block(block: Site, thread: u32) {
  var sums: array<vec4f, 4>;
  for (var first = thread % p.lanes * 4; first < p.depth; first += p.lanes * 8) {
    for (var turn = 0u; turn < 2; turn++) { // unroll
      let depth = first + turn * p.lanes * 4;
      var weights: mat4x4f;
      for (var column = 0u; column < COLUMNS; column++) { // unroll
        weights[column] = unless_ragged(load4_weight(block.direction, column / UNITS, block.unit + column % UNITS, depth), depth);
      }
      for (var row = 0u; row < 4; row++) { // unroll
        let state = unless_ragged(load4_previous(block.direction, block.row + row, depth), depth);
        for (var column = 0u; column < COLUMNS; column++) { // unroll
          sums[row][column] += dot(state, weights[column]);
        }
      }
    }
  }
  for (var row = 0u; row < 4; row++) { // unroll
    block_sums[row][thread] = sums[row];
  }
  workgroupBarrier();
}

fn previous_part(site: Site, part: u32) -> f32 {
  let index = part * p.units + site.unit;
  return load4_previous(site.direction, site.row, index / 4 * 4)[index % 4];
}

fn put_next(site: Site, part: u32, value: f32) {
  store_next(site.direction, site.row, part, site.unit, value);
}

fn recurrence(group: u32, thread: u32) {
  let block = block_of(group, thread);
  multiply_block(block, thread);
  let lane = thread % p.lanes;
  for (var item = lane; item < 4 * UNITS; item += p.lanes) {
    let site = Site(block.direction, block.row + item / UNITS, block.unit + item % UNITS);
    if (site.direction < p.directions && site.row < p.rows && site.unit < p.units) {
      var total = vec4f();
      for (var other = 0u; other < p.lanes; other++) {
        total += block_sums[item / UNITS][thread - lane + other];
      }
      // Where this step's rows start among those of all steps, and how many it has.
      let span = select(vec2u(p.start_0, p.count_0), vec2u(p.start_1, p.count_1), site.direction == 1);
      finish_site(site, span.x + site.row, site.row < span.y, select(total, vec4f(total[item % UNITS]), UNITS > 1));
    }
  }
}

// `kept` is what the backward pass needs beside the old state.
struct Advanced {
  state: vec2f,
  kept: vec4f,
}

fn advanced(given: vec4f, recurrent: vec4f, state: vec2f) -> Advanced {
  let sum = given + recurrent;
  if (MODE == TANH || MODE == RELU) {
    let hidden = select(float_relu(sum.x), float_tanh(sum.x), MODE == TANH);
    return Advanced(vec2f(hidden), vec4f(hidden));
  }
  if (MODE == LSTM) {
    let gates = vec4f(float_sigmoid(sum.x), float_sigmoid(sum.y), float_tanh(sum.z), float_sigmoid(sum.w));
    let cell = gates.y * state.y + gates.x * gates.z;
    return Advanced(vec2f(gates.w * float_tanh(cell), cell), gates);
  }
  let reset = float_sigmoid(sum.x);
  let keep = float_sigmoid(sum.y);
  let candidate = float_tanh(given.z + reset * recurrent.z);
  return Advanced(vec2f(candidate + keep * (state.x - candidate)), vec4f(reset, keep, candidate, recurrent.z));
}

fn advance(site: Site, row: u32, is_present: bool, product: vec4f) {
  var state = vec2f(previous_part(site, 0), previous_part(site, STATES - 1));
  if (is_present) {
    var given: vec4f;
    var recurrent = product;
    for (var gate = 0u; gate < GATES; gate++) { // unroll
      given[gate] = load_projected(row, site.direction, gate, site.unit);
      recurrent[gate] += load_bias(site.direction, gate, site.unit);
    }
    let result = advanced(given, recurrent, state);
    keep_for_backward(site, row, state, result.kept);
    store_y(row, site.direction, site.unit, result.state.x);
    state = result.state;
  }
  for (var part = 0u; part < STATES; part++) { // unroll
    put_next(site, part, state[part]);
  }
}

fn save_step(site: Site, row: u32, state: vec2f, kept: vec4f) {
  for (var part = 0u; part < STATES; part++) { // unroll
    store_saved(row, site.direction, part, site.unit, state[part]);
  }
  for (var part = 0u; part < KEPT; part++) { // unroll
    store_saved(row, site.direction, STATES + part, site.unit, kept[part]);
  }
}

fn save_nothing(site: Site, row: u32, state: vec2f, kept: vec4f) {
}

// The gradients of both projections, and those of the old state that do not pass the weight.
struct Retreated {
  given: vec4f,
  recurrent: vec4f,
  state: vec2f,
}

fn retreated(gradient: vec2f, state: vec2f, kept: vec4f) -> Retreated {
  if (MODE == TANH || MODE == RELU) {
    let sum = select(float_relu_backward(gradient.x, kept.x), float_tanh_backward(gradient.x, kept.x), MODE == TANH);
    return Retreated(vec4f(sum), vec4f(sum), vec2f());
  }
  if (MODE == LSTM) {
    let shown = float_tanh(kept.y * state.y + kept.x * kept.z);
    let cell = gradient.y + float_tanh_backward(gradient.x * kept.w, shown);
    let sums = vec4f(
      float_sigmoid_backward(cell * kept.z, kept.x),
      float_sigmoid_backward(cell * state.y, kept.y),
      float_tanh_backward(cell * kept.x, kept.z),
      float_sigmoid_backward(gradient.x * shown, kept.w),
    );
    return Retreated(sums, sums, vec2f(0, cell * kept.y));
  }
  let candidate = float_tanh_backward(gradient.x * (1 - kept.y), kept.z);
  let gates = vec2f(
    float_sigmoid_backward(candidate * kept.w, kept.x),
    float_sigmoid_backward(gradient.x * (state.x - kept.z), kept.y),
  );
  return Retreated(vec4f(gates, candidate, 0), vec4f(gates, candidate * kept.x, 0), vec2f(gradient.x * kept.y));
}

fn retreat(site: Site, row: u32, is_present: bool, product: vec4f) {
  let carried = vec2f(previous_part(site, GATES) + product.x, previous_part(site, GATES + STATES - 1));
  var result = Retreated(vec4f(), vec4f(), carried);
  if (is_present) {
    var state: vec2f;
    var kept: vec4f;
    for (var part = 0u; part < STATES; part++) { // unroll
      state[part] = load_saved(row, site.direction, part, site.unit);
    }
    for (var part = 0u; part < KEPT; part++) { // unroll
      kept[part] = load_saved(row, site.direction, STATES + part, site.unit);
    }
    result = retreated(carried + vec2f(load_dy(row, site.direction, site.unit), 0), state, kept);
    for (var gate = 0u; gate < GATES; gate++) { // unroll
      store_dprojections(0, row, site.direction, gate, site.unit, result.given[gate]);
      if (MODE > LSTM) {
        store_dprojections(1, row, site.direction, gate, site.unit, result.recurrent[gate]);
      }
    }
  }
  for (var gate = 0u; gate < GATES; gate++) { // unroll
    put_next(site, gate, result.recurrent[gate]);
  }
  for (var part = 0u; part < STATES; part++) { // unroll
    put_next(site, GATES + part, result.state[part]);
  }
}

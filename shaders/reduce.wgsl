// Reductions of `p.length` terms for each of `p.outputs`. Python chooses four functions:
//
//   identity() -> Partial                term(output, position) -> Partial
//   combine(a, b) -> Partial             emit(output, total)
//
// A long reduction is cut into parts, one a workgroup, and a second launch combines those.
// The order is fixed, so results repeat exactly.

struct Partial {
  first: Number,
  second: Number,
  index: u32,
}

var<workgroup> partials: array<Partial, THREADS>;

fn reduce(group: u32, thread: u32) {
  // Neighbouring threads take whichever lie side by side in memory: terms, or outputs.
  let outputs_here = THREADS / p.lanes;
  let lane_step = select(outputs_here, 1, p.terms_are_adjacent != 0);
  let output_step = select(1, p.lanes, p.terms_are_adjacent != 0);
  let lane = thread / lane_step % p.lanes;
  let output = group / p.parts * outputs_here + thread / output_step % outputs_here;
  let part = group % p.parts;

  var total = identity();
  let end = select(0, min((part + 1) * p.part_length, p.length), output < p.outputs);
  var position = part * p.part_length + lane;
  for (; position + 3 * p.lanes < end; position += 4 * p.lanes) {
    let early = combine(term(output, position), term(output, position + p.lanes));
    let late = combine(term(output, position + 2 * p.lanes), term(output, position + 3 * p.lanes));
    total = combine(total, combine(early, late));
  }
  for (; position < end; position += p.lanes) {
    total = combine(total, term(output, position));
  }

  for (var apart = p.lanes / 2; apart > 0; apart /= 2) {
    if (lane >= apart && lane < 2 * apart) {
      partials[thread] = total;
    }
    workgroupBarrier();
    if (lane < apart) {
      total = combine(total, partials[thread + apart * lane_step]);
    }
  }
  if (lane == 0 && output < p.outputs) {
    emit(output * p.parts + part, total);
  }
}

fn store_part(index: u32, total: Partial) {
  store4_parts(index, 0, vec4i(bitcast<i32>(total.first), bitcast<i32>(total.second), i32(total.index), 0));
}

fn load_part(output: u32, part: u32) -> Partial {
  let words = load4_parts(output, part, 0);
  return Partial(bitcast<Number>(words.x), bitcast<Number>(words.y), u32(words.z));
}

fn zero_partial() -> Partial {
  return Partial(0, 0, 0);
}

fn one_partial() -> Partial {
  return Partial(1, 0, 0);
}

const NO_POSITION = 0xffffffffu;

fn no_candidate() -> Partial {
  return Partial(0, 0, NO_POSITION);
}

fn element(output: u32, position: u32) -> Partial {
  return Partial(Number(load_x(output, position)), 0, position);
}

// `operation` is a sum or a product.
fn accumulate(a: Partial, b: Partial) -> Partial {
  return Partial(operation(a.first, b.first), 0, 0);
}

fn add_pairs(a: Partial, b: Partial) -> Partial {
  return Partial(a.first + b.first, a.second + b.second, 0);
}

fn better(a: Partial, b: Partial, rank_a: i32, rank_b: i32) -> Partial {
  let b_wins = rank_b > rank_a || (rank_b == rank_a && b.index < a.index);
  if (a.index == NO_POSITION || (b_wins && b.index != NO_POSITION)) {
    return b;
  }
  return a;
}

fn larger(a: Partial, b: Partial) -> Partial {
  return better(a, b, order(a.first), order(b.first));
}

// Negating keeps NaN first; the complement of an integer cannot overflow.
fn smaller_float(a: Partial, b: Partial) -> Partial {
  return better(a, b, order(-a.first), order(-b.first));
}

fn smaller_integer(a: Partial, b: Partial) -> Partial {
  return better(a, b, ~a.first, ~b.first);
}

fn store_value(output: u32, total: Partial) {
  store_y(output, narrow(total.first));
}

fn store_mean_value(output: u32, total: Partial) {
  store_y(output, select(divide(total.first, p.divisor), nan(), p.divisor == 0));
}

fn store_position(output: u32, total: Partial) {
  store_y(output, i32(total.index));
}

fn store_gradients(output: u32, total: Partial) {
  store_dweight(output, total.first);
  store_dbias(output, total.second);
}

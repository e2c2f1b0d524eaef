// The optimizer's kernels. One launch serves as many tensors as there are bindings for: `locate`
// gives a workgroup's tensor and its place in it, and `get_` and `set_` functions take the tensor's
// number. A Value is a vec4f, or an f32 for tensors that are not whole aligned quads.

// `term` gives what each Value adds.
fn sum_terms(group: u32, thread: u32) {
  let place = locate(group);
  var sum = Value();
  for (var i = 0u; i < VALUES_PER_THREAD; i++) { // unroll
    let item = (place.group * VALUES_PER_THREAD + i) * THREADS + thread;
    let value = get_x(place.tensor, min(item, place.count - 1));
    sum += select(Value(), term(value), item < place.count);
  }
  let total = row_sum(vec2f(total_of(sum), 0), thread).x;
  if (thread == 0) {
    store_parts(group, total);
  }
}

fn squares(value: Value) -> Value {
  return value * value;
}

// These look at the bits of what was stored, and do no arithmetic on it.
fn overflows(value: f32) -> f32 {
  return f32(has_overflowed(value));
}

fn overflows_of_quad(value: vec4f) -> vec4f {
  return vec4f(overflows(value.x), overflows(value.y), overflows(value.z), overflows(value.w));
}

fn total_of_quad(value: vec4f) -> f32 {
  return (value.x + value.y) + (value.z + value.w);
}

fn scale(group: u32, thread: u32) {
  let place = locate(group);
  let item = place.group * THREADS + thread;
  let factor = load_factor(0);
  // Most steps need no clipping, and then no memory is touched.
  if (item < place.count && bitcast<u32>(factor) != bitcast<u32>(1f)) {
    set_x(place.tensor, item, get_x(place.tensor, item) * factor);
  }
}

// The columns of the settings: see ADAM in webml/core/instructions.py.
const DECOUPLED_DECAY = 0u;
const COUPLED_DECAY = 1u;
const FIRST_RATE = 2u;
const SECOND_RATE = 3u;
const EPS = 4u;
const STEP_SIZE = 5u;
const SECOND_CORRECTION = 6u;
const GRADIENT_FACTOR = 7u;

// Adam and AdamW, in one pass over parameter, gradient and both moments.
fn adam(group: u32, thread: u32) {
  let place = locate(group);
  let item = place.group * THREADS + thread;
  let factor = load_settings(place.number, GRADIENT_FACTOR);
  if (item >= place.count || factor == 0 || is_flagged()) {
    return;
  }
  let parameter = get_parameter(place.tensor, item);
  let decay = load_settings(place.number, COUPLED_DECAY);
  var gradient = get_gradient(place.tensor, item) * factor;
  gradient += select(Value(), parameter * decay, decay != 0);

  var first = get_first(place.tensor, item);
  var second = get_second(place.tensor, item);
  first += (gradient - first) * load_settings(place.number, FIRST_RATE);
  let second_rate = load_settings(place.number, SECOND_RATE);
  second = second * (1 - second_rate) + gradient * gradient * second_rate;

  let deviation = sqrt(second) * load_settings(place.number, SECOND_CORRECTION);
  let direction = first / (deviation + load_settings(place.number, EPS));
  let decayed = parameter * load_settings(place.number, DECOUPLED_DECAY);
  set_parameter(place.tensor, item, decayed - direction * load_settings(place.number, STEP_SIZE));
  set_first(place.tensor, item, first);
  set_second(place.tensor, item, second);
}

// `tensor` counts within the launch and `number` within the instruction; `count` is in Values.
struct Place {
  tensor: u32,
  number: u32,
  group: u32,
  count: u32,
}

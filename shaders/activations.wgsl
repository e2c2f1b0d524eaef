// Activation functions, each beside its derivative. All stay finite for large inputs.

fn float_relu(x: f32) -> f32 {
  return select(0, x, (x > 0) | is_nan(x));
}

fn float_relu_backward(gradient: f32, y: f32) -> f32 {
  return select(0, gradient, (y > 0) | is_nan(y));
}

fn float_leaky_relu(x: f32, slope: f32) -> f32 {
  return select(x * slope, x, x > 0);
}

fn float_leaky_relu_backward(gradient: f32, x: f32, slope: f32) -> f32 {
  return select(gradient * slope, gradient, (x > 0) & !is_nan(x));
}

// Only exp of a negative number is taken, which cannot overflow.
fn float_sigmoid(x: f32) -> f32 {
  let small = exp(-abs(x));
  return select(select(small, 1, x >= 0) / (1 + small), x, is_nan(x));
}

fn float_sigmoid_backward(gradient: f32, y: f32) -> f32 {
  return gradient * y * (1 - y);
}

// The built-in is NaN for large inputs on some drivers, and imprecise near zero.
fn float_tanh(x: f32) -> f32 {
  let change = float_expm1(-2 * abs(x));
  return with_sign_of(divide(change, change + 2), x);
}

fn float_tanh_backward(gradient: f32, y: f32) -> f32 {
  return gradient * (1 - y * y);
}

fn normal_distribution(x: f32) -> f32 {
  let tail = 0.5 * erfc_of_positive(abs(x) * 0.70710678);
  return select(tail, 1 - tail, x > 0);
}

fn float_gelu(x: f32) -> f32 {
  return x * normal_distribution(x);
}

fn float_gelu_backward(gradient: f32, x: f32) -> f32 {
  return gradient * (normal_distribution(x) + x * 0.39894228 * exp(-0.5 * x * x));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), so these are twice the usual coefficients.
const GELU_LINEAR = 1.5957691216;
const GELU_CUBIC = GELU_LINEAR * 0.044715;

fn float_gelu_tanh(x: f32) -> f32 {
  return x * float_sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

fn float_gelu_tanh_backward(gradient: f32, x: f32) -> f32 {
  // The derivative is constant out there, and x cubed could overflow.
  let near = select(x, with_sign_of(15, x), (abs(x) > 15) & is_finite(x));
  let gate = float_sigmoid(near * (GELU_LINEAR + GELU_CUBIC * near * near));
  let slope = GELU_LINEAR + 3 * GELU_CUBIC * near * near;
  return gradient * gate * (1 + near * (1 - gate) * slope);
}

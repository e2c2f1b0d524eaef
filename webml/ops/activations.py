"""Activations that have kernels of their own, forward and backward."""

from __future__ import annotations

import math

from webml.autograd.grad_mode import enabled
from webml.ops.base import Gradients, Needs, record, written
from webml.ops.maps import compute, compute_into
from webml.ops.unary import from_input, from_result
from webml.ops.writes import begin_write, record_write
from webml.tensor import Tensor

# A backward kernel has no derivative, so under `create_graph` each slope is composed instead.


def _sigmoid_slope(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient * (1 - y) * y if enabled.get() else compute("sigmoid_backward", gradient, y)


def sigmoid(input: Tensor) -> Tensor:
    """Return `1 / (1 + exp(-input))`."""
    return from_result("sigmoid", input, _sigmoid_slope)


def _tanh_slope(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient * (1 - y * y) if enabled.get() else compute("tanh_backward", gradient, y)


def tanh(input: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    return from_result("tanh", input, _tanh_slope)


def _relu_slope(gradient: Tensor, y: Tensor) -> Tensor:
    if enabled.get():
        return gradient.masked_fill(y <= 0, 0)
    return compute("relu_backward", gradient, y)


def relu(input: Tensor) -> Tensor:
    """Return `max(input, 0)`."""
    return from_result("relu", input, _relu_slope)


def relu_(input: Tensor) -> Tensor:
    """The in-place form of `relu`, which keeps no copy for its gradient."""
    recorded = begin_write("relu_", input)
    compute_into(input, "relu", input)
    written(input)
    if recorded:
        record_write("relu", input, (input,), lambda _, g, y: (_relu_slope(g, y),), input)
    return input


def _leaky_relu_backward(needs: Needs, gradient: Tensor, x: Tensor, slope: float) -> Gradients:
    if enabled.get():
        return (gradient.where(x > 0, gradient * slope),)
    return (compute("leaky_relu_backward", gradient, x, slope),)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Return `input` where it is positive, and `negative_slope * input` elsewhere."""
    slope = float(negative_slope)
    result = compute("leaky_relu", input, slope)
    record("leaky_relu", result, (input,), _leaky_relu_backward, input, slope)
    return result


def _gelu_slope(gradient: Tensor, x: Tensor) -> Tensor:
    if not enabled.get():
        return compute("gelu_backward", gradient, x)
    density = (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    return gradient * (0.5 + 0.5 * (x * math.sqrt(0.5)).erf() + x * density)


def _gelu_tanh_slope(gradient: Tensor, x: Tensor) -> Tensor:
    if not enabled.get():
        return compute("gelu_tanh_backward", gradient, x)
    scaled = math.sqrt(2 / math.pi) * x
    cubic = 0.044715 * x * x
    gate = tanh(scaled * (1 + cubic))
    return gradient * 0.5 * (1 + gate) * (1 + scaled * (1 + 3 * cubic) * (1 - gate))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return `input * Φ(input)`. With `approximate="tanh"`, Φ is GPT-2's approximation."""
    if approximate == "none":
        return from_input("gelu", input, _gelu_slope)
    if approximate == "tanh":
        return from_input("gelu_tanh", input, _gelu_tanh_slope)
    raise RuntimeError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")


def _silu_backward(needs: Needs, gradient: Tensor, x: Tensor) -> Gradients:
    gate = sigmoid(x)
    return (gradient * gate * (1 + x * (1 - gate)),)


def silu(input: Tensor) -> Tensor:
    """Return `input * sigmoid(input)`."""
    result = compute("mul", input, compute("sigmoid", input))
    record("silu", result, (input,), _silu_backward, input)
    return result

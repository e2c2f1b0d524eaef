"""Activation functions. On the GPU each chain of maps here fuses into one kernel."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import webml
from webml import Tensor
from webml.ops import activations
from webml.ops.base import named
from webml.ops.generator import follows_pytorch

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def apply(function: Callable[[Tensor], Tensor], input: Tensor, inplace: bool) -> Tensor:
    """Return `function(input)`, with `inplace` by writing it to `input`."""
    if not inplace:
        return function(input)
    # The backward pass may need the values that are about to be overwritten.
    return input.copy_(function(input.clone() if input.requires_grad else input))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return input.relu_() if inplace else input.relu()


def relu_(input: Tensor) -> Tensor:
    """`relu`, in place."""
    return input.relu_()


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `negative_slope * x`."""
    return apply(lambda x: activations.leaky_relu(x, negative_slope), input, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """A leaky ReLU with one slope in all, or one for each channel of (N, C, ...)."""
    if weight.numel() not in (1, *input.shape[1:2]):
        shapes = f"{tuple(weight.shape)} do not fit an input of {tuple(input.shape)}"
        raise RuntimeError(f"prelu: slopes of shape {shapes}")
    slopes = weight.reshape((-1, *[1] * (input.ndim - 2)) if input.ndim > 1 else ())
    return webml.where(input > 0, input, slopes * input)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return input.sigmoid()


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return input.tanh()


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return apply(activations.silu, input, inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` passes `threshold`."""
    scaled = input * beta
    large = scaled > threshold
    # The branch that is not taken must stay finite, or its gradient would be NaN.
    result = webml.where(large, input, scaled.masked_fill(large, 0).exp().log1p() / beta)
    return named(result, "SoftplusBackward0", input)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`."""
    negative = input < 0
    return webml.where(negative, input, 0) - webml.where(negative, input, -input).exp().log1p()


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    result = apply(lambda x: x * softplus(x).tanh(), input, inplace)
    return named(result, "MishBackward0", input)


def _exponential(x: Tensor, height: float, width: float) -> Tensor:
    positive = x > 0
    return webml.where(positive, x, height * (x.masked_fill(positive, 0) / width).expm1())


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    result = apply(lambda x: _exponential(x, alpha, 1), input, inplace)
    return named(result, "EluBackward0", input)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be zero")
    return apply(lambda x: _exponential(x, alpha, alpha), input, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """An ELU scaled to keep a mean of zero and a variance of one."""
    result = apply(lambda x: SELU_SCALE * _exponential(x, SELU_ALPHA, 1), input, inplace)
    return named(result, "EluBackward0", input)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Clamp to [min_val, max_val]. Unlike with `clamp`, the gradient at the bounds is zero."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")

    def clamped(x: Tensor) -> Tensor:
        return x.masked_fill(x <= min_val, min_val).masked_fill(x >= max_val, max_val)

    result = apply(clamped, input, inplace)
    return named(result, "HardtanhBackward0", input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return hardtanh(input, 0, 6, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(x + 3) / 6`."""
    return apply(lambda x: relu6(x + 3) / 6, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    result = apply(lambda x: x * hardsigmoid(x), input, inplace)
    return named(result, "HardswishBackward0", input)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    return input / (1 + input.abs())


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return input - input.tanh()


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero what lies within `lambd` of zero."""
    return input.masked_fill(input.abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each value towards zero by at most `lambd`."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd cannot be negative, got {lambd}")
    return input - input.clamp(-lambd, lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` where it is above `threshold`, else `value`."""
    return apply(lambda x: x.masked_fill(x <= threshold, value), input, inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """`a * sigmoid(b)`, where a and b are the halves of the input along `dim`."""
    if input.size(dim) % 2:
        raise RuntimeError(f"glu: dimension {dim} of {tuple(input.shape)} must be even")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def _dimension(input: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warnings.warn(f"softmax without a dim uses dim={dim}; pass it", stacklevel=3)
    return dim


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """`exp(x) / sum(exp(x))` along `dim`."""
    return input.softmax(_dimension(input, dim), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """`x - log(sum(exp(x)))` along `dim`."""
    return input.log_softmax(_dimension(input, dim), dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """The softmax of `-x`."""
    return (-input).softmax(_dimension(input, dim), dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """Draw a soft one-hot sample. With `hard` it is one-hot, with the soft sample's gradient."""
    if follows_pytorch(logits):
        times = logits.new_empty(logits.shape).exponential_()
    else:
        times = -webml.rand_like(logits, dtype=webml.float32).clamp(min=2.0**-25).log()
    soft = ((logits - times.log().to(logits.dtype)) / tau).softmax(dim)
    if not hard:
        return soft
    chosen = webml.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())

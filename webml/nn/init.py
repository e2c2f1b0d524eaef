"""Functions that fill a tensor in place with initial values. Autograd records none of them."""

from __future__ import annotations

import math
import warnings

import numpy as np

import webml
from webml import Generator, Tensor
from webml.ops.generator import follows_pytorch

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    **dict.fromkeys(("linear", "sigmoid", "conv1d", "conv2d", "conv3d"), 1.0),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that keeps the variance through a nonlinearity.

    `param` is the slope of `"leaky_relu"`.
    """
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    # Private in PyTorch too, but custom layers often call it by this name.
    if tensor.ndim < 2:
        raise ValueError(f"fan in and fan out need 2 or more dimensions, got {tuple(tensor.shape)}")
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly from [a, b)."""
    with webml.no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw from a normal distribution."""
    with webml.no_grad():
        return tensor.normal_(mean, std, generator=generator)


def _redraw_until_inside(
    tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Generator | None
) -> Tensor:
    """Fill by rejection, as PyTorch does. Each round draws for every element."""
    width = std * math.sqrt(2)
    is_likely = math.erf((b - mean) / width) - math.erf((a - mean) / width) > 2 * 0.3
    peak = (min(max(mean, a), b) - mean) / std
    drawn = tensor.clone()
    is_open = webml.ones_like(tensor, dtype=webml.bool)
    while is_open.any():
        if is_likely:
            drawn.normal_(mean, std, generator=generator)
            is_rejected = (drawn < a) | (drawn > b)
        else:
            drawn.uniform_(a, b, generator=generator)
            log_density = ((drawn - mean) / std).square() * -0.5 + 0.5 * peak**2
            is_rejected = drawn.clone().uniform_(generator=generator).log() > log_density
        tensor.copy_(drawn.where(is_open, tensor))
        is_open &= is_rejected
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies in [a, b]."""
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn("trunc_normal_: the mean is over 2 deviations from [a, b]", stacklevel=2)
    if follows_pytorch(tensor, generator):
        with webml.no_grad():
            return _redraw_until_inside(tensor, mean, std, a, b, generator)
    width = std * math.sqrt(2)
    # erfinv is infinite at ±1, which would put an outlier at a distant bound.
    limit = 1 - 2.0**-24
    low = max(math.erf((a - mean) / width), -limit)
    high = min(math.erf((b - mean) / width), limit)
    with webml.no_grad():
        draws = webml.rand(tensor.shape, device=tensor.device, generator=generator)
        quantiles = (draws * (high - low) + low).clamp(-limit, limit)
        return tensor.copy_((quantiles.erfinv() * width + mean).clamp(a, b))


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    with webml.no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, got shape {tuple(tensor.shape)}")
    with webml.no_grad():
        return tensor.copy_(webml.eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes its input channels through."""
    if tensor.ndim not in (3, 4, 5):
        raise ValueError(f"dirac_: expected 3, 4 or 5 dimensions, got {tuple(tensor.shape)}")
    if tensor.shape[0] % groups:
        raise ValueError(f"dirac_: {tensor.shape[0]} channels do not divide into {groups} groups")
    per_group = tensor.shape[0] // groups
    center = tuple(size // 2 for size in tensor.shape[2:])
    values = np.zeros(tensor.shape, np.float32)
    for group in range(groups):
        for channel in range(min(per_group, tensor.shape[1])):
            values[(group * per_group + channel, channel, *center)] = 1
    with webml.no_grad():
        return tensor.copy_(webml.from_numpy(values))


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly, with deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    fan_in, fan_out = _calculate_fan_in_and_fan_out(tensor)
    fan = fan_in if mode.lower() == "fan_in" else fan_out
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly, with deviation `gain / sqrt(fan)`. `a` is the leaky ReLU's slope."""
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, with deviation `gain / sqrt(fan)`. `a` is the leaky ReLU's slope."""
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill with a random orthogonal matrix, times `gain`. Trailing dimensions count as one.

    The matrix is made on the CPU, whatever the tensor's device.
    """
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: expected 2 or more dimensions, got {tuple(tensor.shape)}")
    if tensor.is_meta:
        return tensor
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    if follows_pytorch(tensor, generator):
        drawn = tensor.new_empty(rows, columns).normal_(generator=generator)
        tall = (drawn.T if rows < columns else drawn).to(tensor.dtype.computes_in)
    else:
        shape = (max(rows, columns), min(rows, columns))
        tall = webml.randn(shape, generator=generator, device="cpu")
    basis, triangle = np.linalg.qr(tall.numpy())
    # QR's choice of signs would bias the distribution.
    basis = basis * np.sign(np.diag(triangle)) * gain
    values = np.ascontiguousarray(basis.T if rows < columns else basis)
    with webml.no_grad():
        return tensor.copy_(webml.from_numpy(values.reshape(tensor.shape)))


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draw a matrix normally, then zero the fraction `sparsity` of each column."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: expected a matrix, got shape {tuple(tensor.shape)}")
    normal_(tensor, 0.0, std, generator)
    if follows_pytorch(tensor, generator):
        # PyTorch shuffles with the default generator, even if it is given another.
        order = webml.empty_like(tensor, dtype=webml.int64)
        for column in order.T:
            column.copy_(webml.randperm(len(tensor), device="cpu").argsort())
    else:
        order = webml.rand(tensor.shape, device=tensor.device, generator=generator).argsort(0)
    with webml.no_grad():
        return tensor.masked_fill_(order < math.ceil(sparsity * tensor.shape[0]), 0)

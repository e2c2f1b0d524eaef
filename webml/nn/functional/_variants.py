"""Rarer variants of common functions, and older names."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import webml
from webml import Tensor
from webml.nn.functional import _activations as activations
from webml.nn.functional._convolution import Sizes
from webml.nn.functional._dropout import _drop_channels, _is_active, dropout, saturate
from webml.nn.functional._resampling import interpolate
from webml.ops.generator import follows_pytorch

Factors = float | Sequence[float] | None


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """A leaky ReLU. In training each element's slope is random, and otherwise it is their mean."""
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower slope {lower} is above the upper {upper}")
    if not training:
        return activations.leaky_relu(input, (lower + upper) / 2, inplace)
    if follows_pytorch(input):
        # PyTorch draws in float64, and only for the elements that have a slope.
        is_leaky = input <= 0
        drawn = input.new_empty(int(is_leaky.sum()), dtype=webml.float64).uniform_(lower, upper)
        slopes = input.new_ones(input.shape).masked_scatter(is_leaky, drawn.to(input.dtype))
    else:
        slopes = webml.empty_like(input).uniform_(lower, upper)
    return activations.apply(lambda x: webml.where(x > 0, x, x * slopes), input, inplace)


def rrelu_(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    """`rrelu`, in place."""
    return rrelu(input, lower, upper, training, inplace=True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu`, in place."""
    return activations.leaky_relu(input, negative_slope, inplace=True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place."""
    return activations.elu(input, alpha, inplace=True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`celu`, in place."""
    return activations.celu(input, alpha, inplace=True)


def selu_(input: Tensor) -> Tensor:
    """`selu`, in place."""
    return activations.selu(input, inplace=True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place."""
    return activations.hardtanh(input, min_val, max_val, inplace=True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold`, in place."""
    return activations.threshold(input, threshold, value, inplace=True)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Drop whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _drop_channels(input, 2 if input.ndim == 5 else 1, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    if not _is_active(p, training):
        return input
    if input.ndim < 2:
        raise RuntimeError(f"feature_alpha_dropout: expected (N, C, ...), got {tuple(input.shape)}")
    dropped = dropout(input.new_ones(input.shape[:2] + (1,) * (input.ndim - 2)), p) == 0
    return saturate(input, dropped, p, inplace)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave `groups` groups of the channels of (N, C, ...)."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise RuntimeError(f"channel_shuffle: shape {tuple(input.shape)} has no {groups} groups")
    grouped = input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2)
    return grouped.clone(memory_format=webml.contiguous_format).flatten(1, 2)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """Return the p-norm distance of each row of a matrix from each later row."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, got {tuple(input.shape)} and {p}")
    first, second = (
        input.index_select(0, webml.tensor(rows, device=input.device))
        for rows in np.triu_indices(len(input), 1)
    )
    return (first - second).norm(p, 1)


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors = None
) -> Tensor:
    """`interpolate` that repeats pixels."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors = None
) -> Tensor:
    """Bilinear `interpolate` with aligned corners."""
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)

"""Dropout."""

from __future__ import annotations

import webml
from webml import Tensor
from webml.nn.functional._activations import SELU_ALPHA, SELU_SCALE, apply
from webml.ops import choices
from webml.ops.generator import follows_pytorch


def _is_active(p: float, training: bool) -> bool:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    return training and p > 0


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the rest by `1 - p`."""
    if not _is_active(p, training):
        return input
    return apply(lambda x: choices.dropout(x, p, True), input, inplace)


def _drop_channels(input: Tensor, kept: int, p: float, training: bool, inplace: bool) -> Tensor:
    if not _is_active(p, training):
        return input
    factors = dropout(input.new_ones(input.shape[:kept] + (1,) * (input.ndim - kept)), p)
    return input.mul_(factors) if inplace else input * factors


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Drop whole channels of (N, C, L) or (C, L)."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2D or 3D input, got shape {tuple(input.shape)}")
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Drop whole channels of (N, C, ...)."""
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d: expected (N, C, ...), got shape {tuple(input.shape)}")
    return _drop_channels(input, 2, p, training, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout that keeps the mean and variance of SELU's results."""
    if not _is_active(p, training):
        return input
    if follows_pytorch(input):
        dropped = dropout(input.detach().clone().fill_(1), p) == 0
    else:
        dropped = webml.rand_like(input, dtype=webml.float32) < p
    return saturate(input, dropped, p, inplace)


def saturate(input: Tensor, dropped: Tensor, p: float, inplace: bool) -> Tensor:
    """Give dropped elements SELU's lowest value, and restore the mean and variance."""
    floor = -SELU_ALPHA * SELU_SCALE
    gain = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0.0
    return apply(lambda x: (x.masked_fill(dropped, floor) - floor * p) * gain, input, inplace)

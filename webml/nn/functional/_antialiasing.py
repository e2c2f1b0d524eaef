"""Resizing with a filter that widens as the image shrinks, as Pillow does it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import webml
from webml import Tensor


def weigh_bytes(input: Tensor, dim: int, indices: Any, weights: Any) -> Tensor:
    """Sum the bytes at `indices` (size, taps) along a dimension, by `weights` in fixed point."""
    # The most fractional bits with which every weight fits 16 bits.
    bits = max(each for each in range(1, 23) if int(0.5 + weights.max() * 2**each) < 2**15)
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32)

    total: Any = 1 << (bits - 1)
    for chosen, factors in zip(indices.T, whole.T, strict=True):
        picked = input.index_select(dim, webml.tensor(chosen, device=input.device))
        shaped = factors.reshape(-1, *[1] * (input.ndim - dim - 1))
        total = total + picked * webml.tensor(shaped, device=input.device)
    blended: Tensor = (total >> bits).clamp(0, 255).byte()
    return blended


def _keys(distances: Any) -> Any:
    """Keys' kernel with a = -0.5."""
    near = (1.5 * distances - 2.5) * distances**2 + 1
    far = ((2.5 - 0.5 * distances) * distances - 4) * distances + 2
    return np.where(distances < 1, near, far)


# For each mode, the distance at which its filter ends, and the filter before that.
FILTERS: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "bilinear": (1, lambda distances: 1 - distances),
    "bicubic": (2, _keys),
    "lanczos": (3, lambda distances: np.sinc(distances) * np.sinc(distances / 3)),
}


def filter_axis(
    input: Tensor, dim: int, size: int, ratio: float, mode: str, corners: bool
) -> Tensor:
    """Resample one dimension of floats or bytes. `ratio` is old pixels for each new one."""
    length = input.shape[dim]
    if size == length:
        return input
    if corners:
        ratio = (length - 1) / (size - 1) if size > 1 else 0
    width = max(ratio, 1)
    radius, weigh = FILTERS[mode]
    reach = width * radius
    centers = (np.arange(size)[:, None] + 0.5) * ratio
    first = np.floor(centers - reach + 0.5).clip(min=0)
    end = np.floor(centers + reach + 0.5).clip(max=length)
    pixels = first + np.arange(max((end - first).max(), 1))
    distances = abs(pixels + 0.5 - centers) / width
    weights = np.where((distances < radius) & (pixels < end), weigh(distances), 0)
    totals = weights.sum(1, keepdims=True)
    weights = weights / np.where(totals == 0, 1, totals)

    # A tap without weight repeats its neighbour, so that it brings in no NaN from further away.
    indices = np.minimum(pixels, end - 1).astype(np.int64)
    if input.dtype is webml.uint8:
        return weigh_bytes(input, dim, indices, weights)
    taps = input.index_select(dim, webml.tensor(indices.ravel(), device=input.device))
    factors = webml.tensor(weights, dtype=input.dtype.computes_in, device=input.device)
    factors = factors.view(*indices.shape, *[1] * (input.ndim - dim - 1))
    return (taps.unflatten(dim, indices.shape) * factors).sum(dim + 1).to(input.dtype)

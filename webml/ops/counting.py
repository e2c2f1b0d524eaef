"""Distinct values and how often they occur."""

from __future__ import annotations

from typing import Any

import numpy as np

from webml.core.dtype import float32, float64, int64
from webml.ops.base import wrap_dim
from webml.ops.reductions import ValuesAndIndices, picked
from webml.ops.results import names_its_result
from webml.ops.rows import widened
from webml.ops.sorting import searchsorted
from webml.tensor import Tensor


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements or slices in order, and on request their inverse and counts.

    The result's shape depends on the values, so on the GPU this waits for them.
    """
    axis = None if dim is None else wrap_dim(dim, input.ndim)
    found = np.unique(input.numpy(force=True), False, True, True, axis, equal_nan=False)
    results = [input.new_tensor(found[0])]
    if return_inverse:
        inverse = found[1].reshape(input.shape if dim is None else -1)
        results.append(input.new_tensor(inverse, dtype=int64))
    if return_counts:
        results.append(input.new_tensor(found[2], dtype=int64))
    return tuple(results) if len(results) > 1 else results[0]


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Count each integer, or add up its weights. On the GPU this waits for the largest.

    Weights that are not float32 are added up in float64, or on the GPU in float32.
    """
    if input.ndim != 1 or input.is_floating_point() or (len(input) and input.min() < 0):
        raise RuntimeError("bincount: needs a vector of integers that are not negative")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError("bincount: needs one weight for each element")
    if minlength < 0:
        raise RuntimeError(f"bincount: minlength must not be negative, got {minlength}")
    if weights is None:
        amounts = input.new_ones(len(input), dtype=int64)
    else:
        amounts = weights.to(
            float64 if weights.is_cpu and weights.dtype is not float32 else float32
        )
    size = max(int(input.max()) + 1 if len(input) else 0, minlength)
    return amounts.new_zeros(size).scatter_add_(0, input.long(), amounts)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in equal bins from `min` to `max`, by default the range of the data."""
    x = input.detach().reshape(-1)
    if min == max and len(x):
        min, max = x.min().item(), x.max().item()
    if min == max:
        min, max = min - 1, max + 1
    is_taken = x.is_floating_point() or x.is_cuda  # PyTorch counts integers only on a GPU.
    if not (is_taken and bins > 0 and 0 < max - min < float("inf")):
        raise RuntimeError(f"histc: cannot put {x.dtype} into {bins} bins from {min} to {max}")
    inside = (x >= min) & (x <= max)
    scaled = (widened(x) - min) * bins
    place = scaled / (max - min) if scaled.is_floating_point() else scaled // (max - min)
    chosen = place.where(inside, 0).long().clamp(max=bins - 1)
    return chosen.new_zeros(bins).scatter_add_(0, chosen, inside.long()).to(x.dtype)


@names_its_result
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the smallest of the most frequent elements along `dim`, and its last index."""
    if not input.ndim:
        return input.sort(dim)
    ordered, order = input.detach().transpose(dim, -1).sort()
    ends = searchsorted(ordered, ordered, right=True)
    longest = (ends - searchsorted(ordered, ordered)).argmax(-1, keepdim=True)
    indices = order.gather(-1, ends.gather(-1, longest) - 1)
    return picked(input, dim, indices.transpose(dim, -1), keepdim)

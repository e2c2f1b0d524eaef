"""Histograms with any edges, runs of equal values, and positions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from webml.core.dtype import int64
from webml.ops.arithmetic import where
from webml.ops.base import shape_of, wrap_dim
from webml.ops.creation import arange
from webml.ops.joining import cat, stack
from webml.ops.results import names_its_result
from webml.ops.rows import require_float, widened
from webml.ops.sorting import searchsorted
from webml.tensor import Tensor


class Histogram(NamedTuple):
    """What fell into each bin, and the bins' edges: for `histogramdd`, a vector a dimension."""

    hist: Tensor
    bin_edges: Any


def _edges(op: str, values: Tensor, bins: int | Tensor, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        if bins.ndim != 1 or len(bins) < 2 or bins.dtype is not values.dtype or limits:
            raise RuntimeError(
                f"{op}: edges are a vector of 2 or more {values.dtype}, with no range"
            )
        return bins.detach().clone()
    low, high = limits or (map(float, values.aminmax()) if len(values) else (0, 1))
    if operator.index(bins) < 1 or not 0 <= high - low < math.inf:
        raise RuntimeError(f"{op}: cannot make {bins} bins from {low} to {high}")
    margin = 0.5 if low == high else 0
    # Rounding decides the bin of a value on an edge. So, as PyTorch does, round the ends and the
    # step first, and count from the nearer end.
    rounded = values.dtype.computes_in.numpy.type
    start, end = rounded(low - margin), rounded(high + margin)
    steps = np.arange(bins + 1) * float((end - start) / rounded(bins))
    half = (bins + 1) // 2
    return values.new_tensor(np.concatenate([start + steps[:half], end - steps[bins - half :: -1]]))


def _histogram(
    op: str,
    points: Tensor,
    bins: Sequence[int | Tensor],
    limits: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> Histogram:
    require_float(op, points)
    count, rank = math.prod(points.shape[:-1]), points.size(-1)
    if len(bins) != rank or (limits is not None and len(limits) != 2 * rank):
        raise RuntimeError(f"{op}: needs bins, and two limits or none, for {rank} dimension(s)")
    if weight is not None and (weight.numel() != count or weight.dtype is not points.dtype):
        raise RuntimeError(f"{op}: needs one weight of {points.dtype} for each of {count} points")
    # Counts are integers, since float32 stops counting at 2 ** 24.
    amounts = points.new_ones(count, dtype=int64) if weight is None else widened(weight.detach())
    amounts, places = amounts.reshape(count), points.new_zeros(count, dtype=int64)
    volumes, all_edges = amounts.new_ones(()), []
    for dim, values in enumerate(points.detach().reshape(count, rank).unbind(1)):
        edges = _edges(op, values, bins[dim], limits and limits[2 * dim : 2 * dim + 2])
        amounts = where((values >= edges[0]) & (values <= edges[-1]), amounts, 0)
        places = places * (len(edges) - 1) + searchsorted(edges[1:-1], values, right=True)
        volumes = volumes.unsqueeze(-1) * edges.diff()
        all_edges.append(edges)
    totals = amounts.new_zeros(volumes.numel()).scatter_add_(0, places, amounts).view(volumes.shape)
    totals = totals.to(points.dtype.computes_in)
    result = totals / totals.sum() / volumes if density else totals
    return Histogram(result.to(points.dtype), tuple(all_edges))


@names_its_result
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """Count the elements in a number of equal bins, or between given edges.

    The last bin includes its right edge. Equal bins span `range`, or else the data, for whose
    extremes the GPU is waited for. With `density`, the histogram integrates to 1.
    """
    totals, edges = _histogram("histogram", input.reshape(-1, 1), [bins], range, weight, density)
    return Histogram(totals, edges[0])


@names_its_result
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int | Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """As `histogram`, for points whose coordinates are the last dimension."""
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd: needs at least 2 dimensions, not {tuple(input.shape)}")
    listed = bins if isinstance(bins, Sequence) else [bins] * input.size(-1)
    return _histogram("histogramdd", input, listed, range, weight, density)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but only neighbours that are equal are merged, and nothing is sorted."""
    axis = 0 if dim is None else wrap_dim(dim, input.ndim)
    source = input.detach().reshape(-1) if dim is None or not input.ndim else input.detach()
    rows = source.movedim(axis, 0)
    differs = (rows[1:] != rows[:-1]).unsqueeze(-1).flatten(1).any(1)
    begins = cat([differs.new_ones(min(len(rows), 1)), differs])
    starts = begins.nonzero().squeeze(1)
    results = [source.index_select(axis, starts)]
    if return_inverse:
        results.append((begins.cumsum(0) - 1).view(input.shape if dim is None else -1))
    if return_counts:
        results.append(starts.diff(append=starts.new_full((1,), len(rows))))
    return tuple(results) if len(results) > 1 else results[0]


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Return, for each dimension of `shape`, the coordinates of row-major positions."""
    if indices.dtype.category != int64.category:
        raise TypeError(f"unravel_index: needs integers, not {indices.dtype}")
    sides = shape_of("unravel_index", (shape,))
    positions = indices.long()
    return tuple(positions // math.prod(sides[n + 1 :]) % side for n, side in enumerate(sides))


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """As `nonzero`, cut or filled up to `size` rows. It therefore never waits for the GPU."""
    if size < 0:
        raise RuntimeError(f"nonzero_static: size must not be negative, got {size}")
    if not (input.ndim and input.numel()):
        return input.new_full((size, input.ndim), fill_value, dtype=int64)
    so_far = input.reshape(-1).bool().cumsum(0)
    positions = searchsorted(so_far, arange(size, device=input.device), right=True)
    coordinates = stack(unravel_index(positions, input.shape), 1)
    return where(positions.unsqueeze(1) < len(so_far), coordinates, fill_value)

"""Ops that put elements in order. Sorting is stable, and NaN is the largest value."""

from __future__ import annotations

import math
from typing import overload

import numpy as np

from webml.core.dtype import NUMPY_INTEGER, int32, int64
from webml.core.instructions import SORT
from webml.ops.arithmetic import lerp, where
from webml.ops.base import Gradients, Needs, Value, emit, new, numpy_names, record, wrap_dim
from webml.ops.creation import tensor
from webml.ops.gather import put_along
from webml.ops.reductions import ValuesAndIndices, picked
from webml.ops.results import names_its_result
from webml.tensor import Tensor


def _sort_backward(needs: Needs, gradient: Tensor, indices: Tensor, dim: int) -> Gradients:
    return (put_along(gradient.new_empty(gradient.shape), dim, indices, gradient, False, False),)


@names_its_result
@numpy_names
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> ValuesAndIndices:
    """Return the sorted values along `dim`, and where they came from. It is always stable."""
    dim = wrap_dim(dim, input.ndim)
    if not input.ndim:
        return ValuesAndIndices(input.clone(), input.new_zeros((), dtype=int64))
    values, indices = new(input), new(input, None, int64)
    emit(SORT, (dim, bool(descending)), (input,), (values, indices))
    record("sort", values, (input,), _sort_backward, indices, dim)
    return ValuesAndIndices(values, indices)


@numpy_names
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """Return the indices that sort along `dim`."""
    return sort(input.detach(), dim, descending).indices


@names_its_result
@numpy_names
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """Return the `k` largest or smallest elements along `dim`, always in order."""
    size = input.size(dim) if input.ndim else 1
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: k = {k} is out of range for a dimension of size {size}")
    if not input.ndim:
        return sort(input, dim)
    if k == 1 and largest:
        return input.max(dim, keepdim=True)
    indices = argsort(input, dim, largest).narrow(dim, 0, k).contiguous()
    return picked(input, dim, indices, True, "Topk")


@names_its_result
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the `k`-th smallest element along `dim`, counting from 1."""
    size = input.size(dim) if input.ndim else 1
    if not 1 <= k <= size:
        raise RuntimeError(f"kthvalue: k = {k} is out of range for size {size}")
    if not input.ndim:
        return sort(input, dim)
    return picked(input, dim, argsort(input, dim).narrow(dim, k - 1, 1).contiguous(), keepdim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@names_its_result
@numpy_names
def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """Return the middle element, or the lower of two, or NaN if there is one."""
    if dim is None and not input.numel():
        return input.new_full((), math.nan)
    if dim is None:
        return median(input.reshape(-1), 0).values
    if not input.ndim:
        return sort(input, dim)
    if not input.size(dim):
        raise IndexError("median: cannot reduce an empty dimension")
    middle = argsort(input, dim).narrow(dim, (input.size(dim) - 1) // 2, 1)
    spoiled = input.isnan().any(dim, keepdim=True)
    return picked(input, dim, where(spoiled, input.argmax(dim, keepdim=True), middle), keepdim)


def quantile(
    input: Tensor,
    q: Value,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Return the quantiles `q`. A vector of them becomes the first dimension."""
    rounders = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
    if interpolation not in ("linear", "midpoint", *rounders):
        raise RuntimeError(f"quantile: unknown interpolation {interpolation!r}")
    fractions = np.asarray(q.tolist() if isinstance(q, Tensor) else q, input.dtype.numpy)
    if not input.is_floating_point() or not input.numel() or fractions.ndim > 1:
        raise RuntimeError("quantile: needs floats, at least one, and a number or a vector for q")
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise RuntimeError("quantile: q must lie in [0, 1]")
    rows = input if dim is None else input.movedim(dim, -1)
    ordered = sort(rows.reshape(-1) if dim is None or not input.ndim else rows).values
    ranks = fractions.reshape(-1) * (ordered.size(-1) - 1)
    ranks = rounders[interpolation](ranks) if interpolation in rounders else ranks
    below, above = (ordered[..., each(ranks).astype(np.int64)] for each in (np.floor, np.ceil))
    weights = 0.5 if interpolation == "midpoint" else input.new_tensor(ranks - np.floor(ranks))
    if interpolation == "linear" and isinstance(q, Tensor) and q.requires_grad:
        weights = weights + (q - q.detach()).to(input).reshape(-1) * (ordered.size(-1) - 1)
    last = ordered[..., -1:]
    result = where(last.isnan(), last, lerp(below, above, weights)).movedim(-1, 0)
    if keepdim:
        chosen = range(input.ndim) if dim is None else [wrap_dim(dim, input.ndim)]
        kept = (1 if each in chosen else size for each, size in enumerate(input.shape))
        result = result.reshape(len(result), *kept)
    return result if fractions.ndim else result.squeeze(0)


def searchsorted(
    sorted_sequence: Tensor,
    input: Value,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where values belong in the last dimension: before equals, or after with `right`.

    A sequence that is not in order needs a `sorter`: the indices that sort it.
    """
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype not in (int64, NUMPY_INTEGER):
            wanted = f"int64 of shape {tuple(sorted_sequence.shape)}"
            found = f"{sorter.dtype} of shape {tuple(sorter.shape)}"
            raise RuntimeError(f"searchsorted: the sorter must be {wanted}, not {found}")
        sorted_sequence = sorted_sequence.detach().gather(-1, sorter)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side={side!r} does not go with right={right}")
    values = input if isinstance(input, Tensor) else tensor(input, device=sorted_sequence.device)
    flat = sorted_sequence.ndim == 1
    if not flat and sorted_sequence.shape[:-1] != values.shape[:-1]:
        raise RuntimeError("searchsorted: the leading sizes of the sequence and the values differ")
    keys = values.detach().reshape(-1) if flat else values.detach()
    size = sorted_sequence.size(-1)
    position = keys.new_zeros(keys.shape, dtype=int64)
    for power in reversed(range(size.bit_length())):
        ahead = (position + 2**power).clamp(max=size)
        passed = sorted_sequence.detach().gather(-1, ahead - 1)
        position = where(
            passed > keys if right or side == "right" else passed >= keys, position, ahead
        )
    return position.reshape(values.shape).to(int32 if out_int32 else int64)


def bucketize(
    input: Value, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Return the bucket of each value among ascending `boundaries`."""
    if boundaries.ndim != 1:
        raise RuntimeError("bucketize: the boundaries must be a vector")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)

"""Scatters that reduce, and the forms of writes that return a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from webml.core.dtype import int64
from webml.ops.arithmetic import maximum, minimum, mul, where
from webml.ops.base import Gradients, Needs, Value, record, wrap_dim
from webml.ops.gather import along_rows, checked_index, put_along, scatter_add
from webml.ops.joining import cat
from webml.ops.rows import widened
from webml.tensor import Tensor

Combine = Callable[[Tensor, Tensor], Tensor]
_COMBINATIONS: dict[str, Combine] = {"prod": mul, "amax": maximum, "amin": minimum}


def _combined(like: Tensor, dim: int, index: Tensor, source: Tensor, combine: Combine) -> Tensor:
    """Return, for each element of `like`, the combination of the sources that name it, or zero.

    WebGPU cannot do this atomically. So sorting brings those sources together, and a scan that
    doubles its reach leaves each result at the end of its run.
    """
    steps = enumerate(index.stride())
    distinct = index[tuple(slice(None if step or each == dim else 1) for each, step in steps)]
    keys, order = distinct.movedim(dim, 0).sort(0)
    rows = source.movedim(dim, 0)
    rows = rows.gather(0, order.expand(rows.shape))
    reach = 1
    while reach < len(rows):
        is_in_run = keys[reach:] == keys[:-reach]
        merged = where(is_in_run, combine(rows[reach:], rows[:-reach]), rows[reach:])
        rows = cat([rows[:reach], merged])
        reach *= 2
    # What is not at the end of a run goes to a spare row.
    size, *others = like.movedim(dim, 0).shape
    places = cat([where(keys[:-1] == keys[1:], size, keys[:-1]), keys[-1:]]).expand(rows.shape)
    result = put_along(like.new_zeros(size + 1, *others), 0, places, rows, False, False)
    return result[:size].movedim(0, dim)


def _extreme_backward(
    needs: Needs,
    gradient: Tensor,
    input: Tensor,
    source: Tensor,
    result: Tensor,
    index: Tensor,
    keeps: Tensor,
    dim: int,
) -> Gradients:
    # Equal elements share the gradient. As in PyTorch, one that `include_self` left out counts.
    own = (input == result).to(gradient.dtype)
    chosen = (source == result.gather(dim, index)).to(gradient.dtype)
    share = gradient / scatter_add(own, dim, index, chosen)
    return where(keeps, own * share, 0.0), chosen * share.gather(dim, index)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """As `scatter`, but what meets in an element is reduced: by sum, prod, mean, amax or amin.

    Without `include_self`, an element's own value stays only if no index names it.
    """
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if reduce not in ("sum", "mean", *_COMBINATIONS):
        raise RuntimeError(f"scatter_reduce: reduce is sum, prod, mean, amax or amin: {reduce!r}")
    if src.dtype is not input.dtype:
        raise RuntimeError(f"scatter_reduce: the source is {src.dtype}, the target {input.dtype}")
    checked_index("scatter_reduce", index)
    dim = wrap_dim(dim, input.ndim)
    if not (input.ndim and index.ndim and src.ndim):
        target, index, src = (x if x.ndim else x.unsqueeze(0) for x in (input, index, src))
        result = scatter_reduce(target, dim, index, src, reduce, include_self=include_self)
        return result.view(input.shape)
    # This also checks the indices and the shapes.
    ones = src.new_ones((), dtype=int64).expand(src.shape)
    counts = input.new_zeros(input.shape, dtype=int64).scatter_add_(dim, index, ones)
    is_named = counts > 0
    if reduce in ("sum", "mean") or not index.numel():
        total = scatter_add(
            input if include_self else input.masked_fill(is_named, 0), dim, index, src
        )
        if reduce != "mean":
            return total
        rounding = None if input.dtype.is_continuous else "floor"
        divisors = (counts + int(include_self)).clamp(min=1)
        return total.div(divisors, rounding_mode=rounding).to(input.dtype)
    source = src[tuple(map(slice, index.shape))]
    combine = _COMBINATIONS[reduce]
    # In 16 bits, a part of a product may overflow where the whole does not.
    own, others = (widened(x) if reduce == "prod" else x.detach() for x in (input, source))
    combined = _combined(own, dim, index, others, combine)
    result = where(~is_named, own, combine(own, combined) if include_self else combined)
    result = result.to(input.dtype).contiguous()
    if reduce != "prod":
        saved = (input, source, result, index, ~is_named | bool(include_self), dim)
        record("scatter_reduce", result, (input, source), _extreme_backward, *saved)
    return result


def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """As `index_add`, but slices are reduced by prod, mean, amax or amin. See `scatter_reduce`."""
    if reduce not in ("mean", *_COMBINATIONS):
        raise RuntimeError(f"index_reduce: reduce is prod, mean, amax or amin, not {reduce!r}")
    if checked_index("index_reduce", index).ndim > 1:
        raise IndexError(f"index_reduce: the index must be a vector, not {tuple(index.shape)}")
    rows = along_rows(index, input.shape or (1,), wrap_dim(dim, input.ndim))
    if (source.shape or (1,)) != rows.shape:
        found, wanted = tuple(source.shape), tuple(rows.shape)
        raise RuntimeError(f"index_reduce: the source has shape {found}, not {wanted}")
    return scatter_reduce(input, dim, rows, source, reduce, include_self=include_self)


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Return a copy with `source` written, or added, at row-major positions."""
    if checked_index("put", index).numel() != source.numel():
        raise IndexError(f"put: {index.numel()} indices cannot place {source.numel()} elements")
    flat = input.reshape(-1).clone()
    put_along(flat, 0, index.reshape(-1), source.reshape(-1), True, accumulate)
    return flat.view(input.shape)


def fill(input: Tensor, value: Value) -> Tensor:
    """Return a copy in which every element is `value`."""
    return input.clone().fill_(value)


def _embedded(op: str, input: Tensor, source: Tensor, part: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    target = part(result)
    if target.shape != source.shape:
        found, wanted = tuple(source.shape), tuple(target.shape)
        raise RuntimeError(f"{op}: the source has shape {found}, not {wanted}")
    target.copy_(source)
    return result


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """Return a copy with `src` in place of `input.select(dim, index)`."""
    return _embedded("select_scatter", input, src, lambda x: x.select(dim, index))


def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """Return a copy with `src` in place of the slice `start:end:step` of a dimension."""
    key = (slice(None),) * wrap_dim(dim, input.ndim) + (slice(start, end, step),)
    return _embedded("slice_scatter", input, src, lambda x: x[key])


def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """Return a copy with `src` in place of `input.diagonal(offset, dim1, dim2)`."""
    return _embedded("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


def as_strided_scatter(
    input: Tensor,
    src: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
) -> Tensor:
    """Return a copy with `src` in place of `input.as_strided(size, stride, storage_offset)`."""
    # The strides refer to the storage, so the copy has to lie in one of the same extent.
    storage = input.new_zeros(input._storage.count)
    result = storage.as_strided(input.shape, input.stride(), input.storage_offset()).copy_(input)
    offset = input.storage_offset() if storage_offset is None else storage_offset
    written = _embedded(
        "as_strided_scatter", storage, src, lambda x: x.as_strided(size, stride, offset)
    )
    return written.as_strided(result.shape, result.stride(), result.storage_offset())

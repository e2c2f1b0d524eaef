"""Subscripts: integers, slices, None and ... give views; tensors, arrays and lists give copies."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from webml.core import views
from webml.core.dtype import bool_, int32, int64, uint8
from webml.core.layout import Layout, contiguous
from webml.ops import arithmetic
from webml.ops.base import Value, mixed_devices, named, needs_grad
from webml.ops.creation import tensor
from webml.ops.gather import along_rows, put_along, take_along
from webml.ops.maps import as_value
from webml.ops.parts import part_backward
from webml.ops.views import broadcast_tensors, make_view
from webml.tensor import Tensor

Indices = dict[int, Tensor]
"""Index tensors by the dimension of the view at which each applies."""

_ALL = slice(None)


def _normalised(item: Any) -> Any:
    """Return an int, a slice, None, Ellipsis, or a tensor of integers or bools."""
    if isinstance(item, (bool, np.bool_, np.ndarray, list, tuple, range)):
        item = tensor(item, device="cpu")
        item = item if item.numel() or item.dtype is bool_ else item.long()
    if not isinstance(item, Tensor):
        if not hasattr(item, "__index__"):
            raise IndexError(
                "only integers, slices, ..., None and integer or bool tensors are valid indices, "
                f"not {type(item).__name__}"
            )
        return operator.index(item)
    if item.dtype in (bool_, uint8):
        return item.bool()
    if item.dtype not in (int64, int32):
        raise IndexError(f"tensors used as indices must hold integers or bools, not {item.dtype}")
    return int(item) if item.is_cpu and not item.ndim else item


def _items(key: Any, rank: int) -> list[Any]:
    """Return the parts of a subscript, with whole slices in place of an ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    used = 0
    gap = None
    for position, item in enumerate(items):
        if type(item) is slice or type(item) is int:
            used += 1
        elif item is Ellipsis:
            if gap is not None:
                raise IndexError("a subscript can have only one ellipsis")
            gap = position
        elif item is not None:
            item = items[position] = _normalised(item)
            used += item.ndim if isinstance(item, Tensor) and item.dtype is bool_ else 1
    if used > rank:
        raise IndexError(f"too many indices for tensor of dimension {rank}")
    if gap is not None:
        items[gap : gap + 1] = [_ALL] * (rank - used)
    return items


def _cut(layout: Layout, items: list[Any], indices: Indices) -> Layout:
    """Apply the items that give a view, and add the others to `indices`."""
    dtype, sizes, steps, offset = layout
    shape: list[int] = []
    strides: list[int] = []
    dim = 0
    for item in items:
        if type(item) is slice:
            start, stop, step = item.indices(sizes[dim])
            if step < 0:
                raise ValueError("the step of a slice must be greater than zero; use flip()")
            shape.append(-((start - stop) // step) if stop > start else 0)
            strides.append(steps[dim] * step)
            offset += start * steps[dim]
            dim += 1
        elif type(item) is int:
            if not -sizes[dim] <= item < sizes[dim]:
                place = f"dimension {dim} with size {sizes[dim]}"
                raise IndexError(f"index {item} is out of bounds for {place}")
            offset += item % sizes[dim] * steps[dim]
            dim += 1
        elif item is None or (item.dtype is bool_ and not item.ndim):
            if item is not None:
                indices[len(shape)] = item.unsqueeze(0)
            shape.append(1)
            strides.append(sizes[dim] * steps[dim] if dim < len(sizes) else 1)
        else:
            end = dim + (item.ndim if item.dtype is bool_ else 1)
            if item.dtype is bool_ and item.shape != sizes[dim:end]:
                shapes = f"{item._layout.shape} does not match {sizes} at dimension {dim}"
                raise IndexError(f"the shape of the mask {shapes}")
            indices[len(shape)] = item
            shape += sizes[dim:end]
            strides += steps[dim:end]
            dim = end
    return Layout(dtype, (*shape, *sizes[dim:]), (*strides, *steps[dim:]), offset)


def _subscript(input: Tensor, key: Any) -> tuple[Tensor, Indices]:
    layout = input._layout
    items = _items(key, len(layout.shape))
    indices: Indices = {}
    part = _cut(layout, items, indices)
    if indices and part == layout:
        return input, indices
    if not needs_grad(input):
        return make_view("slice", input, part, None), indices
    whole = contiguous(layout.dtype, layout.shape)
    op = "slice"
    for item in items:  # The node is named for the last item that does something.
        if type(item) is int or item is None or (type(item) is slice and item != _ALL):
            op = "select" if type(item) is int else "unsqueeze" if item is None else "slice"
    return make_view(op, input, part, part_backward, _cut(whole, items, {}), whole), indices


def _combined(view: Tensor, indices: Indices) -> tuple[Tensor, int, int, Tensor]:
    """Reduce several indices to one, into dimensions that are adjacent in the returned view.

    Also return where those start and how many there are.
    """
    columns: Indices = {}
    for dim, index in indices.items():
        if view.is_cpu and not index.is_cpu:
            raise mixed_devices("indexing")
        found = nonzero(index, as_tuple=True) if index.dtype is bool_ else (index,)
        columns.update(enumerate((each.to(view.device) for each in found), dim))
    dims = list(columns)
    if len(dims) == 1:
        return view, dims[0], 1, columns[dims[0]]
    shapes = [column._layout.shape for column in columns.values()]
    if views.broadcast_shapes(*shapes) is None:
        raise IndexError(f"indexing tensors could not be broadcast together with shapes {shapes}")
    position: Any = 0
    valid: Any = True
    for dim, column in columns.items():
        size = view.size(dim)
        position = position * size + arithmetic.where(column < 0, column + size, column.long())
        valid = (column >= -size) & (column < size) & valid
    # An index beyond its own dimension must not land in a neighbour's.
    position = arithmetic.where(valid, position, math.prod(view.size(dim) for dim in dims))
    if dims[-1] - dims[0] < len(dims):
        return view, dims[0], len(dims), position
    return view.movedim(dims, list(range(len(dims)))), 0, len(dims), position


def _picks_rows(input: Tensor, key: Tensor) -> bool:
    """Tell whether a key is of the kind that makes a batch, which needs no preparing."""
    dtype, shape, _, _ = key._layout
    is_beside = key._storage.backend is input._storage.backend
    return dtype is int64 and len(shape) == 1 and is_beside and bool(input._layout.shape)


def get(input: Tensor, key: Any) -> Tensor:
    """Return `input[key]`."""
    if type(key) is Tensor and _picks_rows(input, key):
        rows = take_along(input, 0, along_rows(key, input._layout.shape, 0), True)
        return named(rows, "IndexBackward0", input)
    view, indices = _subscript(input, key)
    if not indices:
        return view
    view, dim, count, index = _combined(view, indices)
    source = view if count == 1 else view.flatten(dim, dim + count - 1)
    shape = source._layout.shape
    result = take_along(source, dim, along_rows(index, shape, dim), True)
    result = result.view((*shape[:dim], *index.shape, *shape[dim + 1 :]))
    return named(result, "IndexBackward0", input)


def _fitted(value: Any, target: Tensor, rank: int) -> Value:
    if isinstance(value, (list, tuple, np.ndarray)):
        value = tensor(value, dtype=target.dtype, device=target.device)
    source = as_value("assignment", value)
    while isinstance(source, Tensor) and source.ndim > rank and len(source) == 1:
        source = source.squeeze(0)
    return source


def _put(view: Tensor, indices: Indices, value: Any, accumulate: bool) -> None:
    if len(indices) == 1 and not accumulate:
        ((dim, mask),) = indices.items()
        single = _fitted(value, view, 0) if mask.dtype is bool_ else None
        if single is not None and not (isinstance(single, Tensor) and single.ndim):
            # This needs no count of the mask's elements, and so no read-back.
            mask = mask.reshape(*mask.shape, *(1,) * (view.ndim - dim - mask.ndim))
            view.masked_fill_(mask if view.is_cpu else mask.to(view.device), single)
            return
    view, dim, count, index = _combined(view, indices)
    target = view if count == 1 else view.flatten(dim, dim + count - 1)
    shape = target._layout.shape
    rows = along_rows(index, shape, dim)
    picked = (*shape[:dim], *index.shape, *shape[dim + 1 :])
    source = _fitted(value, view, len(picked))
    if isinstance(source, Tensor):
        source = source.to(view.device, view.dtype).expand(picked).reshape(rows.shape)
    put_along(target, dim, rows, source, True, accumulate)
    if target._storage is not view._storage:
        view.copy_(target.view(view.shape))


def assign(input: Tensor, key: Any, value: Any) -> None:
    """Do `input[key] = value`."""
    view, indices = _subscript(input, key)
    if indices:
        _put(view, indices, value, False)
    else:
        view.copy_(_fitted(value, view, view.ndim))


def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """Do `input[indices] = values`, or add them with `accumulate`, in which case repeats count."""
    view, tensors = _subscript(input, tuple(indices))
    if tensors:
        _put(view, tensors, values, accumulate)
    else:
        view.copy_(view + values if accumulate else values)
    return input


def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """Return a copy of `input` after `index_put_`."""
    return index_put_(input.clone(), indices, values, accumulate)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """Return the indices of the elements that are not zero: a row each, or a tensor a dimension.

    The result's shape depends on the values, so on the GPU this waits for them.
    """
    mask = input.bool().read().result()
    found = np.argwhere(np.atleast_1d(mask) if as_tuple else mask)
    result = tensor(found, dtype=int64, device=input.device)
    return result.unbind(1) if as_tuple else result


def argwhere(input: Tensor) -> Tensor:
    """Return `nonzero(input)`."""
    return nonzero(input)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Value, other: Value) -> Tensor: ...
def where(
    condition: Tensor, input: Value | None = None, other: Value | None = None
) -> Tensor | tuple[Tensor, ...]:
    """Return `input` where `condition` holds and `other` elsewhere; without them, its indices."""
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: needs both input and other, or neither")
    return arithmetic.where(condition, input, other)


def _checked_mask(op: str, input: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    if mask.dtype is not bool_:
        raise RuntimeError(f"{op}: the mask must be a bool tensor, not {mask.dtype}")
    return broadcast_tensors(input, mask)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Return the elements where `mask` holds, as a vector. On the GPU this waits for the mask."""
    values, mask = _checked_mask("masked_select", input, mask)
    return get(values, mask)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Return `input` with the elements of `source`, in order, where `mask` holds."""
    values, mask = _checked_mask("masked_scatter", input, mask)
    if not source.numel() and not mask.any():
        return arithmetic.where(mask, source.sum(), values)
    positions = (mask.flatten().cumsum(0) - 1).masked_fill(~mask.flatten(), 0)
    return arithmetic.where(mask, source.flatten().gather(0, positions).view(mask.shape), values)

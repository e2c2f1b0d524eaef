"""Arithmetic on layouts. Dimensions that are passed in are already in range and not negative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from webml.core.dtype import DType
from webml.core.layout import Layout, Shape, contiguous, is_contiguous


@lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """Return the shape that all of `shapes` stretch to, if there is one."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for position, size in enumerate(shape, len(result) - len(shape)):
            if result[position] == 1:
                result[position] = size
            elif size not in (1, result[position]):
                return None
    return tuple(result)


def permuted(layout: Layout, order: Sequence[int]) -> Layout:
    """Return the dimensions in `order`. Those left out stay at index 0."""
    shape = tuple(layout.shape[dim] for dim in order)
    return Layout(layout.dtype, shape, tuple(layout.strides[dim] for dim in order), layout.offset)


def sliced(layout: Layout, dim: int, start: int, length: int, step: int = 1) -> Layout:
    """Return `length` indices of a dimension."""
    dtype, shape, strides, offset = layout
    return Layout(
        dtype,
        (*shape[:dim], length, *shape[dim + 1 :]),
        (*strides[:dim], strides[dim] * step, *strides[dim + 1 :]),
        offset + start * strides[dim],
    )


def selected(layout: Layout, dim: int, index: int) -> Layout:
    """Return one index of a dimension, without that dimension."""
    dtype, shape, strides, offset = layout
    offset += index * strides[dim]
    return Layout(dtype, shape[:dim] + shape[dim + 1 :], strides[:dim] + strides[dim + 1 :], offset)


def unsqueezed(layout: Layout, dim: int) -> Layout:
    """Insert a dimension of size 1."""
    dtype, shape, strides, offset = layout
    stride = shape[dim] * strides[dim] if dim < len(shape) else 1
    shape = (*shape[:dim], 1, *shape[dim:])
    return Layout(dtype, shape, (*strides[:dim], stride, *strides[dim:]), offset)


@lru_cache(maxsize=4096)
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """Return the same elements in another shape, or None if no strides can describe them."""
    if is_contiguous(layout):
        return contiguous(layout.dtype, shape)._replace(offset=layout.offset)
    # A run is a stretch of evenly spaced elements, as [count, stride]; the innermost comes last.
    runs: list[list[int]] = []
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        else:
            runs.append([size, stride])
    strides = []
    left, stride = runs.pop()
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left //= size
        stride *= size
    return Layout(layout.dtype, shape, tuple(reversed(strides)), layout.offset)


@lru_cache(maxsize=4096)
def is_expanded(layout: Layout) -> bool:
    """Tell whether a dimension repeats one element."""
    steps = zip(layout.shape, layout.strides, strict=True)
    return 0 not in layout.shape and any(size > 1 and stride == 0 for size, stride in steps)


@lru_cache(maxsize=4096)
def overlaps_itself(layout: Layout) -> bool:
    """Tell whether two indices may name one element."""
    if 0 in layout.shape:
        return False
    reach = 0
    for stride, size in sorted(zip(layout.strides, layout.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def may_overlap(first: Layout, second: Layout) -> bool:
    """Tell whether two views of one storage may share an element."""
    own, other = first.dtype.itemsize, second.dtype.itemsize
    return first.offset * own < second.end * other and second.offset * other < first.end * own


def as_real(layout: Layout) -> Layout:
    """Give a complex layout a last dimension that holds the two parts. A real one stays."""
    dtype, shape, strides, offset = layout
    if not dtype.is_complex:
        return layout
    return Layout(dtype.to_real(), (*shape, 2), (*(2 * each for each in strides), 1), 2 * offset)


@lru_cache(maxsize=4096)
def dense_like(layout: Layout, dtype: DType) -> Layout:
    """Return the layout of a new tensor whose dimensions lie in memory in the same order."""
    if is_contiguous(layout) or overlaps_itself(layout):
        return contiguous(dtype, layout.shape)
    wide = [dim for dim, size in enumerate(layout.shape) if size > 1]
    order = sorted(wide, key=lambda dim: -layout.strides[dim])
    strides = list(contiguous(dtype, layout.shape).strides)
    for position, dim in enumerate(order):
        strides[dim] = math.prod(layout.shape[inner] for inner in order[position + 1 :])
    return Layout(dtype, layout.shape, tuple(strides), 0)

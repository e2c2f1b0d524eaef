"""How a kernel addresses an operand: a few axes, each a function from an index to a position."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from webml.backends.webgpu.encoding import padded_bytes
from webml.core.dtype import DType
from webml.core.instructions import Input, Operand
from webml.core.layout import Layout, Shape, broadcast

Axis = tuple[tuple[int, int], ...]
"""Pairs of size and stride, outermost first, which one row-major index runs through."""


class View(NamedTuple):
    """An operand as a kernel sees it. `slot` numbers the storages of one piece of work."""

    slot: int
    dtype: DType
    offset: int
    axes: tuple[Axis, ...]

    @property
    def walk(self) -> Walk:
        """How a kernel goes through it."""
        return _walk(self.dtype, self.offset, self.axes)


class Walk(NamedTuple):
    """What follows from a view, whichever storage it is of."""

    # How many bytes, from the start of the storage, hold all of it.
    extent: int
    # How many dimensions each axis has.
    levels: tuple[int, ...]
    # Whether each aligned four of the last axis is one element, or else one vec4 in memory.
    repeats_in_quads: bool
    has_aligned_quads: bool
    # The offset. Then for each axis its first stride, and each further size and stride.
    addressing: tuple[int, ...]


@lru_cache(maxsize=4096)
def _walk(dtype: DType, offset: int, axes: tuple[Axis, ...]) -> Walk:
    sizes, strides = zip(*chain.from_iterable(axes), strict=True)
    last = offset + sum(map(operator.mul, sizes, strides)) - sum(strides)
    has_whole_quads = sizes[-1] % 4 == 0 or len(axes[-1]) == 1
    addressing = [offset]
    for (_, stride), *inner in axes:
        addressing += (stride, *chain.from_iterable(inner))
    return Walk(
        padded_bytes(dtype, 0 if 0 in sizes else last + 1),
        tuple(map(len, axes)),
        has_whole_quads and strides[-1] == 0,
        has_whole_quads and strides[-1] == 1 and math.gcd(offset, *strides[:-1]) % 4 == 0,
        tuple(addressing),
    )


def merge(dimensions: Iterable[tuple[int, int]]) -> Axis:
    """Join dimensions that follow each other in memory, to save divisions in the kernel."""
    merged: list[tuple[int, int]] = []
    for size, stride in dimensions:
        if size == 0:
            return ((0, 0),)
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return tuple(merged) or ((1, 0),)


def operand(value: Input) -> Operand:
    """Narrow an input that the instruction set says is an operand."""
    assert isinstance(value, tuple)
    return value


def number(value: Input) -> float:
    """Narrow an input that the instruction set says is a number."""
    assert isinstance(value, int | float)
    return float(value)


def shape_of(value: Input) -> Shape:
    """Return an operand's shape."""
    return operand(value)[1].shape


def split(value: Input, dimension: int, parts: int) -> Operand:
    """Return an operand with one dimension as two, of which the first has `parts`."""
    slot, (dtype, shape, strides, offset) = operand(value)
    size = shape[dimension] // parts
    shape = (*shape[:dimension], parts, size, *shape[dimension + 1 :])
    strides = (*strides[:dimension], size * strides[dimension], *strides[dimension:])
    return slot, Layout(dtype, shape, strides, offset)


def view(value: Input, *groups: Iterable[int], shape: Shape | None = None) -> View:
    """View an operand, broadcast to `shape`, with an axis for each group of dimensions.

    Without groups, each dimension is an axis.
    """
    slot, layout = operand(value)
    return View(slot, layout.dtype, layout.offset, _axes(layout, shape, *map(tuple, groups)))


@lru_cache(maxsize=4096)
def _axes(layout: Layout, shape: Shape | None, *groups: tuple[int, ...]) -> tuple[Axis, ...]:
    if shape is not None:
        layout = broadcast(layout, shape)
    dimensions = tuple(zip(layout.shape, layout.strides, strict=True))
    chosen = [[dimensions[d] for d in group] for group in groups] or zip(dimensions)
    return tuple(map(merge, chosen))


def optional_view(value: Input, *groups: Iterable[int], shape: Shape | None = None) -> View | None:
    """As `view`, for an input that may be absent."""
    return None if value is None else view(value, *groups, shape=shape)


@lru_cache(maxsize=4096)
def _flat_axes(layout: Layout, shape: Shape) -> tuple[Axis]:
    return (merge(zip(shape, broadcast(layout, shape).strides, strict=True)),)


def flat(value: Input, shape: Shape | None = None) -> View:
    """View an operand, broadcast to `shape`, by row-major position."""
    slot, layout = operand(value)
    axes = _flat_axes(layout, layout.shape if shape is None else shape)
    return tuple.__new__(View, (slot, layout.dtype, layout.offset, axes))

"""How a kernel addresses an operand: a few axes, each a function from an index to a position."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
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
    def extent(self) -> int:
        """How many bytes, from the start of the storage, hold all of the view."""
        dimensions = [dimension for axis in self.axes for dimension in axis]
        if any(size == 0 for size, _ in dimensions):
            return padded_bytes(self.dtype, 0)
        last = self.offset + sum((size - 1) * stride for size, stride in dimensions)
        return padded_bytes(self.dtype, last + 1)

    def quad_stride(self) -> int | None:
        """Return the stride within each aligned four of the last axis, if it has a single one."""
        *outer, (size, stride) = self.axes[-1]
        return stride if not outer or size % 4 == 0 else None

    def has_aligned_quads(self) -> bool:
        """Tell whether each aligned four of the last axis is one vec4 in memory."""
        strides = [stride for axis in self.axes for _, stride in axis]
        aligned = all(step % 4 == 0 for step in (self.offset, *strides[:-1]))
        return aligned and self.quad_stride() == 1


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


def view(value: Input, *groups: Iterable[int], shape: Shape | None = None) -> View:
    """View an operand, broadcast to `shape`, with an axis for each group of dimensions.

    Without groups, each dimension is an axis.
    """
    slot, layout = operand(value)
    if shape is not None:
        layout = broadcast(layout, shape)
    chosen = groups or [(dimension,) for dimension in range(len(layout.shape))]
    axes = tuple(merge((layout.shape[d], layout.strides[d]) for d in group) for group in chosen)
    return View(slot, layout.dtype, layout.offset, axes)


def optional_view(value: Input, *groups: Iterable[int], shape: Shape | None = None) -> View | None:
    """As `view`, for an input that may be absent."""
    return None if value is None else view(value, *groups, shape=shape)


@lru_cache(maxsize=4096)
def _flat_axis(layout: Layout, shape: Shape) -> Axis:
    return merge(zip(shape, broadcast(layout, shape).strides, strict=True))


def flat(value: Input, shape: Shape | None = None) -> View:
    """View an operand, broadcast to `shape`, by row-major position."""
    slot, layout = operand(value)
    axis = _flat_axis(layout, layout.shape if shape is None else shape)
    return View(slot, layout.dtype, layout.offset, (axis,))

"""How a tensor's elements lie in its storage."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from webml.core.dtype import DType

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Element `index` lies at `offset + sum(index * strides)`. Strides are never negative.

    Layouts are hashable values, so whatever is derived from them can be cached.
    """

    dtype: DType
    shape: Shape
    strides: Shape
    offset: int

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """One past the last storage position that the layout touches."""
        if 0 in self.shape:
            return self.offset
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum((size - 1) * stride for size, stride in steps)


@lru_cache(maxsize=4096)
def contiguous(dtype: DType, shape: Shape) -> Layout:
    """Return the row-major layout of a new tensor."""
    strides = []
    step = 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return Layout(dtype, shape, tuple(reversed(strides)), 0)


@lru_cache(maxsize=4096)
def is_contiguous(layout: Layout) -> bool:
    """Tell whether the elements are adjacent and in row-major order, at any offset."""
    expected = contiguous(layout.dtype, layout.shape).strides
    steps = zip(layout.shape, layout.strides, expected, strict=True)
    return 0 in layout.shape or all(size == 1 or has == wants for size, has, wants in steps)


@lru_cache(maxsize=4096)
def broadcast(layout: Layout, shape: Shape) -> Layout:
    """Stretch a layout to a shape that it is known to broadcast to."""
    steps = zip(layout.shape, layout.strides, strict=True)
    kept = tuple(0 if size == 1 else stride for size, stride in steps)
    return Layout(layout.dtype, shape, (0,) * (len(shape) - len(kept)) + kept, layout.offset)

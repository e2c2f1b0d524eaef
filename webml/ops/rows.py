"""Operands for the fused kernels, which take a fixed number of dimensions."""

from __future__ import annotations

import math
from functools import lru_cache

from webml.core.layout import Layout, Shape, contiguous
from webml.core.views import reshaped
from webml.ops.base import new
from webml.ops.maps import compute_into
from webml.tensor import Tensor, wrap


def packed(tensor: Tensor) -> Tensor:
    """Return a contiguous copy without history."""
    copy = new(tensor)
    compute_into(copy, "copy", tensor)
    return copy


def seen_as(tensor: Tensor, shape: Shape) -> Tensor:
    """Return the elements in another shape, without history. It copies only if it must."""
    layout = reshaped(tensor._layout, shape)
    if layout is None:
        return wrap(packed(tensor)._storage, contiguous(tensor._layout.dtype, shape))
    return wrap(tensor._storage, layout)


@lru_cache(maxsize=1024)
def row_shape(shape: Shape, trailing: int = 1) -> Shape:
    """Return (rows, columns), where a row is the last `trailing` dimensions."""
    split = len(shape) - trailing
    return math.prod(shape[:split]), math.prod(shape[split:])


def new_aligned(like: Tensor, layout: Layout) -> Tensor:
    """Return an uninitialised tensor whose rows start at multiples of 8, for vector loads."""
    *leading, columns = layout.shape
    room = new(like, (*leading, -(-columns // 8) * 8), layout.dtype)
    return wrap(room._storage, room._layout._replace(shape=layout.shape))


def widened(tensor: Tensor) -> Tensor:
    """Return a tensor in the dtype that it computes in, such as float32 for float16."""
    dtype = tensor._layout.dtype
    return tensor.to(dtype.computes_in) if dtype.is_widened else tensor


def require_float(op: str, tensor: Tensor) -> None:
    """Raise unless `tensor` holds floating point numbers."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: expected a tensor, not {type(tensor).__name__}")
    if not tensor._layout.dtype.is_floating_point:
        raise RuntimeError(f"{op}: needs floating point numbers, not {tensor.dtype}")

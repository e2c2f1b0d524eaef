"""Sizes of GPU buffers, and the arrays that go to and from them, as each dtype's codec has it."""

from __future__ import annotations

import numpy as np

from webml.backends.codecs import CODECS, from_stored, to_stored
from webml.core.backend import Array
from webml.core.dtype import DType, bfloat16, complex64, float16, float32, int32


def element_bytes(dtype: DType) -> int:
    """Return the size of one element on the GPU."""
    return CODECS[dtype].element.itemsize


def padded_bytes(dtype: DType, count: int) -> int:
    """Return the size of `count` elements as whole vec4s, since no binding may be empty."""
    return max(16, (count * CODECS[dtype].element.itemsize + 15) & ~15)


def check_integer(value: int) -> None:
    """Refuse an integer that the GPU would wrap."""
    if not int32.lowest <= value <= int32.largest:
        raise OverflowError(
            f"{value} does not fit the 32 bits in which WebGPU holds integers; "
            "use floats or the CPU"
        )


def check_alike(stored: DType, seen: DType) -> None:
    """Refuse to see a storage as another dtype, unless kernels can bind both as the same words."""
    pair = {stored, seen}
    if not (len(pair) == 1 or pair <= {float32, int32, complex64} or pair == {float16, bfloat16}):
        raise NotImplementedError(
            f"view: the GPU cannot see {stored.name} as {seen.name}, since it stores them "
            "differently; move the tensor to the CPU first"
        )


def encode(values: Array, dtype: DType) -> Array:
    """Return the array whose bytes stand for `values` on the GPU."""
    codec = CODECS[dtype]
    if codec.is_checked and values.size:
        check_integer(int(values.min()))
        check_integer(int(values.max()))
    return (to_stored(values, dtype) if codec.bits else values).astype(codec.element, copy=False)


def decode(data: memoryview, dtype: DType, count: int) -> Array:
    """Return the first `count` elements of `data`."""
    codec = CODECS[dtype]
    stored = np.frombuffer(data, codec.element, count).astype(dtype.stored, copy=False)
    return from_stored(stored, dtype) if codec.bits else stored

"""How elements are held in GPU buffers: float16 in 16 bits, and everything else in 32."""

from __future__ import annotations

import numpy as np

from webml.core.backend import Array
from webml.core.dtype import DType, float16, float64

_INT32 = np.iinfo(np.int32)


def element_bytes(dtype: DType) -> int:
    """Return the size of one element on the GPU."""
    return 2 if dtype is float16 else 4


def padded_bytes(dtype: DType, count: int) -> int:
    """Return the size of `count` elements as whole vec4s, since no binding may be empty."""
    if dtype is float64:
        raise TypeError("WebGPU has no float64: convert the tensor with .float() first")
    return max(16, (count * element_bytes(dtype) + 15) & ~15)


def check_integer(value: int) -> None:
    """Refuse an integer that the GPU would wrap."""
    if not _INT32.min <= value <= _INT32.max:
        raise OverflowError(
            f"{value} does not fit the 32 bits in which WebGPU holds integers; "
            "use floats or the CPU"
        )


def encode(values: Array) -> bytes:
    """Return the bytes that stand for `values` on the GPU."""
    if values.dtype.kind == "f":
        return values.tobytes()
    if values.dtype.itemsize > 4 and values.size:
        check_integer(int(values.min()))
        check_integer(int(values.max()))
    return values.astype(np.int32).tobytes()


def decode(data: memoryview, dtype: DType, count: int) -> Array:
    """Return the first `count` elements of `data`."""
    held = dtype.numpy if dtype.is_floating_point else np.dtype(np.int32)
    return np.frombuffer(data, held, count).astype(dtype.numpy, copy=False)

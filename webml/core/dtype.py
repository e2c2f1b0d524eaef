"""Element types."""

from __future__ import annotations

from typing import Any

import numpy as np


class DType:
    """An element type, such as `webml.float32`. Each exists once, so `is` compares them."""

    __slots__ = ("is_floating_point", "is_signed", "itemsize", "name", "numpy")

    is_complex = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.itemsize = self.numpy.itemsize
        self.is_floating_point = self.numpy.kind == "f"
        self.is_signed = self.numpy.kind in "fi"

    def __repr__(self) -> str:
        return f"webml.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_name, (self.name,)


bool_ = DType("bool")
uint8 = DType("uint8")
int32 = DType("int32")
int64 = DType("int64")
float16 = DType("float16")
float32 = DType("float32")
float64 = DType("float64")

ALL = (bool_, uint8, int32, int64, float16, float32, float64)
_BY_NAME = {dtype.name: dtype for dtype in ALL}


def from_name(name: str) -> DType:
    """Return the dtype that NumPy and PyTorch call `name`."""
    if name not in _BY_NAME:
        raise TypeError(f"dtype {name} is not supported; use one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name]

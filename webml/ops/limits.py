"""The ranges of the dtypes."""

from __future__ import annotations

import numpy as np

from webml._device import defaults
from webml.core.dtype import DType
from webml.ops.base import checked_dtype


class finfo:
    """The `bits`, `eps`, `min`, `max`, `tiny` and `resolution` of a float dtype."""

    def __init__(self, type: DType | None = None) -> None:
        dtype = checked_dtype(type or defaults.dtype)
        if not dtype.is_floating_point:
            raise TypeError(f"finfo needs a floating point dtype, not {dtype}; use iinfo")
        limits = np.finfo(dtype.numpy)
        self.dtype = dtype.name
        self.bits = limits.bits
        self.eps = float(limits.eps)
        self.min = float(limits.min)
        self.max = float(limits.max)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0**-limits.precision

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """The `bits`, `min` and `max` of an integer dtype. The GPU holds int64 in 32 bits."""

    def __init__(self, type: DType) -> None:
        dtype = checked_dtype(type)
        if dtype.numpy.kind not in "iu":
            raise TypeError(f"iinfo needs an integer dtype, not {dtype}")
        limits = np.iinfo(dtype.numpy)
        self.dtype = dtype.name
        self.bits = limits.bits
        self.min = limits.min
        self.max = limits.max

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"

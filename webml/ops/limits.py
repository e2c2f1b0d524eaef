"""The ranges of the dtypes."""

from __future__ import annotations

import math

from webml._device import defaults
from webml.core.dtype import INTEGER, DType
from webml.ops.base import checked_dtype

# No tensor has these dtypes, but libraries ask for their eps, max and tiny on import.
_FLOAT8 = {
    "float8_e4m3fn": (2.0**-3, 448.0, 2.0**-6),
    "float8_e4m3fnuz": (2.0**-3, 240.0, 2.0**-7),
    "float8_e5m2": (2.0**-2, 57344.0, 2.0**-14),
}


class finfo:
    """The `bits`, `eps`, `min`, `max`, `tiny` and `resolution` of a float dtype."""

    def __init__(self, type: DType | None = None) -> None:
        if (name := getattr(type, "name", "")) in _FLOAT8:
            self.eps, self.max, self.tiny = _FLOAT8[name]
            self.dtype, self.bits, self.resolution = name, 8, 1.0
            self.min, self.smallest_normal = -self.max, self.tiny
            return
        dtype = checked_dtype(type or defaults.dtype).to_real()
        if not dtype.is_floating_point:
            raise TypeError(f"finfo needs a floating point dtype, not {dtype}; use iinfo")
        self.dtype = dtype.name
        self.bits = dtype.bits
        self.eps = 2.0 ** (1 - dtype.digits)
        self.min = dtype.lowest
        self.max = dtype.largest
        # With the largest just under 2**n, the smallest normal number is 2**(2 - n).
        self.tiny = self.smallest_normal = 2.0 ** (2 - math.frexp(dtype.largest)[1])
        self.resolution = 10.0 ** -int(-math.log10(self.eps))

    def __repr__(self) -> str:
        names = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        numbers = ", ".join(f"{name}={getattr(self, name):g}" for name in names)
        return f"finfo({numbers}, dtype={self.dtype})"


class iinfo:
    """The `bits`, `min` and `max` of an integer dtype. The GPU holds int64 in 32 bits."""

    def __init__(self, type: DType) -> None:
        dtype = checked_dtype(type)
        if dtype.category != INTEGER:
            raise TypeError(f"iinfo needs an integer dtype, not {dtype}")
        self.dtype = dtype.name
        self.bits = dtype.bits
        self.min = int(dtype.lowest)
        self.max = int(dtype.largest)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"

"""Element types: a table of their facts, and the promotion lattice that follows from it.

Code asks a dtype for the fact that it needs, and names a particular one only where PyTorch's rules
do. So a new dtype is a row here, a codec in `webml.backends.codecs`, and its public names.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from webml.core import flavor


class _Row(NamedTuple):
    # The size of an element.
    bits: int
    # Whole numbers of this many binary digits are exact.
    digits: int
    # The NumPy type in which values are uploaded and read: a wider one, if NumPy lacks this one.
    host: str
    # The dtype of arithmetic. Its results are rounded when they are stored.
    computes_in: str
    # PyTorch's word for it, as in `HalfTensor` and `.half()`.
    label: str
    # Its name in a safetensors file.
    code: str
    # The relative and absolute tolerance of `assert_close`.
    tolerance: tuple[float, float] = (0, 0)


# fmt: off
_TABLE = {
    #                  bits digits host          computes_in   label            code    tolerance
    "bool":       _Row(8,   1,  "bool",       "bool",       "Bool",         "BOOL"),
    "uint8":      _Row(8,   8,  "uint8",      "uint8",      "Byte",         "U8"),
    "uint16":     _Row(16,  16, "uint16",     "uint16",     "UInt16",       "U16"),
    "uint32":     _Row(32,  32, "uint32",     "uint32",     "UInt32",       "U32"),
    "uint64":     _Row(64,  64, "uint64",     "uint64",     "UInt64",       "U64"),
    "int8":       _Row(8,   7,  "int8",       "int8",       "Char",         "I8"),
    "int16":      _Row(16,  15, "int16",      "int16",      "Short",        "I16"),
    "int32":      _Row(32,  31, "int32",      "int32",      "Int",          "I32"),
    "int64":      _Row(64,  63, "int64",      "int64",      "Long",         "I64"),
    "bfloat16":   _Row(16,  8,  "float32",    "float32",    "BFloat16",     "BF16", (1.6e-2, 1e-5)),
    "float16":    _Row(16,  11, "float16",    "float32",    "Half",         "F16",  (1e-3, 1e-5)),
    "float32":    _Row(32,  24, "float32",    "float32",    "Float",        "F32",  (1.3e-6, 1e-5)),
    "float64":    _Row(64,  53, "float64",    "float64",    "Double",       "F64",  (1e-7, 1e-7)),
    "complex64":  _Row(64,  24, "complex64",  "complex64",  "ComplexFloat", "C64",  (1.3e-6, 1e-5)),
    "complex128": _Row(128, 53, "complex128", "complex128", "ComplexDouble", "C128", (1e-7, 1e-7)),
}
# fmt: on

# An op on two categories gives a dtype of the higher one, even if that loses digits.
BOOLEAN, INTEGER, FLOAT, COMPLEX = range(4)
_CATEGORIES = {"b": BOOLEAN, "u": INTEGER, "i": INTEGER, "f": FLOAT, "c": COMPLEX}


class DType:
    """An element type, such as `webml.float32`. Each exists once, so `is` compares them."""

    # Every op reads some of these, so none is a property.
    __slots__ = (
        "bits",
        "category",
        "code",
        "computes_in",
        "digits",
        "is_complex",
        "is_continuous",
        "is_floating_point",
        "is_in_numpy",
        "is_signed",
        "is_widened",
        "itemsize",
        "label",
        "largest",
        "lowest",
        "name",
        "numpy",
        "stored",
        "tolerance",
    )

    computes_in: DType

    def __init__(self, name: str) -> None:
        row = _TABLE[name]
        self.name = name
        self.bits = row.bits
        self.digits = row.digits
        self.label = row.label
        self.code = row.code
        self.tolerance = row.tolerance
        self.itemsize = row.bits // 8
        self.is_widened = row.computes_in != name

        self.numpy: np.dtype[Any] = np.dtype(row.host)
        self.is_in_numpy = row.host == name
        # What the CPU and files hold: the values, or else their bits.
        self.stored: np.dtype[Any] = np.dtype(name if self.is_in_numpy else f"uint{row.bits}")

        self.category = _CATEGORIES[self.numpy.kind]
        self.is_floating_point = self.category == FLOAT
        self.is_complex = self.category == COMPLEX
        # Floats and complex numbers: what can have a gradient.
        self.is_continuous = self.category >= FLOAT
        self.is_signed = self.numpy.kind in "fic"
        self.lowest, self.largest = _finite_range(row, self.numpy.kind)

    def to_real(self) -> DType:
        """Return the dtype of a complex number's parts. Any other dtype is its own."""
        return from_name(f"float{self.bits // 2}") if self.is_complex else self

    def to_complex(self) -> DType:
        """Return the narrowest complex dtype that holds this one."""
        return join(self, complex64)

    def __repr__(self) -> str:
        return f"{flavor.package()}.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_name, (self.name,)


class AbsentDType(DType):
    """A dtype of PyTorch's that programs name in tables and comparisons. No tensor can have it."""

    __slots__ = ()

    def __init__(self, name: str, bits: int) -> None:
        self.name = name
        self.bits = bits
        self.itemsize = bits // 8
        self.is_floating_point = name.startswith("float")
        self.is_complex = name.startswith("complex")

    def __reduce__(self) -> Any:
        return self.name

    __module__ = "webml"


def _finite_range(row: _Row, kind: str) -> tuple[float, float]:
    if kind == "c":
        return _finite_range(row._replace(bits=row.bits // 2), "f")
    if kind != "f":
        count = 1 << row.digits
        return -count if kind == "i" else 0, count - 1
    # The leading digit is not stored, which leaves a bit for the sign. The rest is the exponent.
    highest_exponent = (1 << (row.bits - row.digits - 1)) - 1
    largest = (2 - 2.0 ** (1 - row.digits)) * 2.0**highest_exponent
    return -largest, largest


BY_NAME = {name: DType(name) for name in _TABLE}
ALL = tuple(BY_NAME.values())
for _dtype in ALL:
    _dtype.computes_in = BY_NAME[_TABLE[_dtype.name].computes_in]

bool_ = BY_NAME["bool"]
uint8 = BY_NAME["uint8"]
uint16 = BY_NAME["uint16"]
uint32 = BY_NAME["uint32"]
uint64 = BY_NAME["uint64"]
int8 = BY_NAME["int8"]
int16 = BY_NAME["int16"]
int32 = BY_NAME["int32"]
int64 = BY_NAME["int64"]
bfloat16 = BY_NAME["bfloat16"]
float16 = BY_NAME["float16"]
float32 = BY_NAME["float32"]
float64 = BY_NAME["float64"]
complex64 = BY_NAME["complex64"]
complex128 = BY_NAME["complex128"]

NUMPY_INTEGER = BY_NAME[np.dtype(int).name]
"""What NumPy makes of Python's integers: int32 in a tab. It serves wherever int64 is required."""


ABSENT = {
    name: AbsentDType(name, bits)
    for bits, names in (
        (8, "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"),
        (8, "float4_e2m1fn_x2 qint8 quint8 quint4x2 quint2x4"),
        (32, "qint32 complex32"),
    )
    for name in names.split()
}


def from_name(name: str) -> DType:
    """Return the dtype that NumPy and PyTorch call `name`. Pickles refer to this function."""
    if name not in BY_NAME:
        raise TypeError(f"dtype {name} is not supported; use one of {', '.join(BY_NAME)}")
    return BY_NAME[name]


def _promotes_to(lower: DType, upper: DType) -> bool:
    """The lattice's order: by category, and within one by holding all of the other's values.

    A complex dtype has to hold all of a float's values, too.
    """
    if lower.category != upper.category and not (lower.is_floating_point and upper.is_complex):
        return lower.category < upper.category
    has_range = upper.lowest <= lower.lowest and lower.largest <= upper.largest
    return has_range and lower.digits <= upper.digits


@cache
def join(first: DType, second: DType) -> DType:
    """Return the least dtype that both promote to, which may be neither of them."""
    bounds = [each for each in ALL if _promotes_to(first, each) and _promotes_to(second, each)]
    for each in bounds:
        if all(_promotes_to(each, other) for other in bounds):
            return each
    raise RuntimeError(f"no dtype holds both {first.name} and {second.name}; convert one of them")

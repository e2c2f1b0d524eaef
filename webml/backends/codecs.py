"""The storage formats: how each dtype's elements lie in memory, and how they get there and back.

On the GPU an element fills a 32-bit word, or is one of a pair in it. The WGSL here is templates for
the accessors, and the functions that they name are in shaders/common.wgsl. The CPU needs a codec
only for a dtype that NumPy lacks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from webml.core import dtype as dtypes
from webml.core.backend import Array
from webml.core.dtype import DType


class Pairs(NamedTuple):
    """The WGSL for floats of 16 bits, which share a word. The first is in its low half."""

    # From an f32 to its 16 bits, and from a word to a vec2f.
    bits: str
    unpack: str
    # From a vec4f to two words, and back.
    pack_quad: str
    unpack_quad: str


class Bits(NamedTuple):
    """Converts between values in `dtype.numpy` and their bits, for a dtype that NumPy lacks."""

    encode: Callable[[Array], Array]
    decode: Callable[[Array], Array]


class Codec(NamedTuple):
    """One storage format."""

    # What an array of the GPU buffer's elements is to NumPy.
    element: np.dtype[Any]
    # WGSL that rounds or wraps an f32 or an i32 to what the dtype holds. None if all of them fit.
    narrow: str | None = None
    # The dtype has values that its element cannot hold, so an overflow raises instead of wrapping.
    is_checked: bool = False
    # Tensor cores multiply the elements as they are stored.
    feeds_tensor_cores: bool = False
    pairs: Pairs | None = None
    bits: Bits | None = None


class _Codecs(dict[DType, Codec]):
    def __missing__(self, dtype: DType) -> Codec:
        method = "cfloat" if dtype.is_complex else "float" if dtype.is_floating_point else "long"
        raise TypeError(f"WebGPU has no {dtype.name}; convert the tensor with .{method}() first")


def _bfloat_bits(values: Array) -> Array:
    """Round float32 to the nearest even upper half."""
    words = np.atleast_1d(values).view(np.uint32)
    nearest = words >> 16
    nearest &= 1
    nearest += 0x7FFF
    nearest += words
    nearest >>= 16
    bits: Array = nearest.astype(np.uint16)
    # Rounding could carry a NaN into an infinity or a zero.
    np.copyto(bits, 0x7FC0, where=np.isnan(values))
    return bits.reshape(values.shape)


def _bfloat_values(bits: Array) -> Array:
    words = bits.astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


_WORD = np.dtype(np.int32)

CODECS = _Codecs()
"""A dtype without a codec exists on the CPU alone."""

CODECS[dtypes.bool_] = Codec(_WORD)
CODECS[dtypes.uint8] = Codec(_WORD, narrow="(({}) & 255)")
CODECS[dtypes.uint16] = Codec(_WORD, narrow="(({}) & 65535)")
CODECS[dtypes.int8] = Codec(_WORD, narrow="((({}) << 24) >> 24)")
CODECS[dtypes.int16] = Codec(_WORD, narrow="((({}) << 16) >> 16)")
CODECS[dtypes.int32] = Codec(_WORD)
CODECS[dtypes.int64] = Codec(_WORD, is_checked=True)
CODECS[dtypes.float32] = Codec(np.dtype(np.float32))
# Kernels see only the parts, as float32.
CODECS[dtypes.complex64] = Codec(np.dtype(np.complex64))
CODECS[dtypes.float16] = Codec(
    np.dtype(np.float16),
    narrow="round_to_half({})",
    feeds_tensor_cores=True,
    pairs=Pairs("half_bits({})", "unpack2x16float({})", "pack_halves({})", "unpack_halves({})"),
)
CODECS[dtypes.bfloat16] = Codec(
    np.dtype(np.uint16),
    narrow="round_to_bfloat({})",
    pairs=Pairs("bfloat_bits({})", "unpack_bfloat({})", "pack_bfloats({})", "unpack_bfloats({})"),
    bits=Bits(_bfloat_bits, _bfloat_values),
)


def _bits(dtype: DType) -> Bits:
    bits = CODECS[dtype].bits
    assert bits is not None, f"NumPy lacks {dtype.name}, so its codec must convert its bits"
    return bits


def to_stored(values: Array, dtype: DType) -> Array:
    """Return values in `dtype.numpy` as `dtype.stored`."""
    return values if dtype.is_in_numpy else np.asarray(_bits(dtype).encode(values))


def from_stored(stored: Array, dtype: DType) -> Array:
    """Return elements in `dtype.stored` as `dtype.numpy`."""
    return stored if dtype.is_in_numpy else np.asarray(_bits(dtype).decode(stored))


def rounded(number: float, dtype: DType) -> float:
    """Return the value of a float dtype that is nearest to `number`."""
    if dtype.is_in_numpy:
        return float(dtype.numpy.type(number))
    return float(from_stored(to_stored(np.array(number, dtype.numpy), dtype), dtype))

"""The discrete Fourier transform of one dimension, on which `webml.fft` and `stft` are built.

The CPU uses NumPy's FFT. The GPU multiplies by small DFT matrices, and splits a long signal into
factors until they are small.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from webml.core.backend import Array
from webml.core.dtype import complex64, float32
from webml.ops.base import Gradients, Needs, record
from webml.ops.conversion import upload
from webml.ops.matmul import product
from webml.ops.padding import pad
from webml.ops.rare.complex import view_as_complex, view_as_real
from webml.tensor import Tensor

# Up to this length one product is quicker than the passes over memory that splitting takes.
_LONGEST_PRODUCT = 128


def _roots(turns: Array, length: int, sign: int) -> Array:
    """Return `exp(sign * 2j * pi * turns / length)`. A GPU's sines would be less exact."""
    roots: Array = np.exp(sign * 2j * np.pi / length * (turns % length))
    return roots


@lru_cache(maxsize=16)
def _twiddles(rows: int, columns: int, length: int, sign: int) -> Array:
    turns = np.outer(np.arange(rows, dtype=np.int64), np.arange(columns))
    return _roots(turns, length, sign).astype(np.complex64)


def _by_product(rows: Tensor, sign: int) -> Tensor:
    """Multiply the parts, as they lie side by side, by one real matrix."""
    count, length = rows.shape
    roots = _twiddles(length, length, length, sign)
    matrix = np.stack([roots, roots * 1j], 1).view(np.float32).reshape(2 * length, 2 * length)
    pairs = view_as_real(rows).reshape(count, 2 * length)
    result = product(pairs, upload(rows._storage.backend, matrix, float32), dtype=float32)
    return view_as_complex(result.view(count, length, 2))


def _by_factors(rows: Tensor, first: int, sign: int) -> Tensor:
    """See each signal as a matrix, and transform its columns and then its rows."""
    count, length = rows.shape
    second = length // first
    columns = _on_the_gpu(rows.reshape(count, first, second).mT, sign)
    turned = upload(rows._storage.backend, _twiddles(second, first, length, sign), complex64)
    return _on_the_gpu((columns * turned).mT, sign).mT.reshape(count, length)


def _by_convolution(rows: Tensor, sign: int) -> Tensor:
    """Bluestein's way for a prime length: convolve with a chirp, at a power of two."""
    length, backend = rows.shape[1], rows._storage.backend
    room = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length, dtype=np.int64) ** 2, 2 * length, sign)
    taps = np.concatenate([chirp, np.zeros(room - 2 * length + 1), chirp[:0:-1]]).conj()
    response = upload(backend, np.fft.fft(taps) / room, complex64)
    factors = upload(backend, chirp, complex64)
    spectrum = _on_the_gpu(pad(rows * factors, (0, room - length)), -1)
    return _on_the_gpu(spectrum * response, 1)[:, :length] * factors


def _on_the_gpu(signals: Tensor, sign: int) -> Tensor:
    length = signals.shape[-1]
    rows = signals.reshape(-1, length)
    if length <= _LONGEST_PRODUCT:
        return _by_product(rows, sign).reshape(signals.shape)
    factor = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    result = _by_factors(rows, factor, sign) if factor > 1 else _by_convolution(rows, sign)
    return result.reshape(signals.shape)


def _backward(needs: Needs, gradient: Tensor, dim: int, sign: int) -> Gradients:
    return (transform(gradient, dim, sign),)  # The matrix of the transform is symmetric.


def transform(input: Tensor, dim: int, sign: int) -> Tensor:
    """Return the sums of `input[j] * exp(sign * 2j * pi * j * k / n)`, for a complex `input`."""
    signals = input.detach()
    if not input.numel():
        result = signals.clone()
    elif input.is_cpu:
        with np.errstate(all="ignore"):
            if sign < 0:
                values = np.fft.fft(signals.numpy(), axis=dim)
            else:
                values = np.fft.ifft(signals.numpy(), axis=dim, norm="forward")
        result = upload(input._storage.backend, values, input.dtype)
    else:
        result = _on_the_gpu(signals.transpose(dim, -1), sign).transpose(dim, -1)
        result = result.contiguous().detach()
    record("fft", result, (input,), _backward, dim, sign)
    return result


def resized(input: Tensor, dim: int, length: int) -> Tensor:
    """Cut a dimension to `length`, or extend it with zeros."""
    if length <= input.size(dim):
        return input if length == input.size(dim) else input.narrow(dim, 0, length)
    return pad(input, (0, 0) * (input.ndim - 1 - dim % input.ndim) + (0, length - input.size(dim)))


def to_half(input: Tensor, dim: int, sign: int) -> Tensor:
    """Return the half of a real signal's transform from which the rest follows."""
    return transform(input, dim, sign).narrow(dim, 0, input.size(dim) // 2 + 1).contiguous()


def from_half(input: Tensor, dim: int, length: int, sign: int) -> Tensor:
    """Return the real transform of `length` values, of which `input` holds the first half."""
    whole = resized(resized(input, dim, length // 2 + 1), dim, length).clone()
    # The missing values are conjugates of these, and add the same again to the real part.
    whole.narrow(dim, 1, (length - 1) // 2).mul_(2)
    return transform(whole, dim, sign).real.clone()

"""Window functions, which taper a frame of a signal towards its ends.

Each has `M` points. It is symmetric with `sym`, and else periodic, as spectra need: a symmetric
window of one more point, without the last.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from webml._device import defaults
from webml.core.backend import Array
from webml.core.dtype import float32, float64
from webml.ops.base import checked_dtype
from webml.ops.creation import Options, from_values
from webml.tensor import Tensor


def _window(
    op: str, count: int, sym: bool, options: Options, shape: Callable[[Array, float], Array]
) -> Tensor:
    """Return `shape(distances from the middle, distance of the ends)`."""
    dtype = checked_dtype(options.get("dtype") or defaults.dtype)
    if count < 0 or dtype not in (float32, float64):
        found = f"{count} and {dtype}"
        raise ValueError(f"{op}: needs a length of 0 or more, and float32 or float64, not {found}")
    half = (count - 1 if sym or count == 1 else count) / 2
    return from_values(op, shape(np.arange(count) - half, half), dtype, options)


def _cosines(op: str, count: int, a: Sequence[float], sym: bool, options: Options) -> Tensor:
    def shape(x: Array, half: float) -> Array:
        if not half:
            return np.ones_like(x)
        sums: Array = np.cos(np.outer(x * np.pi / half, np.arange(len(a)))) @ np.array(a)
        return sums

    return _window(op, count, sym, options, shape)


def general_cosine(
    M: int, *, a: Sequence[float], sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Return a sum of cosines about the middle, of which number `i` has weight `a[i]`."""
    if not len(a):
        raise ValueError("general_cosine: needs at least one coefficient")
    return _cosines("general_cosine", M, a, sym, options)


def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Return `general_cosine` with the weights `alpha` and `1 - alpha`."""
    return _cosines("general_hamming", M, (alpha, 1 - alpha), sym, options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Hamming's window, a cosine that ends at 0.08."""
    return _cosines("hamming", M, (0.54, 0.46), sym, options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Hann's window, a cosine that ends at 0."""
    return _cosines("hann", M, (0.5, 0.5), sym, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Blackman's window of three cosines."""
    return _cosines("blackman", M, (0.42, 0.5, 0.08), sym, options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Nuttall's window of four cosines."""
    return _cosines("nuttall", M, (0.3635819, 0.4891775, 0.1365995, 0.0106411), sym, options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return a triangle."""
    return _window("bartlett", M, sym, options, lambda x, half: 1 - np.abs(x) / (half or 1))


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return one arch of a cosine."""
    return _window("cosine", M, sym, options, lambda x, half: np.cos(np.pi * x / (2 * half + 1)))


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """Return `exp(-abs(position - center) / tau)`. Only a periodic window takes a `center`."""
    if tau <= 0 or (sym and center is not None):
        raise ValueError("exponential: tau must be positive, and a center needs sym=False")

    def shape(x: Array, half: float) -> Array:
        return np.exp(-np.abs(x if center is None else x + half - center) / tau)

    return _window("exponential", M, sym, options, shape)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return a bell curve of height 1, with a standard deviation of `std` points."""
    if std <= 0:
        raise ValueError(f"gaussian: std must be positive, not {std}")
    return _window("gaussian", M, sym, options, lambda x, _: np.exp(-((x / std) ** 2) / 2))


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Kaiser's window, which narrows as `beta` grows."""
    if beta < 0:
        raise ValueError(f"kaiser: beta must not be negative, but is {beta}")

    def shape(x: Array, half: float) -> Array:
        return np.i0(beta * np.sqrt(1 - (x / (half or 1)) ** 2)) / np.i0(beta)

    return _window("kaiser", M, sym, options, shape)


def _periodic(
    window: Callable[..., Tensor], count: int, periodic: bool, options: Options, **arguments: Any
) -> Tensor:
    """Call a window as the older functions do, which also give floats of 16 bits."""
    dtype = checked_dtype(options.pop("dtype", None) or defaults.dtype)
    requires_grad = options.pop("requires_grad", False)
    values = window(count, sym=not periodic, dtype=dtype.computes_in, **arguments, **options)
    return values.to(dtype).requires_grad_(requires_grad)


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return `signal.windows.hann`, by default periodic."""
    return _periodic(hann, window_length, periodic, options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """Return `alpha` plus `beta` times a cosine about the middle, by default periodic."""
    return _periodic(general_cosine, window_length, periodic, options, a=(alpha, beta))


def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Return `signal.windows.blackman`, by default periodic."""
    return _periodic(blackman, window_length, periodic, options)


def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Return `signal.windows.bartlett`, by default periodic."""
    return _periodic(bartlett, window_length, periodic, options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """Return `signal.windows.kaiser`, by default periodic."""
    return _periodic(kaiser, window_length, periodic, options, beta=beta)

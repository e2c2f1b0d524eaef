"""Discrete Fourier transforms, on either device and with gradients.

`n` and `s` give the lengths of the signal, which is cut or extended with zeros to fit. `norm` says
which direction is divided by the length: "backward" by default, "forward", or "ortho" for both by
its root.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from webml._device import defaults
from webml.ops.autocast import is_autocast
from webml.ops.base import Dims, sizes, wrap_dim
from webml.ops.creation import Options, from_values
from webml.ops.public import publish
from webml.ops.rare.fourier import from_half, resized, to_half, transform
from webml.ops.unary import real as as_float
from webml.tensor import Tensor

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Lengths = Sequence[int] | None
_Norm = str | None
# The power of the length by which the forward transform is divided. The inverse takes the rest.
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _lengths(op: str, input: Tensor, s: _Lengths, dim: Dims, is_half: bool) -> dict[int, int]:
    """Return the signal's length in each dimension. With `is_half`, the input has half the last."""
    wanted = None if s is None else sizes((s,))
    if dim is None:
        dim = tuple(range(-(input.ndim if wanted is None else len(wanted)), 0))
    dims = [wrap_dim(each, input.ndim) for each in sizes((dim,))]
    if dims and not input.ndim:
        raise IndexError(f"{op}: a 0-d tensor has no dimension to transform")
    if len(set(dims)) != len(dims) or (wanted is not None and len(wanted) != len(dims)):
        raise RuntimeError(f"{op}: needs distinct dimensions and a length for each: {dim} and {s}")
    lengths = {each: input.size(each) for each in dims}
    if is_half and dims:
        lengths[dims[-1]] = 2 * (lengths[dims[-1]] - 1)
    lengths |= {each: n for each, n in zip(dims, wanted or (), strict=False) if n != -1}
    if min(lengths.values(), default=1) < 1:
        raise RuntimeError(f"{op}: Invalid number of data points ({min(lengths.values())})")
    return lengths


def _run(op: str, input: Tensor, s: _Lengths, dim: Dims, norm: _Norm) -> Tensor:
    """Do the transform that `op` names."""
    sign = 1 if op.startswith("i") else -1
    takes_real, gives_real = op.startswith(("rfft", "ihfft")), op.startswith(("irfft", "hfft"))
    if norm not in _POWERS:
        raise RuntimeError(f"{op}: norm is 'backward', 'forward' or 'ortho', not {norm!r}")
    if is_autocast(input):
        input = input.float()
    if input.dtype.is_widened or (takes_real and input.is_complex()):
        raise RuntimeError(f"{op}: Unsupported dtype {input.dtype}")
    lengths = _lengths(op, input, s, dim, gives_real)
    if (takes_real or gives_real) and not lengths:
        raise RuntimeError(f"{op}: needs at least one dimension to transform")
    result = as_float(input)
    result = result.to(result.dtype.to_complex(), copy=not lengths)
    steps = list(lengths.items())
    half = steps.pop() if takes_real or gives_real else None
    if half and takes_real:
        result = to_half(resized(result, *half), half[0], sign)
    for each, length in steps:
        result = transform(resized(result, each, length), each, sign)
    if half and gives_real:
        result = from_half(result, *half, sign)
    power = _POWERS[norm] if sign < 0 else 1 - _POWERS[norm]
    return result * math.prod(lengths.values()) ** -float(power) if power else result


def _run_one(op: str, input: Tensor, n: int | None, dim: int, norm: _Norm) -> Tensor:
    if n is not None and n < 1:
        raise RuntimeError(f"{op}: Invalid number of data points ({n})")
    return _run(op, input, None if n is None else (n,), operator.index(dim), norm)


def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """Return the Fourier transform."""
    return _run_one("fft", input, n, dim, norm)


def fft2(input: Tensor, s: _Lengths = None, dim: Dims = (-2, -1), norm: _Norm = None) -> Tensor:
    """Return `fft` over two dimensions."""
    return _run("fft2", input, s, dim, norm)


def fftn(input: Tensor, s: _Lengths = None, dim: Dims = None, norm: _Norm = None) -> Tensor:
    """Return `fft` over several dimensions, by default all."""
    return _run("fftn", input, s, dim, norm)


def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """Return the inverse of `fft`."""
    return _run_one("ifft", input, n, dim, norm)


def ifft2(input: Tensor, s: _Lengths = None, dim: Dims = (-2, -1), norm: _Norm = None) -> Tensor:
    """Return `ifft` over two dimensions."""
    return _run("ifft2", input, s, dim, norm)


def ifftn(input: Tensor, s: _Lengths = None, dim: Dims = None, norm: _Norm = None) -> Tensor:
    """Return `ifft` over several dimensions, by default all."""
    return _run("ifftn", input, s, dim, norm)


def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """Return the Fourier transform of real numbers, without the negative frequencies."""
    return _run_one("rfft", input, n, dim, norm)


def rfft2(input: Tensor, s: _Lengths = None, dim: Dims = (-2, -1), norm: _Norm = None) -> Tensor:
    """Return `rfft` over two dimensions."""
    return _run("rfft2", input, s, dim, norm)


def rfftn(input: Tensor, s: _Lengths = None, dim: Dims = None, norm: _Norm = None) -> Tensor:
    """Return `rfft` over several dimensions, by default all."""
    return _run("rfftn", input, s, dim, norm)


def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """Return the inverse of `rfft`. The last length is even by default."""
    return _run_one("irfft", input, n, dim, norm)


def irfft2(input: Tensor, s: _Lengths = None, dim: Dims = (-2, -1), norm: _Norm = None) -> Tensor:
    """Return `irfft` over two dimensions."""
    return _run("irfft2", input, s, dim, norm)


def irfftn(input: Tensor, s: _Lengths = None, dim: Dims = None, norm: _Norm = None) -> Tensor:
    """Return `irfft` over several dimensions, by default all."""
    return _run("irfftn", input, s, dim, norm)


def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """Return the real transform of a signal whose second half mirrors the given one."""
    return _run_one("hfft", input, n, dim, norm)


def hfft2(input: Tensor, s: _Lengths = None, dim: Dims = (-2, -1), norm: _Norm = None) -> Tensor:
    """Return `hfft` over two dimensions."""
    return _run("hfft2", input, s, dim, norm)


def hfftn(input: Tensor, s: _Lengths = None, dim: Dims = None, norm: _Norm = None) -> Tensor:
    """Return `hfft` over several dimensions, by default all."""
    return _run("hfftn", input, s, dim, norm)


def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None) -> Tensor:
    """Return the inverse of `hfft`."""
    return _run_one("ihfft", input, n, dim, norm)


def ihfft2(input: Tensor, s: _Lengths = None, dim: Dims = (-2, -1), norm: _Norm = None) -> Tensor:
    """Return `ihfft` over two dimensions."""
    return _run("ihfft2", input, s, dim, norm)


def ihfftn(input: Tensor, s: _Lengths = None, dim: Dims = None, norm: _Norm = None) -> Tensor:
    """Return `ihfft` over several dimensions, by default all."""
    return _run("ihfftn", input, s, dim, norm)


def _shifted(input: Tensor, dim: Dims, direction: int) -> Tensor:
    dims = tuple(range(input.ndim)) if dim is None else sizes((dim,))
    return input.roll([direction * (input.size(each) // 2) for each in dims], dims)


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move the frequency zero to the middle, in some dimensions or all."""
    return _shifted(input, dim, 1)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted(input, dim, -1)


def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """Return the frequencies of `fft`'s results, for `n` samples that lie `d` apart."""
    return from_values("fftfreq", np.fft.fftfreq(n, d), defaults.dtype, options)


def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """Return the frequencies of `rfft`'s results, for `n` samples that lie `d` apart."""
    return from_values("rfftfreq", np.fft.rfftfreq(n, d), defaults.dtype, options)


publish(globals())

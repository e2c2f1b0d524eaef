"""Bessel functions of orders 0 and 1, and Airy's: a power series near zero, and a fit beyond.

As in PyTorch, only `i0`, `i1` and their scaled forms have gradients.
"""

from __future__ import annotations

import math
from functools import cache, partial

import numpy as np

from webml.ops.arithmetic import where
from webml.ops.rare.formulas import Fit, by_precision, composed, polynomial
from webml.tensor import Tensor

# Where each kind changes from its series to its fit.
_GROWING_FROM, _DECAYING_FROM, _WAVING_FROM = 8.0, 1.5, 3.0


def _series(order: float, z: Tensor, is_logarithmic: bool = False) -> Tensor:
    """Add up `z ** k / (k! Γ(k + order + 1))`, or those terms times ψ(k + 1) + ψ(k + order + 1)."""

    def psi(k: float) -> float:
        return sum(1 / each for each in range(1, int(k))) - np.euler_gamma

    terms = [
        (psi(k + 1) + psi(k + order + 1) if is_logarithmic else 1)
        / (math.factorial(k) * math.gamma(k + order + 1))
        for k in range(by_precision(z, 15, 22))
    ]
    return polynomial(terms, z)


def _hankel(order: float, inverse: complex) -> complex:
    """Return K(x) over its asymptote, for x = 1 / `inverse`, from Hankel's integral."""
    u = np.exp(np.arange(-60, 4, 0.125))
    weights = np.exp(-u) * u ** (order + 0.5)
    return complex(np.average((1 + u * inverse / 2) ** (order - 0.5), weights=weights))


@cache
def _growing_fit(order: int) -> Fit:
    angles = (np.arange(4096) + 0.5) * (math.pi / 4096)

    def smooth(inverse: float) -> float:
        heights = np.exp(-2 * np.sin(angles / 2) ** 2 / inverse) * np.cos(order * angles)
        return float(heights.mean() / math.sqrt(inverse))

    return Fit(smooth, 0, 1 / _GROWING_FROM)


@cache
def _decaying_fit(order: float) -> Fit:
    return Fit(lambda inverse: _hankel(order, inverse).real, 0, 1 / _DECAYING_FROM)


@cache
def _waving_fits(order: float, phase: float) -> tuple[Fit, Fit]:
    """Return the factors of cos(x) and sin(x) in an oscillation that lags by `phase`."""

    def factor(inverse: float) -> complex:
        return _hankel(order, 1j * inverse) * complex(math.cos(phase), -math.sin(phase))

    end = 1 / _WAVING_FROM
    return Fit(lambda u: factor(u).real, 0, end), Fit(lambda u: -factor(u).imag, 0, end)


def _wave(order: float, phase: float, x: Tensor) -> Tensor:
    cosines, sines = (fit(1 / x) for fit in _waving_fits(order, phase))
    return cosines * x.cos() + sines * x.sin()


def _growing(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    size = x.abs()
    near = _series(order, x * x / 4) * (size / 2) ** order
    far = _growing_fit(order)(1 / size) * size.rsqrt()
    if is_scaled:
        near = near * (-size).exp()
    else:
        far = far * size.exp()
    result = where(size < _GROWING_FROM, near, far)
    return result * x.sign() if order else result


def i0(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0."""
    return composed("i0", partial(_growing, 0, False), (input,), i1)


def i0e(input: Tensor) -> Tensor:
    """Return `exp(-|input|) * i0(input)`."""
    formula = partial(_growing, 0, True)
    return composed("i0e", formula, (input,), lambda x: i1e(x) - x.sign() * i0e(x))


def _over(y: Tensor, x: Tensor) -> Tensor:
    """Return y / x for a `y` that starts like x / 2."""
    is_tiny = x.abs() < 1e-10
    return where(is_tiny, 0.5, y / where(is_tiny, 1.0, x))


def i1(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the first kind and order 1."""
    return composed("i1", partial(_growing, 1, False), (input,), lambda x: i0(x) - _over(i1(x), x))


def i1e(input: Tensor) -> Tensor:
    """Return `exp(-|input|) * i1(input)`."""

    def slope(x: Tensor) -> Tensor:
        y = i1e(x)
        return i0e(x) - y * x.sign() - _over(y, x)

    return composed("i1e", partial(_growing, 1, True), (input,), slope)


def modified_bessel_i0(input: Tensor) -> Tensor:
    """Return `i0`, without a gradient."""
    return i0(input.detach())


def modified_bessel_i1(input: Tensor) -> Tensor:
    """Return `i1`, without a gradient."""
    return i1(input.detach())


def _logarithmic(order: int, x: Tensor, z: Tensor) -> Tensor:
    """Return the series that K and Y share."""
    return ((x / 2).log() * _series(order, z) - _series(order, z, True) / 2) * (x / 2) ** order


def _decaying(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    series = _logarithmic(order, x, x * x / 4)
    near = where(x == 0, math.inf, 1 / x + series if order else -series)
    far = _decaying_fit(order)(1 / x) * (math.pi / 2 / x).sqrt()
    if is_scaled:
        return where(x < _DECAYING_FROM, near * x.exp(), far)
    return where(x < _DECAYING_FROM, near, far * (-x).exp())


def modified_bessel_k0(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the second kind and order 0."""
    return composed("modified_bessel_k0", partial(_decaying, 0, False), (input,))


def modified_bessel_k1(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the second kind and order 1."""
    return composed("modified_bessel_k1", partial(_decaying, 1, False), (input,))


def scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    """Return `exp(input) * modified_bessel_k0(input)`."""
    return composed("scaled_modified_bessel_k0", partial(_decaying, 0, True), (input,))


def scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    """Return `exp(input) * modified_bessel_k1(input)`."""
    return composed("scaled_modified_bessel_k1", partial(_decaying, 1, True), (input,))


def _first_kind(order: int, x: Tensor) -> Tensor:
    size = x.abs()
    near = _series(order, x * x / -4) * (size / 2) ** order
    far = _wave(order, (2 * order + 1) * math.pi / 4, size) * (2 / math.pi / size).sqrt()
    result = where(size < _WAVING_FROM, near, far)
    return result * x.sign() if order else result


def bessel_j0(input: Tensor) -> Tensor:
    """Return the Bessel function of the first kind and order 0."""
    return composed("bessel_j0", partial(_first_kind, 0), (input,))


def bessel_j1(input: Tensor) -> Tensor:
    """Return the Bessel function of the first kind and order 1."""
    return composed("bessel_j1", partial(_first_kind, 1), (input,))


def _second_kind(order: int, x: Tensor) -> Tensor:
    series = _logarithmic(order, x, x * x / -4)
    near = where(x == 0, -math.inf, (series - 1 / x if order else series) * (2 / math.pi))
    far = _wave(order, (2 * order + 3) * math.pi / 4, x) * (2 / math.pi / x).sqrt()
    return where(x < _WAVING_FROM, near, far)


def bessel_y0(input: Tensor) -> Tensor:
    """Return the Bessel function of the second kind and order 0."""
    return composed("bessel_y0", partial(_second_kind, 0), (input,))


def bessel_y1(input: Tensor) -> Tensor:
    """Return the Bessel function of the second kind and order 1."""
    return composed("bessel_y1", partial(_second_kind, 1), (input,))


def spherical_bessel_j0(input: Tensor) -> Tensor:
    """Return `sin(input) / input`, which is 1 at zero and 0 at infinity."""

    def formula(x: Tensor) -> Tensor:
        return where(x == 0, 1.0, where(x.isinf(), 0.0, x.sin() / x))

    return composed("spherical_bessel_j0", formula, (input,))


def _airy(x: Tensor) -> Tensor:
    cube = x * x * x / 9
    near = _series(-1 / 3, cube) / 3 ** (2 / 3) - x * _series(1 / 3, cube) / 3 ** (4 / 3)
    root = x.abs().sqrt()
    reach = (2 / 3) * x.abs() * root
    decaying = _decaying_fit(1 / 3)(1 / reach) * (-reach).exp() / 2
    far = where(x > 0, decaying, _wave(1 / 3, math.pi / 4, reach)) * (math.pi * root).rsqrt()
    is_near = where(x > 0, reach < _DECAYING_FROM, reach < _WAVING_FROM)
    return where(x.isinf(), math.nan, where(is_near, near, far))


def airy_ai(input: Tensor) -> Tensor:
    """Return Airy's function Ai."""
    return composed("airy_ai", _airy, (input,))

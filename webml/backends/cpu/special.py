"""The error function and its relatives, which NumPy lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from webml.core.backend import Array

_LIMIT = 26.0  # Past this, erfc is below the smallest normal float64.
_LOWEST = 2 / (2 + _LIMIT)
_SLOPE = 2 / math.sqrt(math.pi)
_TAYLOR = [_SLOPE * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = np.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total *= x
        total += coefficient
    return total


@cache
def _tail_coefficients(degree: int) -> list[float]:
    """Fit erfc(x) * exp(x * x) / t, which is smooth in t = 2 / (2 + x), with t scaled to ±1."""

    def smooth(points: Array) -> Array:
        ts = _LOWEST + (points + 1) * (1 - _LOWEST) / 2
        return np.array([math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t for t in ts])

    chebyshev: Any = np.polynomial.chebyshev
    return [float(each) for each in chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, degree))]


def _tail(magnitude: Array) -> Array:
    """Return erfc of numbers that are not negative."""
    t = 2 / (2 + np.minimum(magnitude, _LIMIT))
    coefficients = _tail_coefficients(22 if magnitude.dtype == np.float64 else 10)
    result = _polynomial(coefficients, (t - _LOWEST) * (2 / (1 - _LOWEST)) - 1)
    result *= t
    result *= np.exp(-magnitude * magnitude)
    return result


def erf(x: Array) -> Array:
    """Return the error function."""
    magnitude = np.abs(x)
    # Near zero, 1 - erfc would cancel.
    near = x * _polynomial(_TAYLOR if x.dtype == np.float64 else _TAYLOR[:6], x * x)
    return np.where(magnitude < 0.5, near, np.copysign(1 - _tail(magnitude), x))


def normal_cdf(x: Array) -> Array:
    """Return the probability that a standard normal variable is below x."""
    tail = 0.5 * _tail(np.abs(x) * math.sqrt(0.5))
    return np.where(x < 0, tail, 1 - tail)


def erfinv(y: Array) -> Array:
    """Return the inverse error function: a closed-form guess, refined by Halley's method."""
    target = np.abs(y).astype(np.float64)
    logarithm = np.log1p(-target * target)
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = np.sqrt(np.maximum(np.sqrt(middle * middle - logarithm / 0.147) - middle, 0))
    for _ in range(3):
        error = np.where(target < 0.5, erf(x) - target, (1 - target) - _tail(np.abs(x)))
        x = x - error / (_SLOPE * np.exp(-x * x) + x * error)
    return np.asarray(np.copysign(np.where(target == 1, np.inf, x), y))

"""The tails of the error function and of the normal distribution."""

from __future__ import annotations

import math

from webml.ops.arithmetic import where
from webml.ops.rare.formulas import Fit, by_precision, composed
from webml.tensor import Tensor

_ROOT_PI = math.sqrt(math.pi)
_ROOT_TWO = math.sqrt(2)


def _smooth_tail(t: float) -> float:
    """Return erfcx(x) / t, where t = 4 / (4 + x)."""
    x = 4 / t - 4
    if x < 2:
        return math.erfc(x) * math.exp(x * x) / t
    fraction = x
    for k in range(200, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / (_ROOT_PI * fraction * t)


_TAIL = Fit(_smooth_tail, 0, 1)


def _erfcx_of_positive(x: Tensor) -> Tensor:
    t = 4 / (4 + x)
    return t * _TAIL(t)


def _erfc(x: Tensor) -> Tensor:
    return where(x < 0.5, 1 - x.erf(), _erfcx_of_positive(x) * (-x * x).exp())


def erfc(input: Tensor) -> Tensor:
    """Return `1 - erf(input)`, accurately where that is small."""
    return composed("erfc", _erfc, (input,), lambda x: (-2 / _ROOT_PI) * (-x * x).exp())


def _erfcx(x: Tensor) -> Tensor:
    return where(x < 0.5, (1 - x.erf()) * (x * x).exp(), _erfcx_of_positive(x))


def erfcx(input: Tensor) -> Tensor:
    """Return `exp(input ** 2) * erfc(input)`, without overflow for large inputs."""
    return composed("erfcx", _erfcx, (input,), lambda x: 2 * x * erfcx(x) - 2 / _ROOT_PI)


def _density(x: Tensor) -> Tensor:
    return (-0.5 * x * x).exp() / (_ROOT_TWO * _ROOT_PI)


def ndtr(input: Tensor) -> Tensor:
    """Return the probability that a standard normal variable lies below `input`."""
    return composed("ndtr", lambda x: _erfc(x / -_ROOT_TWO) / 2, (input,), _density)


def _log_ndtr(x: Tensor) -> Tensor:
    half_square = 0.5 * x * x
    scaled = _erfcx_of_positive(x.abs() / _ROOT_TWO) / 2
    return where(x < 0, scaled.log() - half_square, (-scaled * (-half_square).exp()).log1p())


def _log_ndtr_slope(x: Tensor) -> Tensor:
    # Each side would overflow on the other's numbers.
    left = (_ROOT_TWO / _ROOT_PI) / erfcx(x.clamp(max=0) / -_ROOT_TWO)
    right = x.clamp(min=0)
    return where(x < 0, left, _density(right) / ndtr(right))


def log_ndtr(input: Tensor) -> Tensor:
    """Return `log(ndtr(input))`, accurately in both tails."""
    return composed("log_ndtr", _log_ndtr, (input,), _log_ndtr_slope)


def _ndtri(p: Tensor) -> Tensor:
    tail = p.minimum(1 - p)
    goal = tail.log()
    # In the tails, 2 p - 1 would lose p. There, Newton's method solves log_ndtr(-x) = goal.
    x = (-2 * goal - (-4 * math.pi * goal).log()).sqrt()
    for _ in range(by_precision(p, 3, 4)):
        scaled = _erfcx_of_positive(x / _ROOT_TWO) / 2
        x = x + (scaled.log() - 0.5 * x * x - goal) * scaled * (_ROOT_TWO * _ROOT_PI)
    x = where(tail == 0, math.inf, x)
    return where(tail < 0.05, where(p < 0.5, -x, x), _ROOT_TWO * (2 * p - 1).erfinv())


def ndtri(input: Tensor) -> Tensor:
    """Return the inverse of `ndtr`."""
    return composed("ndtri", _ndtri, (input,), lambda p: 1 / _density(ndtri(p)))

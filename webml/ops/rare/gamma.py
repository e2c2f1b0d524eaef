"""The gamma function's logarithm, its derivatives, and the incomplete gamma functions."""

from __future__ import annotations

import math
import operator

import numpy as np

from webml.ops.arithmetic import where
from webml.ops.base import Value
from webml.ops.creation import arange
from webml.ops.joining import stack
from webml.ops.rare.formulas import Fit, by_precision, composed, polynomial, real_operands
from webml.ops.views import broadcast_tensors
from webml.tensor import Tensor

# The Bernoulli numbers of even index, on which the three asymptotic series here are built.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
# From here on, those series reach the precision of float64.
_FAR = 9
# Dividing by t keeps the zeros of lgamma exact.
_NEAR_TWO = Fit(lambda t: math.lgamma(2 + t) / t, -0.5, 0.5)


def _bernoulli(x: Tensor) -> list[tuple[int, float]]:
    return list(_BERNOULLI.items())[: by_precision(x, 3, 7)]


def _stirling_rest(x: Tensor) -> Tensor:
    """Return what Stirling's formula leaves out of lgamma."""
    inverse = 1 / x
    terms = [number / (k * (k - 1)) for k, number in _bernoulli(x)]
    return inverse * polynomial(terms, inverse * inverse)


def _lgamma_of_positive(x: Tensor) -> Tensor:
    offset = x - x.round()
    # Γ(x + 1) = x Γ(x) leads from 2 + offset up or down to x.
    steps = x.round() - 2
    factors = where(steps > 0, offset + 2, 1.0)
    for step in range(1, _FAR - 2):
        factors = factors * where(steps > step, offset + (2 + step), 1.0)
    divisors = where(steps < -1, x * (x + 1), x)
    near = offset * _NEAR_TWO(offset) + where(steps < 0, -divisors.log(), factors.log())
    far = (x - 0.5) * (x.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + _stirling_rest(x)
    return where(x < _FAR, near, far)


def _lgamma(x: Tensor) -> Tensor:
    size = x.abs()
    positive = _lgamma_of_positive(size)
    sine = (math.pi * (x - x.round())).sin().abs()
    reflected = math.log(math.pi) - sine.log() - size.log() - positive
    return where(x.isinf(), math.inf, where(x < 0, reflected, positive))


def lgamma(input: Tensor) -> Tensor:
    """Return the logarithm of the gamma function's absolute value."""
    return composed("lgamma", _lgamma, (input,), digamma)


def _digamma(x: Tensor) -> Tensor:
    positive = where(x < 0, 1 - x, x)
    shift = by_precision(x, 6, _FAR)
    far = positive + shift
    square = 1 / (far * far)
    series = square * polynomial([number / k for k, number in _bernoulli(x)], square)
    result = far.log() - 0.5 / far - series
    for step in reversed(range(1, shift)):
        result = result - 1 / (positive + step)
    result = result - 1 / positive
    offset = x - x.round()
    reflected = where(offset == 0, math.nan, result - math.pi / (math.pi * offset).tan())
    return where(x < 0, reflected, result)


def digamma(input: Tensor) -> Tensor:
    """Return the derivative of `lgamma`."""
    return composed("digamma", _digamma, (input,), lambda x: polygamma(1, x))


def _zeta_of_positive(s: Tensor, q: Tensor) -> Tensor:
    """Add up the first terms, and the rest by the Euler-Maclaurin formula."""
    exponent = -s
    far = q + _FAR
    last = far**exponent
    total = far ** (1 - s) / (s - 1) + last / 2
    term = last * s / far
    for k, number in _bernoulli(q):
        total = total + term * (number / math.factorial(k))
        term = term * ((s + (k - 1)) / far) * ((s + k) / far)
    for step in reversed(range(_FAR)):
        total = total + (q + step) ** exponent
    return total


def _zeta(s: Tensor, q: Tensor) -> Tensor:
    s, q = broadcast_tensors(s, q)
    # The terms below zero are those from the one nearest to zero on, less those beyond q.
    starts = stack([where(q < 0, q - q.floor(), q), q.ceil() - q, 1 - q])
    above, below, beyond = _zeta_of_positive(s, starts).unbind()
    negative = above + (below - beyond) * (1 - 2 * (s % 2))
    result = where(q < 0, where(s == s.floor(), negative, math.nan), above)
    result = where((q <= 0) & (q == q.floor()), math.inf, result)
    return where(s == 1, math.inf, where(s < 1, math.nan, result))


def zeta(input: Value, other: Value) -> Tensor:
    """Return Hurwitz's zeta function: the sum of `(k + other) ** -input` over k = 0, 1, ..."""
    return composed("zeta", _zeta, (input, other), None, lambda s, q: -s * zeta(s + 1, q))


def polygamma(n: int | Tensor, input: Tensor | int) -> Tensor:
    """Return the `n`-th derivative of `digamma`. As a method, it is `input.polygamma(n)`."""
    order, x = (input, n) if isinstance(n, Tensor) else (n, input)
    order = operator.index(order)
    if order < 0:
        raise RuntimeError(f"polygamma: n must not be negative, got {order}")

    def formula(x: Tensor) -> Tensor:
        if order == 0:
            return _digamma(x)
        factor = (-1.0) ** (order + 1) * math.factorial(order)
        return factor * _zeta(x.new_full((), order + 1), x)

    return composed("polygamma", formula, (x,), lambda x: polygamma(order + 1, x))


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, got {p}")
    (x,), dtype = real_operands("mvlgamma", input)
    halves = arange(p, dtype=x.dtype, device=x.device) / 2
    total = lgamma(x.unsqueeze(-1) - halves).sum(-1)
    return (total + p * (p - 1) / 4 * math.log(math.pi)).to(dtype)


def _beyond_linear(u: Tensor) -> Tensor:
    """Return `exp(u) - 1 - u`, accurately near zero."""
    terms = [1 / math.factorial(k) for k in range(2, by_precision(u, 9, 16))]
    return where(u.abs() < 0.5, u * u * polynomial(terms, u), u.expm1() - u)


def _scaled_density(a: Tensor, x: Tensor) -> Tensor:
    """Return `x ** a * exp(-x) / Γ(a)`, whose large logarithms must not cancel."""
    direct = a * x.log() - x - _lgamma_of_positive(a)
    ratio = where(x < a / 2, (x / a).log(), ((x - a) / a).log1p())
    centred = (a / (2 * math.pi)).log() / 2 - a * _beyond_linear(ratio) - _stirling_rest(a)
    return where(a < _FAR, direct, centred).exp()


def _smaller_tail(a: Tensor, x: Tensor) -> Tensor:
    """Integrate the density from x >= 1 away from its peak, over u = log(t / x).

    A series would need more terms the larger `a` is. Quadrature needs a fixed number.
    """
    # Each bound is a distance at which the integrand has fallen below exp(-fall).
    fall = by_precision(x, 18, 38)
    depth = fall / x
    up = (2 * depth).sqrt().minimum((2 + 2 * depth).log())
    down = (depth + (depth * (depth + 8)).sqrt()) / 2
    length = where(x < a, down, up).minimum(fall / (x - a).abs())
    rule = np.polynomial.legendre.leggauss(by_precision(x, 24, 64))
    nodes, weights = (x.new_tensor(each).view(-1, *[1] * x.ndim) for each in rule)
    u = where(x < a, -length, length) * ((nodes + 1) / 2)
    heights = ((a - x) * u - x * _beyond_linear(u)).exp()
    return (heights * weights).sum(0) * (length / 2) * _scaled_density(a, x)


def _tail_by_series(a: Tensor, x: Tensor, is_upper: bool) -> Tensor:
    """Return a tail for x < 1."""
    term, rest = -x, -x / (a + 1)
    for k in range(2, by_precision(x, 11, 19)):
        term = term * x * (-1 / k)
        rest = rest + term / (a + k)
    # Rounding 1 + a would lose a small a.
    log_factorial = where(a < 0.5, a * _NEAR_TWO(a) - a.log1p(), _lgamma_of_positive(a + 1))
    logarithm = a * x.log() - log_factorial
    if is_upper:
        return -logarithm.expm1() - logarithm.exp() * a * rest
    return logarithm.exp() * (1 + a * rest)


def _incomplete(op: str, input: Tensor, other: Tensor, is_upper: bool) -> Tensor:
    def formula(a: Tensor, x: Tensor) -> Tensor:
        a, x = broadcast_tensors(a, x)
        tail = _smaller_tail(a, x)
        result = where((x < a) == is_upper, 1 - tail, tail)
        result = where(x < 1, _tail_by_series(a, x, is_upper), result)
        has_none, has_all = (x == 0) | a.isinf(), (a == 0) | x.isinf()
        result = where(has_none, float(is_upper), where(has_all, float(not is_upper), result))
        return where((a >= 0) & (x >= 0) & ~(has_none & has_all), result, math.nan)

    def slope(a: Tensor, x: Tensor) -> Tensor:
        density = ((a - 1) * x.log() - x - lgamma(a)).exp()
        return -density if is_upper else density

    return composed(op, formula, (input, other), None, slope)


def igamma(input: Tensor, other: Tensor) -> Tensor:
    """Return the probability that a gamma variable of shape `input` lies below `other`."""
    return _incomplete("igamma", input, other, False)


def igammac(input: Tensor, other: Tensor) -> Tensor:
    """Return `1 - igamma(input, other)`, accurately where that is small."""
    return _incomplete("igammac", input, other, True)

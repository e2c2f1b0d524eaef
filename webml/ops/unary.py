"""Pointwise functions of one tensor. Those with real results turn integers into floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from webml.core.dtype import float32
from webml.ops.autocast import autocast_widens
from webml.ops.base import Gradients, Needs, record
from webml.ops.maps import compute
from webml.ops.promotion import result_type
from webml.ops.rows import widened
from webml.tensor import Tensor

Slope = Callable[[Tensor, Tensor], Tensor]
"""Gives an input's gradient from the result's gradient and one saved tensor."""


def _backward(slope: Slope, needs: Needs, gradient: Tensor, saved: Tensor) -> Gradients:
    return (slope(gradient, saved),)


# Under autocast these give float32, since their results easily leave the range of float16.
_WIDE = frozenset({"exp", "expm1", "log", "log1p", "rsqrt", "tan", "asin", "acos", "erfinv"})


def _mapped(function: str, input: Tensor) -> Tensor:
    widens = function in _WIDE and isinstance(input, Tensor) and autocast_widens(input)
    return compute(function, input, dtype=float32 if widens else None)


def from_input(function: str, input: Tensor, slope: Slope) -> Tensor:
    """Apply a map whose gradient is `slope(gradient, input)`."""
    result = _mapped(function, input)
    record(function, result, (input,), partial(_backward, slope), input)
    return result


def from_result(function: str, input: Tensor, slope: Slope) -> Tensor:
    """Apply a map whose gradient is `slope(gradient, result)`."""
    result = _mapped(function, input)
    record(function, result, (input,), partial(_backward, slope), result)
    return result


def _stepped(function: str, input: Tensor) -> Tensor:
    result = compute(function if function == "sign" or input.dtype.is_continuous else "copy", input)
    record(function, result, (input,), lambda _, gradient: (gradient.new_zeros(gradient.shape),))
    return result


def real(input: Tensor) -> Tensor:
    """Return a tensor of floats as it is, and convert any other to the default dtype."""
    return input.to(result_type(input, 1.0))


def neg(input: Tensor) -> Tensor:
    """Return `-input`."""
    result = compute("neg", input)
    record("neg", result, (input,), lambda _, gradient: (-gradient,))
    return result


def positive(input: Tensor) -> Tensor:
    """Return `input` itself."""
    return input


def abs(input: Tensor) -> Tensor:
    """Return the absolute value."""
    if isinstance(input, Tensor) and input._layout.dtype.is_complex:
        return input._magnitude()
    return from_input("abs", input, lambda g, x: g * sign(x))


def sign(input: Tensor) -> Tensor:
    """Return -1, 0 or 1."""
    return _stepped("sign", input)


def floor(input: Tensor) -> Tensor:
    """Round down."""
    return _stepped("floor", input)


def ceil(input: Tensor) -> Tensor:
    """Round up."""
    return _stepped("ceil", input)


def trunc(input: Tensor) -> Tensor:
    """Round towards zero."""
    return _stepped("trunc", input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest number of `decimals` places, and halves to the even one."""
    if decimals > 0:
        return round(input * 10.0**decimals) / 10.0**decimals
    if decimals < 0:
        return round(input / 10.0**-decimals) * 10.0**-decimals
    return _stepped("round", input)


def frac(input: Tensor) -> Tensor:
    """Return `input - trunc(input)`."""
    return input - trunc(input.detach())


def exp(input: Tensor) -> Tensor:
    """Return `e ** input`."""
    return from_result("exp", input, lambda g, y: g * y)


def exp2(input: Tensor) -> Tensor:
    """Return `2 ** input`."""
    return 2.0**input


def expm1(input: Tensor) -> Tensor:
    """Return `exp(input) - 1`, accurately near zero."""
    return from_result("expm1", input, lambda g, y: g * (y + 1))


def log(input: Tensor) -> Tensor:
    """Return the natural logarithm."""
    return from_input("log", input, lambda g, x: g / x)


def log1p(input: Tensor) -> Tensor:
    """Return `log(1 + input)`, accurately near zero."""
    return from_input("log1p", input, lambda g, x: g / (x + 1))


def log2(input: Tensor) -> Tensor:
    """Return the logarithm to base 2."""
    return _logarithm(input, 2.0)


def log10(input: Tensor) -> Tensor:
    """Return the logarithm to base 10."""
    return _logarithm(input, 10.0)


def _logarithm(input: Tensor, base: float) -> Tensor:
    if input.is_complex():
        return log(input) / math.log(base)
    rough = compute("div", compute("log", input), math.log(base))
    # Programs floor these, so a whole power of the base has to give a whole number.
    whole = compute("round", rough)
    precision = 4e-16 if rough.dtype.digits > float32.digits else 2e-7
    result = compute("where", abs(rough - whole) <= abs(whole) * precision, whole, rough)
    slope: Slope = lambda g, x: g / (x * math.log(base))  # noqa: E731
    record(f"log{base:.0f}", result, (input,), partial(_backward, slope), input)
    return result


def sqrt(input: Tensor) -> Tensor:
    """Return the square root."""
    return from_result("sqrt", input, lambda g, y: g / (2 * y))


def rsqrt(input: Tensor) -> Tensor:
    """Return `1 / sqrt(input)`."""
    return from_result("rsqrt", input, lambda g, y: -0.5 * g * y**3)


def square(input: Tensor) -> Tensor:
    """Return `input ** 2`."""
    return input**2


def reciprocal(input: Tensor) -> Tensor:
    """Return `1 / input`."""
    result = compute("div", 1, input, dtype=float32 if autocast_widens(input) else None)
    record("reciprocal", result, (input,), lambda _, g, y: (-g * y * y,), result)
    return result


def sin(input: Tensor) -> Tensor:
    """Return the sine."""
    return from_input("sin", input, lambda g, x: g * cos(x))


def cos(input: Tensor) -> Tensor:
    """Return the cosine."""
    return from_input("cos", input, lambda g, x: -g * sin(x))


def tan(input: Tensor) -> Tensor:
    """Return the tangent."""
    return from_result("tan", input, lambda g, y: g * (1 + y * y))


def asin(input: Tensor) -> Tensor:
    """Return the inverse sine."""
    return from_input("asin", input, lambda g, x: g * rsqrt(1 - x * x))


def acos(input: Tensor) -> Tensor:
    """Return the inverse cosine."""
    return from_input("acos", input, lambda g, x: -g * rsqrt(1 - x * x))


def atan(input: Tensor) -> Tensor:
    """Return the inverse tangent."""
    return from_input("atan", input, lambda g, x: g / (1 + x * x))


def _composed(op: str, input: Tensor, formula: Callable[[Tensor], Tensor], slope: Slope) -> Tensor:
    x = real(input.detach())
    result = formula(widened(x)).to(x.dtype)
    record(op, result, (input,), partial(_backward, slope), input)
    return result


def sinh(input: Tensor) -> Tensor:
    """Return the hyperbolic sine."""
    return _composed("sinh", input, lambda x: (expm1(x) - expm1(-x)) / 2, lambda g, x: g * cosh(x))


def cosh(input: Tensor) -> Tensor:
    """Return the hyperbolic cosine."""
    return _composed("cosh", input, lambda x: (exp(x) + exp(-x)) / 2, lambda g, x: g * sinh(x))


def asinh(input: Tensor) -> Tensor:
    """Return the inverse hyperbolic sine."""

    def formula(x: Tensor) -> Tensor:
        size = abs(x)
        near = log1p(size + x * x / (1 + sqrt(1 + x * x)))
        return sign(x) * near.where(size < 1e9, log(size) + math.log(2))

    return _composed("asinh", input, formula, lambda g, x: g * rsqrt(x * x + 1))


def acosh(input: Tensor) -> Tensor:
    """Return the inverse hyperbolic cosine."""

    def formula(x: Tensor) -> Tensor:
        return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))

    return _composed("acosh", input, formula, lambda g, x: g * rsqrt(x - 1) * rsqrt(x + 1))


def atanh(input: Tensor) -> Tensor:
    """Return the inverse hyperbolic tangent."""

    def formula(x: Tensor) -> Tensor:
        return (log1p(x) - log1p(-x)) / 2

    return _composed("atanh", input, formula, lambda g, x: g / (1 - x * x))


def erf(input: Tensor) -> Tensor:
    """Return the error function."""
    return from_input("erf", input, lambda g, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x))


def erfinv(input: Tensor) -> Tensor:
    """Return the inverse of the error function."""
    return from_result("erfinv", input, lambda g, y: g * (math.sqrt(math.pi) / 2) * exp(y * y))


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return the inverse of the sigmoid, after clamping to [eps, 1 - eps] if `eps` is given."""
    x = real(input) if eps is None else input.clamp(eps, 1 - eps)

    def slope(gradient: Tensor, x: Tensor) -> Tensor:
        return (gradient / (x * (1 - x))).masked_fill((x < 0) | (x > 1), math.nan)

    return _composed("logit", x, lambda x: log(x / (1 - x)), slope)


def deg2rad(input: Tensor) -> Tensor:
    """Convert degrees to radians."""
    return input * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """Convert radians to degrees."""
    return input * (180 / math.pi)


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN with `nan`, and the infinities by default with the dtype's extremes."""
    if input.is_complex():
        return nan_to_num(input._as_pairs(), nan, posinf, neginf)._from_pairs()
    if not input.is_floating_point():
        return input.clone()
    largest = input.dtype.largest
    result = input.masked_fill(input.isnan(), nan or 0.0)
    result = result.masked_fill(input == math.inf, largest if posinf is None else posinf)
    return result.masked_fill(input == -math.inf, -largest if neginf is None else neginf)

"""Pointwise functions that few programs use."""

from __future__ import annotations

import math
from typing import NamedTuple

from webml.core.dtype import float64, from_name, int32, int64
from webml.ops.arithmetic import pow, where
from webml.ops.base import Gradients, Needs, Value, record
from webml.ops.maps import unified
from webml.ops.promotion import result_type
from webml.ops.rare.formulas import as_tensors, by_precision, composed, polynomial, real_operands
from webml.ops.results import names_its_result
from webml.ops.rows import require_float, widened
from webml.tensor import Tensor


class MantissaAndExponent(NamedTuple):
    """The parts of `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


def _promoted(op: str, *inputs: Value) -> list[Tensor]:
    values = unified(op, inputs)
    return as_tensors(values, result_type(*values))


def _bits(x: Tensor) -> Tensor:
    return x.detach().view(from_name(f"int{x.dtype.bits}"))


def signbit(input: Tensor) -> Tensor:
    """Return where the sign bit is set, as it also is in -0.0."""
    return (_bits(widened(input)) if input.is_floating_point() else input) < 0


def copysign(input: Tensor, other: Value) -> Tensor:
    """Return the size of `input` with the sign of `other`."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        return where(signbit(x) != signbit(y), -x, x)

    def slope(x: Tensor, y: Tensor) -> Tensor:
        return where(signbit(y), -x.sign(), x.sign())

    return composed("copysign", formula, (input, other), slope, lambda x, y: y.new_zeros(()))


def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Return the float that follows `input` in the direction of `other`."""
    x, goal = _promoted("nextafter", input, other)
    require_float("nextafter", x)
    # Floats of one sign are in the order of their bits.
    bits, goal_bits = _bits(x), _bits(goal)
    signs = (goal_bits < 0).to(bits.dtype) * int(bits.dtype.lowest)
    grows = ((bits < 0) == (goal_bits < 0)) & (goal_bits > bits)
    is_zero, is_goal_zero = ((each & int(bits.dtype.largest)) == 0 for each in (bits, goal_bits))
    stepped = where(is_zero, signs + 1, where(grows, bits + 1, bits - 1))
    stepped = where((bits == goal_bits) | (is_zero & is_goal_zero), goal_bits, stepped)
    nan = _bits(x.new_full((), math.nan))
    result = where(x.isnan() | goal.isnan(), nan, stepped).view(x.dtype).detach()
    record("nextafter", result, (x, goal), _nextafter_backward, x != goal)
    return result


def _nextafter_backward(needs: Needs, gradient: Tensor, moves: Tensor) -> Gradients:
    return where(moves, gradient, 0.0), gradient.new_zeros(gradient.shape)


def _scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """Return `x * 2 ** exponent`, in steps that do not overflow, and that a GPU does exactly."""
    part = (exponent / 3).trunc().detach()
    return x * 2.0**part * 2.0**part * 2.0 ** (exponent - 2 * part)


@names_its_result
def frexp(input: Tensor) -> MantissaAndExponent:
    """Split floats into a mantissa of a size in [0.5, 1), and a power of two."""
    require_float("frexp", input)
    x = widened(input)
    size = x.detach().abs()
    is_plain = size.isfinite() & (size != 0)
    # The logarithm may round to the wrong side of a whole number.
    guess = where(is_plain, size.log2().floor() + 1, 0.0)
    rest = _scaled(size, -guess)
    exponent = where(is_plain, guess + (rest >= 1) - (rest < 0.5).to(x.dtype), 0.0)
    return MantissaAndExponent(_scaled(x, -exponent).to(input.dtype), exponent.to(int32))


def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """Return `input * 2 ** other`."""
    (x, exponent), dtype = real_operands("ldexp", input, other)
    if other.is_floating_point():
        return (x * 2.0**exponent).to(dtype)
    return _scaled(x, exponent).to(dtype)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """As `maximum`, but a number wins over NaN."""
    x, y = _promoted("fmax", input, other)
    return where((x >= y) | y.isnan(), x, y)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """As `minimum`, but a number wins over NaN."""
    x, y = _promoted("fmin", input, other)
    return where((x <= y) | y.isnan(), x, y)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """Return 0 below zero, 1 above it, and `values` at it."""
    if input.dtype is not values.dtype:
        raise RuntimeError(f"heaviside: expected one dtype, not {input.dtype} and {values.dtype}")
    return where(input == 0, values, (input > 0).to(input.dtype))


def _integers(op: str, input: Tensor, other: Tensor) -> list[Tensor]:
    operands = _promoted(op, input, other)
    if operands[0].dtype.category != int64.category:
        raise RuntimeError(f"{op}: needs integers, not {operands[0].dtype}")
    return operands


def gcd(input: Tensor, other: Tensor) -> Tensor:
    """Return the greatest common divisor."""
    a, b = (each.abs() for each in _integers("gcd", input, other))
    # Euclid's algorithm takes under 1.5 steps a bit. The GPU does them all, so that nothing waits.
    for _ in range(3 * min(a.dtype.bits, 64 if a.is_cpu else 32) // 2):
        is_done = b == 0
        a, b = where(is_done, a, b), a.fmod(where(is_done, 1, b))
        if a.is_cpu and not b.any():
            break
    return a.abs()


def lcm(input: Tensor, other: Tensor) -> Tensor:
    """Return the least common multiple."""
    a, b = _integers("lcm", input, other)
    divisor = gcd(a, b)
    return (a // where(divisor == 0, 1, divisor) * b).abs()


def float_power(input: Value, exponent: Value) -> Tensor:
    """Return `input ** exponent` in float64, which only the CPU has."""
    values = unified("float_power", (input, exponent))
    if result_type(*values).is_complex:
        raise NotImplementedError("float_power: complex numbers are not supported")
    return pow(*(each.to(float64) if isinstance(each, Tensor) else each for each in values))


def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """Return `log2(2 ** input + 2 ** other)`, without overflow."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        gap = where(x == y, 0.0, (x - y).abs())
        return x.maximum(y) + (2.0**-gap).log1p() / math.log(2)

    def share(x: Tensor, y: Tensor) -> Tensor:
        return ((x - y) * math.log(2)).sigmoid()

    return composed("logaddexp2", formula, (input, other), share, lambda x, y: share(y, x))


def sinc(input: Tensor) -> Tensor:
    """Return `sin(π x) / (π x)`, which is 1 at zero."""
    (x,), dtype = real_operands("sinc", input)
    # The series also keeps the derivatives from cancelling near zero.
    is_near = x.abs() < 0.25
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(by_precision(x, 6, 10))]
    near = polynomial(terms, (math.pi * where(is_near, x, 0.0)) ** 2)
    far = where(is_near, 1.0, x)
    whole = far.detach().round()
    sine = (math.pi * (far - whole)).sin() * (1 - 2 * (whole % 2))
    return where(is_near, near, sine / (math.pi * far)).to(dtype)


def entr(input: Tensor) -> Tensor:
    """Return `-input * log(input)`, which is 0 at zero and -inf below it."""

    def formula(x: Tensor) -> Tensor:
        return where(x == 0, 0.0, where(x < 0, -math.inf, -x * x.log()))

    return composed("entr", formula, (input,), lambda x: -1 - x.log())


def xlog1py(input: Value, other: Value) -> Tensor:
    """Return `input * log1p(other)`, which is 0 where `input` is."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        return where((x == 0) & ~y.isnan(), 0.0, x * y.log1p())

    def slope(x: Tensor, y: Tensor) -> Tensor:
        return where((x == 0) & (y <= -1), 0.0, y).log1p()

    return composed("xlog1py", formula, (input, other), slope, lambda x, y: x / (1 + y))

"""Pointwise ops on two or more operands, which broadcast against each other."""

from __future__ import annotations

import math
from typing import Any

from webml.autograd.grad_mode import enabled
from webml.autograd.graph import Backward
from webml.ops.autocast import autocast_widens
from webml.ops.base import Gradients, Needs, Value, named, needs_grad, record
from webml.ops.generator import follows_pytorch
from webml.ops.maps import compute, try_compute, unified
from webml.ops.promotion import result_type
from webml.ops.rows import widened
from webml.ops.writes import checked_number, in_place, update
from webml.tensor import Tensor


def _apply(function: str, backward: Backward, saves: bool, *inputs: Any) -> Tensor:
    result = try_compute(function, inputs)
    if result is None:
        return _apply(function, backward, saves, *unified(function, inputs))
    if saves:
        record(function, result, inputs, backward, *inputs)
    else:
        record(function, result, inputs, backward)
    return result


def _scaled(other: Value, alpha: Value) -> Value:
    return other if not isinstance(alpha, Tensor) and alpha == 1 else other * alpha


def _add_backward(needs: Needs, gradient: Tensor) -> Gradients:
    return gradient, gradient


def add(input: Value, other: Value, *, alpha: float = 1) -> Tensor:
    """Return `input + alpha * other`."""
    return _apply("add", _add_backward, False, input, _scaled(other, alpha))


def _sub_backward(needs: Needs, gradient: Tensor) -> Gradients:
    return gradient, -gradient if needs[1] else None


def sub(input: Value, other: Value, *, alpha: float = 1) -> Tensor:
    """Return `input - alpha * other`."""
    return _apply("sub", _sub_backward, False, input, _scaled(other, alpha))


def rsub(input: Tensor, other: Value, *, alpha: float = 1) -> Tensor:
    """Return `other - alpha * input`."""
    result = _apply("sub", _sub_backward, False, other, _scaled(input, alpha))
    return named(result, "RsubBackward1", input)


def _mul_backward(needs: Needs, gradient: Tensor, a: Value, b: Value) -> Gradients:
    return mul(gradient, b) if needs[0] else None, mul(gradient, a) if needs[1] else None


def mul(input: Value, other: Value) -> Tensor:
    """Return `input * other`."""
    inputs = (input, other)
    result = try_compute("mul", inputs)
    if result is None:
        return mul(*unified("mul", inputs))
    # Each factor is saved only for the gradient of the other.
    if enabled.get():
        saved = (input if needs_grad(other) else None, other if needs_grad(input) else None)
        record("mul", result, inputs, _mul_backward, *saved)
    return result


def _div_backward(needs: Needs, gradient: Tensor, a: Value, b: Value) -> Gradients:
    return gradient / b if needs[0] else None, -gradient * (a / b / b) if needs[1] else None


def _flat_backward(needs: Needs, gradient: Tensor) -> Gradients:
    return [gradient.new_zeros(gradient.shape) if need else None for need in needs]


def div(input: Value, other: Value, *, rounding_mode: str | None = None) -> Tensor:
    """Return `input / other`, rounded if `rounding_mode` is "floor" or "trunc"."""
    inputs = (input, other)
    if rounding_mode in ("floor", "trunc"):
        return _apply(f"{rounding_mode}_divide", _flat_backward, False, *inputs)
    if rounding_mode is not None:
        raise RuntimeError(f"div: rounding_mode is None, 'floor' or 'trunc', not {rounding_mode!r}")
    result = try_compute("div", inputs)
    if result is None:
        return div(*unified("div", inputs))
    record("div", result, inputs, _div_backward, input if needs_grad(other) else None, other)
    return result


def divided_into(input: Tensor, other: Value) -> Tensor:
    """Return `other / input`, which PyTorch computes as a product."""
    return named(div(other, input), "MulBackward0", input, None)


def floor_divide(input: Value, other: Value) -> Tensor:
    """Return `input // other`."""
    return div(input, other, rounding_mode="floor")


def _remainder_backward(needs: Needs, gradient: Tensor, a: Value, b: Value) -> Gradients:
    return gradient, -gradient * compute("floor_divide", a, b) if needs[1] else None


def remainder(input: Value, other: Value) -> Tensor:
    """Return `input % other`, which has the sign of `other`."""
    return _apply("remainder", _remainder_backward, True, input, other)


def _fmod_backward(needs: Needs, gradient: Tensor, a: Value, b: Value) -> Gradients:
    return gradient, -gradient * compute("trunc_divide", a, b) if needs[1] else None


def fmod(input: Value, other: Value) -> Tensor:
    """Return the remainder of a division that has the sign of `input`."""
    return _apply("fmod", _fmod_backward, True, input, other)


def _pow_backward(needs: Needs, gradient: Tensor, base: Any, exponent: Any) -> Gradients:
    first = second = None
    if gradient.dtype.is_widened and (isinstance(exponent, Tensor) or exponent != 2):
        # A power may overflow 16 bits where its product with the gradient does not.
        gradient = widened(gradient)
        base, exponent = (widened(x) if isinstance(x, Tensor) else x for x in (base, exponent))
    if needs[0] and isinstance(exponent, Tensor):
        first = where(exponent == 0, 0.0, gradient * exponent * pow(base, exponent - 1))
    elif needs[0] and exponent == 0:
        first = gradient.new_zeros(gradient.shape)
    elif needs[0]:
        first = gradient * exponent * (base if exponent == 2 else pow(base, exponent - 1))
    if needs[1]:
        base = base if isinstance(base, Tensor) else gradient.new_full((), base)
        base = base.to(gradient.dtype) if gradient.is_complex() else base
        slope = where((base == 0) & (exponent.real >= 0), 0.0, pow(base, exponent) * base.log())
        second = gradient * slope
    return first, second


def pow(input: Value, exponent: Value) -> Tensor:
    """Return `input ** exponent`."""
    if isinstance(input, Tensor) and autocast_widens(input):
        input = input.float()  # Powers easily leave the range of float16.
    if isinstance(input, Tensor) and type(exponent) in (int, float):
        # Products and roots are exact where a GPU's power function is not.
        if not input._layout.dtype.is_continuous:
            if isinstance(exponent, int) and exponent < 0:
                raise RuntimeError("pow: integers to negative integer powers are not allowed")
        elif exponent in (2, 3):
            result = compute("mul", input, input)
            result = result if exponent == 2 else compute("mul", result, input)
            record("pow", result, (input, exponent), _pow_backward, input, exponent)
            return result
        elif exponent in (0.5, -0.5):
            return named(input.sqrt() if exponent > 0 else input.rsqrt(), "PowBackward0", input)
        elif exponent == -1:
            return named(input.reciprocal(), "PowBackward0", input)
    result = _apply("pow", _pow_backward, True, input, exponent)
    if not isinstance(input, Tensor):
        return named(result, "PowBackward2", exponent)
    return (
        named(result, "PowBackward1", input, exponent) if isinstance(exponent, Tensor) else result
    )


def _atan2_backward(needs: Needs, gradient: Tensor, y: Tensor, x: Tensor) -> Gradients:
    radius = x * x + y * y
    scale = where(radius == 0, 0.0, gradient / radius)
    return scale * x if needs[0] else None, -scale * y if needs[1] else None


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Return the angle of the point (`other`, `input`)."""
    return _apply("atan2", _atan2_backward, True, input, other)


def _maximum_backward(needs: Needs, gradient: Tensor, a: Value, b: Value) -> Gradients:
    shared = where(compute("eq", a, b), gradient / 2, gradient)
    return (
        where(compute("lt", a, b), 0.0, shared) if needs[0] else None,
        where(compute("gt", a, b), 0.0, shared) if needs[1] else None,
    )


def maximum(input: Tensor, other: Value) -> Tensor:
    """Return the larger of each pair, or NaN if either is."""
    return _apply("maximum", _maximum_backward, True, input, other)


def _minimum_backward(needs: Needs, gradient: Tensor, a: Value, b: Value) -> Gradients:
    return _maximum_backward(needs, gradient, b, a)


def minimum(input: Tensor, other: Value) -> Tensor:
    """Return the smaller of each pair, or NaN if either is."""
    return _apply("minimum", _minimum_backward, True, input, other)


def _where_backward(needs: Needs, gradient: Tensor, condition: Tensor) -> Gradients:
    return (
        None,
        where(condition, gradient, 0.0) if needs[1] else None,
        where(condition, 0.0, gradient) if needs[2] else None,
    )


def where(condition: Tensor, input: Value, other: Value) -> Tensor:
    """Return `input` where `condition` holds, and `other` elsewhere."""
    if not isinstance(condition, Tensor) or condition._layout.dtype.name not in ("bool", "uint8"):
        found = condition.dtype if isinstance(condition, Tensor) else type(condition).__name__
        raise RuntimeError(f"where: the condition must be a bool tensor, not {found}")
    inputs: Any = (condition, input, other)
    result = try_compute("where", inputs)
    if result is None:
        inputs = unified("where", inputs)
        return where(*inputs)
    record("where", result, inputs, _where_backward, condition)
    return result


def masked_fill(input: Tensor, mask: Tensor, value: Value) -> Tensor:
    """Return `value` where `mask` holds, and `input` elsewhere. The dtype stays."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError("masked_fill: the value must be a number or a 0-d tensor")
        if value.is_complex() and not input.is_complex():
            checked_number("masked_fill", value, input)  # It refuses an imaginary part.
        return where(mask, value.to(input.device, input.dtype), input)
    number = checked_number("masked_fill", value, input)
    if not input._layout.dtype.is_continuous:
        number = bool(number) if input.dtype.name == "bool" else int(number)
    result = where(mask, number, input)
    # A dropout of the result draws in the order of memory, which in PyTorch is row-major here.
    result = result.contiguous() if follows_pytorch(result) else result
    return named(result, "MaskedFillBackward0", input)


def _clamp_backward(needs: Needs, gradient: Tensor, x: Tensor, low: Any, high: Any) -> Gradients:
    is_ordered = True if low is None or high is None or not needs[1] else low < high
    low = -math.inf if low is None else low
    high = math.inf if high is None else high
    return (
        where((x >= low) & (x <= high), gradient, 0.0) if needs[0] else None,
        where((x < low) & is_ordered, gradient, 0.0) if needs[1] else None,
        where((x > high) | (high < low), gradient, 0.0) if needs[2] else None,
    )


def clamp(input: Tensor, min: Value | None = None, max: Value | None = None) -> Tensor:
    """Return `input`, raised to `min` and then lowered to `max`."""
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of 'min' or 'max' must not be None")
    low = None if min is None else unified("clamp", (input, min))[1]
    high = None if max is None else unified("clamp", (input, max))[1]
    result = input if low is None else compute("maximum", input, low)
    result = result if high is None else compute("minimum", result, high)
    record("clamp", result, (input, low, high), _clamp_backward, input, low, high)
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        return named(result, "ClampBackward0", input, low, high)
    return result


def clamp_min(input: Tensor, min: Value) -> Tensor:
    """Return `input`, raised to `min`."""
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Value) -> Tensor:
    """Return `input`, lowered to `max`."""
    return clamp(input, max=max)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Value = 1) -> Tensor:
    """Return `input + value * tensor1 * tensor2`."""
    if isinstance(value, float) and not result_type(input, tensor1, tensor2).is_continuous:
        value = int(value)
    return input + _scaled(tensor1, value) * tensor2


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Value = 1) -> Tensor:
    """Return `input + value * tensor1 / tensor2`."""
    return input + _scaled(tensor1, value) / tensor2


def lerp(input: Tensor, end: Tensor, weight: Value) -> Tensor:
    """Return `input + weight * (end - input)`, which is exact at weights 0 and 1."""
    span = end - input
    if isinstance(weight, Tensor):
        return where(weight.real < 0.5, input + weight * span, end - span * (1 - weight))
    return input + span * weight if weight.real < 0.5 else end - span * (1 - weight)


def hypot(input: Tensor, other: Tensor) -> Tensor:
    """Return `sqrt(input ** 2 + other ** 2)`, without overflow in the squares."""
    scale = maximum(input.detach().abs(), other.detach().abs())
    scale = where(scale == 0, 1.0, scale)
    length = ((input / scale) ** 2 + (other / scale) ** 2).sqrt() * scale
    return where(input.isinf() | other.isinf(), math.inf, length)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """Return `log(exp(input) + exp(other))`, without overflow."""
    shift = maximum(input.detach(), other.detach())
    gap = where(shift.isinf() & (input == other), 0.0, input - other)
    return where(gap >= 0, input, other) + where(gap >= 0, -gap, gap).exp().log1p()


def xlogy(input: Value, other: Value) -> Tensor:
    """Return `input * log(other)`, which is 0 where `input` is."""
    x, y = unified("xlogy", (input, other))
    if not isinstance(y, Tensor):
        assert isinstance(x, Tensor)
        y = x.new_full((), y, dtype=result_type(x, 1.0))
    # Only a product of zero and a logarithm that is not finite needs mending.
    return x * where((y.log().isfinite() | y.isnan()) | (x != 0), y, 1.0).log()


def _update(name: str, input: Tensor, other: Value) -> Tensor:
    if update(f"{name}_", name, input, other):
        return input
    return _RECORDED[name](input, other)


_RECORDED = {op.__name__: in_place(op) for op in (add, sub, mul, div)}


def add_(input: Tensor, other: Value, *, alpha: float = 1) -> Tensor:
    """The in-place form of `add`."""
    return _update("add", input, _scaled(other, alpha))


def sub_(input: Tensor, other: Value, *, alpha: float = 1) -> Tensor:
    """The in-place form of `sub`."""
    return _update("sub", input, _scaled(other, alpha))


def mul_(input: Tensor, other: Value) -> Tensor:
    """The in-place form of `mul`."""
    return _update("mul", input, other)


def div_(input: Tensor, other: Value, *, rounding_mode: str | None = None) -> Tensor:
    """The in-place form of `div`."""
    if rounding_mode is None:
        return _update("div", input, other)
    return in_place(div)(input, other, rounding_mode=rounding_mode)

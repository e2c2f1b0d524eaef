"""Comparisons, and logical and bitwise ops. None has a gradient."""

from __future__ import annotations

import math

from webml.backends.codecs import rounded
from webml.core.dtype import bool_
from webml.ops.base import Value, also_named
from webml.ops.maps import compute
from webml.ops.promotion import result_type
from webml.tensor import Tensor


def _compare(function: str, input: Tensor, other: Value) -> Tensor:
    # Arithmetic on float16 is float32, in which half(0.1) would differ from 0.1.
    if type(other) is float and input.dtype.is_widened and abs(other) <= input.dtype.largest:
        other = rounded(other, input.dtype)
    elif isinstance(other, complex):
        input = input.to(result_type(input, other))
    return compute(function, input, other)


def eq(input: Tensor, other: Value) -> Tensor:
    """Return `input == other`."""
    return _compare("eq", input, other)


def ne(input: Tensor, other: Value) -> Tensor:
    """Return `input != other`."""
    return _compare("ne", input, other)


def lt(input: Tensor, other: Value) -> Tensor:
    """Return `input < other`."""
    return _compare("lt", input, other)


def le(input: Tensor, other: Value) -> Tensor:
    """Return `input <= other`."""
    return _compare("le", input, other)


def gt(input: Tensor, other: Value) -> Tensor:
    """Return `input > other`."""
    return _compare("gt", input, other)


def ge(input: Tensor, other: Value) -> Tensor:
    """Return `input >= other`."""
    return _compare("ge", input, other)


def isnan(input: Tensor) -> Tensor:
    """Return where the elements are NaN."""
    return compute("isnan", input) if input.dtype.is_continuous else compute("ne", input, input)


def isinf(input: Tensor) -> Tensor:
    """Return where the elements are infinite."""
    return compute("isinf", input) if input.dtype.is_continuous else compute("ne", input, input)


def isposinf(input: Tensor) -> Tensor:
    """Return where the elements are positive infinity."""
    return eq(input, math.inf)


def isneginf(input: Tensor) -> Tensor:
    """Return where the elements are negative infinity."""
    return eq(input, -math.inf)


def isfinite(input: Tensor) -> Tensor:
    """Return where the elements are neither NaN nor infinite."""
    return ~(isnan(input) | isinf(input))


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return where `|input - other| <= atol + rtol * |other|`."""
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: {input.dtype} did not match {other.dtype}")
    close = eq(input, other)
    a, b = (x.detach() if x.dtype.is_continuous else x * 1.0 for x in (input, other))
    gap = (a - b).abs()
    close = close | (isfinite(gap) & (gap <= atol + rtol * b.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Tell whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Tell whether two tensors have the same shape and elements."""
    return input.shape == other.shape and bool(eq(input, other).all())


@also_named(element="elements", test_element="test_elements")
def isin(
    elements: Value, test_elements: Value, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Return where `elements` occur among `test_elements`. `assume_unique` is only a hint."""
    if not isinstance(elements, Tensor):
        found = eq(test_elements, elements).any()  # type: ignore[arg-type]
    elif isinstance(test_elements, Tensor):
        found = eq(elements.unsqueeze(-1), test_elements.reshape(-1)).any(-1)
    else:
        found = eq(elements, test_elements)
    return ~found if invert else found


def logical_not(input: Tensor) -> Tensor:
    """Return where the elements are zero."""
    return compute("logical_not", input)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Return where both are not zero."""
    return compute("bitwise_and", input.to(bool_), other.to(bool_))


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Return where either is not zero."""
    return compute("bitwise_or", input.to(bool_), other.to(bool_))


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Return where exactly one is not zero."""
    return compute("bitwise_xor", input.to(bool_), other.to(bool_))


def bitwise_not(input: Tensor) -> Tensor:
    """Return `~input`."""
    return compute("bitwise_not", input)


def bitwise_and(input: Value, other: Value) -> Tensor:
    """Return `input & other`."""
    return compute("bitwise_and", input, other)


def bitwise_or(input: Value, other: Value) -> Tensor:
    """Return `input | other`."""
    return compute("bitwise_or", input, other)


def bitwise_xor(input: Value, other: Value) -> Tensor:
    """Return `input ^ other`."""
    return compute("bitwise_xor", input, other)


def bitwise_left_shift(input: Value, other: Value) -> Tensor:
    """Return `input << other`."""
    return compute("bitwise_left_shift", input, other)


def bitwise_right_shift(input: Value, other: Value) -> Tensor:
    """Return `input >> other`."""
    return compute("bitwise_right_shift", input, other)

"""What the special functions are made of: polynomials, fits, and formulas with their own slopes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from webml.core.dtype import DType, float32
from webml.ops.base import Gradients, Needs, Value, record
from webml.ops.maps import unified
from webml.ops.promotion import result_type
from webml.tensor import Tensor

Formula = Callable[..., Tensor]


def as_tensors(values: Sequence[Value], dtype: DType) -> list[Tensor]:
    """Return `unified` tensors and numbers as tensors of one dtype."""
    like = next(each for each in values if isinstance(each, Tensor))
    return [
        each.to(dtype) if isinstance(each, Tensor) else like.new_full((), each, dtype=dtype)
        for each in values
    ]


def real_operands(op: str, *inputs: Value) -> tuple[list[Tensor], DType]:
    """Return the inputs as floats of at least 32 bits, and the dtype of the op's result."""
    values = unified(op, inputs)
    dtype = result_type(*values, 1.0)
    if dtype.is_complex:
        raise NotImplementedError(f"{op}: complex numbers are not supported")
    return as_tensors(values, dtype.computes_in), dtype


def _backward(
    op: str, slopes: Sequence[Formula | None], needs: Needs, gradient: Tensor, *inputs: Tensor
) -> Gradients:
    if any(need and slope is None for need, slope in zip(needs, slopes, strict=True)):
        raise NotImplementedError(f"{op}: the derivative for its first argument is not implemented")
    pairs = zip(needs, slopes, strict=True)
    return [gradient * slope(*inputs) if need and slope else None for need, slope in pairs]


def composed(op: str, formula: Formula, inputs: Sequence[Value], *slopes: Formula | None) -> Tensor:
    """Return `formula(*inputs)`, whose derivative for each input is that `slope(*inputs)`.

    A formula may therefore compute NaN in a branch that it drops. Without slopes, the result has
    no history.
    """
    operands, dtype = real_operands(op, *inputs)
    result = formula(*(each.detach() for each in operands))
    if slopes:
        record(op, result, operands, functools.partial(_backward, op, slopes), *operands)
    return result.to(dtype)


def by_precision(x: Tensor, single: int, double: int) -> int:
    """Return the number of terms or steps that the dtype of `x` needs."""
    return single if x.dtype.digits == float32.digits else double


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """Return a polynomial of at least two coefficients, which start with the constant."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


class Fit:
    """The polynomial that equals a smooth function on an interval, to a tensor's precision."""

    # An even number of nodes leaves out the middle, where the function may be 0 / 0.
    _NODES = 40
    _NOISE = 1e-15

    def __init__(self, function: Callable[[float], float], low: float, high: float) -> None:
        self._function = function
        self._middle = (low + high) / 2
        self._radius = (high - low) / 2
        self._by_digits: dict[int, list[float]] = {}

    def _coefficients(self, digits: int) -> list[float]:
        chebyshev: Any = np.polynomial.chebyshev
        scaled = np.vectorize(lambda u: self._function(self._middle + self._radius * u))
        series = chebyshev.chebinterpolate(scaled, self._NODES - 1)
        negligible = max(2.0 ** -(digits + 2), self._NOISE) * np.abs(series).max()
        return list(map(float, chebyshev.cheb2poly(chebyshev.chebtrim(series, negligible))))

    def __call__(self, x: Tensor) -> Tensor:
        digits = x.dtype.digits
        if digits not in self._by_digits:
            self._by_digits[digits] = self._coefficients(digits)
        return polynomial(self._by_digits[digits], (x - self._middle) * (1 / self._radius))

"""Families of orthogonal polynomials, by their recurrences. As in PyTorch, none has a gradient."""

from __future__ import annotations

import math
from collections.abc import Callable

from webml.ops.arithmetic import where
from webml.ops.base import Value
from webml.ops.rare.formulas import composed
from webml.tensor import Tensor

Step = Callable[[Tensor, int, Tensor, Tensor], Tensor]
"""Gives the polynomial of degree k + 1 from x, k, and those of degrees k and k - 1."""


def _family(
    op: str, title: str, first: tuple[int, int], step: Step, is_shifted: bool = False
) -> Callable[[Value, Value], Tensor]:
    """Return the op of a family, given the slope and the intercept of its first degree."""

    def family(x: Value, n: Value) -> Tensor:
        def formula(point: Tensor, degree: Tensor) -> Tensor:
            point, degree = 2 * point - 1 if is_shifted else point, degree.trunc()
            highest = (degree.max().item() if degree.numel() else 0) if isinstance(n, Tensor) else n
            if not math.isfinite(highest):
                raise RuntimeError(f"{op}: the degree must be finite, not {highest}")
            before, current = point.new_ones(point.shape), first[0] * point + first[1]
            result = where(degree == 0, before, 0.0)
            for k in range(1, int(highest) + 1):
                result = where(degree == k, current, result)
                before, current = current, step(point, k, current, before)
            return result

        return composed(op, formula, (x, n))

    family.__name__ = family.__qualname__ = op
    family.__doc__ = f"Return the {title} of degree `n`. On the GPU, this waits for a tensor `n`."
    return family


def _chebyshev(letter: str, is_shifted: bool) -> Callable[[Value, Value], Tensor]:
    first = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}[letter]
    op = f"{'shifted_' * is_shifted}chebyshev_polynomial_{letter}"
    title = f"{'shifted ' * is_shifted}Chebyshev polynomial {letter.upper()}"
    return _family(op, title, first, lambda x, k, p, q: 2 * x * p - q, is_shifted)


chebyshev_polynomial_t = _chebyshev("t", False)
chebyshev_polynomial_u = _chebyshev("u", False)
chebyshev_polynomial_v = _chebyshev("v", False)
chebyshev_polynomial_w = _chebyshev("w", False)
shifted_chebyshev_polynomial_t = _chebyshev("t", True)
shifted_chebyshev_polynomial_u = _chebyshev("u", True)
shifted_chebyshev_polynomial_v = _chebyshev("v", True)
shifted_chebyshev_polynomial_w = _chebyshev("w", True)
hermite_polynomial_h = _family(
    "hermite_polynomial_h",
    "physicists' Hermite polynomial",
    (2, 0),
    lambda x, k, p, q: 2 * x * p - 2 * k * q,
)
hermite_polynomial_he = _family(
    "hermite_polynomial_he",
    "probabilists' Hermite polynomial",
    (1, 0),
    lambda x, k, p, q: x * p - k * q,
)
laguerre_polynomial_l = _family(
    "laguerre_polynomial_l",
    "Laguerre polynomial",
    (-1, 1),
    lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
legendre_polynomial_p = _family(
    "legendre_polynomial_p",
    "Legendre polynomial",
    (1, 0),
    lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
)

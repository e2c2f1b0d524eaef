"""Sets in which a distribution's parameters and values must lie."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import webml
from webml import Tensor, linalg

Bound = Tensor | float


class Constraint:
    """A set, whose members have `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Tell which are members, in the shape of `value` less its last `event_dim` dimensions."""
        raise NotImplementedError(f"{type(self).__name__} has no check")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Rule(Constraint):
    """The set in which `holds(value, *bounds)`. A lambda for `holds` would prevent pickling."""

    def __init__(
        self,
        name: str,
        holds: Callable[..., Tensor],
        event_dim: int = 0,
        is_discrete: bool = False,
        **bounds: Any,
    ) -> None:
        self._name, self._holds, self._bounds = name, holds, bounds
        self.event_dim, self.is_discrete = event_dim, is_discrete
        vars(self).update(bounds)

    def check(self, value: Tensor) -> Tensor:
        return self._holds(value, *self._bounds.values())

    def __repr__(self) -> str:
        bounds = ", ".join(f"{name}={bound}" for name, bound in self._bounds.items())
        return f"{self._name}({bounds})"


class independent(Constraint):
    """Takes the last `reinterpreted_batch_ndims` dimensions of a batch as one member."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        holds = self.base_constraint.check(value)
        count = self.reinterpreted_batch_ndims
        return holds.flatten(-count).all(-1) if count else holds

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class dependent_property(property):
    """A `support` that depends on the parameters. The options describe it without an instance."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> dependent_property:
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: object) -> bool:
    """Tell whether a constraint stands for one that only other parameters decide."""
    return constraint is dependent or isinstance(constraint, dependent_property)


def greater_than(lower_bound: Bound) -> Constraint:
    """Return the numbers above a bound."""
    return _Rule("GreaterThan", operator.gt, lower_bound=lower_bound)


def greater_than_eq(lower_bound: Bound) -> Constraint:
    """Return the numbers from a bound on."""
    return _Rule("GreaterThanEq", operator.ge, lower_bound=lower_bound)


def less_than(upper_bound: Bound) -> Constraint:
    """Return the numbers below a bound."""
    return _Rule("LessThan", operator.lt, upper_bound=upper_bound)


def _is_between(x: Tensor, lower: Bound, upper: Bound) -> Tensor:
    return (x >= lower) & (x <= upper)


def interval(lower_bound: Bound, upper_bound: Bound) -> Constraint:
    """Return the numbers between two bounds, with both."""
    return _Rule("Interval", _is_between, lower_bound=lower_bound, upper_bound=upper_bound)


def _is_before_end(x: Tensor, lower: Bound, upper: Bound) -> Tensor:
    return (x >= lower) & (x < upper)


def half_open_interval(lower_bound: Bound, upper_bound: Bound) -> Constraint:
    """Return the numbers between two bounds, with the lower one."""
    name = "HalfOpenInterval"
    return _Rule(name, _is_before_end, lower_bound=lower_bound, upper_bound=upper_bound)


def _is_whole(x: Tensor, lower: Bound, upper: Bound | None = None) -> Tensor:
    is_inside = x >= lower if upper is None else _is_between(x, lower, upper)
    return is_inside & (x % 1 == 0) if x.is_floating_point() else is_inside


def integer_interval(lower_bound: Bound, upper_bound: Bound) -> Constraint:
    """Return the whole numbers between two bounds, with both."""
    name = "IntegerInterval"
    return _Rule(name, _is_whole, 0, True, lower_bound=lower_bound, upper_bound=upper_bound)


def _is_tally(x: Tensor, total: int) -> Tensor:
    return (x >= 0).all(-1) & (x.sum(-1) <= total)


def multinomial(upper_bound: int) -> Constraint:
    """Return the vectors of counts that add up to at most `upper_bound`."""
    return _Rule("Multinomial", _is_tally, 1, True, upper_bound=upper_bound)


def _is_real(x: Tensor) -> Tensor:
    return ~x.isnan()


def _is_boolean(x: Tensor) -> Tensor:
    return (x == 0) | (x == 1)


def _is_one_hot(x: Tensor) -> Tensor:
    return _is_boolean(x).all(-1) & (x.sum(-1) == 1)


def _is_simplex(x: Tensor) -> Tensor:
    # Half floats cannot add up to 1 any more closely than they are rounded.
    margin = max(1e-6, webml.finfo(x.dtype).eps) if x.is_floating_point() else 1e-6
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() <= margin)


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return (x == x.tril()).flatten(-2).all(-1) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_symmetric(x: Tensor) -> Tensor:
    return x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1)


def _is_positive_definite(x: Tensor) -> Tensor:
    has_factor: Tensor = linalg.cholesky_ex(x).info == 0
    return _is_symmetric(x) & has_factor


dependent = Constraint()
real: Constraint = _Rule("Real", _is_real)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = _Rule("Boolean", _is_boolean, is_discrete=True)
nonnegative_integer = _Rule("IntegerGreaterThan", _is_whole, 0, True, lower_bound=0)
positive_integer = _Rule("IntegerGreaterThan", _is_whole, 0, True, lower_bound=1)
simplex = _Rule("Simplex", _is_simplex, 1)
one_hot = _Rule("OneHot", _is_one_hot, 1, True)
lower_cholesky = _Rule("LowerCholesky", _is_lower_cholesky, 2)
symmetric = _Rule("Symmetric", _is_symmetric, 2)
positive_definite = _Rule("PositiveDefinite", _is_positive_definite, 2)

"""The transforms that turn any real numbers into members of a constraint's set."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from webml.distributions import constraints
from webml.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StickBreakingTransform,
    Transform,
    identity_transform,
)

Factory = Callable[[Any], Transform]


def _kind(constraint: Any) -> Any:
    if isinstance(constraint, constraints._Rule):
        return constraint._name
    return constraint if isinstance(constraint, type) else type(constraint)


def _above(rule: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(rule.lower_bound, 1)])


def _below(rule: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(rule.upper_bound, -1)])


def _between(rule: Any) -> Transform:
    width = rule.upper_bound - rule.lower_bound
    return ComposeTransform([SigmoidTransform(), AffineTransform(rule.lower_bound, width)])


class ConstraintRegistry:
    """Called with a constraint, it returns the transform that is registered for that kind."""

    def __init__(self) -> None:
        self._factories: dict[Any, Factory] = {}

    def register(self, constraint: Any, factory: Factory | None = None) -> Any:
        """Say how to make the transform for a constraint or its class. It is also a decorator."""
        if factory is None:
            return partial(self.register, constraint)
        self._factories[_kind(constraint)] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if _kind(constraint) not in self._factories:
            raise NotImplementedError(f"no transform is registered for {constraint}")
        return self._factories[_kind(constraint)](constraint)


def _registry(**others: Factory) -> ConstraintRegistry:
    registry = ConstraintRegistry()
    registry._factories = {
        "Real": lambda _: identity_transform,
        "GreaterThan": _above,
        "GreaterThanEq": _above,
        "LessThan": _below,
        "Interval": _between,
        "HalfOpenInterval": _between,
        constraints.independent: lambda each: IndependentTransform(
            registry(each.base_constraint), each.reinterpreted_batch_ndims
        ),
    }
    registry._factories.update(others.items())
    return registry


biject_to = _registry(Simplex=lambda _: StickBreakingTransform())
"""Gives transforms that are one to one, as a density needs."""

transform_to = _registry(
    Simplex=lambda _: SoftmaxTransform(), LowerCholesky=lambda _: LowerCholeskyTransform()
)
"""Gives transforms that keep the shape, which is enough for an optimizer."""

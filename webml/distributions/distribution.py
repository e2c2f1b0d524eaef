"""The base class of distributions."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import webml
from webml import Size, Tensor
from webml.distributions.constraints import Constraint, is_dependent
from webml.ops.maps import compute

_VALUE = "the value"


class Distribution:
    """A batch of distributions, of shape `batch_shape`, over values of shape `event_shape`.

    A bad argument, or a value outside the `support`, raises ValueError on the CPU, and RuntimeError
    at the next read on the GPU. `validate_args=True` reads it at once, and `validate_args=False`
    turns the checks off. By default `Normal` and `Categorical` check only arguments on the CPU.
    """

    has_rsample = False
    has_enumerate_support = False
    # The set of each parameter, by the name of its attribute, and the set of the values.
    arg_constraints: Any = {}
    support: Any = None
    _validate_args: bool | None = None
    # Programs count on the two oldest families checking no value, and nothing on the GPU, unasked.
    _is_lenient = False

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape = Size(batch_shape)
        self._event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args is not False:
            for name, constraint in self.arg_constraints.items():
                is_derived = isinstance(getattr(type(self), name, None), cached_property)
                if not is_dependent(constraint) and (name in vars(self) or not is_derived):
                    self._require(name, getattr(self, name), constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for distributions that are given no `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = None if value else False

    def _require(self, name: str, value: Tensor | float, constraint: Constraint) -> None:
        tensor = value.detach() if isinstance(value, Tensor) else webml.tensor(value, device="cpu")
        is_optional = self._is_lenient and (name == _VALUE or not tensor.is_cpu)
        if is_optional and self._validate_args is None:
            return
        with webml.no_grad():
            is_valid = constraint.check(tensor)
        if self._validate_args is None and not is_valid.is_cpu:
            compute("require", is_valid, is_valid)
        elif not is_valid.all():
            owner = type(self).__name__
            raise ValueError(f"{owner}: {name} must satisfy {constraint}, but got {value}")

    def _validate_sample(self, value: Tensor) -> None:
        if self._validate_args is False:
            return
        shape, whole = tuple(getattr(value, "shape", ())), tuple(self._extended_shape())
        events = len(self._event_shape)
        pairs = zip(reversed(shape), reversed(whole), strict=False)
        fits = all(first == second or 1 in (first, second) for first, second in pairs)
        if not fits or (events and shape[-events:] != self._event_shape):
            raise ValueError(
                f"{type(self).__name__}: a value of shape {shape} does not fit {whole}"
            )
        if self.support is not None:
            self._require(_VALUE, value, self.support)

    def _unsupported(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of independent distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one value of one distribution."""
        return self._event_shape

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        """Return the object that `expand` fills. Subclasses that are written for PyTorch ask."""
        return copy.copy(self) if _instance is None else _instance

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """Return this distribution with a larger batch. Its parameters are views of these."""
        expanded = self._get_checked_instance(type(self), _instance)
        members = {**vars(self), **vars(expanded), "_batch_shape": Size(batch_shape)}
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                inner = value.batch_shape[len(self._batch_shape) :]
                members[name] = value.expand((*batch_shape, *inner))
            elif isinstance(value, Tensor) and name in self.arg_constraints:
                inner = value.shape[value.ndim - self.arg_constraints[name].event_dim :]
                members[name] = value.expand((*batch_shape, *inner))
        vars(expanded).update(members)
        return expanded

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._unsupported("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._unsupported("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._unsupported("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw values of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        with webml.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw values through which gradients reach the parameters."""
        raise self._unsupported("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the probability, or the density, at `value`."""
        raise self._unsupported("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a draw below `value`."""
        raise self._unsupported("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """Return the quantile: the inverse of `cdf`."""
        raise self._unsupported("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Return every possible value along a new first dimension, with `expand` for each batch."""
        values = self._every_value()
        values = values.view(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    def _every_value(self) -> Tensor:
        raise self._unsupported("enumerate_support")

    def entropy(self) -> Tensor:
        """Return the entropy in nats."""
        raise self._unsupported("entropy")

    def perplexity(self) -> Tensor:
        """Return the exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = [(name, vars(self)[name]) for name in self.arg_constraints if name in vars(self)]
        shown = (f"{name}: {each if each.numel() == 1 else each.shape}" for name, each in given)
        return f"{type(self).__name__}({', '.join(shown)})"

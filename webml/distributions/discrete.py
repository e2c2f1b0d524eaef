"""Distributions over counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import webml
from webml import Size, Tensor
from webml.distributions import constraints
from webml.distributions.distribution import Distribution
from webml.distributions.gamma import Gamma
from webml.distributions.utils import broadcast_all, lazy_property, probs_to_logits
from webml.nn.functional import logsigmoid
from webml.ops.rare.gamma import lgamma
from webml.ops.rare.sampling import binomial, poisson

Chance = Tensor | float | None


class Trials(Distribution):
    """A distribution with a chance of success, given as `probs` or as the log-odds `logits`."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self, probs: Chance = None, logits: Chance = None, validate_args: bool | None = None
    ) -> None:
        self._initialize(probs, logits, validate_args)

    def _initialize(
        self, probs: Chance, logits: Chance, validate_args: bool | None, **others: Tensor | float
    ) -> None:
        chance = logits if probs is None else probs
        if chance is None or (probs is not None and logits is not None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits")
        # A number must not take the dtype of a count, which may be an integer.
        like = next((each for each in others.values() if isinstance(each, Tensor)), None)
        if like is not None and not isinstance(chance, Tensor):
            chance = webml.full_like(like * 1.0, chance)
        chance, *rest = broadcast_all(chance, *others.values())
        setattr(self, "logits" if probs is None else "probs", chance)
        vars(self).update(zip(others, (each.to(chance.dtype) for each in rest), strict=True))
        Distribution.__init__(self, chance.shape, (), validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of a success."""
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of a success."""
        return self.logits.sigmoid()

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self.batch_shape

    def _log_chance(self, successes: Tensor | float, failures: Tensor | float) -> Tensor:
        """Return the log-probability of one order of these outcomes."""
        largest = webml.finfo(self.logits.dtype).max
        logits = self.logits.clamp(-largest, largest)  # An infinity times no outcome would be NaN.
        return successes * logsigmoid(logits) + failures * logsigmoid(-logits)


class Bernoulli(Trials):
    """1 for a success, and 0 for a failure."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, webml.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_chance(value, 1.0 - value * 1.0)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def _every_value(self) -> Tensor:
        return webml.arange(2, dtype=self.probs.dtype, device=self.probs.device)


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Chance = None, logits: Chance = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if probs is not None and self._validate_args is not False:
            self._require("probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return webml.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach()
        shares = probs.new_empty(self._extended_shape(sample_shape))
        return (shares.uniform_(webml.finfo(probs.dtype).tiny, 1).log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        # A certain success has no failures, whose logarithm would be infinite.
        failing = webml.where(value == 0, 0, -self.probs).log1p()
        return value * failing + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs) / self.probs


def _log_orders(first: Tensor, second: Tensor) -> Tensor:
    """Return the logarithm of the number of orders of two kinds of outcomes, from their counts."""
    return lgamma(first + second + 1) - lgamma(first + 1) - lgamma(second + 1)


class Binomial(Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: Chance = None,
        logits: Chance = None,
        validate_args: bool | None = None,
    ) -> None:
        self._initialize(probs, logits, validate_args, total_count=total_count)

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        failures = self.total_count - value
        return _log_orders(value, failures) + self._log_chance(value, failures)

    def _every_value(self) -> Tensor:
        count = int(self.total_count.max())
        if self.total_count.min() != count:
            raise self._unsupported("enumerate_support or entropy where the total_count varies")
        return webml.arange(count + 1, dtype=self.probs.dtype, device=self.probs.device)

    def entropy(self) -> Tensor:
        each = self.log_prob(self.enumerate_support(expand=False))
        return -(each.exp() * each).sum(0)


class NegativeBinomial(Trials):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Chance = None,
        logits: Chance = None,
        validate_args: bool | None = None,
    ) -> None:
        self._initialize(probs, logits, validate_args, total_count=total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rates = Gamma(self.total_count, (-self.logits).exp(), validate_args=False)
        return poisson(rates.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        # The last trial is a failure. Without any trial there is one order, too.
        orders = _log_orders(value, self.total_count - 1)
        orders = orders.masked_fill(self.total_count + value == 0, 0)
        return orders + self._log_chance(value, self.total_count)


class Poisson(Distribution):
    """The number of events in a unit of time, if they occur at `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        rate, value = broadcast_all(self.rate, value)
        return value.xlogy(rate) - rate - lgamma(value + 1)

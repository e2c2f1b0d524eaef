"""Smooth stand-ins for choices, which come closer to them as the `temperature` falls."""

from __future__ import annotations

import math
from collections.abc import Sequence

from webml import Tensor
from webml.distributions import constraints
from webml.distributions.categorical import Classes
from webml.distributions.composite import TransformedDistribution
from webml.distributions.discrete import Chance, Trials
from webml.distributions.transforms import ExpTransform, SigmoidTransform
from webml.distributions.utils import clamp_probs, probs_to_logits
from webml.nn.functional import logsigmoid


def _log(temperature: Tensor | float) -> Tensor | float:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(Trials):
    """The log-odds of a `RelaxedBernoulli`, which are not rounded to 0 or 1."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Chance = None,
        logits: Chance = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = self.probs.new_empty(self._extended_shape(sample_shape)).uniform_()
        odds = probs_to_logits(shares, True) + probs_to_logits(self.probs, True)
        return odds / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        gap = self.logits - value * self.temperature
        return logsigmoid(gap) + logsigmoid(-gap) + _log(self.temperature)


class ExpRelaxedCategorical(Classes):
    """The logarithm of a `RelaxedOneHotCategorical`, which is not rounded to 0 or 1."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = clamp_probs(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_())
        return ((self.logits - (-shares.log()).log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        scores = (self.logits - value * self.temperature).log_softmax(-1).sum(-1)
        count = self._num_events
        return scores + math.lgamma(count) + (count - 1) * _log(self.temperature)


class _Relaxed(TransformedDistribution):
    base_dist: LogitRelaxedBernoulli | ExpRelaxedCategorical
    has_rsample = True

    @property
    def temperature(self) -> Tensor | float:
        """How smooth the values are."""
        return self.base_dist.temperature

    @property
    def logits(self) -> Tensor:
        """The logits of the choice."""
        return self.base_dist.logits

    @property
    def probs(self) -> Tensor:
        """The probabilities of the choice."""
        return self.base_dist.probs


class RelaxedBernoulli(_Relaxed):
    """A number between 0 and 1 that stands in for a `Bernoulli`, and has an `rsample`."""

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Chance = None,
        logits: Chance = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """Shares that stand in for a `OneHotCategorical`, and have an `rsample`: the Gumbel softmax."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)

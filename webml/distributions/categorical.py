"""Distributions over classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import webml
from webml import Size, Tensor
from webml.distributions import constraints
from webml.distributions.discrete import Binomial
from webml.distributions.distribution import Distribution
from webml.distributions.utils import lazy_property, probs_to_logits
from webml.nn.functional import one_hot
from webml.ops.rare.gamma import lgamma


class Classes(Distribution):
    """A distribution with a chance for each class in the last dimension of `probs` or `logits`."""

    # They are normalized, so all that can be wrong with `probs` is a negative number or a NaN.
    arg_constraints: Any = {
        "probs": constraints.independent(constraints.nonnegative, 1),
        "logits": constraints.real_vector,
    }
    _has_vector_events = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or given.ndim == 0 or (probs is not None and logits is not None):
            raise ValueError(
                f"{type(self).__name__}: give either probs or logits, with a dimension of classes"
            )
        self._num_events = given.shape[-1]
        if probs is None:
            self.logits = given.log_softmax(-1)
        else:
            self.probs = probs / probs.sum(-1, keepdim=True)
        event = given.shape[-1:] if self._has_vector_events else ()
        super().__init__(given.shape[:-1], event, validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-probabilities."""
        return probs_to_logits(self.probs)

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return self.logits.softmax(-1)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return Size((*self.batch_shape, self._num_events))

    def _draw_classes(self, sample_shape: Sequence[int]) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._num_events)
        draws = rows.multinomial(math.prod(sample_shape), replacement=True)
        return draws.T.reshape((*sample_shape, *self.batch_shape))

    def _log_prob_of_classes(self, classes: Tensor) -> Tensor:
        classes, logits = webml.broadcast_tensors(classes.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, classes[..., :1]).squeeze(-1)

    def _entropy_of_classes(self) -> Tensor:
        finite = self.logits.clamp(min=webml.finfo(self.logits.dtype).min)
        return -(self.probs * finite).sum(-1)


class Categorical(Classes):
    """A choice among the last dimension, by `probs` or by `logits`. Either is normalized."""

    has_enumerate_support = True
    _has_vector_events = False
    _is_lenient = True

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, since classes are no amounts."""
        return self.probs.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw_classes(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_prob_of_classes(value)

    def entropy(self) -> Tensor:
        return self._entropy_of_classes()

    def _every_value(self) -> Tensor:
        return webml.arange(self._num_events, device=self.probs.device)


class OneHotCategorical(Classes):
    """As `Categorical`, but a value is a vector with a 1 for the chosen class."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return one_hot(self.probs.argmax(-1), self._num_events).to(self.probs.dtype)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return one_hot(self._draw_classes(sample_shape), self._num_events).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_prob_of_classes(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._entropy_of_classes()

    def _every_value(self) -> Tensor:
        return webml.eye(self._num_events, dtype=self.probs.dtype, device=self.probs.device)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """As `OneHotCategorical`, with an `rsample` whose gradient is that of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Classes):
    """How often each class is chosen in `total_count` choices."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one int for the batch")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self._draw_classes((self.total_count, *sample_shape)).movedim(0, -1)
        counts = chosen.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, chosen, webml.ones_like(chosen)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        orders = lgamma(value.sum(-1) + 1) - lgamma(value + 1).sum(-1)
        is_void = (value == 0) & (self.logits == -math.inf)
        return orders + (webml.where(is_void, 0, self.logits) * value).sum(-1)

    def entropy(self) -> Tensor:
        each_class = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each_class.enumerate_support(expand=False)
        repeats = (each_class.log_prob(counts).exp() * lgamma(counts + 1)).sum((0, -1))
        orders = math.lgamma(self.total_count + 1) - repeats
        return self.total_count * self._entropy_of_classes() - orders

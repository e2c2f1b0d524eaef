"""Distributions that are made of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.distributions import constraints
from webml.distributions.categorical import Categorical
from webml.distributions.distribution import Distribution
from webml.distributions.transforms import ComposeTransform, Transform, _with_events
from webml.distributions.utils import _sum_rightmost


class Independent(Distribution):
    """Takes the last dimensions of a batch as one event, so that `log_prob` sums over them."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(
                f"Independent: a batch of {tuple(batch)} has no {reinterpreted_batch_ndims} "
                "dimensions to reinterpret"
            )
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        kept = len(batch) - reinterpreted_batch_ndims
        event = (*batch[kept:], *base_distribution.event_shape)
        super().__init__(batch[:kept], event, validate_args)

    @property
    def support(self) -> Any:
        return self.base_dist.support and _with_events(
            self.base_dist.support, len(self.event_shape)
        )

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """The distribution of another one's values, after one transform or a list of them."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"{type(self).__name__}: expected transforms, got {transforms}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        given, events = base._extended_shape(), len(base.event_shape)
        if len(given) < whole.domain.event_dim:
            raise ValueError(
                f"{type(self).__name__}: the transforms need {whole.domain.event_dim} dimensions, "
                f"but the distribution has shape {tuple(given)}"
            )
        shape = whole.forward_shape(given)
        if (needed := whole.inverse_shape(shape)) != given:
            base = base.expand(needed[: len(needed) - events])
        if whole.domain.event_dim > events:
            base = Independent(base, whole.domain.event_dim - events)
        self.base_dist = base
        self.has_rsample = base.has_rsample
        events = len(base.event_shape) + whole.codomain.event_dim - whole.domain.event_dim
        super().__init__(shape[: len(shape) - events], shape[len(shape) - events :], validate_args)

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return _with_events(self.transforms[-1].codomain, len(self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with webml.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        events = len(self.event_shape)
        stretches = []
        for transform in reversed(self.transforms):
            source = transform.inv(value)
            stretch = transform.log_abs_det_jacobian(source, value)
            stretches.append(_sum_rightmost(stretch, events - transform.codomain.event_dim))
            events += transform.domain.event_dim - transform.codomain.event_dim
            value = source
        return self.base_dist.log_prob(value) - sum(stretches)

    def _oriented(self, share: Tensor) -> Tensor:
        """A falling transform swaps the share below a value with the share above it."""
        sign = ComposeTransform(self.transforms).sign
        return share if isinstance(sign, int) and sign == 1 else (share - 0.5) * sign + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))


class MixtureSameFamily(Distribution):
    """A mixture: a `Categorical` picks one along the last dimension of a batch of components."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical) or not isinstance(components, Distribution):
            raise ValueError("MixtureSameFamily: expected a Categorical and a distribution")
        batch, weights = components.batch_shape, mixture.param_shape
        pairs = zip(reversed(batch), reversed(weights), strict=False)
        if batch[-1:] != weights[-1:] or any(a != b and 1 not in (a, b) for a, b in pairs):
            shapes = f"weights of shape {tuple(weights)} do not fit components of {tuple(batch)}"
            raise ValueError(f"MixtureSameFamily: {shapes}")
        self.mixture_distribution, self.component_distribution = mixture, components
        # The dimension of the components, in a value that has one.
        self._dim = -1 - len(components.event_shape)
        super().__init__(batch[:-1], components.event_shape, validate_args)

    @property
    def support(self) -> Any:
        each = self.component_distribution.support
        return each and constraints._Rule(
            f"MixtureSameFamilyConstraint[{each}]",
            lambda x: each.check(x.unsqueeze(self._dim)).all(-1),
            each.event_dim,
            each.is_discrete,
        )

    def _average(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *[1] * len(self.event_shape)) * values).sum(
            self._dim
        )

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        gaps = self.component_distribution.mean - self.mean.unsqueeze(self._dim)
        return self._average(self.component_distribution.variance + gaps.square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        values = self.component_distribution.sample(sample_shape)
        places = chosen.reshape(*chosen.shape, *[1] * -self._dim)
        return values.take_along_dim(places, self._dim).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._dim)))

    def __repr__(self) -> str:
        parts = f"\n  {self.mixture_distribution},\n  {self.component_distribution}"
        return f"{type(self).__name__}({parts})"

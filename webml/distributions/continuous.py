"""Distributions over real numbers whose quantiles have a formula."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.distributions import constraints
from webml.distributions.composite import TransformedDistribution
from webml.distributions.distribution import Distribution
from webml.distributions.transforms import ExpTransform
from webml.distributions.utils import broadcast_all
from webml.ops.rare.sampling import cauchy_

LOG_ROOT_TAU = 0.5 * math.log(math.tau)
EULER = 0.5772156649015329


class _Scaled(Distribution):
    """A standard distribution, stretched by `scale` and moved by `loc`.

    A subclass describes the standard one: with these numbers, and the methods that start with `_`.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _mean = 0.0
    _deviation: float
    _entropy: float

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    def _fill(self, empty: Tensor) -> Tensor:
        raise NotImplementedError

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _icdf(self, share: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._mean if self._mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale if self._deviation == 1 else self.scale * self._deviation

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = self._fill(self.loc.new_empty(self._extended_shape(sample_shape)))
        return self.loc + self.scale * standard

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_density((value - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._cdf((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._icdf(value)

    def entropy(self) -> Tensor:
        return self._entropy + self.scale.log()


class Normal(_Scaled):
    """The normal distribution with mean `loc` and deviation `scale`."""

    _deviation = 1
    _entropy = 0.5 + LOG_ROOT_TAU
    _is_lenient = True

    def _fill(self, empty: Tensor) -> Tensor:
        return webml.randn_like(empty)

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * z.square() - LOG_ROOT_TAU

    def _cdf(self, z: Tensor) -> Tensor:
        return 0.5 * (1 + (z / math.sqrt(2)).erf())

    def _icdf(self, share: Tensor) -> Tensor:
        return math.sqrt(2) * (2 * share - 1).erfinv()


class Laplace(_Scaled):
    """The density `exp(-|x - loc| / scale) / (2 * scale)`."""

    _deviation = math.sqrt(2)
    _entropy = 1 + math.log(2)

    def _fill(self, empty: Tensor) -> Tensor:
        signed = empty.uniform_(webml.finfo(empty.dtype).eps - 1, 1)
        return -signed.sign() * (-signed.abs()).log1p()

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _cdf(self, z: Tensor) -> Tensor:
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def _icdf(self, share: Tensor) -> Tensor:
        signed = 2 * share - 1
        return -signed.sign() * (-signed.abs()).log1p()


class Cauchy(_Scaled):
    """The density `1 / (π * scale * (1 + ((x - loc) / scale)²))`, which has no mean."""

    _mean = math.nan
    _deviation = math.inf
    _entropy = math.log(4 * math.pi)

    def _fill(self, empty: Tensor) -> Tensor:
        return cauchy_(empty)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _icdf(self, share: Tensor) -> Tensor:
        return (math.pi * (share - 0.5)).tan()


class Gumbel(_Scaled):
    """The distribution of maxima, whose `cdf` is `exp(-exp((loc - x) / scale))`."""

    _mean = EULER
    _deviation = math.pi / math.sqrt(6)
    _entropy = 1 + EULER

    def _fill(self, empty: Tensor) -> Tensor:
        limits = webml.finfo(empty.dtype)
        return self._icdf(empty.uniform_() * (1 - limits.eps) + limits.tiny)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _icdf(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()


class HalfNormal(_Scaled):
    """The magnitude of a normal number with mean 0 and deviation `scale`."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    _mean = math.sqrt(2 / math.pi)
    _deviation = math.sqrt(1 - 2 / math.pi)
    _entropy = 0.5 + LOG_ROOT_TAU - math.log(2)

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(0, scale, validate_args)

    @property
    def mode(self) -> Tensor:
        return webml.zeros_like(self.scale)

    def _fill(self, empty: Tensor) -> Tensor:
        return empty.normal_().abs()

    def _log_density(self, z: Tensor) -> Tensor:
        return (math.log(2) - LOG_ROOT_TAU - 0.5 * z.square()).masked_fill(z < 0, -math.inf)

    def _cdf(self, z: Tensor) -> Tensor:
        return (z / math.sqrt(2)).erf()

    def _icdf(self, share: Tensor) -> Tensor:
        return math.sqrt(2) * share.erfinv()


class HalfCauchy(_Scaled):
    """The magnitude of a Cauchy number around 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    _mean = _deviation = math.inf
    _entropy = math.log(math.tau)

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(0, scale, validate_args)

    def _fill(self, empty: Tensor) -> Tensor:
        return cauchy_(empty).abs()

    def _log_density(self, z: Tensor) -> Tensor:
        return (math.log(2 / math.pi) - z.square().log1p()).masked_fill(z < 0, -math.inf)

    def _cdf(self, z: Tensor) -> Tensor:
        return z.atan() * (2 / math.pi)

    def _icdf(self, share: Tensor) -> Tensor:
        return (math.pi / 2 * share).tan()


class LogNormal(TransformedDistribution):
    """The exponential of a normal number with mean `loc` and deviation `scale`."""

    arg_constraints = Normal.arg_constraints
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        normal = Normal(loc, scale, validate_args=False)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class Uniform(Distribution):
    """Every number on [low, high) is as likely."""

    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)

    @property
    def arg_constraints(self) -> Any:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self.low.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return webml.where((self.low <= value) & (self.high > value), -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Distribution):
    """The time until an event that occurs at `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return webml.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.rate.log() - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

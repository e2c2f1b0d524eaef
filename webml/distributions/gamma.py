"""The gamma distribution, and those that are drawn from it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import webml
from webml import Tensor
from webml.distributions import constraints
from webml.distributions.distribution import Distribution
from webml.distributions.implicit import dirichlet, standard_gamma
from webml.distributions.utils import broadcast_all
from webml.nn.functional import one_hot
from webml.ops.rare.gamma import digamma, igamma, lgamma


class Gamma(Distribution):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        draws = standard_gamma(self.concentration.expand(shape)) / self.rate
        return draws.clamp(min=webml.finfo(draws.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = self.rate, webml.as_tensor(value, self.rate.dtype, self.rate.device)
        self._validate_sample(value)
        powers = self.concentration.xlogy(rate) + (self.concentration - 1).xlogy(value)
        return powers - rate * value - lgamma(self.concentration)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return igamma(self.concentration, self.rate * value)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + lgamma(shape) + (1 - shape) * digamma(shape)


class Chi2(Gamma):
    """The sum of `df` squares of standard normal numbers."""

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration


def log_beta(concentration: Tensor) -> Tensor:
    """Return the logarithm of the beta function of the last dimension."""
    return lgamma(concentration).sum(-1) - lgamma(concentration.sum(-1))


class Dirichlet(Distribution):
    """Shares that add up to 1, and are on average in proportion to `concentration`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: the concentration needs a dimension of shares")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        mode = excess / excess.sum(-1, keepdim=True)
        # If every corner is a peak, the first one stands for them.
        corner = one_hot(mode.argmax(-1), mode.shape[-1])
        return webml.where((self.concentration < 1).all(-1, keepdim=True), corner, mode)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (self.concentration - 1).xlogy(value).sum(-1) - log_beta(self.concentration)

    def _mean_logarithm(self) -> Tensor:
        return digamma(self.concentration) - digamma(self.concentration.sum(-1, keepdim=True))

    def entropy(self) -> Tensor:
        powers = ((self.concentration - 1) * self._mean_logarithm()).sum(-1)
        return log_beta(self.concentration) - powers


class Beta(Distribution):
    """A density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        both = broadcast_all(concentration1, concentration0)
        self.concentration1, self.concentration0 = both
        self._dirichlet = Dirichlet(webml.stack(both, -1), validate_args=False)
        super().__init__(both[0].shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._dirichlet.log_prob(webml.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, stretched by `scale` and moved by `loc`."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        is_infinite = self.df <= 2
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(is_infinite, 1)
        return finite.masked_fill(is_infinite, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        normal = self.df.new_empty(self._extended_shape(sample_shape)).normal_()
        squares = Chi2(self.df, validate_args=False).rsample(sample_shape)
        return self.loc + self.scale * normal * (squares / self.df).rsqrt()

    def _log_normalizer(self) -> Tensor:
        gammas = lgamma(self.df / 2) - lgamma((self.df + 1) / 2)
        return gammas + 0.5 * (math.pi * self.df).log() + self.scale.log()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        spread = ((value - self.loc) / self.scale).square() / self.df
        return -(self.df + 1) / 2 * spread.log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return power * (digamma(power) - digamma(self.df / 2)) + self._log_normalizer()

"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, TypeVar

import webml
from webml import Tensor
from webml.distributions.categorical import Categorical, Classes, OneHotCategorical
from webml.distributions.composite import Independent, TransformedDistribution
from webml.distributions.continuous import (
    EULER,
    Cauchy,
    Exponential,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    Laplace,
    Normal,
    Uniform,
)
from webml.distributions.discrete import Bernoulli, Binomial, Geometric, Poisson, Trials
from webml.distributions.distribution import Distribution
from webml.distributions.gamma import Beta, Dirichlet, Gamma, log_beta
from webml.distributions.multivariate_normal import MultivariateNormal
from webml.distributions.utils import _sum_rightmost
from webml.nn.functional import logsigmoid
from webml.ops.rare.gamma import digamma, lgamma

Formula = TypeVar("Formula", bound=Callable[..., Tensor])

_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """Return a decorator that makes a function the `kl_divergence` of two classes."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl: expected a subclass of Distribution, got {kind}")

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def _unsupported(p: Distribution, q: Distribution, reason: str = "") -> NotImplementedError:
    names = f"{type(p).__name__} and {type(q).__name__}"
    return NotImplementedError(f"kl_divergence is not supported between {names}{reason}")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return KL(p ‖ q), with the formula that is registered for their nearest classes."""
    for pair in product(type(p).__mro__, type(q).__mro__):
        if pair in _FORMULAS:
            return _FORMULAS[pair](p, q)
    raise _unsupported(p, q)


@register_kl(Normal, Normal)
@register_kl(HalfNormal, HalfNormal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return 0.5 * (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log())


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _from_normal(p: Distribution, q: Normal) -> Tensor:
    return 0.5 * p.variance / q.variance - q.log_prob(p.mean) - p.entropy()


@register_kl(Beta, Exponential)
@register_kl(Exponential, Exponential)
@register_kl(Gamma, Exponential)
def _from_exponential(p: Distribution, q: Exponential) -> Tensor:
    return -q.log_prob(p.mean) - p.entropy()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (gap + p.scale * (-gap / p.scale).exp()) / q.scale - (p.scale / q.scale).log() - 1


@register_kl(Normal, Laplace)
def _normal_from_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    mean_gap = p.scale * math.sqrt(2) * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))
    return mean_gap / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Cauchy, Cauchy)
@register_kl(HalfCauchy, HalfCauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    spread = (p.scale + q.scale).square() + (p.loc - q.loc).square()
    return (spread / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return gap + EULER * (ratio - 1) + (lgamma(ratio + 1) - gap).expm1() - ratio.log()


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return webml.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * digamma(a) + lgamma(b) - lgamma(a) - b * ratio.log() + a * (ratio - 1)


@register_kl(Exponential, Gamma)
def _exponential_from_gamma(p: Exponential, q: Gamma) -> Tensor:
    return _gammas(Gamma(1.0, p.rate, validate_args=False), q)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    powers = ((p.concentration - q.concentration) * p._mean_logarithm()).sum(-1)
    return powers + log_beta(q.concentration) - log_beta(p.concentration)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError("kl_divergence: the two MultivariateNormal differ in event_shape")
    return q._cross_entropy(p) - p.entropy()


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """Return `p * log(p / q)`, which is 0 where `p` is 0, and else infinite where `q` is."""
    return webml.where((q == 0) & (p != 0), math.inf, p * webml.where(p == 0, 0, log_ratio))


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _classes(p: Classes, q: Classes) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Trials, q: Trials) -> Tensor:
    success = _term(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return success + _term(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unsupported(p, q, " where the second has more trials")
    return webml.where(p.total_count > q.total_count, math.inf, p.total_count * _trials(p, q))


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate * (p.rate.log() - q.rate.log()) + q.rate - p.rate


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unsupported(p, q, " that reinterpret different dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unsupported(p, q, " that differ in their transforms or event_shape")
    return kl_divergence(p.base_dist, q.base_dist)

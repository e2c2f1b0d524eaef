"""Draws from the rarer distributions.

The GPU cannot try again until it succeeds. So a method that rejects candidates makes a fixed number
of them for each element, of which all fail less than once in a hundred million.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from webml.core.views import broadcast_shapes
from webml.ops.arithmetic import where
from webml.ops.base import Value
from webml.ops.generator import Generator, draw_key, draw_twister
from webml.ops.joining import cat
from webml.ops.maps import required
from webml.ops.random import keyed, laid_out, noise, require_floats, with_zero_gradient
from webml.ops.rare import sequential_draws
from webml.ops.rare.sequential_draws import LARGE_MEAN, Hat, binomial_hat, poisson_hat
from webml.ops.rows import widened
from webml.tensor import Tensor

_CANDIDATES = 16
# A count with a mean below `LARGE_MEAN` does not get this far.
_EVENTS = 40
# Candidates take memory, so only this many elements have them at once.
_PIECE = 1 << 17


def _units(model: Tensor, generator: Generator | None) -> Tensor:
    """Return uniform numbers between 0 and 1, without either."""
    if twister := draw_twister(model, generator):
        return laid_out(twister.units(model.numel()), model)
    return noise("uniform", draw_key(model, generator), model).clamp(min=2.0**-24)


def cauchy_(
    input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers from a Cauchy distribution, of which half lie within `median ± sigma`."""
    require_floats("cauchy_", input)
    if not sigma > 0:
        raise RuntimeError(f"cauchy_: sigma must be positive, but is {sigma}")
    return input.copy_(((_units(input, generator) - 0.5) * math.pi).tan() * sigma + median)


def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and including the first success, at probability `p`."""
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must lie between 0 and 1, but is {p}")
    return input.copy_((_units(input, generator).log() / math.log1p(-p)).ceil().clamp(min=1))


def log_normal_(
    input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this `mean` and `std`."""
    require_floats("log_normal_", input)
    if not std > 0:
        raise RuntimeError(f"log_normal_: std must be positive, but is {std}")
    if twister := draw_twister(input, generator):
        values = laid_out(twister.normal_pairs(input.numel()), input)
    else:
        values = keyed("log_normal_", "normal", input, generator)
    return input.copy_((values * std + mean).exp())


def _each(
    one: Callable[..., float],
    many: Callable[..., Tensor],
    generator: Generator | None,
    *parameters: Tensor,
) -> Tensor:
    """Draw for each element: with `one` from a twister, or else with `many` for whole columns."""
    model = parameters[0].detach().contiguous()
    columns = [widened(each.detach()).reshape(-1, 1) for each in parameters]
    if twister := draw_twister(model, generator):
        rows = cat(columns, 1).tolist()
        return laid_out(sequential_draws.draw_each(twister, one, rows), model)
    pieces = zip(*(column.split(_PIECE) for column in columns), strict=True)
    return cat([many(generator, *piece) for piece in pieces]).view(model.shape)


def _first_accepted(candidates: Tensor, is_accepted: Tensor, otherwise: Value) -> Tensor:
    place = is_accepted.int().argmax(1, keepdim=True)
    return where(is_accepted, candidates, otherwise).gather(1, place)


def _log_poisson(count: Tensor, mean: Tensor) -> Tensor:
    """Return a Poisson log-probability by Stirling's series, whose large terms cancel by hand."""
    above = count + 1
    series = (1 / 12 - (1 / 360 - 1 / 1260 / above.square()) / above.square()) / above
    excess = above - mean
    return excess - count * (excess / mean).log1p() - 0.5 * (math.tau * above).log() - series


def _large_counts(
    generator: Generator | None,
    hat: Hat[Tensor],
    log_weight: Callable[[Tensor], Tensor],
    top: Value,
) -> Tensor:
    model = hat.center.expand(-1, _CANDIDATES)
    place, ceiling = hat.at(_units(model, generator) - 0.5)
    counts = place.floor()
    possible = counts.clamp(min=0).clamp(max=top)
    is_under = (_units(model, generator) * ceiling).log() <= log_weight(possible)
    return _first_accepted(counts, is_under & (counts == possible), hat.center.floor())


def _waits(generator: Generator | None, column: Tensor) -> Tensor:
    return -_units(column.expand(-1, _EVENTS), generator).log()


def _poissons(generator: Generator | None, rate: Tensor) -> Tensor:
    few = (_waits(generator, rate).cumsum(1) < rate).sum(1, keepdim=True)
    mean = rate.clamp(min=LARGE_MEAN)
    many = _large_counts(generator, poisson_hat(mean), partial(_log_poisson, mean=mean), 1e38)
    return where(rate < LARGE_MEAN, few, many)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return counts of events that occur at the rates in `input`."""
    require_floats("poisson", input)
    rate = required(input, input >= 0, RuntimeError("poisson: a rate is negative or NaN"))
    counts = _each(sequential_draws.poisson, _poissons, generator, rate).to(input.dtype)
    return with_zero_gradient("poisson", counts, input)


def _binomials(generator: Generator | None, count: Tensor, chance: Tensor) -> Tensor:
    p = chance.minimum(1 - chance).clamp(min=1e-30)
    gaps = (_waits(generator, p) / -(-p).log1p()).ceil().clamp(min=1)
    few = (gaps.cumsum(1) <= count).sum(1, keepdim=True)
    trials = count.maximum(LARGE_MEAN / p)

    def log_weight(successes: Tensor) -> Tensor:
        failures = _log_poisson(trials - successes, trials * (1 - p))
        return _log_poisson(successes, trials * p) + failures

    peak = log_weight(((trials + 1) * p).floor())
    many = _large_counts(generator, binomial_hat(trials, p), lambda k: log_weight(k) - peak, trials)
    rarer = where(count * p < LARGE_MEAN, few, many)
    return where(chance > 0.5, count - rarer, rarer)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Return the number of successes in `count` trials, each at probability `prob`."""
    require_floats("binomial", count)
    require_floats("binomial", prob)
    shape = broadcast_shapes(count.shape, prob.shape)
    if shape is None:
        shapes = f"{tuple(count.shape)} and {tuple(prob.shape)}"
        raise RuntimeError(f"binomial: the shapes {shapes} cannot be broadcast together")
    error = RuntimeError("binomial: a count is negative, or a probability is not in [0, 1]")
    prob = required(prob.expand(shape), (count >= 0) & (prob >= 0) & (prob <= 1), error)
    draws = _each(sequential_draws.binomial, _binomials, generator, count.expand(shape), prob)
    return draws.to(count.dtype)


def _log_gammas(generator: Generator | None, shape: Tensor) -> Tensor:
    """Marsaglia and Tsang's method. It needs a shape of 1 or more, so a smaller one is raised."""
    is_small = shape < 1
    center = shape + is_small - 1 / 3
    normal = keyed("gamma", "normal", center.expand(-1, _CANDIDATES // 2), generator)
    step = normal * (9 * center).rsqrt()
    logarithm = 3 * step.clamp(min=-0.9999).log1p()
    limit = 0.5 * normal.square() + center * (logarithm - logarithm.expm1())
    is_accepted = (step > -1) & (_units(normal, generator).log() < limit)
    lowering = where(is_small, _units(shape, generator).log() / shape, 0)
    return _first_accepted(logarithm, is_accepted, 0) + center.log() + lowering


def log_standard_gamma(shape: Tensor) -> Tensor:
    """Return the logarithms of gamma numbers of rate 1. With a small shape, those would be 0."""
    return _each(sequential_draws.log_gamma, _log_gammas, None, shape)

"""Draws that take as many of a twister's words as they need, so that each waits for the last."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from webml.core.backend import Array
from webml.tensor import Tensor

if TYPE_CHECKING:
    from webml.ops.twister import Twister

Real = TypeVar("Real", float, Tensor)

# Below this mean, events are counted one by one.
LARGE_MEAN = 10


@dataclass
class Hat(Generic[Real]):
    """A curve above a distribution of counts, for Hörmann's method of transformed rejection."""

    center: Real
    width: Real
    tail: Real
    height: Real

    def at(self, offset: Real) -> tuple[Real, Real]:
        """Return the place that a uniform number in (-0.5, 0.5) picks, and the curve there."""
        margin = 0.5 - abs(offset)
        place = (2 * self.tail / margin + self.width) * offset + self.center
        return place, self.height / (self.tail / (margin * margin) + self.width)


def poisson_hat(mean: Real) -> Hat[Real]:
    """Return the hat over Poisson probabilities."""
    width = 0.931 + 2.53 * mean**0.5
    return Hat(mean + 0.43, width, 0.02483 * width - 0.059, 1.1239 + 1.1328 / (width - 3.4))


def binomial_hat(count: Real, p: Real) -> Hat[Real]:
    """Return the hat over binomial probabilities, as shares of the largest."""
    deviation = (count * p * (1 - p)) ** 0.5
    width = 1.15 + 2.53 * deviation
    tail = 0.0248 * width + 0.01 * p - 0.0873
    return Hat(count * p + 0.5, width, tail, (2.83 + 5.1 / width) * deviation)


class Draws:
    """A twister's stream in Python's own twister, which gives single words much sooner."""

    def __init__(self, twister: Twister) -> None:
        self._twister = twister
        words, position = twister.place()
        self._source = random.Random(0)
        self._source.setstate((3, (*words.tolist(), position), None))

    def hand_back(self) -> None:
        """Move the twister on past what was drawn."""
        *words, position = self._source.getstate()[1]
        self._twister.move_to(words, position)

    def unit(self) -> float:
        """As `Twister.units`."""
        word = self._source.getrandbits
        return ((word(32) & 2**21 - 1) << 32 | word(32)) * 2.0**-53

    def normal(self) -> float:
        """As `Twister.normal_pairs`."""
        spare, self._twister.spare = self._twister.spare, None
        if spare is not None:
            return spare
        angle, radius = math.tau * self.unit(), math.sqrt(-2 * math.log1p(-self.unit()))
        self._twister.spare = radius * math.sin(angle)
        return radius * math.cos(angle)


def draw_each(twister: Twister, draw: Callable[..., float], rows: Sequence[list[float]]) -> Array:
    """Return `draw(draws, *row)` for each row of parameters, in float64."""
    draws = Draws(twister)
    values = np.array([draw(draws, *row) for row in rows], np.float64)
    draws.hand_back()
    return values


def _large_count(
    draws: Draws, hat: Hat[float], log_weight: Callable[[float], float], top: float
) -> float:
    while True:
        place, ceiling = hat.at(draws.unit() - 0.5)
        count, level = math.floor(place), draws.unit() * ceiling
        if 0 <= count <= top and math.log(level) <= log_weight(count):
            return count


def poisson(draws: Draws, mean: float) -> float:
    """Draw one Poisson count."""
    if mean == math.inf:
        return mean
    if mean >= LARGE_MEAN:

        def log_weight(count: float) -> float:
            return count * math.log(mean) - mean - math.lgamma(count + 1)

        return _large_count(draws, poisson_hat(mean), log_weight, math.inf)
    count, product, limit = 0, 1.0, math.exp(-mean)
    while mean and (product := product * draws.unit()) > limit:
        count += 1
    return count


def binomial(draws: Draws, count: float, p: float) -> float:
    """Draw one number of successes."""
    if p > 0.5:
        return count - binomial(draws, count, 1 - p)
    if count * p >= LARGE_MEAN:

        def log_weight(k: float) -> float:
            return k * math.log(p / (1 - p)) - math.lgamma(k + 1) - math.lgamma(count - k + 1)

        peak = log_weight(math.floor((count + 1) * p))
        return _large_count(draws, binomial_hat(count, p), lambda k: log_weight(k) - peak, count)
    successes, trials = 0, 0
    while count * p:
        trials += math.ceil(math.log(draws.unit()) / math.log1p(-p))
        if trials > count:
            break
        successes += 1
    return successes


def log_gamma(draws: Draws, shape: float) -> float:
    """Draw the logarithm of one gamma number of rate 1, by Marsaglia and Tsang's method."""
    if not 0 < shape < math.inf:
        return -math.inf if shape == 0 else shape if shape > 0 else math.nan
    if shape < 1:
        return math.log1p(-draws.unit()) / shape + log_gamma(draws, shape + 1)
    center = shape - 1 / 3
    while True:
        normal = draws.normal()
        cube = (1 + normal / math.sqrt(9 * center)) ** 3
        if cube > 0:
            limit = normal**2 / 2 + center * (1 - cube + math.log(cube))
            if math.log1p(-draws.unit()) < limit:
                return math.log(center * cube)

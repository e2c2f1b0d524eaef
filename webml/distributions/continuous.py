"""Distributions over real numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.distributions.distribution import Distribution, broadcast_all

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Normal(Distribution):
    """The normal distribution with mean `loc` and deviation `scale`."""

    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require(self.loc, lambda loc: ~loc.isnan(), "loc cannot be NaN")
        self._require(self.scale, lambda scale: scale > 0, "scale must be positive")

    @property
    def mean(self) -> Tensor:
        """`loc`."""
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        """`scale`."""
        return self.scale

    @property
    def variance(self) -> Tensor:
        """The square of `scale`."""
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * webml.randn_like(
            self.loc.expand(self._extended_shape(sample_shape))
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * ((value - self.loc) / self.scale).square() - self.scale.log() - _LOG_ROOT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a draw below `value`."""
        return 0.5 * (1 + ((value - self.loc) / (self.scale * math.sqrt(2))).erf())

    def icdf(self, value: Tensor) -> Tensor:
        """Return the quantile: the inverse of `cdf`."""
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return 0.5 + _LOG_ROOT_TAU + self.scale.log()

    def _divergence_from(self, other: Any) -> Tensor:
        ratio = (self.scale / other.scale).square()
        shift = ((self.loc - other.loc) / other.scale).square()
        result: Tensor = 0.5 * (ratio + shift - 1 - ratio.log())
        return result

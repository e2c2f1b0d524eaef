"""Probability distributions to sample from and to differentiate through."""

from webml.distributions.continuous import Normal
from webml.distributions.discrete import Categorical
from webml.distributions.distribution import Distribution, kl_divergence

__all__ = ["Categorical", "Distribution", "Normal", "kl_divergence"]

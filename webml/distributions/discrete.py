"""Distributions over classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import webml
from webml import Tensor
from webml.distributions.distribution import Distribution


class Categorical(Distribution):
    """A choice among the last dimension, by `probs` or by `logits`. Either is normalized."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or given.ndim == 0 or (probs is not None and logits is not None):
            raise ValueError(
                "Categorical: give either probs or logits, with a dimension of classes"
            )
        super().__init__(given.shape[:-1], (), validate_args)
        self._classes = given.shape[-1]
        if probs is None:
            self.logits = given.log_softmax(-1)
            self._require(self.logits, lambda each: ~each.isnan(), "logits cannot be NaN")
        else:
            self.probs = probs / probs.sum(-1, keepdim=True)
            self._require(self.probs, lambda each: each >= 0, "probs must be at least 0")

    @cached_property
    def logits(self) -> Tensor:
        """The log-probabilities."""
        margin = webml.finfo(self.probs.dtype).eps
        return self.probs.clamp(margin, 1 - margin).log()

    @cached_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return self.logits.softmax(-1)

    @property
    def mode(self) -> Tensor:
        """The likeliest class."""
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._classes)
        draws = rows.multinomial(math.prod(sample_shape), replacement=True)
        return draws.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        classes, logits = webml.broadcast_tensors(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, classes[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        finite = self.logits.clamp(min=webml.finfo(self.logits.dtype).min)
        return -(self.probs * finite).sum(-1)

    def _divergence_from(self, other: Any) -> Tensor:
        gaps: Tensor = (self.logits - other.logits).masked_fill(self.probs == 0, 0)
        impossible = (other.probs == 0) & (self.probs != 0)
        return (self.probs * gaps).masked_fill(impossible, math.inf).sum(-1)

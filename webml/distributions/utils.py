"""What distributions share, under the names that PyTorch's subclasses of them import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import webml
from webml import Tensor

Result = TypeVar("Result")


def broadcast_all(*values: Tensor | float) -> Sequence[Tensor]:
    """Return tensors of one shape. Numbers take the dtype and device of the first tensor."""
    like = next((value for value in values if isinstance(value, Tensor)), webml.empty(()))
    tensors = (each if isinstance(each, Tensor) else like.new_full((), each) for each in values)
    return webml.broadcast_tensors(*tensors)


class lazy_property(cached_property[Result]):
    """A property that is computed once. It has a gradient even if `sample` asked for it first."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(webml.enable_grad()(function))


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities one rounding step away from 0 and 1."""
    margin = webml.finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Return log-probabilities, or with `is_binary` log-odds. They are always finite."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Return the softmax of the last dimension, or with `is_binary` the sigmoid."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def _standard_normal(shape: Sequence[int], dtype: Any, device: Any) -> Tensor:
    return webml.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value

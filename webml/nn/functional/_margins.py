"""Losses that ask the right classes, or the right neighbour, to win by a margin."""

from __future__ import annotations

from collections.abc import Callable

import webml
from webml import Tensor
from webml.nn.functional._activations import logsigmoid
from webml.nn.functional._distances import pairwise_distance
from webml.nn.functional._losses import _reduce
from webml.ops.maps import required


def _as_rows(op: str, input: Tensor) -> Tensor:
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"{op}: expected scores (N, C) or (C,), got {tuple(input.shape)}")
    return input if input.ndim == 2 else input.reshape(1, -1)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - x[target] + x[i]) ** p`, summed over the other classes and divided by C."""
    op = "multi_margin_loss"
    if p not in (1, 2) or (weight is not None and weight.ndim != 1):
        raise ValueError(f"{op}: p must be 1 or 2, and the weight must have one dimension")
    scores = _as_rows(op, input)
    batch, classes = scores.shape
    if (
        target.ndim > 1
        or target.numel() != batch
        or (weight is not None and len(weight) != classes)
    ):
        raise RuntimeError(f"{op}: expected {batch} targets, and {classes} weights if any")
    chosen = target.reshape(batch, 1)
    shortfalls = (margin - scores.gather(1, chosen) + scores).relu().pow(p)
    is_target = chosen == webml.arange(classes, device=input.device)
    losses = shortfalls.masked_fill(is_target, 0).mean(1)
    losses = losses if weight is None else losses * weight[chosen[:, 0]]
    return _reduce(losses.view(target.shape), size_average, reduce, reduction)


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, 1 - x[right] + x[wrong])`, summed over all such pairs and divided by C.

    Each row of `target` lists the right classes, up to its first -1.
    """
    op = "multilabel_margin_loss"
    scores = _as_rows(op, input)
    if target.ndim > 2 or _as_rows(op, target).shape != scores.shape:
        raise RuntimeError(f"{op}: the target must have the input's shape {tuple(input.shape)}")
    classes = scores.shape[1]
    error = RuntimeError(f"{op}: a target is neither -1 nor one of the {classes} classes")
    labels = required(target, (target >= -1) & (target < classes), error).reshape(scores.shape)
    is_listed = ((labels < 0).cumsum(1) == 0).unsqueeze(2)
    is_right = (labels.unsqueeze(2) == webml.arange(classes, device=input.device)) & is_listed
    shortfalls = (1 - scores.gather(1, labels.clamp(min=0)).unsqueeze(2) + scores[:, None]).relu()
    counted = shortfalls.masked_fill(~is_listed | is_right.any(1, keepdim=True), 0)
    losses = counted.sum((1, 2)) / classes
    return _reduce(losses.view(input.shape[:-1]), size_average, reduce, reduction)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes in the last dimension."""
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    losses = losses if weight is None else losses * weight
    return _reduce(losses.sum(input.ndim - 1) / input.size(-1), size_average, reduce, reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, for any distance d."""
    op = "triplet_margin_with_distance_loss"
    if margin <= 0:
        raise ValueError(f"{op}: the margin must be positive, got {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise RuntimeError(f"{op}: the three inputs must have equally many dimensions")
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return _reduce((margin + near - far).clamp(min=0), None, None, reduction)

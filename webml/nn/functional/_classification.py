"""Losses over classes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import webml
from webml import Tensor
from webml.core.dtype import NUMPY_INTEGER
from webml.nn.functional._losses import choose_reduction
from webml.ops import cross_entropy as fused
from webml.ops.autocast import is_autocast
from webml.ops.base import named, needs_grad
from webml.ops.matmul import linear
from webml.ops.rows import require_float, widened

_OF_LOGITS = "NllLossBackward0 LogSoftmaxBackward0"


def _rows(op: str, input: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """Return (C,) or (N, C, ...) as (samples, C), and the shape of the samples."""
    require_float(op, input)
    if input.ndim == 0:
        raise RuntimeError(f"{op}: the input needs a dimension of classes")
    if input.ndim == 2:
        return input, input.shape[:1]
    last = input.movedim(1, -1) if input.ndim > 2 else input
    return last.reshape(math.prod(last.shape[:-1]), last.shape[-1]), last.shape[:-1]


def _classes(op: str, target: Tensor, samples: tuple[int, ...]) -> Tensor:
    if target.dtype not in (webml.int64, webml.uint8, NUMPY_INTEGER):
        raise RuntimeError(f"{op}: class indices must be int64, not {target.dtype}; use .long()")
    if target.shape != samples and not (samples == () and target.shape == (1,)):
        error = ValueError if target.shape[:1] != samples[:1] else RuntimeError
        raise error(f"{op}: expected targets of shape {tuple(samples)}, got {tuple(target.shape)}")
    return target.long().flatten()


def _check_weight(op: str, weight: Tensor | None, rows: Tensor) -> None:
    if weight is not None and weight.shape != rows.shape[1:]:
        raise RuntimeError(f"{op}: expected {rows.shape[1]} weights, got {tuple(weight.shape)}")


def _shaped(loss: Tensor, input: Tensor, samples: tuple[int, ...], reduction: str) -> Tensor:
    loss = loss.view(samples) if reduction == "none" else loss
    return loss if is_autocast(input) else loss.to(input.dtype)


def _weighted(
    log_p: Tensor,
    targets: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    ignored = targets == ignore_index
    shares = (~ignored).to(log_p.dtype)
    if weight is not None:
        shares = shares * weight[targets.masked_fill(ignored, 0)]
    losses = fused.pick(log_p, targets, ignore_index) * shares
    if smoothing:
        spread = (log_p if weight is None else log_p * weight).mean(1).masked_fill(ignored, 0)
        losses = (1 - smoothing) * losses - smoothing * spread
    if reduction == "none":
        return losses
    return losses.sum() / shares.sum() if reduction == "mean" else losses.sum()


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-input[target]`, for log-probabilities (N, C, ...) and classes (N, ...)."""
    reduction = choose_reduction(size_average, reduce, reduction)
    rows, samples = _rows("nll_loss", input)
    _check_weight("nll_loss", weight, rows)
    targets = _classes("nll_loss", target, samples)
    loss = _weighted(widened(rows), targets, weight, ignore_index, reduction, 0)
    return named(_shaped(loss, input, samples, reduction), "NllLossBackward0", input)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`-log_softmax(input)[target]`, for logits (N, C, ...).

    The target holds classes (N, ...), or probabilities shaped like the input. The mean leaves out
    the targets that equal `ignore_index`, and with `weight` it is a weighted mean.
    """
    op = "cross_entropy"
    reduction = choose_reduction(size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{op}: label_smoothing must be in [0, 1], got {label_smoothing}")
    rows, samples = _rows(op, input)
    _check_weight(op, weight, rows)
    if target.is_floating_point() and target.shape == input.shape:
        if ignore_index >= 0:
            raise RuntimeError(f"{op}: ignore_index does not apply to probabilities")
        wanted = _rows(op, target)[0] * (1 - label_smoothing) + label_smoothing / rows.shape[1]
        wanted = wanted if weight is None else wanted * weight
        loss = -(widened(rows).log_softmax(1) * wanted).sum(1)
        if reduction != "none":
            loss = loss.mean() if reduction == "mean" else loss.sum()
    elif weight is None and not label_smoothing:
        loss = fused.cross_entropy(rows, _classes(op, target, samples), ignore_index, reduction)
        return named(_shaped(loss, input, samples, reduction), _OF_LOGITS, input)
    else:
        log_p, targets = widened(rows).log_softmax(1), _classes(op, target, samples)
        loss = _weighted(log_p, targets, weight, ignore_index, reduction, label_smoothing)
        if not label_smoothing:
            return named(_shaped(loss, input, samples, reduction), _OF_LOGITS, input)
    return _shaped(loss, input, samples, reduction)


@dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """How `linear_cross_entropy` splits its work.

    `batch_chunk_size` is the number of rows whose logits exist at once. By default those take up
    to about 200 MB.
    """

    batch_chunk_size: int | None = None

    def __post_init__(self) -> None:
        if self.batch_chunk_size is not None and self.batch_chunk_size < 1:
            raise ValueError(f"batch_chunk_size must be positive, got {self.batch_chunk_size}")


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, for input (N, features).

    A `linear_weight` of shape (classes, ..., features) gives logits of shape (N, classes, ...).

    It works through chunks of rows, so that a large vocabulary's logits never exist at once. Such a
    weight, class weights, smoothing, probabilities, and gradients of `reduction="none"` take the
    plain route.
    """
    op = "linear_cross_entropy"
    reduction = choose_reduction(None, None, reduction)
    ignore_index = -100 if ignore_index is None else ignore_index
    x, table, bias = input, linear_weight, linear_bias
    require_float(op, x)
    fits = table.ndim == 2 or (table.ndim > 2 and x.ndim == 2)
    if x.ndim not in (1, 2) or not fits or table.shape[-1] != x.shape[-1]:
        shapes = f"{tuple(x.shape)} and {tuple(table.shape)}"
        raise RuntimeError(f"{op}: expected (N, features) and (classes, features), got {shapes}")
    if bias is not None and bias.shape != table.shape[:-1]:
        shapes = f"{tuple(table.shape[:-1])}, got {tuple(bias.shape)}"
        raise RuntimeError(f"{op}: expected a bias of shape {shapes}")
    if (
        weight is not None
        or label_smoothing
        or target.is_floating_point()
        or (reduction == "none" and needs_grad(x, table, bias))
        or (x.ndim, table.ndim) != (2, 2)
        or 0 in x.shape + table.shape
    ):
        logits = linear(x, table.flatten(0, -2), None if bias is None else bias.flatten())
        logits = logits.unflatten(-1, table.shape[:-1])
        return cross_entropy(
            logits, target, weight, None, ignore_index, None, reduction, label_smoothing
        )
    require_float(op, table)
    targets = _classes(op, target, x.shape[:1])
    chunk = options.batch_chunk_size if options else None
    loss = fused.linear_cross_entropy(x, table, bias, targets, ignore_index, reduction, chunk)
    return _shaped(loss, input, targets.shape, reduction)

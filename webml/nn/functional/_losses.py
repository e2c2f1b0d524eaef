"""Losses that compare a prediction with a target, element by element or row by row."""

from __future__ import annotations

import math
import warnings
from typing import Any

import webml
from webml import Tensor
from webml.autograd import Function
from webml.nn.functional._activations import logsigmoid
from webml.nn.functional._distances import cosine_similarity, pairwise_distance
from webml.ops.autocast import is_autocast
from webml.ops.base import named
from webml.ops.maps import required
from webml.ops.unary import real


def choose_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Return the reduction, which PyTorch's two older arguments override."""
    if size_average is None and reduce is None:
        if reduction not in ("none", "mean", "sum"):
            raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
        return reduction
    if reduce is False:
        return "none"
    return "sum" if size_average is False else "mean"


def _reduce(losses: Tensor, size_average: bool | None, reduce: bool | None, name: str) -> Tensor:
    name = choose_reduction(size_average, reduce, name)
    if is_autocast(losses):
        losses = losses.float()
    if name == "none":
        return losses
    return losses.mean() if name == "mean" else losses.sum()


def _difference(input: Tensor, target: Tensor) -> Tensor:
    if input.shape != target.shape:
        warnings.warn(
            f"the target's shape {tuple(target.shape)} is not the input's {tuple(input.shape)}; "
            "they are broadcast, which is rarely what is meant",
            stacklevel=3,
        )
    return input - target


def _require_same_shape(name: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        shapes = f"{tuple(input.shape)} and {tuple(target.shape)}"
        raise ValueError(f"{name}: the input and the target must have one shape, got {shapes}")


def _weigh(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """Reduce losses, so that a mean is the weighted mean."""
    if weight is None:
        return _reduce(losses, None, None, reduction)
    if reduction == "mean":
        return (losses * weight).sum() / weight.sum()
    return _reduce(losses * weight, None, None, reduction)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`(input - target)²`."""
    losses = _difference(input, target).square()
    if losses.is_complex():
        raise NotImplementedError("mse_loss: complex numbers are not supported")
    loss = _weigh(losses, weight, choose_reduction(size_average, reduce, reduction))
    return named(loss, "MseLossBackward0", input, target) if weight is None else loss


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`|input - target|`."""
    losses = _difference(input, target).abs()
    return _weigh(losses, weight, choose_reduction(size_average, reduce, reduction))


def _huber(difference: Tensor, delta: float) -> Tensor:
    distance = difference.abs()
    return webml.where(distance < delta, 0.5 * difference.square(), delta * (distance - delta / 2))


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The Huber loss divided by `beta`, so that its slope far from the target is one."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    difference = _difference(input, target)
    losses = _huber(difference, beta) / beta if beta else difference.abs()
    loss = _reduce(losses, size_average, reduce, reduction)
    return named(loss, "SmoothL1LossBackward0", input, target)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to an error of `delta`, and linear beyond."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    losses = _huber(_difference(input, target), delta)
    loss = _reduce(losses if weight is None else losses * weight, None, None, reduction)
    return named(loss, "HuberLossBackward0", input, target)


class _BinaryCrossEntropy(Function):
    """Keeps the loss and its gradient finite at probabilities of exactly 0 and 1."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, target: Tensor) -> Tensor:
        ctx.save_for_backward(input, target)
        log_yes, log_no = input.log().clamp(min=-100), (-input).log1p().clamp(min=-100)
        is_valid = (input >= 0) & (input <= 1) & (target >= 0) & (target <= 1)
        error = RuntimeError(
            "binary_cross_entropy: the input and the target must lie in [0, 1]; "
            "for logits, use binary_cross_entropy_with_logits"
        )
        return required((target - 1) * log_no - target * log_yes, is_valid, error)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        input, target = ctx.saved_tensors
        slope = (input - target) / (input * (1 - input)).clamp(min=1e-12)
        if not ctx.needs_input_grad[1]:
            return gradient * slope, None
        return gradient * slope, gradient * ((-input).log1p() - input.log())


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-(target * log(input) + (1 - target) * log(1 - input))`, for probabilities."""
    _require_same_shape("binary_cross_entropy", input, target)
    losses = _BinaryCrossEntropy.apply(input, target)
    loss = _reduce(losses if weight is None else losses * weight, size_average, reduce, reduction)
    return named(loss, "BinaryCrossEntropyBackward0", input, target)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The binary cross-entropy of `sigmoid(input)`, exact for large inputs too."""
    _require_same_shape("binary_cross_entropy_with_logits", input, target)
    log_yes = logsigmoid(input)
    if pos_weight is not None:
        log_yes = log_yes * ((pos_weight - 1) * target + 1)
    losses = (1 - target) * input - log_yes
    loss = _reduce(losses if weight is None else losses * weight, size_average, reduce, reduction)
    return named(loss, "BinaryCrossEntropyWithLogitsBackward0", input, target)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, where `input` holds log-probabilities.

    `reduction="batchmean"` gives the divergence itself: the sum over the batch size.
    """
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (target.masked_fill(target == 0, 1).log() - input)
    if reduction == "batchmean" and size_average is reduce is None:
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return _reduce(losses, size_average, reduce, reduction)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of counts. `full` adds Stirling's term for `log(target!)`."""
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = target.clamp(min=1)
        stirling = count * count.log() - count + 0.5 * (2 * math.pi * count).log()
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return _reduce(losses, size_average, reduce, reduction)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood under a normal distribution of mean `input`, variance `var`."""
    variance = var if isinstance(var, Tensor) else webml.full_like(input, var)
    if variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    # The floor changes the value only: the gradient passes through it.
    error = ValueError("gaussian_nll_loss: the variance must not be negative")
    floored = required(variance.detach().clamp(min=eps), ~(variance < 0), error)
    variance = floored + (variance - variance.detach())
    losses = 0.5 * (variance.log() + (input - target).square() / variance)
    return _reduce(losses + 0.5 * math.log(2 * math.pi) if full else losses, None, None, reduction)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of ±1."""
    return _reduce(-logsigmoid(target * input), size_average, reduce, reduction)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, for targets of ±1."""
    losses = (-target * (input1 - input2) + float(margin)).clamp(min=0)
    return _reduce(losses, size_average, reduce, reduction)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    apart = webml.where(target != 1, (margin - input).clamp(min=0), 0)
    return _reduce(apart + webml.where(target != -1, input, 0), size_average, reduce, reduction)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1."""
    cosine = cosine_similarity(real(input1), real(input2), dim=-1, eps=1e-6)
    apart = webml.where(target == -1, (cosine - margin).clamp(min=0), 0)
    return _reduce(apart + webml.where(target == 1, 1 - cosine, 0), size_average, reduce, reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, with d the p-norm distance."""
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    losses = (margin + pairwise_distance(anchor, positive, p, eps) - far).clamp(min=0)
    return _reduce(losses, size_average, reduce, reduction)

"""Batch and group normalization, whose weight and bias belong to the channels of (N, C, ...)."""

from __future__ import annotations

import math

from webml.autograd.grad_mode import enabled, no_grad
from webml.core.dtype import DType, float32
from webml.core.instructions import CHANNEL_NORM, CHANNEL_NORM_BACKWARD
from webml.ops.base import (
    Gradients,
    Needs,
    emit,
    named,
    needs_grad,
    new,
    recomposed,
    record,
    written,
)
from webml.ops.conversion import channels_last, contiguous_format
from webml.ops.normalization import affine, check_shapes, layer_norm, moments, result_dtype
from webml.ops.optimizer import commit_
from webml.ops.rows import require_float, seen_as, widened
from webml.tensor import Tensor

Statistics = tuple[Tensor, Tensor]


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of (N, C, ...).

    With `training` it uses the batch's statistics, and moves the running ones, if there are any,
    towards them by `momentum`. Otherwise it uses the running statistics.
    """
    require_float("batch_norm", input)
    shape = input._layout.shape
    if len(shape) < 2:
        raise RuntimeError(f"batch_norm: expected (N, C, ...), got shape {shape}")
    vectors = {"running_mean": running_mean, "running_var": running_var}
    check_shapes("batch_norm", shape[1:2], weight=weight, bias=bias, **vectors)
    running = None if running_mean is None or running_var is None else (running_mean, running_var)
    if running is None and not (training and running_mean is running_var):
        raise RuntimeError("batch_norm: running_mean and running_var are both needed")
    count = shape[0] * math.prod(shape[2:])
    if training and count == 1:
        raise ValueError(f"Expected more than 1 value per channel when training, got shape {shape}")

    is_composed = input.is_cpu or 0 in shape
    # The kernel takes the momentum as a number.
    if is_composed or (training and isinstance(momentum, Tensor)):
        given = None if training else running
        if not count:
            # An empty batch's own statistics are NaN, which would reach the weight's gradient.
            given = (input.new_zeros(shape[1]), input.new_ones(shape[1]))
        normalize = composed_batch_norm if is_composed else _fused
        y, mean, variance = normalize(input, given, weight, bias, eps)
        if training and running is not None and count:
            _track(running, (mean, variance * (count / (count - 1))), momentum)
    else:
        y = _fused(input, running, weight, bias, eps, float(momentum) if training else None)[0]
    return named(y, "NativeBatchNormBackward0", input, weight, bias)


def _track(running: Statistics, newest: Statistics, momentum: float | Tensor) -> None:
    with no_grad():
        for average, value in zip(running, newest, strict=True):
            commit_(average, average * (1 - momentum) + value * momentum)


def composed_batch_norm(
    x: Tensor, given: Statistics | None, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return what the kernels do, from plain ops: the result, and the mean and variance used."""
    channel = (x.shape[1], *[1] * (x.ndim - 2))
    if given is None:
        mean, centered, variance = moments(widened(x), (0, *range(2, x.ndim)))
    else:
        mean, variance = (widened(each.detach()).reshape(channel) for each in given)
        centered = x - mean
    scale = (variance + eps).rsqrt()
    if weight is not None:
        scale = scale * weight.reshape(channel)
    y = affine(centered, scale, None if bias is None else bias.reshape(channel))
    order = channels_last if x.is_contiguous(channels_last) else contiguous_format
    return y.to(x.dtype).contiguous(order), mean.flatten(), variance.flatten()


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each group of channels of each sample in (N, C, ...)."""
    require_float("group_norm", input)
    shape = input._layout.shape
    if len(shape) < 2 or num_groups < 1 or shape[1] % num_groups:
        raise RuntimeError(f"group_norm: shape {shape} has no {num_groups} groups")
    check_shapes("group_norm", shape[1:2], weight=weight, bias=bias)
    if input.is_cpu or 0 in shape:
        y = composed_group_norm(input, num_groups, weight, bias, eps)
    else:
        y = _fused(input, None, weight, bias, eps, None, num_groups, result_dtype(input))[0]
    return named(y, "NativeGroupNormBackward0", input, weight, bias)


def composed_group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Return what the kernels do, from plain ops."""
    size = math.prod(x.shape[1:]) // groups
    y = layer_norm(x.reshape(len(x), groups, size), (size,), eps=eps).view(x.shape)
    channel = (-1, *[1] * (x.ndim - 2))
    weight, bias = (None if each is None else each.reshape(channel) for each in (weight, bias))
    return affine(y, weight, bias).to(y.dtype)


def _planes(tensor: Tensor) -> Tensor:
    batch, channels, *rest = tensor._layout.shape
    return seen_as(tensor, (batch, channels, math.prod(rest)))


def _fused(
    input: Tensor,
    given: Statistics | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    momentum: float | None = None,
    groups: int = 0,
    dtype: DType | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `composed_batch_norm`. With a momentum, the given statistics are moved, and not used."""
    batch, channels = input._layout.shape[:2]
    y = new(input, None, dtype)
    inputs = (_planes(input), weight, float(eps), bias, *(given or (None, None)), momentum)
    if given is None or momentum is not None:
        size = (batch * groups or channels,)
        mean, variance = new(input, size, float32), new(input, size, float32)
        emit(CHANNEL_NORM, (groups,), inputs, (_planes(y), mean, variance, *(given or ())))
        written(*given or ())
        options = (groups, True)
    else:
        # The running statistics may move before the backward pass.
        keeps = needs_grad(input, weight, bias)
        mean, variance = (each.detach().clone() for each in given) if keeps else given
        emit(CHANNEL_NORM, (groups,), inputs, (_planes(y),))
        options = (groups, False)
    saved = (input, weight, mean, variance, float(eps), options)
    record("group_norm" if groups else "batch_norm", y, (input, weight, bias), _backward, *saved)
    return y, mean, variance


def _backward(
    needs: Needs,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    eps: float,
    options: tuple[int, bool],
) -> Gradients:
    if enabled.get():
        groups, was_measured = options
        given = None if was_measured else (mean, variance)

        def normalized(x: Tensor, weight: Tensor | None) -> Tensor:
            if groups:
                return composed_group_norm(x, groups, weight, None, eps)
            return composed_batch_norm(x, given, weight, None, eps)[0]

        others = (0, *range(2, x.ndim))
        dbias = gradient.sum(others, dtype=float32) if needs[2] else None
        return *recomposed(needs, gradient, normalized, x, weight), dbias
    channels = x._layout.shape[1:2]
    dweight, dbias = new(x, channels, float32), new(x, channels, float32)
    dx = new(x) if needs[0] else None
    inputs = (_planes(x), weight, eps, mean, variance, _planes(gradient))
    outputs = (dweight, dbias) if dx is None else (dweight, dbias, _planes(dx))
    emit(CHANNEL_NORM_BACKWARD, options, inputs, outputs)
    return dx, dweight, dbias

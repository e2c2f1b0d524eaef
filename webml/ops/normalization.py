"""Layer and batch normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence

from webml.autograd.grad_mode import enabled, no_grad
from webml.core import instructions
from webml.core.dtype import float32
from webml.core.layout import Shape
from webml.ops.autocast import autocast_widens
from webml.ops.base import Gradients, Needs, emit, named, new, recomposed, record
from webml.ops.conversion import channels_last, contiguous_format
from webml.ops.optimizer import commit_
from webml.ops.rows import require_float, row_shape, seen_as, widened
from webml.tensor import Tensor


def _check_shapes(op: str, shape: Shape, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            dtype, found = tensor._layout[:2]
            if found != shape or not dtype.is_floating_point:
                raise RuntimeError(f"{op}: {name} must be {shape} floats, not {found} of {dtype}")


def _moments(x: Tensor, dims: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, x less the mean, and the biased variance."""
    mean = x.mean(dims, keepdim=True)
    centered = x - mean
    return mean, centered, (centered * centered).mean(dims, keepdim=True)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Return `(x - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions."""
    require_float("layer_norm", input)
    shape, trailing = input._layout.shape, tuple(normalized_shape)
    if not trailing or shape[-len(trailing) :] != trailing:
        raise RuntimeError(f"layer_norm: the input's shape {shape} does not end in {trailing}")
    _check_shapes("layer_norm", trailing, weight=weight, bias=bias)
    dtype = input._layout.dtype
    if dtype.is_widened and autocast_widens(input):
        dtype = float32
    if input.is_cpu or 0 in shape:
        y = composed_layer_norm(input, len(trailing), weight, bias, eps).to(dtype).contiguous()
        return named(y, "NativeLayerNormBackward0", input, weight, bias)

    rows = row_shape(shape, len(trailing))
    x, scale, shift = seen_as(input, rows), weight, bias
    if len(trailing) > 1:
        scale, shift = (
            None if each is None else seen_as(each, rows[1:]) for each in (scale, shift)
        )
    y = new(input, shape, dtype)
    statistics = new(input, (rows[0], 2), float32)
    emit(instructions.LAYER_NORM, (), (x, scale, shift, float(eps)), (seen_as(y, rows), statistics))
    saved = (input, weight, statistics, trailing, eps)
    record("layer_norm", y, (input, weight, bias), _layer_norm_backward, *saved)
    return y


def composed_layer_norm(
    x: Tensor, trailing: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Return what the kernel does, from plain ops."""
    _, centered, variance = _moments(widened(x), tuple(range(-trailing, 0)))
    return _affine(centered * (variance + eps).rsqrt(), weight, bias)


def _layer_norm_backward(
    needs: Needs,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    stats: Tensor,
    trailing: Shape,
    eps: float,
) -> Gradients:
    if enabled.get():

        def normalized(x: Tensor, weight: Tensor | None) -> Tensor:
            return composed_layer_norm(x, len(trailing), weight, None, eps)

        return *recomposed(needs, gradient, normalized, x, weight), gradient
    rows = row_shape(x._layout.shape, len(trailing))
    x, dy = seen_as(x, rows), seen_as(gradient, rows)
    if weight is not None and len(trailing) > 1:
        weight = seen_as(weight, rows[1:])
    dx = dweight = dbias = None
    if needs[1] or needs[2]:
        dweight, dbias = new(x, trailing, float32), new(x, trailing, float32)
        outputs = (seen_as(dweight, rows[1:]), seen_as(dbias, rows[1:]))
        emit(instructions.LAYER_NORM_PARAMETERS_BACKWARD, (), (x, stats, dy), outputs)
    if needs[0]:
        dx = new(x, gradient._layout.shape)
        emit(instructions.LAYER_NORM_BACKWARD, (), (x, weight, stats, dy), (seen_as(dx, rows),))
    return dx, dweight, dbias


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
    _check_shapes("batch_norm", shape[1:2], weight=weight, bias=bias, **vectors)
    running = None if running_mean is None or running_var is None else (running_mean, running_var)
    if running is None and not (training and running_mean is running_var):
        raise RuntimeError("batch_norm: running_mean and running_var are both needed")
    count = shape[0] * math.prod(shape[2:])
    if training and count == 1:
        raise ValueError(f"Expected more than 1 value per channel when training, got shape {shape}")

    normalize = composed_batch_norm if input.is_cpu or 0 in shape else _fused_batch_norm
    given = None if training else running
    if not count:
        # An empty batch's own statistics are NaN, which would reach the weight's gradient.
        given = (input.new_zeros(shape[1]), input.new_ones(shape[1]))
    y, mean, variance = normalize(input, given, weight, bias, eps)
    if training and running is not None and count:
        with no_grad():
            for average, newest in zip(
                running, (mean, variance * (count / (count - 1))), strict=True
            ):
                commit_(average, average * (1 - momentum) + newest * momentum)
    return named(y, "NativeBatchNormBackward0", input, weight, bias)


Statistics = tuple[Tensor, Tensor]


def composed_batch_norm(
    x: Tensor, given: Statistics | None, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return what the kernels do, from plain ops: the result, and the mean and variance used."""
    channel = (x.shape[1], *[1] * (x.ndim - 2))
    if given is None:
        mean, centered, variance = _moments(widened(x), (0, *range(2, x.ndim)))
    else:
        mean, variance = (widened(each.detach()).reshape(channel) for each in given)
        centered = x - mean
    scale = (variance + eps).rsqrt()
    if weight is not None:
        scale = scale * weight.reshape(channel)
    y = _affine(centered, scale, None if bias is None else bias.reshape(channel))
    order = channels_last if x.is_contiguous(channels_last) else contiguous_format
    return y.to(x.dtype).contiguous(order), mean.flatten(), variance.flatten()


def _fused_batch_norm(
    input: Tensor, given: Statistics | None, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    batch, channels, *rest = input._layout.shape
    x = seen_as(input, (batch, channels, math.prod(rest)))
    if given is None:
        mean, variance = new(x, (channels,), float32), new(x, (channels,), float32)
        emit(instructions.BATCH_NORM_STATISTICS, (), (x,), (mean, variance))
    else:
        # The running mean may move before the backward pass.
        mean, variance = given[0].detach().clone(), widened(given[1].detach())
    inverse = (variance + eps).rsqrt()
    y = new(input)
    emit(
        instructions.BATCH_NORM,
        (),
        (x, mean, inverse, weight, bias),
        (seen_as(y, x._layout.shape),),
    )
    saved = (input, mean, inverse, weight, given is None, eps)
    record("batch_norm", y, (input, weight, bias), _batch_norm_backward, *saved)
    return y, mean, variance


def _batch_norm_backward(
    needs: Needs,
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    from_batch: bool,
    eps: float,
) -> Gradients:
    shape = (*x._layout.shape[:2], math.prod(x._layout.shape[2:]))
    if enabled.get():

        def normalized(x: Tensor, weight: Tensor | None) -> Tensor:
            if from_batch:
                return composed_batch_norm(x, None, weight, None, eps)[0]
            return composed_batch_norm(x, (mean, inverse**-2), weight, None, 0)[0]

        sums = gradient.reshape(shape).sum((0, 2), dtype=float32) if needs[2] else None
        return *recomposed(needs, gradient, normalized, x, weight), sums
    x, dy = seen_as(x, shape), seen_as(gradient, shape)
    dx = dweight = dbias = None
    if from_batch or needs[1] or needs[2]:
        dweight, dbias = new(mean, dtype=float32), new(mean, dtype=float32)
        inputs = (x, mean, inverse, dy)
        emit(instructions.BATCH_NORM_PARAMETERS_BACKWARD, (), inputs, (dweight, dbias))
    if needs[0] and from_batch:
        dx = new(x, gradient._layout.shape)
        operands = (x, mean, inverse, weight, dweight, dbias, dy)
        emit(instructions.BATCH_NORM_BACKWARD, (), operands, (seen_as(dx, shape),))
    elif needs[0]:
        scale = inverse if weight is None else inverse * weight
        dx = seen_as(dy * scale.unsqueeze(1), gradient._layout.shape)
    return dx, dweight, dbias

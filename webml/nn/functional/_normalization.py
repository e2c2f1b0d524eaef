"""Normalizations that are built on layer and batch normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence

import webml
from webml import Tensor
from webml.ops.base import named
from webml.ops.normalization import batch_norm, layer_norm
from webml.ops.rows import require_float, widened


def _per_channel(op: str, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Scale and shift each channel of (N, C, ...)."""
    if any(each is not None and each.shape != x.shape[1:2] for each in (weight, bias)):
        raise RuntimeError(f"{op}: the weight and bias must have {x.shape[1]} elements each")
    channel = (-1, *[1] * (x.ndim - 2))
    result = x if weight is None else x * weight.reshape(channel)
    return (result if bias is None else result + bias.reshape(channel)).to(x.dtype)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each group of channels of each sample in (N, C, ...)."""
    if input.ndim < 2 or num_groups < 1 or input.shape[1] % num_groups:
        raise RuntimeError(f"group_norm: shape {tuple(input.shape)} has no {num_groups} groups")
    size = math.prod(input.shape[1:]) // num_groups
    groups = layer_norm(input.reshape(len(input), num_groups, size), (size,), eps=eps)
    result = _per_channel("group_norm", groups.view(input.shape), weight, bias)
    return named(result, "NativeGroupNormBackward0", input, weight, bias)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of each sample in (N, C, ...)."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, 0.0, eps)
    if math.prod(input.shape[2:]) == 1:
        shape = tuple(input.shape)
        raise ValueError(f"Expected more than 1 spatial element when training, got shape {shape}")
    if running_mean is not None and running_var is not None:
        with webml.no_grad():
            planes = input.flatten(2)
            running_mean.lerp_(planes.mean((0, 2)), momentum)
            running_var.lerp_(planes.var(2).mean(0), momentum)
    return _per_channel("instance_norm", layer_norm(input, input.shape[2:], eps=eps), weight, bias)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Return `x / sqrt(mean(x²) + eps) * weight` over the last dimensions."""
    require_float("rms_norm", input)
    trailing = tuple(normalized_shape)
    if input.shape[-len(trailing) :] != trailing or (
        weight is not None and weight.shape != trailing
    ):
        raise RuntimeError(f"rms_norm: the input's shape and the weight's must end in {trailing}")
    x = widened(input)
    power = x.square().mean(tuple(range(-len(trailing), 0)), keepdim=True)
    x = x * (power + (webml.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return (x if weight is None else x * weight).to(input.dtype)

"""Instance normalization, which is built on group and batch normalization."""

from __future__ import annotations

import math

import webml
from webml import Tensor
from webml.ops.channel_norms import batch_norm, group_norm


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
    return group_norm(input, max(input.shape[1], 1), weight, bias, eps)

"""Rotary positions: each pair of a head's features is turned by an angle that grows with time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import webml
from webml import Tensor, nn

_SCALINGS = {
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


def check_scaling(scaling: Mapping[str, Any]) -> None:
    """Raise ValueError unless `frequencies` can follow a `rope_scaling` of config.json."""
    kind = scaling.get("rope_type")
    if kind not in _SCALINGS:
        raise ValueError(
            f"the rope_type {kind!r} is not supported; there are default, {', '.join(_SCALINGS)}"
        )
    for name in _SCALINGS[kind]:
        if not isinstance(value := scaling.get(name), int | float) or not 0 < value < math.inf:
            raise ValueError(f"the rope_type {kind!r} needs a positive {name}, got {value!r}")
    if kind == "llama3" and scaling["high_freq_factor"] <= scaling["low_freq_factor"]:
        raise ValueError("high_freq_factor must be above low_freq_factor")


def frequencies(width: int, theta: float, scaling: Mapping[str, Any] | None) -> NDArray[Any]:
    """Return the angle for each step in time, for each of the `width / 2` pairs of a head."""
    plain = theta ** -(np.arange(0, width, 2) / width)
    if scaling is None:
        return plain
    kept: Any = 0.0
    if scaling["rope_type"] == "llama3":
        # Pairs that went round often within the first context keep their pace.
        turns = scaling["original_max_position_embeddings"] * plain / (2 * math.pi)
        kept = np.interp(turns, (scaling["low_freq_factor"], scaling["high_freq_factor"]), (0, 1))
    scaled: NDArray[Any] = plain * (kept + (1 - kept) / scaling["factor"])
    return scaled


class Rotations(nn.Module):
    """Gives the matrices for `rotate`, which turn the first `turned` of `heads` heads.

    The others, which are the values, are turned by an angle of zero. So one kernel serves a joined
    projection, and can also write its keys and values to a cache.
    """

    rate_bits: Tensor
    is_cosine: Tensor

    def __init__(self, rates: NDArray[Any], turned: int, heads: int, device: Any) -> None:
        super().__init__()
        signed = np.zeros((heads, 2, 2, len(rates)), np.float32)
        signed[:turned] = np.array([[1, 1], [-1, 1]])[..., None] * rates
        # As integers, they stay exact when the model is converted to half precision.
        bits = webml.tensor(signed.view(np.int32), device=device)
        self.register_buffer("rate_bits", bits, persistent=False)
        diagonal = webml.tensor([[[True], [False]], [[False], [True]]], device=device)
        self.register_buffer("is_cosine", diagonal, persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        """Return float32 matrices of shape (time, heads, 2, 2, head width / 2)."""
        angles = positions.view(-1, 1, 1, 1, 1) * self.rate_bits.view(webml.float32)
        return webml.where(self.is_cosine, angles.cos(), angles.sin())


def rotate(heads: Tensor, rotations: Tensor) -> Tensor:
    """Turn (batch, time, heads, width), in which a pair has one feature in each half of a head."""
    rotated: Tensor = _Rotate.apply(heads, rotations)
    return rotated


def _multiply(heads: Tensor, rotations: Tensor) -> Tensor:
    first, second = heads.unflatten(-1, (2, 1, -1)).unbind(-3)
    turned = first * rotations[:, :, 0] + second * rotations[:, :, 1]
    return turned.to(heads.dtype).flatten(-2)


class _Rotate(webml.autograd.Function):
    """Its gradient is the opposite rotation: one kernel, where autograd would take several."""

    @staticmethod
    def forward(context: Any, heads: Tensor, rotations: Tensor) -> Tensor:
        context.save_for_backward(rotations)
        return _multiply(heads, rotations)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _multiply(gradient, context.saved_tensors[0].transpose(2, 3)), None

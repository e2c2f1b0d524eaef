"""Layers that normalize each sample by its own statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from webml import Tensor
from webml.nn import functional as F
from webml.nn import init
from webml.nn.modules.module import Module
from webml.nn.parameter import Parameter, empty_parameter


class _Affine(Module):
    """A normalization that ends with an optional scale and shift."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self, shape: tuple[int, ...], weight: bool, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        for name, wanted in (("weight", weight), ("bias", weight and bias)):
            self.register_parameter(name, empty_parameter(shape, device, dtype) if wanted else None)
        _Affine.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Make the scale one and the shift zero."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (int(shape),)


class LayerNorm(_Affine):
    """`y = (x - mean) / sqrt(variance + eps) * weight + bias`, over the last dimensions."""

    _shown = ("*normalized_shape", "eps", "elementwise_affine", "bias")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(_as_shape(normalized_shape), elementwise_affine, bias, device, dtype)
        self.normalized_shape = _as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """`y = x / sqrt(mean(x²) + eps) * weight`, over the last dimensions."""

    _shown = ("*normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(_as_shape(normalized_shape), elementwise_affine, False, device, dtype)
        self.normalized_shape = _as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """Normalizes each group of channels of each sample in (N, C, ...)."""

    _shown = ("*num_groups", "*num_channels", "eps", "affine", "bias")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: cannot split {num_channels} channels by {num_groups}")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

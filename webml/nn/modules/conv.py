"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from webml import Tensor
from webml.nn import functional as F
from webml.nn.functional._convolution import Sizes, per_dimension, resolve_padding
from webml.nn.modules.linear import reset_uniformly
from webml.nn.modules.module import Module
from webml.nn.parameter import Parameter, empty_parameter

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    weight: Parameter
    bias: Parameter | None
    transposed = False
    # Pickles of version 0.1 lack it.
    output_padding: tuple[int, ...] = ()
    _rank: int
    _shown = (
        *("*in_channels", "*out_channels", "kernel_size", "stride", "padding=0", "dilation=1"),
        *("output_padding=0", "groups=1", "bias=True", "padding_mode=zeros"),
    )

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} input and {out_channels} output channels "
                f"do not divide into {groups} groups"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = per_dimension(kernel_size, self._rank)
        self.stride = per_dimension(stride, self._rank)
        self.padding: Any = padding
        if not isinstance(padding, str):
            self.padding = per_dimension(padding, self._rank)
        self.dilation = per_dimension(dilation, self._rank)
        self.groups = groups
        self.output_padding = (0,) * len(self.kernel_size)
        self.padding_mode = padding_mode
        channels = (out_channels, in_channels // groups)
        if self.transposed:
            channels = (in_channels, out_channels // groups)
        self.weight = empty_parameter((*channels, *self.kernel_size), device, dtype)
        self.register_parameter(
            "bias", empty_parameter((out_channels,), device, dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new initial values."""
        reset_uniformly(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            before, after = resolve_padding(padding, self.kernel_size, self.stride, self.dilation)
            sides = [side for pair in zip(before[::-1], after[::-1], strict=True) for side in pair]
            input, padding = F.pad(input, sides, self.padding_mode), 0
        convolve = F.conv2d if self._rank == 2 else F.conv1d if self._rank == 1 else F.conv3d
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_ConvNd):
    """A convolution over (N, C, L) or (C, L). The weight is (out, in / groups, kernel)."""

    _rank = 1

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv2d(_ConvNd):
    """A convolution over (N, C, H, W) or (C, H, W). The weight is (out, in / groups, kH, kW).

    `padding` may also be `"same"` or `"valid"`.
    """

    _rank = 2

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ValueError(f"a transposed convolution pads with zeros, got {padding_mode!r}")
        sizes = (in_channels, out_channels, kernel_size, stride, padding, dilation)
        super().__init__(*sizes, groups, bias, padding_mode, device, dtype)
        self.output_padding = per_dimension(output_padding, self._rank)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        extras = []
        for axis in range(-self._rank, 0):
            reach = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            least = (input.shape[axis] - 1) * self.stride[axis] - 2 * self.padding[axis] + reach
            most = least + self.stride[axis] - 1
            if not least <= output_size[axis] <= most:
                raise ValueError(f"output size {output_size[axis]} is not in [{least}, {most}]")
            extras.append(output_size[axis] - least)
        return tuple(extras)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self._padding_for(input, output_size) if output_size else self.output_padding
        convolve = getattr(F, f"conv_transpose{self._rank}d")
        options = (self.stride, self.padding, extra, self.groups, self.dilation)
        result: Tensor = convolve(input, self.weight, self.bias, *options)
        return result


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, which upsamples. The weight is (in, out / groups, kernel)."""

    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, which upsamples. The weight is (in, out / groups, kH, kW)."""

    _rank = 2


class Unfold(Module):
    """Copies each window of (N, C, H, W) into a column of (N, C * kH * kW, windows)."""

    _shown = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """Adds columns back into an image: the transpose of `Unfold`."""

    _shown = ("output_size", "kernel_size", "dilation", "padding", "stride")

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.dilation, self.padding, self.stride)
        return F.fold(input, self.output_size, *window)

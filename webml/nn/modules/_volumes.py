"""Layers for volumes (N, C, D, H, W)."""

from __future__ import annotations

from typing import Any

from webml import Tensor
from webml.nn import functional as F
from webml.nn.functional._convolution import Sizes
from webml.nn.modules.batchnorm import _InstanceNorm
from webml.nn.modules.conv import _ConvNd, _ConvTransposeNd
from webml.nn.modules.dropout import _Dropout
from webml.nn.modules.pooling import _AdaptiveMaxPool, _AdaptivePool, _AvgPool, _MaxPool
from webml.nn.modules.reshaping import _ConstantPad, _Pad


class Conv3d(_ConvNd):
    """A convolution over (N, C, D, H, W). The weight is (out, in / groups, kD, kH, kW)."""

    _rank = 3

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`, which upsamples. The weight is (in, out / groups, kD, kH, kW)."""

    _rank = 3


class MaxPool3d(_MaxPool):
    """The largest value of each window of (N, C, D, H, W)."""

    def forward(self, input: Tensor) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return F.max_pool3d(input, *window, self.ceil_mode, self.return_indices)


class AvgPool3d(_AvgPool):
    """The mean of each window of (N, C, D, H, W)."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return F.avg_pool3d(input, *window, self.count_include_pad, self.divisor_override)


class AdaptiveAvgPool3d(_AdaptivePool):
    """Averages (N, C, D, H, W) to the sizes `output_size`. None keeps a size."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(input, self.output_size)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Takes maxima of (N, C, D, H, W), to the sizes `output_size`."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class InstanceNorm3d(_InstanceNorm):
    """Normalizes each channel of each sample in (N, C, D, H, W) or (C, D, H, W)."""

    _ranks = (4, 5)


class Dropout3d(_Dropout):
    """Dropout of whole channels of (N, C, D, H, W) or (C, D, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


class ZeroPad3d(_Pad):
    """Pads (left, right, top, bottom, front, back) with zeros."""

    _rank = 3


class ConstantPad3d(_ConstantPad):
    """Pads (left, right, top, bottom, front, back) with `value`."""

    _rank = 3


class ReflectionPad3d(_Pad):
    """Pads (left, right, top, bottom, front, back) with a mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad3d(_Pad):
    """Pads (left, right, top, bottom, front, back) by repeating the edge."""

    _rank, _mode = 3, "replicate"

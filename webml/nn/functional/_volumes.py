"""Convolution and pooling of volumes (N, C, D, H, W), which also work without a batch.

Each treats the planes with the op for images. For the depth, a volume is an image (D, H * W).
"""

from __future__ import annotations

from typing import Any

from webml import Tensor
from webml.nn.functional._convolution import (
    Sizes,
    as_images,
    conv2d,
    conv_transpose2d,
    per_dimension,
    place_windows,
    resolve_padding,
)
from webml.nn.functional._pooling import (
    _target_sizes,
    adaptive_average,
    adaptive_max_pool2d,
    avg_pool2d,
    max_pool2d,
)
from webml.ops import windows as patches
from webml.ops.rows import widened
from webml.ops.windows import Pair, Windows


def _as_volumes(op: str, input: Tensor, takes_integers: bool = False) -> Tensor:
    as_images(op, input, 3, takes_integers)
    return input if input.ndim == 5 else input.unsqueeze(0)


def _shaped_like(input: Tensor, volumes: Tensor) -> Tensor:
    return volumes if input.ndim == 5 else volumes.squeeze(0)


def _split(sizes: Sizes, neutral: int) -> tuple[Pair, Pair]:
    """Return three sizes as those for the image (D, H * W), and those for a plane."""
    depth, *plane = per_dimension(sizes, 3)
    return (depth, neutral), tuple(plane)


def _check_weight(op: str, volumes: Tensor, weight: Tensor, groups: int) -> None:
    shape = tuple(weight.shape)
    if len(shape) != 5 or 0 in shape or groups < 1 or shape[0] % groups:
        raise RuntimeError(f"{op}: a weight of shape {shape} does not fit {groups} group(s)")
    channels = shape[0] if "transpose" in op else shape[1] * groups
    if volumes.shape[1] != channels:
        raise RuntimeError(
            f"{op}: a weight of shape {shape} in {groups} group(s) needs {channels} input "
            f"channels, but the input has {volumes.shape[1]}"
        )


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters (out, C / groups, kD, kH, kW) through volumes (N, C, D, H, W)."""
    volumes = _as_volumes("conv3d", input)
    _check_weight("conv3d", volumes, weight, groups)
    steps, gaps = _split(stride, 1), _split(dilation, 1)
    margins = (padding, padding) if isinstance(padding, str) else _split(padding, 0)
    kernel, image = (weight.shape[2], 1), volumes.flatten(3)
    sides = resolve_padding(margins[0], kernel, steps[0], gaps[0])
    windows = place_windows("conv3d", tuple(image.shape[2:]), kernel, steps[0], sides, gaps[0])
    # The planes that one result sees become the channels of one image.
    slabs = patches.unfold(image, windows).flatten(1, 3).transpose(1, 2).flatten(0, 1)
    slabs = slabs.unflatten(2, volumes.shape[3:])
    planes = conv2d(slabs, weight.flatten(1, 2), bias, steps[1], margins[1], gaps[1], groups)
    result = planes.unflatten(0, (len(volumes), windows.count[0])).transpose(1, 2)
    return _shaped_like(input, result.contiguous())


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Apply the transpose of `conv3d`, with filters (C, out / groups, kD, kH, kW)."""
    op = "conv_transpose3d"
    volumes = _as_volumes(op, input)
    _check_weight(op, volumes, weight, groups)
    batch, _, depth = volumes.shape[:3]
    channels, taps = weight.shape[1] * groups, weight.shape[2]
    if bias is not None and bias.shape != (channels,):
        raise RuntimeError(f"{op}: the bias must have shape {(channels,)}, not {tuple(bias.shape)}")
    steps, gaps = _split(stride, 1), _split(dilation, 1)
    trim, extra = _split(padding, 0), _split(output_padding, 0)
    windows = Windows(steps[0], trim[0], gaps[0], (taps, 1), (), ())
    size = windows.span(0, depth) - 2 * trim[0][0] + extra[0][0]
    if min(*steps[0], *gaps[0], size) < 1 or min(*trim[0], *extra[0]) < 0:
        raise RuntimeError(f"{op}: stride {stride}, padding {padding} and dilation give no result")
    if extra[0][0] >= max(steps[0][0], gaps[0][0]):
        raise RuntimeError(f"{op}: output_padding must be less than the stride or the dilation")

    options = (steps[1], trim[1], extra[1], groups, gaps[1])
    planes = volumes.transpose(1, 2).flatten(0, 1)
    slabs = conv_transpose2d(planes, weight.flatten(1, 2), None, *options)
    area = slabs.shape[2] * slabs.shape[3]
    columns = slabs.reshape(batch, depth, channels, taps, 1, area).movedim(1, 4)
    image = patches.fold(columns, windows._replace(image=(size, area), count=(depth, area)))
    if bias is not None:
        image = (image + bias.reshape(-1, 1, 1)).to(image.dtype)
    return _shaped_like(input, image.unflatten(3, slabs.shape[2:]))


def _windows(
    kernel_size: Sizes, stride: Sizes | None, padding: Sizes
) -> list[tuple[Pair, Pair, Pair]]:
    """Return the kernel, stride and padding for the depth, and those for a plane."""
    steps = kernel_size if stride in (None, (), []) else stride or 0
    return list(zip(_split(kernel_size, 1), _split(steps, 1), _split(padding, 0), strict=True))


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window of (N, C, D, H, W)."""
    volumes = _as_volumes("avg_pool3d", input)
    deep, flat = _windows(kernel_size, stride, padding)
    edges = (ceil_mode, count_include_pad)
    planes = avg_pool2d(widened(volumes).flatten(1, 2), *flat, *edges, divisor_override)
    image = planes.flatten(2).unflatten(1, volumes.shape[1:3])
    means = avg_pool2d(image, *deep, *edges, divisor_override and 1)
    return _shaped_like(input, means.unflatten(3, planes.shape[2:]).to(input.dtype))


def _maxima(input: Tensor, volumes: Tensor, pools: list[Any], return_indices: bool) -> Any:
    """Pool the planes and then the depth. `pools` has a function for each, the depth's first."""
    first = pools[1](volumes.flatten(1, 2))
    planes = first[0] if return_indices else first
    second = pools[0](planes.flatten(2).unflatten(1, volumes.shape[1:3]))
    if not return_indices:
        return _shaped_like(input, second.unflatten(3, planes.shape[2:]))
    maxima, places = second
    in_plane = first[1].unflatten(1, volumes.shape[1:3]).flatten(2).gather(2, places.flatten(2))
    indices = places // maxima.shape[3] * volumes.shape[3:].numel() + in_plane.view_as(places)
    return tuple(
        _shaped_like(input, each.unflatten(3, planes.shape[2:])) for each in (maxima, indices)
    )


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of (N, C, D, H, W), and if asked its flat index."""
    volumes = _as_volumes("max_pool3d", input, takes_integers=True)
    pools = [
        lambda x, window=(*window, gaps, ceil_mode, return_indices): max_pool2d(x, *window)
        for window, gaps in zip(
            _windows(kernel_size, stride, padding), _split(dilation, 1), strict=True
        )
    ]
    return _maxima(input, volumes, pools, return_indices)


def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """Average (N, C, D, H, W) to the depth, height and width `output_size`. None keeps a size."""
    return adaptive_average(input, _target_sizes("adaptive_avg_pool3d", input, output_size, 3))


def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Take maxima of (N, C, D, H, W), to the sizes `output_size`. None keeps a size."""
    op = "adaptive_max_pool3d"
    depth, *plane = _target_sizes(op, input, output_size, 3)
    pools = [
        lambda x, sizes=sizes: adaptive_max_pool2d(x, sizes, return_indices)
        for sizes in ((depth, None), plane)
    ]
    return _maxima(input, _as_volumes(op, input), pools, return_indices)

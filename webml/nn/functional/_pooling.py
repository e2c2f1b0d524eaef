"""Averages and maxima of windows. Each function also takes an input without a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml.nn.functional._convolution import Sizes, as_images, place_windows, planar, shaped_like
from webml.ops.base import named
from webml.ops.pooling import window_maxima, window_means
from webml.ops.windows import Windows


def _windows(
    op: str,
    images: Tensor,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Windows:
    kernel, sides = planar(kernel_size, rank, 1), planar(padding, rank, 0)
    if any(side > size // 2 for side, size in zip(sides, kernel, strict=True)):
        raise RuntimeError(f"{op}: padding {padding} is over half of the kernel {kernel_size}")
    steps = kernel if stride in (None, (), []) else planar(stride or 0, rank, 1)
    gaps = planar(dilation, rank, 1)
    return place_windows(
        op, tuple(images.shape[2:]), kernel, steps, (sides, sides), gaps, ceil_mode
    )


def _starts(windows: Windows, axis: int, device: Any) -> Tensor:
    """Return each window's first pixel along an axis, shaped to broadcast over the grid."""
    starts = webml.arange(windows.count[axis], device=device) * windows.stride[axis]
    return (starts - windows.padding[axis]).view((1, -1) if axis else (-1, 1))


def _max_pool(rank: int, input: Tensor, window: Sequence[Any], return_indices: bool) -> Any:
    op = f"max_pool{rank}d"
    images = as_images(op, input, rank, takes_integers=True)
    windows = _windows(op, images, rank, *window)
    maxima, places = window_maxima(images, windows, return_indices)
    if places is None or not return_indices:
        return shaped_like(input, maxima, rank)
    rows, columns = (
        (_starts(windows, axis, input.device) + taps * windows.dilation[axis]).clamp(min=0)
        for axis, taps in enumerate((places // windows.kernel[1], places % windows.kernel[1]))
    )
    indices = rows * windows.image[1] + columns
    return shaped_like(input, maxima, rank), shaped_like(input, indices, rank)


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of (N, C, L), and if asked its index."""
    return _max_pool(1, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of (N, C, H, W), and if asked its index in the plane."""
    return _max_pool(2, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def _covered(windows: Windows, axis: int, with_padding: bool, device: Any) -> Tensor:
    """Return how many pixels of each window count, along an axis."""
    margin = windows.padding[axis] if with_padding else 0
    starts = _starts(windows, axis, device)
    ends = (starts + windows.kernel[axis]).clamp(max=windows.image[axis] + margin)
    return ends - starts.clamp(min=-margin)


def _avg_pool(
    rank: int, input: Tensor, window: Sequence[Any], with_padding: bool, override: int | None
) -> Tensor:
    op = f"avg_pool{rank}d"
    images = as_images(op, input, rank)
    windows = _windows(op, images, rank, *window)
    if override == 0:
        raise RuntimeError(f"{op}: divisor_override cannot be zero")
    divisor: Tensor | int = override or windows.kernel[0] * windows.kernel[1]
    ceil_mode = window[-1]
    if override is None and (ceil_mode or (max(windows.padding) and not with_padding)):
        rows, columns = (_covered(windows, axis, with_padding, input.device) for axis in (0, 1))
        divisor = rows * columns
    means = window_means(images, windows, divisor)
    return shaped_like(input, named(means, "AvgPool2DBackward0", images), rank)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return the mean of each window of (N, C, L)."""
    return _avg_pool(
        1, input, (kernel_size, stride, padding, 1, ceil_mode), count_include_pad, None
    )


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window of (N, C, H, W)."""
    window = (kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool(2, input, window, count_include_pad, divisor_override)


def _target_sizes(op: str, input: Tensor, output_size: Any, rank: int) -> tuple[int, ...]:
    as_images(op, input, rank)
    wanted = output_size if isinstance(output_size, Sequence) else (output_size,) * rank
    if len(wanted) != rank or any(size is not None and size < 1 for size in wanted):
        raise RuntimeError(f"{op}: expected {rank} positive output size(s), got {output_size}")
    return tuple(size or old for size, old in zip(wanted, input.shape[-rank:], strict=True))


def _bins(input: Tensor, dim: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Split a dimension, counted from the end, into `count` bins that may overlap.

    Return the values with that dimension as (count, widest), and each bin's start and size.
    A narrower bin repeats its last value.
    """
    length = input.shape[dim]
    starts = np.arange(count) * length // count
    sizes = -(-np.arange(1, count + 1) * length // count) - starts
    if length % count:
        taps = starts[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        input = input.index_select(dim, webml.tensor(taps.ravel(), device=input.device))
    shape = (count, *[1] * (-1 - dim))
    first, size = (
        webml.tensor(each.reshape(shape), device=input.device) for each in (starts, sizes)
    )
    return input.unflatten(dim, (count, -1)), first, size


def adaptive_average(input: Tensor, sizes: Sequence[int]) -> Tensor:
    """Average the last dimensions down, or up, to `sizes`."""
    dims = range(-len(sizes), 0)
    if max(sizes) == 1:
        return input.mean(tuple(dims), keepdim=True)
    for dim in dims:
        is_even = input.shape[dim] % sizes[dim] == 0
        values, _, widths = _bins(input, dim, sizes[dim])
        if not is_even:
            taps = webml.arange(values.shape[dim], device=input.device).view(-1, *[1] * (-1 - dim))
            values = values.masked_fill(taps >= widths.unsqueeze(1), 0)
        input = values.sum(dim) / widths
    return input


def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """Average (N, C, L) to the length `output_size`."""
    return adaptive_average(input, _target_sizes("adaptive_avg_pool1d", input, output_size, 1))


def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Average (N, C, H, W) to the height and width `output_size`. None keeps a size."""
    return adaptive_average(input, _target_sizes("adaptive_avg_pool2d", input, output_size, 2))


def _adaptive_max(rank: int, input: Tensor, output_size: Any, return_indices: bool) -> Any:
    sizes = _target_sizes(f"adaptive_max_pool{rank}d", input, output_size, rank)
    values, starts, _ = _bins(input, -1, sizes[-1])
    maxima, places = values.max(-1)
    indices = places + starts
    if rank == 2:
        values, starts, _ = _bins(maxima, -2, sizes[0])
        maxima, places = values.max(-2)
        rows = places + starts
        indices = rows * input.shape[-1] + indices.gather(-2, rows)
    return (maxima, indices) if return_indices else maxima


def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Take maxima of (N, C, L), to the length `output_size`."""
    return _adaptive_max(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Take maxima of (N, C, H, W), to the height and width `output_size`. None keeps a size."""
    return _adaptive_max(2, input, output_size, return_indices)

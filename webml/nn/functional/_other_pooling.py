"""The rarer kinds of pooling, and the inverse of taking maxima."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.nn.functional._convolution import Sizes, as_images, per_dimension
from webml.nn.functional._pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from webml.nn.functional._volumes import avg_pool3d, max_pool3d
from webml.ops.padding import pad
from webml.ops.rows import widened

Ratios = float | Sequence[float]


def _unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:
    op = f"max_unpool{rank}d"
    as_images(op, input, rank)
    if indices.shape != input.shape:
        shapes = f"{tuple(input.shape)}, not {tuple(indices.shape)}"
        raise RuntimeError(f"{op}: the indices must have the input's shape {shapes}")
    kernel, steps, sides = (
        per_dimension(each, rank) for each in (kernel_size, stride or kernel_size, padding)
    )
    axes = range(-rank, 0)
    sizes = [(input.shape[a] - 1) * steps[a] + kernel[a] - 2 * sides[a] for a in axes]
    if output_size is not None:
        is_listed = len(output_size) in (rank, rank + 2)
        if not is_listed or any(abs(output_size[a] - sizes[a]) >= steps[a] for a in axes):
            raise ValueError(f"{op}: output_size {output_size} is not within a stride of {sizes}")
        sizes = list(output_size[-rank:])
    result = input.new_zeros(*input.shape[:-rank], math.prod(sizes))
    return result.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, sizes)


def _lp_pool(
    rank: int, input: Tensor, p: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    if p == 0:
        raise ValueError(f"lp_pool{rank}d: norm_type cannot be zero")
    if math.isinf(p):
        largest: Any = (max_pool1d, max_pool2d, max_pool3d)[rank - 1]
        sign = math.copysign(1, p)
        peaks: Tensor = largest(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        return sign * peaks
    mean: Any = (avg_pool1d, avg_pool2d, avg_pool3d)[rank - 1]
    means: Tensor = mean(widened(input).pow(p), kernel_size, stride, ceil_mode=ceil_mode)
    sums = means * math.prod(per_dimension(kernel_size, rank))
    # A root has no slope at zero.
    roots = (
        sums.masked_fill(sums == 0, 1).pow(1 / p).masked_fill(sums == 0, 0 if p > 0 else math.inf)
    )
    return roots.to(input.dtype)


def _fractional(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None,
    output_ratio: Ratios | None,
    return_indices: bool,
    samples: Tensor | None,
) -> Any:
    op = f"fractional_max_pool{rank}d"
    as_images(op, input, rank)
    planes = input if input.ndim == rank + 2 else input.unsqueeze(0)
    lengths = planes.shape[2:]
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{op}: give either output_size or output_ratio")
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
        output_size = [int(old * ratio) for old, ratio in zip(lengths, ratios, strict=True)]
    sizes, kernel = per_dimension(output_size, rank), per_dimension(kernel_size, rank)
    if not all(1 <= sizes[a] <= lengths[a] - kernel[a] + 1 for a in range(rank)):
        raise RuntimeError(f"{op}: {sizes} windows of {kernel} do not fit into {tuple(lengths)}")
    if samples is None:
        samples = webml.rand(*planes.shape[:2], rank, dtype=input.dtype, device=input.device)
    if samples.shape[1:] != (planes.shape[1], rank) or len(samples) < len(planes):
        raise RuntimeError(f"{op}: _random_samples must have shape {(*planes.shape[:2], rank)}")
    # PyTorch draws for the width first in an image, and last in a volume.
    draws = (
        widened(samples.detach()[: len(planes)]).unsqueeze(2).unbind(3)[:: -1 if rank == 2 else 1]
    )

    # The flat index of each tap of each window, as (N, C, windows, taps).
    taps = webml.zeros(*planes.shape[:2], 1, 1, dtype=webml.int64, device=input.device)
    for length, size, width, draw in zip(lengths, sizes, kernel, draws, strict=True):
        places = webml.arange(size, device=input.device)
        step = (length - width) / max(size - 1, 1)
        starts = ((places + draw) * step).long() - (draw * step).long()
        starts = starts.masked_fill(places == size - 1, length - width)
        along = starts.unsqueeze(3) + webml.arange(width, device=input.device)
        taps = taps[:, :, :, None, :, None] * length + along[:, :, None, :, None, :]
        taps = taps.flatten(4).flatten(2, 3)
    maxima, winners = planes.flatten(2).gather(2, taps.flatten(2)).view_as(taps).max(3)
    shape = (*input.shape[:-rank], *sizes)
    if not return_indices:
        return maxima.view(shape)
    return maxima.view(shape), taps.gather(3, winners.unsqueeze(3)).view(shape)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where m is the mean square of `size` nearby channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: expected (N, C, ...), got {tuple(input.shape)}")
    if not input.numel():
        return input
    squares = pad(widened(input).square().flatten(2), (0, 0, size // 2, (size - 1) // 2))
    means = avg_pool2d(squares, (size, 1), 1).view_as(input)
    return (input / (k + alpha * means).pow(beta)).to(input.dtype)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the maxima of `max_pool1d` back at their indices, among zeros."""
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the maxima of `max_pool2d` back at their indices, among zeros."""
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the maxima of `max_pool3d` back at their indices, among zeros."""
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Return `sum(x ** p) ** (1 / p)` for each window of (N, C, L)."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Return `sum(x ** p) ** (1 / p)` for each window of (N, C, H, W)."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Return `sum(x ** p) ** (1 / p)` for each window of (N, C, D, H, W)."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Take maxima of (N, C, H, W), in windows whose steps vary at random."""
    options = (kernel_size, output_size, output_ratio, return_indices, _random_samples)
    return _fractional(2, input, *options)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Take maxima of (N, C, D, H, W), in windows whose steps vary at random."""
    options = (kernel_size, output_size, output_ratio, return_indices, _random_samples)
    return _fractional(3, input, *options)

"""Convolutions, and the patches that they are made from."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache

from webml import Tensor
from webml.core.dtype import INTEGER
from webml.ops import convolution
from webml.ops import windows as patches
from webml.ops.autocast import autocast_dtype
from webml.ops.base import named
from webml.ops.rows import require_float
from webml.ops.windows import Pair, Windows

Sizes = int | Sequence[int]


def per_dimension(sizes: Sizes, rank: int) -> Pair:
    """Return `rank` sizes, from that many or from one for all."""
    if type(sizes) is int:
        return (sizes,) * rank
    listed = tuple(map(operator.index, sizes if isinstance(sizes, (tuple, Sequence)) else (sizes,)))
    if len(listed) not in (1, rank):
        raise RuntimeError(f"expected 1 or {rank} sizes, got {listed}")
    return listed * (rank // len(listed))


def planar(sizes: Sizes, rank: int, height: int) -> Pair:
    """Return sizes as (height, width). A signal is an image of one row."""
    return (height, *per_dimension(sizes, rank))[-2:]


def as_images(op: str, input: Tensor, rank: int, takes_integers: bool = False) -> Tensor:
    """Return signals or images, with or without a batch, as (N, C, H, W)."""
    if not (takes_integers and isinstance(input, Tensor) and input.dtype.category == INTEGER):
        require_float(op, input)
    shape = input._layout.shape
    if len(shape) - rank not in (1, 2) or 0 in shape[-rank - 1 :]:
        expected = f"{rank + 1}D (unbatched) or {rank + 2}D (batched) input with no empty sample"
        raise RuntimeError(f"{op}: expected {expected}, got shape {shape}")
    input = input.unsqueeze(-2) if rank == 1 else input
    return input.unsqueeze(0) if len(shape) == rank + 1 else input


def shaped_like(input: Tensor, images: Tensor, rank: int) -> Tensor:
    """Undo `as_images` on a result."""
    images = images.squeeze(-2) if rank == 1 else images
    return images.squeeze(0) if images.ndim > input.ndim else images


def resolve_padding(
    padding: Sizes | str, kernel: Pair, stride: Pair, dilation: Pair
) -> tuple[Pair, Pair]:
    """Return the padding before and after each dimension."""
    if not isinstance(padding, str):
        sides = per_dimension(padding, len(kernel))
        return sides, sides
    if padding not in ("same", "valid"):
        raise ValueError(f"padding must be numbers, 'same' or 'valid', got {padding!r}")
    if padding == "same" and max(stride) > 1:
        raise ValueError("padding='same' needs a stride of 1")
    pairs = zip(kernel, dilation, strict=True)
    totals = [(size - 1) * gap if padding == "same" else 0 for size, gap in pairs]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


@lru_cache(maxsize=1024)
def place_windows(
    op: str,
    image: Pair,
    kernel: Pair,
    stride: Pair,
    padding: tuple[Pair, Pair],
    dilation: Pair,
    ceil_mode: bool = False,
) -> Windows:
    """Check the sizes and count the windows. With `ceil_mode`, the last may overhang."""
    before, after = padding
    if min(*kernel, *stride, *dilation) < 1 or min(before) < 0:
        raise RuntimeError(
            f"{op}: kernel {kernel}, stride {stride} and dilation {dilation} must be positive, "
            f"and padding {before} not negative"
        )
    windows = Windows(stride, before, dilation, tuple(kernel), tuple(image), ())
    counts = []
    for axis, step in enumerate(stride):
        slack = image[axis] + before[axis] + after[axis] - windows.span(axis, 1)
        count = (slack + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (count - 1) * step >= image[axis] + before[axis]:
            count -= 1
        counts.append(count)
    if min(counts) < 1:
        raise RuntimeError(f"{op}: the kernel {kernel} is larger than the padded input {image}")
    return windows._replace(count=tuple(counts))


def _operands(
    op: str, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, rank: int
) -> tuple[Tensor, Tensor]:
    """Check a convolution's tensors, and return the input and the weight with four dimensions."""
    images = as_images(op, input, rank)
    shape = weight._layout.shape
    if len(shape) != rank + 2 or 0 in shape or groups < 1 or shape[0] % groups:
        raise RuntimeError(f"{op}: a weight of shape {shape} does not fit {groups} group(s)")
    channels = (shape[0], shape[1] * groups)
    outputs, inputs = channels[::-1] if "transpose" in op else channels
    if images._layout.shape[1] != inputs:
        raise RuntimeError(
            f"{op}: a weight of shape {shape} in {groups} group(s) needs {inputs} input channels, "
            f"but the input {tuple(input.shape)} has {images.shape[1]}"
        )
    if bias is not None and bias._layout.shape != (outputs,):
        raise RuntimeError(f"{op}: the bias must have shape {(outputs,)}, not {tuple(bias.shape)}")
    if half := autocast_dtype(input):
        images, weight = images.to(half), weight.to(half)
    elif weight.dtype is not input.dtype or (bias is not None and bias.dtype is not input.dtype):
        raise RuntimeError(f"{op}: the weight and the bias must have the input's {input.dtype}")
    return images, weight.unsqueeze(2) if rank == 1 else weight


def _convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    op = f"conv{rank}d"
    operands = (input, weight, bias)
    images, weight = _operands(op, input, weight, bias, groups, rank)
    kernel = weight._layout.shape[2:]
    steps, gaps = planar(stride, rank, 1), planar(dilation, rank, 1)
    padding = padding if isinstance(padding, str) else planar(padding, rank, 0)
    sides = resolve_padding(padding, kernel, steps, gaps)
    windows = place_windows(op, images._layout.shape[2:], kernel, steps, sides, gaps)
    result = convolution.convolve(images, weight, bias, windows, groups)
    return named(shaped_like(input, result, rank), "ConvolutionBackward0", *operands)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters (out, C / groups, kernel) along signals (N, C, L)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters (out, C / groups, kH, kW) over images (N, C, H, W)."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def _convolve_transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    op = f"conv_transpose{rank}d"
    operands = (input, weight, bias)
    grid, weight = _operands(op, input, weight, bias, groups, rank)
    steps, gaps = planar(stride, rank, 1), planar(dilation, rank, 1)
    trim, extra = planar(padding, rank, 0), planar(output_padding, rank, 0)
    windows = Windows(steps, trim, gaps, tuple(weight.shape[2:]), (), tuple(grid.shape[2:]))
    image = tuple(windows.span(a, windows.count[a]) - 2 * trim[a] + extra[a] for a in (0, 1))
    if min(*steps, *gaps, *image) < 1 or min(*trim, *extra) < 0:
        raise RuntimeError(
            f"{op}: stride {steps}, padding {trim} and dilation {gaps} give no result"
        )
    if any(extra[axis] >= max(steps[axis], gaps[axis]) for axis in (0, 1)):
        raise RuntimeError(f"{op}: output_padding must be less than the stride or the dilation")
    result = convolution.convolve_transposed(
        grid, weight, bias, windows._replace(image=image), groups
    )
    return named(shaped_like(input, result, rank), "ConvolutionBackward0", *operands)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Apply the transpose of `conv1d`, with filters (C, out / groups, kernel)."""
    options = (stride, padding, output_padding, groups, dilation)
    return _convolve_transposed(1, input, weight, bias, *options)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Apply the transpose of `conv2d`, with filters (C, out / groups, kH, kW)."""
    options = (stride, padding, output_padding, groups, dilation)
    return _convolve_transposed(2, input, weight, bias, *options)


def _plain_windows(op: str, *sizes: Sizes) -> Windows:
    image, kernel, dilation, padding, stride = (per_dimension(each, 2) for each in sizes)
    return place_windows(op, image, kernel, stride, (padding, padding), dilation)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Copy each window of (N, C, H, W) into a column of (N, C * kH * kW, windows)."""
    images = as_images("unfold", input, 2)
    windows = _plain_windows("unfold", images.shape[2:], kernel_size, dilation, padding, stride)
    columns = patches.unfold(images, windows).flatten(4).flatten(1, 3)
    return columns if input.ndim == 4 else columns.squeeze(0)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Add the columns of (N, C * kH * kW, windows) into images: the transpose of `unfold`."""
    columns = as_images("fold", input, 1)
    windows = _plain_windows("fold", output_size, kernel_size, dilation, padding, stride)
    channels, spare = divmod(columns.shape[1], math.prod(windows.kernel))
    if spare or columns.shape[3] != math.prod(windows.count):
        needed = f"{windows.count} windows of {windows.kernel}"
        raise RuntimeError(f"fold: shape {tuple(input.shape)} does not hold {needed}")
    shape = (len(columns), channels, *windows.kernel, *windows.count)
    images = patches.fold(columns.reshape(shape), windows)
    return images if input.ndim == 3 else images.squeeze(0)

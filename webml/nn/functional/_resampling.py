"""Changing the resolution of signals and images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml.nn.functional._antialiasing import FILTERS, filter_axis, weigh_bytes
from webml.nn.functional._convolution import Sizes, per_dimension
from webml.nn.functional._pooling import adaptive_average
from webml.ops import resampling

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
# In these modes PyTorch copies along a dimension that keeps its size, whatever its factor.
_COPYING = ("nearest", "bilinear", "trilinear")


def _nearest(input: Tensor, dim: int, size: int, ratio: float, exact: bool) -> Tensor:
    length = input.shape[dim]
    if size % length == 0 and ratio == length / size:
        # Repeating needs no indices, and its gradient is a plain sum.
        shape = [*input.shape[: dim + 1], size // length, *input.shape[dim + 1 :]]
        return input.unsqueeze(dim + 1).expand(shape).reshape(*shape[:dim], size, *shape[dim + 2 :])
    places = webml.arange(size, dtype=webml.float32, device=input.device)
    sources = ((places + 0.5 if exact else places) * ratio).floor().long()
    return input.index_select(dim, sources.clamp(max=length - 1))


def _cubic(distance: Any, near: bool) -> Any:
    """Keys' convolution kernel with a = -0.75, within one sample or between one and two."""
    if near:
        return (1.25 * distance - 2.25) * distance * distance + 1
    return ((-0.75 * distance + 3.75) * distance - 6) * distance + 3


def _blend(input: Tensor, dim: int, size: int, ratio: float, mode: str, corners: bool) -> Tensor:
    length, cubic = input.shape[dim], mode == "bicubic"
    dtype = webml.promote_types(input.dtype, webml.float32)
    places = webml.arange(size, dtype=dtype, device=input.device)
    if corners:
        sources = places * ((length - 1) / (size - 1) if size > 1 else 0)
    else:
        sources = (places + 0.5) * ratio - 0.5
        sources = sources if cubic else sources.clamp(min=0)
    below = sources.floor()
    part = (sources - below).view(size, *[1] * (input.ndim - dim - 1))
    taps = {0: 1 - part, 1: part}
    if cubic:
        taps = {tap: _cubic((part - tap).abs(), tap in (0, 1)) for tap in (-1, 0, 1, 2)}
    terms = [
        input.index_select(dim, (below.long() + tap).clamp(0, length - 1)) * weight
        for tap, weight in taps.items()
    ]
    return sum(terms[1:], terms[0]).to(input.dtype)


def _blend_bytes(
    input: Tensor, dim: int, size: int, ratio: float, mode: str, corners: bool
) -> Tensor:
    """`_blend` for pictures, in fixed point as PyTorch has it, so that each byte is the same."""
    length, cubic = input.shape[dim], mode == "bicubic"
    if size == length:
        return input
    places = np.arange(size)
    if corners:
        sources = places * ((length - 1) / (size - 1) if size > 1 else 0)
    else:
        sources = (places + 0.5) * ratio - 0.5
        sources = sources if cubic else sources.clip(min=0)
    taps = np.arange(-1, 3) if cubic else np.arange(2)
    indices = np.floor(sources)[:, None] + taps
    distances = abs(indices - sources[:, None])
    weights = 1 - distances
    if cubic:
        weights = np.where(distances <= 1, _cubic(distances, True), _cubic(distances, False))

    # Taps past an edge join the one on it, before any weight is rounded.
    indices = indices.clip(0, length - 1).astype(np.int64)
    for tap in reversed(range(1, len(taps))):
        repeats = indices[:, tap] == indices[:, tap - 1]
        weights[:, tap - 1] += weights[:, tap] * repeats
        weights[repeats, tap] = 0
    return weigh_bytes(input, dim, indices, weights)


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample the dimensions after (N, C), to `size` or by `scale_factor`.

    The modes are nearest, nearest-exact, area, linear, bilinear, bicubic, lanczos and trilinear.
    With `antialias`, shrinking averages all the pixels that a new one covers.
    """
    lengths = input.shape[2:]
    if antialias and (mode not in FILTERS or len(lengths) != 2):
        raise ValueError("interpolate: antialias is for images, in bilinear, bicubic and lanczos")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: lanczos needs antialias=True, and cannot align corners")
    if mode not in _RANKS and mode not in ("nearest", "nearest-exact", "area"):
        raise NotImplementedError(f"interpolate: there is no mode {mode!r}")
    if not 1 <= len(lengths) <= 3 or len(lengths) != _RANKS.get(mode, len(lengths)):
        raise NotImplementedError(f"interpolate: {mode} does not fit shape {tuple(input.shape)}")
    is_picture = input.dtype is webml.uint8 and mode in FILTERS
    if not (input.is_floating_point() or is_picture or mode.startswith("nearest")):
        raise NotImplementedError(f"interpolate: {mode} does not take {input.dtype}; use .float()")
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"interpolate: align_corners does not apply to {mode}")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")

    factors: Any = scale_factor
    if size is None:
        factors = factors if isinstance(factors, Sequence) else [factors] * len(lengths)
        size = [math.floor(old * factor) for old, factor in zip(lengths, factors, strict=True)]
    sizes = per_dimension(size, len(lengths))
    if min(*sizes, *lengths) < 1:
        raise RuntimeError(f"interpolate: cannot resample {tuple(lengths)} to {sizes}")
    if mode == "area":
        return adaptive_average(input, sizes)
    if input.shape[2:] == sizes:
        return input.clone()

    given = factors is not None and not recompute_scale_factor
    ratios = [1 / factors[a] if given else lengths[a] / sizes[a] for a in range(len(sizes))]
    if mode in _COPYING and not antialias:
        ratios = [1 if lengths[a] == sizes[a] else ratios[a] for a in range(len(sizes))]
    if len(sizes) < 3 and not antialias and resampling.has_kernel(input, sizes):
        return resampling.interpolated(input, sizes, ratios, mode, bool(align_corners))
    blend = filter_axis if antialias else _blend_bytes if is_picture else _blend
    for axis, ratio in reversed(list(enumerate(ratios))):
        if mode in _RANKS:
            input = blend(input, axis + 2, sizes[axis], ratio, mode, bool(align_corners))
        else:
            input = _nearest(input, axis + 2, sizes[axis], ratio, mode == "nearest-exact")
    return input.contiguous()


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange (..., C * r², H, W) into (..., C, H * r, W * r)."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle: a factor of {r} does not fit {tuple(input.shape)}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch) * channels // (r * r), r, r, height, width)
    shuffled = blocks.permute(0, 3, 1, 4, 2).clone(memory_format=webml.contiguous_format)
    return shuffled.view(*batch, channels // (r * r), height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Rearrange (..., C, H * r, W * r) into (..., C * r², H, W)."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle: a factor of {r} does not fit {tuple(input.shape)}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch) * channels, height // r, r, width // r, r)
    shuffled = blocks.permute(0, 2, 4, 1, 3).clone(memory_format=webml.contiguous_format)
    return shuffled.view(*batch, channels * r * r, height // r, width // r)

"""The GPU's kernel for changing the resolution of images. `interpolate` defines its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from webml.core.instructions import RESAMPLE
from webml.core.layout import Shape
from webml.ops.base import Gradients, Needs, emit, new, record
from webml.tensor import Tensor

# In the gradient one thread collects all that a pixel went into.
_LARGEST_GROWTH = 16
_TAPS = {"nearest": 1, "nearest-exact": 1, "linear": 2, "bilinear": 2, "bicubic": 4}


class _Sampling(NamedTuple):
    """The options of RESAMPLE."""

    taps: int
    offset: float
    shift: float
    ratios: tuple[float, ...]
    is_transposed: bool = False


def has_kernel(input: Tensor, sizes: Shape) -> bool:
    """Tell whether `interpolated` serves signals or images that go to these sizes."""
    dtype, shape, _, _ = input._layout
    grows_little = all(
        size <= _LARGEST_GROWTH * old for old, size in zip(shape[2:], sizes, strict=True)
    )
    return grows_little and dtype.is_floating_point and not input.is_cpu


def interpolated(
    input: Tensor, sizes: Shape, ratios: Sequence[float], mode: str, aligns_corners: bool
) -> Tensor:
    """Resample (N, C, L) or (N, C, H, W). A ratio is the pixels that go into one result."""
    if len(sizes) == 1:
        images = interpolated(input.unsqueeze(2), (1, *sizes), (1, *ratios), mode, aligns_corners)
        return images.squeeze(2)
    if aligns_corners:
        pairs = zip(input._layout.shape[2:], sizes, strict=True)
        ratios = [(old - 1) / (size - 1) if size > 1 else 0 for old, size in pairs]
    offset = 0 if aligns_corners or mode == "nearest" else 0.5
    shift = offset if _TAPS[mode] > 1 else 0
    return _resample(input, sizes, _Sampling(_TAPS[mode], offset, shift, tuple(ratios)))


def _resample(images: Tensor, sizes: Shape, sampling: _Sampling) -> Tensor:
    """Return (N, C, H, W) with another height and width."""
    shape = images._layout.shape
    result = new(images, (*shape[:2], *sizes))
    emit(RESAMPLE, sampling, (images,), (result,))
    record("upsample", result, (images,), _backward, shape[2:], sampling)
    return result


def _backward(needs: Needs, gradient: Tensor, sizes: Shape, sampling: _Sampling) -> Gradients:
    transposed = sampling._replace(is_transposed=not sampling.is_transposed)
    return (_resample(gradient, sizes, transposed),)

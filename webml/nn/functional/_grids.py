"""Sampling images and volumes at any coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.nn.functional._resampling import _cubic
from webml.ops.autocast import autocast_dtype
from webml.ops.rows import require_float, widened


def _confined(place: Tensor, length: int, padding_mode: str, corners: bool) -> Tensor:
    """Bring coordinates, in pixels, back into the image, unless it is padded with zeros."""
    if padding_mode == "zeros":
        return place
    edge, span = (0.0, length - 1) if corners else (-0.5, length)
    if padding_mode == "reflection" and span:
        distance = (place - edge).abs()
        turns = (distance.detach() / span).floor()
        rest = distance - turns * span
        place = webml.where(turns % 2 == 0, rest, span - rest) + edge
    # Unlike `clamp`, this has no slope on the border itself.
    return place.masked_fill(place <= 0, 0).masked_fill(place >= length - 1, length - 1)


def _taps(
    coordinate: Tensor, length: int, mode: str, padding_mode: str, corners: bool
) -> tuple[Tensor, Tensor]:
    """Return the pixels along one axis for coordinates (N, 1, points), and their weights.

    Both are floats of shape (N, taps, points).
    """
    place = (coordinate + 1) * ((length - corners) / 2) - (0 if corners else 0.5)
    if mode != "bicubic":
        place = _confined(place, length, padding_mode, corners)
    if mode == "nearest":
        # The grid still gets a gradient, of zeros.
        return place.detach().round(), place.masked_fill(webml.ones_like(place).bool(), 1)
    below = place.detach().floor()
    part = place - below
    reach = 2 if mode == "bicubic" else 1
    offsets = webml.arange(1 - reach, 1 + reach, dtype=place.dtype, device=place.device)[:, None]
    distance = webml.where(offsets <= 0, part - offsets, offsets - part)
    if mode == "bilinear":
        return below + offsets, 1 - distance
    is_near = (offsets == 0) | (offsets == 1)
    weights = webml.where(is_near, _cubic(distance, True), _cubic(distance, False))
    return _confined(below + offsets, length, padding_mode, corners), weights


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read images (N, C, H, W) at the points (x, y) of a grid (N, h, w, 2), or likewise volumes.

    Coordinates run from -1 to 1 across the image: between the centres of its outer pixels with
    `align_corners`, and else between their outer edges. The mode is "bilinear", "nearest" or
    "bicubic". What lies outside is "zeros", the "border" or a "reflection".
    """
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: there is no mode {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: there is no padding_mode {padding_mode!r}")
    require_float("grid_sample", input)
    lengths = input.shape[2:]
    ranks = (2,) if mode == "bicubic" else (2, 3)
    fits = len(lengths) in ranks and grid.ndim == input.ndim and 0 not in lengths
    if not fits or (len(grid), grid.shape[-1]) != (len(input), len(lengths)):
        shapes = f"an input of {tuple(input.shape)} and a grid of {tuple(grid.shape)}"
        raise RuntimeError(f"grid_sample: {mode} does not take {shapes}")
    if autocast_dtype(input):
        input, grid = widened(input), widened(grid)
    if grid.dtype is not input.dtype:
        raise RuntimeError(f"grid_sample: the grid must have the input's {input.dtype}")

    def outer(first: Tensor, second: Tensor, join: Any) -> Tensor:
        pairs: Tensor = join(first.unsqueeze(2), second.unsqueeze(1))
        return pairs.flatten(1, 2)

    coordinates = widened(grid).flatten(1, -2).unsqueeze(1).unbind(3)[::-1]
    axes = []
    for axis, coordinate in enumerate(coordinates):
        length = lengths[axis]
        pixels, weight = _taps(coordinate, length, mode, padding_mode, bool(align_corners))
        is_inside = (pixels >= 0) & (pixels < length)
        offset = pixels.masked_fill(~is_inside, 0).long() * lengths[axis + 1 :].numel()
        axes.append((offset, weight, is_inside))
    offsets, weights, inside = axes[0]
    for offset, weight, is_inside in axes[1:]:
        offsets = outer(offsets, offset, webml.add)
        weights = outer(weights, weight, webml.mul)
        inside = outer(inside, is_inside, webml.logical_and)

    index = offsets.flatten(1).unsqueeze(1).expand(-1, input.shape[1], -1)
    values = widened(input).flatten(2).gather(2, index).unflatten(2, offsets.shape[1:])
    blended = (values.masked_fill(~inside.unsqueeze(1), 0) * weights.unsqueeze(1)).sum(2)
    return blended.unflatten(2, grid.shape[1:-1]).to(input.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the grid for `grid_sample` that applies matrices (N, 2, 3), or (N, 3, 4) to volumes.

    `size` is the shape of the images that are wanted.
    """
    rank = len(size) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: size must have 4 or 5 entries, got {size}")
    if not theta.is_floating_point() or theta.shape != (size[0], rank, rank + 1) or min(size) < 1:
        found = f"{theta.dtype} of shape {tuple(theta.shape)}"
        raise ValueError(
            f"affine_grid: size {size} needs {rank}x{rank + 1} floats each, got {found}"
        )
    columns = widened(theta).view(size[0], *[1] * rank, rank, rank + 1).unbind(-1)
    grid = columns[-1]
    for axis, length in enumerate(size[:1:-1]):
        places = webml.arange(length, dtype=grid.dtype, device=grid.device)
        steps = max(length - 1, 1) if align_corners else length
        grid = grid + columns[axis] * ((2 * places - (length - 1)) / steps).view(
            -1, *[1] * (axis + 1)
        )
    return grid.to(theta.dtype)

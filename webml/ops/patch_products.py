"""Convolution as matrix products with patches, which defines what the GPU's kernels give.

Patches are made a piece at a time. Each function fills its first argument, and records nothing.
"""

from __future__ import annotations

import math

from webml.core.instructions import MATMUL, UNFOLD
from webml.core.layout import contiguous
from webml.ops.base import emit, new
from webml.ops.rows import new_aligned
from webml.ops.windows import Windows, fold_piece, pieces
from webml.tensor import Tensor

# From this many windows in an image, each image is a matrix product of its own. Smaller products
# are slow, so then the images of a piece stand side by side in one matrix.
_WIDE = 512


def _is_wide(grid: Tensor) -> bool:
    count = grid.shape[2] * grid.shape[3]
    return grid.shape[0] == 1 or (count >= _WIDE and count % 4 == 0)


def _is_pointwise(windows: Windows) -> bool:
    unpadded = windows.padding == (0, 0) and windows.count == windows.image
    return unpadded and windows.kernel == windows.stride == (1, 1)


def _by_image(planes: Tensor, groups: int) -> Tensor:
    """Return (N, channels..., h, w) as (N, groups, channels, h * w)."""
    return planes.reshape(len(planes), groups, -1, planes.shape[-2] * planes.shape[-1])


def _new_matrix(like: Tensor, shape: tuple[int, ...], groups: int) -> tuple[Tensor, Tensor]:
    """Return room for (N, channels..., h, w), and the same as (groups, channels, N * h * w)."""
    batch, *channels, height, width = shape
    layout = contiguous(like.dtype, (groups, math.prod(channels) // groups, batch * height * width))
    matrix = new_aligned(like, layout)
    return matrix.view(*channels, batch, height, width).movedim(-3, 0), matrix


def _side_by_side(grid: Tensor, groups: int) -> Tensor:
    """Return (N, channels, h, w) as (groups, channels, N * h * w)."""
    if len(grid) == 1:
        return _by_image(grid, groups)[0]
    planes, matrix = _new_matrix(grid, grid.shape, groups)
    planes.copy_(grid)
    return matrix


def _patches(image: Tensor, windows: Windows, groups: int) -> tuple[Tensor, Tensor]:
    shape = (*image.shape[:2], *windows.kernel, *windows.count)
    patches, matrix = _new_matrix(image, shape, groups)
    emit(UNFOLD, windows.options, (image, 0.0), (patches,))
    return patches, matrix


def _filters(weight: Tensor, groups: int) -> Tensor:
    return weight.detach().reshape(groups, len(weight) // groups, -1)


def convolve(
    result: Tensor,
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Windows,
    groups: int,
) -> None:
    """Compute the grid."""
    source, filters = image.detach(), _filters(weight, groups)
    addend = None if bias is None else bias.detach().reshape(groups, -1, 1)
    for piece in pieces(len(image), image.shape[1], windows):
        part, grid = source[piece.image], result[piece.grid]
        if _is_wide(grid):
            patches = part if _is_pointwise(windows) else _patches(part, piece.windows, groups)[0]
            inputs = (filters, _by_image(patches, groups), addend)
            emit(MATMUL, (), inputs, (_by_image(grid, groups),))
        else:
            planes = grid.transpose(0, 1)
            matrix = new(image, planes.shape).view(groups, filters.shape[1], -1)
            emit(MATMUL, (), (filters, _patches(part, piece.windows, groups)[1], addend), (matrix,))
            planes.copy_(matrix.view(planes.shape))


def convolve_transposed(
    image: Tensor, grid: Tensor, weight: Tensor, bias: Tensor | None, windows: Windows, groups: int
) -> None:
    """Compute the image."""
    channels = image.shape[1]
    source, filters = grid.detach(), _filters(weight, groups).mT
    for piece in pieces(len(grid), channels, windows):
        part = source[piece.grid]
        if _is_wide(part) and _is_pointwise(windows):
            inputs = (filters, _by_image(part, groups), None)
            emit(MATMUL, (), inputs, (_by_image(image[piece.image], groups),))
            continue
        shape = (len(part), channels, *windows.kernel, *piece.windows.count)
        patches, matrix = _new_matrix(grid, shape, groups)
        if _is_wide(part):
            inputs = (filters, _by_image(part, groups), None)
            emit(MATMUL, (), inputs, (_by_image(patches, groups),))
        else:
            emit(MATMUL, (), (filters, _side_by_side(part, groups), None), (matrix,))
        fold_piece(patches, piece, image)
    if bias is not None:
        image.add_(bias.detach().view(-1, 1, 1))


def correlate(weight: Tensor, image: Tensor, grid: Tensor, windows: Windows, groups: int) -> None:
    """Compute the weight."""
    filters, addend = _filters(weight, groups), None
    for piece in pieces(len(image), image.shape[1], windows):
        results = _side_by_side(grid.detach()[piece.grid], groups)
        patches = _patches(image.detach()[piece.image], piece.windows, groups)[1]
        emit(MATMUL, (), (results, patches.mT, addend), (filters,))
        addend = filters
    if addend is None:
        weight.zero_()

"""Convolution as matrix products with patches.

An image (N, C, H, W), a weight (O, C / groups, kH, kW) and a grid of results (N, O, h, w) are tied
by one trilinear form. Each function here gives one of the three from the other two, so their
gradients are each other. Patches are made a piece at a time, and again in the backward pass.
"""

from __future__ import annotations

import math

from webml.core.instructions import MATMUL, UNFOLD
from webml.core.layout import contiguous
from webml.ops.base import Gradients, Needs, emit, new, record
from webml.ops.rows import new_aligned
from webml.ops.windows import Windows, fold_piece, pieces
from webml.tensor import Tensor

# From this many windows in an image, each image can be a matrix product of its own. Fewer would
# leave tiles part empty, so then the images of a piece stand side by side in one matrix.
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
    image: Tensor, weight: Tensor, bias: Tensor | None, windows: Windows, groups: int
) -> Tensor:
    """Return the grid."""
    result = new(image, (len(image), len(weight), *windows.count))
    source, filters = image.detach(), _filters(weight, groups)
    addend = None if bias is None else bias.detach().reshape(groups, -1, 1)
    for piece in pieces(len(image), image.shape[1], windows):
        part, grid = source[piece.image], result[piece.grid]
        if _is_wide(grid):
            patches = part if _is_pointwise(windows) else _patches(part, piece.windows, groups)[0]
            inputs = (filters, _by_image(patches, groups), addend)
            emit(MATMUL, (), inputs, (_by_image(grid, groups),))
        else:
            # A copy in the product's own order becomes part of its kernel.
            planes = grid.transpose(0, 1)
            matrix = new(image, planes.shape).view(groups, filters.shape[1], -1)
            emit(MATMUL, (), (filters, _patches(part, piece.windows, groups)[1], addend), (matrix,))
            planes.copy_(matrix.view(planes.shape))
            del matrix
    saved = (image if weight.requires_grad else None, weight, windows, groups)
    record("convolution", result, (image, weight, bias), _convolve_backward, *saved)
    return result


def _convolve_backward(
    needs: Needs, grid: Tensor, image: Tensor, weight: Tensor, windows: Windows, groups: int
) -> Gradients:
    return (
        convolve_transposed(grid, weight, windows, groups) if needs[0] else None,
        _correlate(image, grid, windows, groups) if needs[1] else None,
        grid.sum((0, 2, 3), dtype=grid.dtype.computes_in) if needs[2] else None,
    )


def convolve_transposed(grid: Tensor, weight: Tensor, windows: Windows, groups: int) -> Tensor:
    """Return the image."""
    channels = weight.shape[1] * groups
    image = new(grid, (len(grid), channels, *windows.image))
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
    saved = (grid if weight.requires_grad else None, weight, windows, groups)
    record("transposed convolution", image, (grid, weight), _transposed_backward, *saved)
    return image


def _transposed_backward(
    needs: Needs, image: Tensor, grid: Tensor, weight: Tensor, windows: Windows, groups: int
) -> Gradients:
    return (
        convolve(image, weight, None, windows, groups) if needs[0] else None,
        _correlate(image, grid, windows, groups) if needs[1] else None,
    )


def _correlate(image: Tensor, grid: Tensor, windows: Windows, groups: int) -> Tensor:
    """Return the weight, in float32 or wider."""
    shape = (grid.shape[1], image.shape[1] // groups, *windows.kernel)
    weight = new(image, shape, image.dtype.computes_in)
    filters, addend = _filters(weight, groups), None
    for piece in pieces(len(image), image.shape[1], windows):
        results = _side_by_side(grid.detach()[piece.grid], groups)
        patches = _patches(image.detach()[piece.image], piece.windows, groups)[1]
        emit(MATMUL, (), (results, patches.mT, addend), (filters,))
        addend = filters
    if addend is None:
        weight.zero_()
    record("convolution", weight, (image, grid), _correlate_backward, image, grid, windows, groups)
    return weight


def _correlate_backward(
    needs: Needs, weight: Tensor, image: Tensor, grid: Tensor, windows: Windows, groups: int
) -> Gradients:
    return (
        convolve_transposed(grid, weight, windows, groups) if needs[0] else None,
        convolve(image, weight, None, windows, groups) if needs[1] else None,
    )

"""Convolution and its gradients.

An image (N, C, H, W), a weight (O, C / groups, kH, kW) and a grid of results (N, O, h, w) are tied
by one trilinear form. Each function here gives one of the three from the other two, so their
gradients are each other.
"""

from __future__ import annotations

from webml.core.instructions import CONVOLUTION, CONVOLUTION_WEIGHT, TRANSPOSED_CONVOLUTION
from webml.core.layout import Layout
from webml.ops import patch_products
from webml.ops.base import Gradients, Needs, emit, new, record
from webml.ops.windows import Windows
from webml.tensor import Tensor, wrap


def _has_kernel(input: Tensor) -> bool:
    return not input.is_cpu and 0 not in input._layout.shape


def _by_channel(bias: Tensor | None) -> Tensor | None:
    if bias is None:
        return None
    dtype, shape, strides, offset = bias._layout
    return wrap(bias._storage, Layout(dtype, (*shape, 1, 1), (*strides, 0, 0), offset))


def _bias_gradient(gradient: Tensor) -> Tensor:
    return gradient.sum((0, 2, 3), dtype=gradient.dtype.computes_in)


def convolve(
    image: Tensor, weight: Tensor, bias: Tensor | None, windows: Windows, groups: int
) -> Tensor:
    """Return the grid."""
    grid = new(image, (image._layout.shape[0], weight._layout.shape[0], *windows.count))
    if _has_kernel(image):
        emit(CONVOLUTION, (*windows.options, groups), (image, weight, _by_channel(bias)), (grid,))
    else:
        patch_products.convolve(grid, image, weight, bias, windows, groups)
    saved = (image if weight.requires_grad else None, weight, windows, groups)
    record("convolution", grid, (image, weight, bias), _convolve_backward, *saved)
    return grid


def _convolve_backward(
    needs: Needs, grid: Tensor, image: Tensor, weight: Tensor, windows: Windows, groups: int
) -> Gradients:
    return (
        convolve_transposed(grid, weight, None, windows, groups) if needs[0] else None,
        _correlate(image, grid, windows, groups) if needs[1] else None,
        _bias_gradient(grid) if needs[2] else None,
    )


def convolve_transposed(
    grid: Tensor, weight: Tensor, bias: Tensor | None, windows: Windows, groups: int
) -> Tensor:
    """Return the image."""
    image = new(grid, (grid._layout.shape[0], weight._layout.shape[1] * groups, *windows.image))
    if _has_kernel(grid) and max(map(min, windows.stride, windows.dilation)) == 1:
        inputs = (grid, weight, _by_channel(bias))
        emit(TRANSPOSED_CONVOLUTION, (*windows.options, groups), inputs, (image,))
    else:
        patch_products.convolve_transposed(image, grid, weight, bias, windows, groups)
    saved = (grid if weight.requires_grad else None, weight, windows, groups)
    record("transposed convolution", image, (grid, weight, bias), _transposed_backward, *saved)
    return image


def _transposed_backward(
    needs: Needs, image: Tensor, grid: Tensor, weight: Tensor, windows: Windows, groups: int
) -> Gradients:
    return (
        convolve(image, weight, None, windows, groups) if needs[0] else None,
        _correlate(image, grid, windows, groups) if needs[1] else None,
        _bias_gradient(image) if needs[2] else None,
    )


def _correlate(image: Tensor, grid: Tensor, windows: Windows, groups: int) -> Tensor:
    """Return the weight, in float32 or wider."""
    shape = (grid._layout.shape[1], image._layout.shape[1] // groups, *windows.kernel)
    weight = new(image, shape, image.dtype.computes_in)
    if _has_kernel(image):
        emit(CONVOLUTION_WEIGHT, (*windows.options, groups), (image, grid, None), (weight,))
    else:
        patch_products.correlate(weight, image, grid, windows, groups)
    record("convolution", weight, (image, grid), _correlate_backward, image, grid, windows, groups)
    return weight


def _correlate_backward(
    needs: Needs, weight: Tensor, image: Tensor, grid: Tensor, windows: Windows, groups: int
) -> Gradients:
    return (
        convolve_transposed(grid, weight, None, windows, groups) if needs[0] else None,
        convolve(image, weight, None, windows, groups) if needs[1] else None,
    )

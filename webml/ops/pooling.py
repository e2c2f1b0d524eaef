"""The sum or the maximum of each window of an image (N, C, H, W)."""

from __future__ import annotations

import math

from webml.autograd.grad_mode import enabled
from webml.core.dtype import DType, float32, int32, join
from webml.core.instructions import MAP, POOL, POOL_BACKWARD, REDUCE
from webml.core.layout import Layout
from webml.ops.base import Gradients, Needs, emit, needs_grad, new, record
from webml.ops.maps import compute
from webml.ops.windows import Pair, Windows, fold, fold_piece, pieces
from webml.tensor import Tensor, wrap

# One thread of the kernel goes through a window. Larger ones are left to a reduction.
_LARGEST_WINDOW = 128


def _has_kernel(tensor: Tensor, windows: Windows) -> bool:
    is_small = math.prod(windows.kernel) <= _LARGEST_WINDOW
    return is_small and not tensor.is_cpu and tensor._layout.dtype.is_floating_point


def _options(windows: Windows) -> tuple[Pair, ...]:
    return *windows.options, windows.kernel


def _new_planes(like: Tensor, sizes: Pair, dtype: DType | None = None) -> Tensor:
    return new(like, (*like._layout.shape[:2], *sizes), dtype)


def _window_view(image: Tensor, windows: Windows, fill: float) -> Tensor:
    """Return the patches that `unfold` would, as a view of the image or of a padded copy."""
    image = image.detach()
    top, left = windows.padding
    height, width = windows.image
    rows = max(windows.span(0, windows.count[0]), top + height)
    columns = max(windows.span(1, windows.count[1]), left + width)
    if (rows, columns) != windows.image:
        padded = image.new_full((*image.shape[:2], rows, columns), fill)
        padded[:, :, top : top + height, left : left + width] = image
        image = padded
    dtype, shape, strides, offset = image._layout
    steps = [
        pair[axis] * strides[2 + axis]
        for pair in (windows.dilation, windows.stride)
        for axis in (0, 1)
    ]
    shape = (*shape[:2], *windows.kernel, *windows.count)
    return wrap(image._storage, Layout(dtype, shape, (*strides[:2], *steps), offset))


def _reduce(function: str, patches: Tensor, dtype: DType) -> Tensor:
    result = new(patches, patches.shape[:2] + patches.shape[4:], dtype)
    emit(REDUCE, (function, (2, 3)), (patches,), (result[:, :, None, None],))
    return result


def window_means(image: Tensor, windows: Windows, divisor: int | Tensor) -> Tensor:
    """Return each window's sum over `divisor`."""
    if isinstance(divisor, Tensor) or not _has_kernel(image, windows):
        return (window_sums(image, windows) / divisor).to(image.dtype)
    means = _new_planes(image, windows.count)
    emit(POOL, _options(windows), (image, divisor), (means,))
    record("avg_pool", means, (image,), _means_backward, windows, divisor)
    return means


def _means_backward(needs: Needs, gradient: Tensor, windows: Windows, divisor: int) -> Gradients:
    if enabled.get():
        return _sums_backward(needs, gradient / divisor, windows)
    result = _new_planes(gradient, windows.image)
    emit(POOL_BACKWARD, _options(windows), (gradient, divisor, None), (result,))
    return (result,)


def window_sums(image: Tensor, windows: Windows) -> Tensor:
    """Return each window's sum, in float32 or wider."""
    dtype = join(image.dtype, float32)
    sums = _reduce("sum", _window_view(image, windows, 0), dtype)
    record("avg_pool", sums, (image,), _sums_backward, windows)
    return sums


def _sums_backward(needs: Needs, gradient: Tensor, windows: Windows) -> Gradients:
    return (fold(gradient[:, :, None, None].expand(-1, -1, *windows.kernel, -1, -1), windows),)


def window_maxima(image: Tensor, windows: Windows, locate: bool) -> tuple[Tensor, Tensor | None]:
    """Return each window's maximum and, with `locate`, its row-major place in the window."""
    locate = locate or needs_grad(image)
    if _has_kernel(image, windows):
        maxima = _new_planes(image, windows.count)
        places = new(maxima, None, int32) if locate else None
        outputs = (maxima,) if places is None else (maxima, places)
        emit(POOL, _options(windows), (image, None), outputs)
    else:
        maxima, places = _reduced_maxima(image, windows, locate)
    record("max_pool", maxima, (image,), _maxima_backward, places, windows)
    return maxima, places


def _reduced_maxima(image: Tensor, windows: Windows, locate: bool) -> tuple[Tensor, Tensor | None]:
    if image.is_floating_point():
        patches = _window_view(image, windows, -math.inf)
    else:
        # Padding must lie below every element, which no byte does. The GPU's integers have 32 bits.
        wide = image.to(join(image.dtype, int32))
        patches = _window_view(wide, windows, (wide.dtype if wide.is_cpu else int32).lowest)
    maxima = _reduce("max", patches, patches.dtype).to(image.dtype)
    return maxima, _reduce("argmax", patches, int32) if locate else None


def _maxima_backward(needs: Needs, gradient: Tensor, places: Tensor, windows: Windows) -> Gradients:
    if _has_kernel(gradient, windows) and not enabled.get():
        result = _new_planes(gradient, windows.image)
        emit(POOL_BACKWARD, _options(windows), (gradient, None, places), (result,))
        return (result,)
    batch, channels = gradient.shape[:2]
    taps = new(places, (*windows.kernel, 1, 1))
    emit(MAP, ("index", int32), (), (taps,))
    if enabled.get():
        return (
            fold(gradient[:, :, None, None].where(places[:, :, None, None] == taps, 0), windows),
        )
    result = _new_planes(gradient, windows.image)
    for piece in pieces(batch, channels, windows):
        chosen = places[piece.grid][:, :, None, None] == taps
        patches = compute("where", chosen, gradient[piece.grid][:, :, None, None], 0.0)
        del chosen  # Unreferenced, it is never stored.
        fold_piece(patches, piece, result)
    return (result,)

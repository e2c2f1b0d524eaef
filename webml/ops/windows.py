"""Sliding windows over images (N, C, H, W): what convolution and pooling share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from webml.core.instructions import FOLD, UNFOLD
from webml.ops.base import Gradients, Needs, emit, new, record
from webml.tensor import Tensor

Pair = tuple[int, ...]

# Keeps a piece's patches within one binding of a GPU with WebGPU's default limits.
PATCH_ELEMENTS = 30_000_000


class Windows(NamedTuple):
    """Where the windows lie. Each field is (height, width), and padding is what comes before."""

    stride: Pair
    padding: Pair
    dilation: Pair
    kernel: Pair
    image: Pair
    count: Pair  # type: ignore[assignment]

    @property
    def options(self) -> tuple[Pair, ...]:
        """The options of UNFOLD and FOLD."""
        return self.stride, self.padding, self.dilation

    def span(self, axis: int, count: int) -> int:
        """Return the pixels from the start of a window to the end of the `count`th."""
        return (count - 1) * self.stride[axis] + self.dilation[axis] * (self.kernel[axis] - 1) + 1


class Piece(NamedTuple):
    """Some whole images, or a band of one: its index into the image and the grid of windows."""

    image: tuple[slice, ...]
    grid: tuple[slice, ...]
    windows: Windows
    is_band: bool


def _even(total: int, most: int) -> int:
    """Return the size of the fewest equal parts of `total` that are at most `most`."""
    parts = -(-total // max(most, 1))
    return -(-total // parts)


def pieces(batch: int, channels: int, windows: Windows) -> Iterator[Piece]:
    """Split a batch so that the patches of each piece are of a bounded size."""
    height, width = windows.count
    per_row = max(channels, 1) * windows.kernel[0] * windows.kernel[1] * width
    if not batch:
        return
    if per_row * height <= PATCH_ELEMENTS:
        step = _even(batch, PATCH_ELEMENTS // (per_row * height))
        for start in range(0, batch, step):
            samples = (slice(start, start + step),)
            yield Piece(samples, samples, windows, False)
        return
    step = _even(height, PATCH_ELEMENTS // per_row)
    for sample in range(batch):
        planes = (slice(sample, sample + 1), slice(None))
        for row in range(0, height, step):
            rows = min(step, height - row)
            top = row * windows.stride[0] - windows.padding[0]
            pixels = slice(max(top, 0), max(top + windows.span(0, rows), 0))
            band = windows._replace(padding=(max(-top, 0), windows.padding[1]), count=(rows, width))
            yield Piece((*planes, pixels), (*planes, slice(row, row + rows)), band, True)


def fold_piece(patches: Tensor, piece: Piece, image: Tensor) -> None:
    """Fold a piece's patches into its part of `image`. Bands must come in order."""
    target = image[piece.image]
    if not piece.is_band:
        emit(FOLD, piece.windows.options, (patches,), (target,))
        return
    if piece.grid[2].start == 0:
        image[piece.image[0]].zero_()
    # Neighbouring bands overlap.
    band = new(target)
    emit(FOLD, piece.windows.options, (patches,), (band,))
    target.add_(band)


def unfold(image: Tensor, windows: Windows) -> Tensor:
    """Return the patches (N, C, kernel H, kernel W, count H, count W), padded with zeros."""
    patches = new(image, (*image.shape[:2], *windows.kernel, *windows.count))
    emit(UNFOLD, windows.options, (image, 0.0), (patches,))
    record("unfold", patches, (image,), _unfold_backward, windows)
    return patches


def _unfold_backward(needs: Needs, gradient: Tensor, windows: Windows) -> Gradients:
    return (fold(gradient, windows),)


def fold(patches: Tensor, windows: Windows) -> Tensor:
    """Add patches into an image: the transpose of `unfold`."""
    image = new(patches, (*patches.shape[:2], *windows.image))
    emit(FOLD, windows.options, (patches,), (image,))
    record("fold", image, (patches,), _fold_backward, windows)
    return image


def _fold_backward(needs: Needs, gradient: Tensor, windows: Windows) -> Gradients:
    return (unfold(gradient, windows),)

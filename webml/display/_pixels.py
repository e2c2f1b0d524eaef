"""Arrays as pixels, and pixels as PNG."""

import math
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""Shape (height, width, channels), with 1, 3 or 4 channels."""

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}


def to_pixels(array: NDArray[Any]) -> Pixels:
    """Scale and arrange an array as `display.image` describes."""
    shape = array.shape
    if array.ndim == 2:
        array = array[None]
    if array.ndim == 3:
        array = array[None]
    if array.ndim == 4 and array.shape[1] in _PNG_COLOUR_TYPES:
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in _PNG_COLOUR_TYPES or array.size == 0:
        raise ValueError(
            f"image: cannot show shape {shape}: give (H, W), (C, H, W), (H, W, C) or "
            "(N, C, H, W), with 1, 3 or 4 channels"
        )
    return _grid(array if array.dtype == np.uint8 else _scale(array.astype(np.float64)))


def to_png(pixels: Pixels) -> bytes:
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    # Each row starts with its filter type, here none.
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def _scale(array: NDArray[np.float64]) -> Pixels:
    finite = array[np.isfinite(array)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low < 0 or high > 1:
        array = (array - low) / (high - low or 1)
    pixels: Pixels = (np.nan_to_num(array).clip(0, 1) * 255).round().astype(np.uint8)
    return pixels


def _grid(images: Pixels) -> Pixels:
    """Lay images out in rows, with a grey line between them."""
    count, height, width, channels = images.shape
    columns = min(count, max(8, math.ceil(math.sqrt(count))))
    rows = math.ceil(count / columns)
    padding = ((0, rows * columns - count), (0, 1), (0, 1), (0, 0))
    cells = np.pad(images, padding, constant_values=128)
    cells = cells.reshape(rows, columns, height + 1, width + 1, channels).swapaxes(1, 2)
    return cells.reshape(rows * (height + 1), columns * (width + 1), channels)[:-1, :-1]

"""The format of a packed matrix, whose weights take 8 or 4 bits each.

A row is cut into blocks of 32 weights, of which the last may be padded. A weight is
`code * scale + offset`, with an unsigned code, and a scale and an offset for each block. Two int32
arrays hold a matrix:

- The codes are (rows, blocks * bits). With 8 bits, a word has four codes in its bytes. With 4 bits
  it has eight: the first four in the low halves of its bytes, and the next four in the high halves.
- The scales are (rows, blocks). A word has two bfloat16s: the scale below, and the offset above.

Stored runs hold these arrays, so the format may never change. shaders/packed.wgsl reads it too.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from webml.core.backend import Array

BLOCK = 32
# Weights that are worked on at a time, so that the temporaries stay in the cache.
_PIECE = 1 << 17
_UPPER_HALF = np.uint32(0xFFFF0000)
_LOW_CODES = np.uint32(0x0F0F0F0F)


def blocks_in(columns: int) -> int:
    """Return how many blocks hold a row."""
    return -(-columns // BLOCK)


def row_pieces(rows: int, columns: int) -> Iterator[slice]:
    """Yield ranges of rows that are small enough to work on at once."""
    step = max(1, _PIECE // columns)
    return (slice(start, start + step) for start in range(0, rows, step))


def pack(weights: Array, bits: int) -> tuple[Array, Array]:
    """Return the codes and the scales that stand for a matrix."""
    rows, columns = weights.shape
    blocks = blocks_in(columns)
    codes, scales = np.empty((rows, blocks * bits), np.int32), np.empty((rows, blocks), np.int32)
    for part in row_pieces(rows, columns):
        piece = weights[part]
        if columns % BLOCK:
            piece = np.pad(piece, ((0, 0), (0, -columns % BLOCK)), "edge")
        # NumPy is quick along the last axis, so the blocks lie side by side.
        by_block = np.ascontiguousarray(piece.reshape(-1, BLOCK).T, np.float32)
        with np.errstate(all="ignore"):  # A weight that is not finite makes its block so.
            levels, scale, offset = _quantize(by_block, bits)
            words: Array = np.ascontiguousarray(levels.T, np.uint8).view(np.uint32)
        if bits == 4:
            words = words[:, 0::2] | words[:, 1::2] << 4
        pairs = scale.view(np.uint32) >> 16 | offset.view(np.uint32)
        codes[part] = words.view(np.int32).reshape(len(piece), -1)
        scales[part] = pairs.view(np.int32).reshape(len(piece), -1)
    return codes, scales


def _quantize(blocks: Array, bits: int) -> tuple[Array, Array, Array]:
    """Return the codes, scales and offsets of the columns of `blocks`."""
    top = 2**bits - 1
    # Both are rounded outward, so that no weight is cut off.
    offset = -_bfloat_above(-blocks.min(0))
    scale = _bfloat_above((blocks.max(0) - offset) / top)
    levels = blocks - offset
    levels /= np.where(scale == 0, np.float32(1), scale)
    return np.minimum(np.rint(levels, out=levels), top, out=levels), scale, offset


def _bfloat_above(values: Array) -> Array:
    carry = np.where(values > 0, ~_UPPER_HALF, np.uint32(0))
    words: Array = (values.view(np.uint32) + carry) & _UPPER_HALF
    return words.view(np.float32)


def unpack(codes: Array, scales: Array, columns: int) -> Array:
    """Return the float32 weights that codes and scales stand for."""
    rows, blocks = scales.shape
    words = np.ascontiguousarray(codes).view(np.uint32)
    if codes.shape[1] == 4 * blocks:
        words = np.stack([words & _LOW_CODES, words >> 4 & _LOW_CODES], -1)
    weights = words.view(np.uint8).reshape(rows, blocks, BLOCK).astype(np.float32)
    pairs = scales.view(np.uint32)[..., None]
    weights *= (pairs << 16).view(np.float32)
    weights += (pairs & _UPPER_HALF).view(np.float32)
    return weights.reshape(rows, blocks * BLOCK)[:, :columns]

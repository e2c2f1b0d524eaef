"""Copies that repeat, reorder or mask elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from webml.ops.arithmetic import where
from webml.ops.base import (
    Gradients,
    Needs,
    named,
    numpy_names,
    record,
    shape_of,
    sizes,
    wrap_dim,
    wrap_dims,
)
from webml.ops.creation import Options, arange, tensor
from webml.ops.joining import atleast_2d, cat
from webml.ops.maps import required
from webml.ops.padding import pad
from webml.ops.sorting import searchsorted
from webml.ops.writes import contiguous_copy
from webml.tensor import Tensor


def _flip_backward(needs: Needs, gradient: Tensor, dims: tuple[int, ...]) -> Gradients:
    return (flip(gradient, dims),)


def flip(input: Tensor, *chosen: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Return a copy with dimensions reversed."""
    listed = sizes(chosen if dims is None else (*chosen, dims))
    reversed_dims = wrap_dims("flip", listed, input.ndim) if listed else ()
    result = input.detach() if reversed_dims else input.detach().clone()
    for dim in reversed_dims:
        result = result.index_select(dim, arange(input.size(dim) - 1, -1, -1, device=input.device))
    record("flip", result, (input,), _flip_backward, reversed_dims)
    return result


def fliplr(input: Tensor) -> Tensor:
    """Reverse the columns."""
    return flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    """Reverse the rows."""
    return flip(input, 0)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Rotate `k` quarter turns from the first of `dims` towards the second."""
    if len(wrap_dims("rot90", dims, input.ndim)) != 2 or len(dims) != 2:
        raise RuntimeError(f"rot90: needs two dimensions, not {dims}")
    if k % 2:
        return flip(input, dims[1] if k % 4 == 1 else dims[0]).transpose(*dims)
    return flip(input, dims if k % 4 else ())


def roll(
    input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Tensor:
    """Shift elements along dimensions, around the end. Without `dims`, in row-major order."""
    if dims is None:
        return roll(input.reshape(-1), shifts, 0).view(input.shape)
    steps, chosen = sizes((shifts,)), sizes((dims,))
    if len(steps) != len(chosen) or not steps:
        raise RuntimeError(f"roll: needs one shift for each dimension, not {steps} for {chosen}")
    for shift, dim in zip(steps, chosen, strict=True):
        size = input.size(dim)
        moved = shift % (size or 1)
        input = cat(input.split([size - moved, moved], dim)[::-1], dim)
    return input


def repeat(input: Tensor, *sizes: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """Tile the tensor: each dimension a number of times. Extra numbers add leading dimensions."""
    counts = shape_of("repeat", sizes if repeats is None else (*sizes, repeats))
    if len(counts) < input.ndim:
        raise RuntimeError(f"repeat: {counts} has fewer numbers than shape {input._layout.shape}")
    shape = (1,) * (len(counts) - input.ndim) + input._layout.shape
    # Dimensions of size 1 are left out on the way, to keep the rank low.
    pairs = [
        pair
        for count, size in zip(counts, shape, strict=True)
        for pair in ((1, count), (size, size))
    ]
    narrow = [has for has, wants in pairs if wants != 1]
    tiles = contiguous_copy(
        input.reshape(narrow).expand([wants for _, wants in pairs if wants != 1])
    )
    tiles = tiles.view([count * size for count, size in zip(counts, shape, strict=True)])
    return named(tiles, "RepeatBackward0", input)


def tile(input: Tensor, *repeats: Any, dims: Sequence[int] | None = None) -> Tensor:
    """As `repeat`, but leading dimensions may be left out."""
    counts = sizes(repeats if dims is None else (*repeats, dims))
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@numpy_names
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each index of a dimension in its place. Without `dim`, the input is flattened.

    A tensor of counts is read back from the GPU, unless `output_size` gives its sum.
    """
    if repeats is None:
        return repeat_interleave(
            arange(len(input), device=input.device), input, output_size=output_size
        )
    if dim is None:
        input, dim = input.reshape(-1), 0
    dim = wrap_dim(dim, input.ndim)
    before, size, after = input.shape[:dim], input.size(dim), input.shape[dim + 1 :]
    if isinstance(repeats, Tensor):
        error = RuntimeError(f"repeat_interleave: needs 1 or {size} counts, none negative")
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise error
        counts = required(repeats, repeats >= 0, error).expand(size)
        if output_size is not None and not counts.is_cpu:
            counts = required(counts, counts.sum() == output_size, error)
        total = int(counts.sum()) if output_size is None or counts.is_cpu else output_size
        if output_size not in (None, total):
            raise RuntimeError(
                f"repeat_interleave: the counts add up to {total}, not {output_size}"
            )
        ends = counts.to(input.device).cumsum(0)
        return input.index_select(
            dim, searchsorted(ends, arange(total, device=input.device), right=True)
        )
    if repeats < 0 or output_size not in (None, size * repeats):
        raise RuntimeError(f"repeat_interleave: cannot repeat {size} indices {repeats} times")
    copies = contiguous_copy(input.unsqueeze(dim + 1).expand(*before, size, repeats, *after))
    return copies.view(*before, size * repeats, *after)


def _above_diagonal(op: str, input: Tensor) -> Tensor:
    if input.ndim < 2:
        raise RuntimeError(f"{op}: needs at least 2 dimensions, not shape {input._layout.shape}")
    rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
    return columns - rows.unsqueeze(1)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal of the last two dimensions."""
    kept = where(_above_diagonal("tril", input) <= diagonal, input, False)
    return named(kept, "TrilBackward0", input)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal of the last two dimensions."""
    kept = where(_above_diagonal("triu", input) >= diagonal, input, False)
    return named(kept, "TriuBackward0", input)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return square matrices that have the last dimension on a diagonal."""
    side = input.size(-1) + abs(offset)
    result = input.new_zeros(*input.shape[:-1], side, side)
    result.diagonal(offset, -2, -1).copy_(input)
    return result.movedim((-2, -1), (dim1, dim2)).contiguous()


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Turn a vector into a diagonal matrix, or return the diagonal of a matrix."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: needs a vector or a matrix, not shape {input._layout.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


def fill_diagonal_(input: Tensor, fill_value: float) -> Tensor:
    """Set the main diagonal of a matrix to a number."""
    if input.ndim != 2:
        raise NotImplementedError("fill_diagonal_ is supported for matrices only")
    input.diagonal().fill_(fill_value)
    return input


def trace(input: Tensor) -> Tensor:
    """Return the sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: needs a matrix, not shape {input._layout.shape}")
    return input.diagonal().sum()


@numpy_names
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Return the differences of neighbours along `dim`, `n` times over."""
    if n < 0:
        raise RuntimeError(f"diff: the order must not be negative, got {n}")
    if n == 0:
        return input.clone()
    result = cat([each for each in (prepend, input, append) if each is not None], dim)
    for _ in range(min(n, result.size(dim))):
        length = result.size(dim) - 1
        later, earlier = result.narrow(dim, 1, length), result.narrow(dim, 0, length)
        result = later ^ earlier if result.dtype.name == "bool" else later - earlier
    return result


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Stretch vectors over a grid with one dimension each. "xy" swaps the first two."""
    vectors = tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors
    if indexing not in (None, "ij", "xy") or any(vector.ndim > 1 for vector in vectors):
        raise RuntimeError("meshgrid: takes vectors, and indexing 'ij' or 'xy'")
    shape = [vector.numel() for vector in vectors]
    grids = [
        vector.reshape(size, *[1] * (len(shape) - dim - 1)).expand(shape)
        for dim, (vector, size) in enumerate(zip(vectors, shape, strict=True))
    ]
    swaps = indexing == "xy" and len(grids) > 1
    return tuple(grid.transpose(0, 1) if swaps else grid for grid in grids)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Return a row for each way to choose one element from every vector."""
    if len(tensors) == 1:
        return tensors[0]
    rows = math.prod(len(each) for each in tensors)
    return cat([grid.reshape(rows, 1) for grid in meshgrid(*tensors)], 1)


def block_diag(*tensors: Tensor) -> Tensor:
    """Return a matrix with the given ones along its diagonal."""
    blocks = [atleast_2d(each) for each in tensors]
    if not blocks or any(block.ndim > 2 for block in blocks):
        raise RuntimeError("block_diag: needs tensors of at most 2 dimensions")
    widths = [block.size(1) for block in blocks]
    return cat([pad(x, (sum(widths[:n]), sum(widths[n + 1 :]))) for n, x in enumerate(blocks)])


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Return the rows and the columns, stacked, of the elements that `tril` keeps."""
    return tensor(np.array(np.tril_indices(row, offset, col), np.int64), **options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Return the rows and the columns, stacked, of the elements that `triu` keeps."""
    return tensor(np.array(np.triu_indices(row, offset, col), np.int64), **options)

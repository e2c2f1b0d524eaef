"""Cutting tensors into pieces, and putting pieces together."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from webml.autograd.graph import Backward
from webml.core import views
from webml.core.layout import Layout, Shape
from webml.ops.base import (
    Gradients,
    Needs,
    allocate,
    also_named,
    mixed_devices,
    named,
    new,
    numpy_names,
    record,
    sizes,
    wrap_dim,
)
from webml.ops.maps import copy_into
from webml.ops.parts import dimension
from webml.ops.promotion import promote_types
from webml.ops.views import make_view
from webml.tensor import Tensor, wrap

Tensors = Sequence[Tensor]


@lru_cache(maxsize=512)
def _pieces(layout: Layout, dim: int, lengths: Shape) -> list[Layout]:
    steps = zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    return [views.sliced(layout, dim, start, length) for start, length in steps]


def _joined(
    pieces: Sequence[Tensor | None], dim: int, lengths: Shape, model: Layout | None = None
) -> Tensor:
    """Return the pieces in one new tensor, with zeros for those that are None.

    A gradient takes the memory order of `model`, the tensor that was cut. Undoing the views that
    led to that tensor then needs no further copy.
    """
    present = [piece for piece in pieces if piece is not None]
    shape = present[0]._layout.shape
    dtype = functools.reduce(promote_types, {piece._layout.dtype for piece in present})
    if model is None:
        result = new(present[0], (*shape[:dim], sum(lengths), *shape[dim + 1 :]), dtype)
    else:
        result = allocate(present[0]._storage.backend, views.dense_like(model, dtype))
    for piece, layout in zip(pieces, _pieces(result._layout, dim, lengths), strict=True):
        copy_into(wrap(result._storage, layout), 0 if piece is None else piece)
    record("cat", result, pieces, _cat_backward, dim, lengths)
    return result


def _cat_backward(needs: Needs, gradient: Tensor, dim: int, lengths: Shape) -> Gradients:
    return split(gradient, lengths, dim)


def _checked(op: str, tensors: Tensors) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{op}: expected a list or a tuple of tensors")
    if not tensors:
        raise ValueError(f"{op}: expected a non-empty list of tensors")
    if len({tensor._storage.backend for tensor in tensors}) > 1:
        raise mixed_devices(op)
    return list(tensors)


@numpy_names
def cat(tensors: Tensors, dim: int = 0) -> Tensor:
    """Join tensors along a dimension. Their other sizes must agree, unless the shape is (0,)."""
    pieces = _checked("cat", tensors)
    shapes = [piece._layout.shape for piece in pieces]
    if () in shapes:
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated; use stack")
    model = next((shape for shape in shapes if shape != (0,)), (0,))
    dim = wrap_dim(dim, len(model))
    before, after = model[:dim], model[dim + 1 :]
    for position, shape in enumerate(shapes):
        if shape == (0,):
            pieces[position] = pieces[position].reshape(*before, 0, *after)
        elif len(shape) != len(model) or shape[:dim] != before or shape[dim + 1 :] != after:
            raise RuntimeError(f"cat: sizes must match except in dimension {dim}: {model}, {shape}")
    return _joined(pieces, dim, tuple(piece._layout.shape[dim] for piece in pieces))


@numpy_names
def stack(tensors: Tensors, dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    pieces = _checked("stack", tensors)
    shape = pieces[0]._layout.shape
    for piece in pieces:
        if piece._layout.shape != shape:
            raise RuntimeError(f"stack: expects equal sizes, not {shape} and {piece._layout.shape}")
    dim = wrap_dim(dim, len(shape) + 1)
    result = _joined([piece.unsqueeze(dim) for piece in pieces], dim, (1,) * len(pieces))
    return named(result, "StackBackward0", *pieces)


def _at_least(rank: int, input: Tensor | Tensors | None, more: Tensors) -> Any:
    """Return one tensor with at least `rank` dimensions, or a tuple for none or several."""
    if more or not isinstance(input, Tensor):
        listed = [input] if isinstance(input, Tensor) else input or ()
        return tuple(_at_least(rank, each, ()) for each in (*listed, *more))
    for dim in (0, 0, 2)[input.ndim : rank]:
        input = input.unsqueeze(dim)
    return input


def atleast_1d(input: Tensor | Tensors | None = None, *more: Tensor) -> Any:
    """Return a view with at least one dimension. Several tensors give a tuple."""
    return _at_least(1, input, more)


def atleast_2d(input: Tensor | Tensors | None = None, *more: Tensor) -> Any:
    """Return a view with at least two dimensions, or a tuple of them. A vector becomes a row."""
    return _at_least(2, input, more)


def atleast_3d(input: Tensor | Tensors | None = None, *more: Tensor) -> Any:
    """Return a view with at least three dimensions, or a tuple of them. A matrix gains the last."""
    return _at_least(3, input, more)


def hstack(tensors: Tensors) -> Tensor:
    """Join vectors end to end, or other tensors along their second dimension."""
    pieces = [atleast_1d(tensor) for tensor in _checked("hstack", tensors)]
    return cat(pieces, 0 if pieces[0].ndim == 1 else 1)


def vstack(tensors: Tensors) -> Tensor:
    """Join along the first dimension, with vectors as rows."""
    return cat([atleast_2d(tensor) for tensor in tensors])


def dstack(tensors: Tensors) -> Tensor:
    """Join along the third dimension."""
    return cat([atleast_3d(tensor) for tensor in tensors], 2)


def column_stack(tensors: Tensors) -> Tensor:
    """Join along the second dimension, with vectors as columns."""
    return cat([tensor if tensor.ndim > 1 else tensor.reshape(-1, 1) for tensor in tensors], 1)


def _split_backward(needs: Any, gradients: Gradients, dim: int, lengths: Shape) -> Gradients:
    return (_joined(gradients, dim, lengths, needs[0][2]),)


def _cut(
    op: str, input: Tensor, layouts: list[Layout], backward: Backward, *saved: Any
) -> tuple[Tensor, ...]:
    pieces = tuple([make_view(op, input, layout, None) for layout in layouts])
    record(op, pieces, (input,), backward, *saved)
    return pieces


def split(
    tensor: Tensor,
    split_size: int | Sequence[int] | None = None,
    dim: int = 0,
    *,
    split_size_or_sections: int | Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Cut into views of one length, the last perhaps shorter, or of the listed lengths."""
    if (split_size is None) == (split_size_or_sections is None):
        raise TypeError("split: needs either split_size or split_size_or_sections")
    split_size = split_size_or_sections if split_size is None else split_size
    dim, size = dimension("split", tensor, dim)
    if isinstance(split_size, (list, tuple)):
        lengths = sizes((split_size,))
        if sum(lengths) != size or min(lengths, default=0) < 0:
            raise RuntimeError(f"split: the lengths {lengths} must add up to the size {size}")
    else:
        (length,) = sizes((split_size,))
        if length < 0 or (size and not length):
            raise RuntimeError(f"split: the length must be positive, not {length}")
        whole, rest = divmod(size, length or 1)
        lengths = (length,) * whole + ((rest,) if rest or not size else ())
    layouts = _pieces(tensor._layout, dim, lengths)
    return _cut("split", tensor, layouts, _split_backward, dim, lengths)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` views of one length, the last perhaps shorter."""
    if chunks <= 0:
        raise RuntimeError(f"chunk: the number of chunks must be positive, not {chunks}")
    size = dimension("chunk", input, dim)[1]
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


names_of_cuts = also_named(
    **dict.fromkeys(("indices", "sections", "tensor_indices_or_sections"), "indices_or_sections"),
    axis="dim",
)


@names_of_cuts
def tensor_split(
    input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Cut into a number of views whose lengths differ by at most 1, or before listed indices."""
    dim, size = dimension("tensor_split", input, dim)
    cuts = indices_or_sections
    if isinstance(cuts, Tensor):
        return tensor_split(input, cuts.tolist(), dim)
    if isinstance(cuts, Sequence):
        bounds = itertools.pairwise((0, *cuts, size))
        return tuple(input[(slice(None),) * dim + (slice(*pair),)] for pair in bounds)
    if operator.index(cuts) <= 0:
        raise RuntimeError(f"tensor_split: the number of sections must be positive, not {cuts}")
    return split(input, [size // cuts + (each < size % cuts) for each in range(cuts)], dim)


def _unbind_backward(needs: Any, gradients: Gradients, dim: int) -> Gradients:
    pieces = [None if gradient is None else gradient.unsqueeze(dim) for gradient in gradients]
    return (_joined(pieces, dim, (1,) * len(pieces), needs[0][2]),)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return a view for each index of a dimension."""
    dim, size = dimension("unbind", input, dim)
    layouts = [views.selected(input._layout, dim, index) for index in range(size)]
    return _cut("unbind", input, layouts, _unbind_backward, dim)

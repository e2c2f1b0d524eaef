"""Ops that see the same memory in another way. They emit nothing, unless they have to copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Concatenate

from webml.autograd.aliasing import UNTRACKED, edge_of, move_history
from webml.autograd.grad_mode import enabled
from webml.autograd.graph import Backward, Node
from webml.core import views
from webml.core.dtype import DType
from webml.core.layout import Layout, Shape, broadcast, contiguous
from webml.ops.base import (
    Dims,
    Gradients,
    Needs,
    numpy_names,
    sizes,
    wrap_dim,
    wrap_dims,
)
from webml.ops.writes import Arguments, contiguous_copy, identity_backward
from webml.tensor import Size, Tensor, wrap


def make_view(
    op: str, input: Tensor, layout: Layout, backward: Backward | None, *saved: Any
) -> Tensor:
    """Return a view with its history. `saved` holds no tensors; `backward` may come later."""
    result = wrap(input._storage, layout)
    edge = input._edge if input._base is None else edge_of(input)
    base = result._base = input if input._base is None else input._base
    if not enabled.get():
        result._base_edge = base._edge and UNTRACKED
        return result
    untracked = base is not input and input._base_edge is UNTRACKED
    result._base_edge = UNTRACKED if untracked else base._edge
    if edge is not None and backward is not None:
        node = Node(op, (edge,), backward)
        node.saved = saved
        result._edge = (node, 0, layout)
    return result


def alias(input: Tensor) -> Tensor:
    """Return a plain tensor that is a view of all of `input`."""
    return make_view("alias", input, input._layout, identity_backward)


@lru_cache(maxsize=4096)
def _reshaped(layout: Layout, wanted: Shape) -> tuple[Shape, Layout | None]:
    count = layout.size
    known = math.prod(size for size in wanted if size != -1)
    shape = wanted
    if wanted.count(-1) == 1 and known > 0:
        shape = tuple(count // known if size == -1 else size for size in wanted)
    if min(shape, default=0) < 0 or math.prod(shape) != count:
        raise RuntimeError(f"shape {list(wanted)} is invalid for input of size {count}")
    return shape, views.reshaped(layout, shape)


def _reshape_backward(needs: Needs, gradient: Tensor, shape: Shape) -> Gradients:
    return (reshape_to(gradient, shape),)


def view(
    input: Tensor, *shape: Any, size: Sequence[int] | None = None, dtype: DType | None = None
) -> Tensor:
    """Return the same memory in another shape, in which one size may be -1, or as another dtype."""
    if dtype is not None or (shape and isinstance(shape[0], DType)):
        return input._view_dtype(*shape, *([] if dtype is None else [dtype]))
    old = input._layout
    wanted, layout = _reshaped(old, sizes(shape if size is None else (*shape, size)))
    if layout is None:
        raise RuntimeError(
            f"view: size {wanted} is not compatible with the input's size {old.shape} and "
            f"strides {old.strides}; use .reshape(...) instead"
        )
    return make_view("view", input, layout, _reshape_backward, old.shape)


def reshape(input: Tensor, *sizes_: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Return the elements in another shape: as a view if that is possible, or else as a copy."""
    return reshape_to(input, sizes(sizes_ if shape is None else (*sizes_, shape)))


def reshape_to(input: Tensor, shape: Shape, op: str = "view") -> Tensor:
    """Do `reshape` for a tuple of plain integers."""
    old = input._layout
    wanted, layout = _reshaped(old, shape)
    if layout is None:
        input, layout = contiguous_copy(input), contiguous(old.dtype, wanted)
        op = "unsafe_view"
    return make_view(op, input, layout, _reshape_backward, old.shape)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """Return `input.view(other.shape)`."""
    return view(input, other._layout.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """Return `input.reshape(other.shape)`."""
    return reshape(input, other._layout.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`."""
    shape = input._layout.shape
    start, end = wrap_dim(start_dim, len(shape)), wrap_dim(end_dim, len(shape)) + 1
    if start >= end:
        raise RuntimeError("flatten: start_dim cannot come after end_dim")
    return reshape(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def ravel(input: Tensor) -> Tensor:
    """Return the elements as a contiguous vector."""
    return flatten(input.contiguous())


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several, of which one size may be -1."""
    shape = input._layout.shape
    dim = wrap_dim(dim, len(shape))
    parts = _reshaped(contiguous(input.dtype, shape[dim : dim + 1]), tuple(sizes))[0]
    return view(input, (*shape[:dim], *parts, *shape[dim + 1 :]))


@numpy_names
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """Remove the dimensions of size 1, or those among `dim`."""
    layout = input._layout
    chosen = wrap_dims("squeeze", sizes((dim, *more)) if more else dim, len(layout.shape))
    if isinstance(dim, tuple | list) and not dim:
        chosen = ()  # To a reduction this would mean every dimension.
    kept = [each for each, size in enumerate(layout.shape) if size != 1 or each not in chosen]
    op = "squeeze" if dim is None else "squeeze_along"
    return make_view(op, input, views.permuted(layout, kept), _reshape_backward, layout.shape)


@numpy_names
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    old = input._layout
    layout = views.unsqueezed(old, wrap_dim(dim, len(old.shape) + 1))
    return make_view("unsqueeze", input, layout, _reshape_backward, old.shape)


@lru_cache(maxsize=4096)
def _permuted(layout: Layout, dims: Shape) -> tuple[Layout, Shape]:
    rank = len(layout.shape)
    order = [wrap_dim(dim, rank) for dim in dims]
    if sorted(order) != list(range(rank)):
        raise RuntimeError(f"permute: {dims} is no ordering of {rank} dimensions")
    return views.permuted(layout, order), tuple(map(order.index, range(rank)))


def _permute_backward(needs: Needs, gradient: Tensor, inverse: Shape) -> Gradients:
    return (permute(gradient, inverse),)


def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Put the dimensions in another order."""
    layout, inverse = _permuted(input._layout, sizes(order if dims is None else (*order, dims)))
    return make_view("permute", input, layout, _permute_backward, inverse)


@lru_cache(maxsize=4096)
def transposed(layout: Layout, dim0: int, dim1: int) -> Layout:
    """Return a layout with two dimensions swapped."""
    order = list(range(len(layout.shape)))
    first, second = wrap_dim(dim0, len(order)), wrap_dim(dim1, len(order))
    if order:
        order[first], order[second] = second, first
    return views.permuted(layout, order)


def _transpose_backward(needs: Needs, gradient: Tensor, dim0: int, dim1: int) -> Gradients:
    return (transpose(gradient, dim0, dim1),)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    layout = transposed(input._layout, dim0, dim1)
    return make_view("transpose", input, layout, _transpose_backward, dim0, dim1)


def t(input: Tensor) -> Tensor:
    """Transpose a tensor of at most two dimensions."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expects at most 2 dimensions, not {input.ndim}; use transpose")
    return make_view("t", input, transposed(input._layout, 0, -1), _transpose_backward, 0, -1)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new places. The others keep their order."""
    rank = input.ndim
    moved, places = ([wrap_dim(dim, rank) for dim in sizes((x,))] for x in (source, destination))
    if not len(set(moved)) == len(set(places)) == len(moved) == len(places):
        raise RuntimeError(f"movedim: cannot move dimensions {source} to {destination}")
    order = [dim for dim in range(rank) if dim not in moved]
    for place, dim in sorted(zip(places, moved, strict=True)):
        order.insert(place, dim)
    return permute(input, order[:rank])


@lru_cache(maxsize=4096)
def _expanded(layout: Layout, wanted: Shape) -> Layout:
    extra = len(wanted) - len(layout.shape)
    if extra >= 0:
        old = (-1,) * extra + layout.shape
        shape = tuple(has if size == -1 else size for has, size in zip(old, wanted, strict=True))
        if min(shape, default=0) >= 0 and views.broadcast_shapes(layout.shape, shape) == shape:
            return layout if shape == layout.shape else broadcast(layout, shape)
    raise RuntimeError(f"expand: cannot stretch shape {layout.shape} to {wanted}")


def expand(input: Tensor, *shape: Any, size: Sequence[int] | None = None) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    layout = _expanded(input._layout, sizes(shape if size is None else (*shape, size)))
    return make_view("expand", input, layout, identity_backward)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Return `input.expand(other.shape)`."""
    return expand(input, other._layout.shape)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """Return the shape that all of `shapes` broadcast to."""
    listed = [sizes((shape,)) for shape in shapes]
    shape = views.broadcast_shapes(*listed)
    if shape is None:
        raise RuntimeError(f"the shapes {' and '.join(map(str, listed))} cannot be broadcast")
    return Size(shape)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Expand tensors to their common shape."""
    shape = broadcast_shapes(*(tensor._layout.shape for tensor in tensors))
    return tuple(expand(tensor, shape) for tensor in tensors)


def in_place_view(
    op: Callable[Concatenate[Tensor, Arguments], Tensor],
) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """Return the form of a view op, one that keeps every element, which changes its argument."""

    def change(input: Tensor, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        result = op(input, *args, **kwargs)
        if input.requires_grad and (input.is_leaf or not enabled.get()):
            raise RuntimeError(
                f"{op.__name__}_: cannot change a leaf or an unrecorded tensor that requires grad"
            )
        input._layout, input._operand = result._layout, result._operand
        move_history(input, result._edge)
        return input

    change.__doc__ = f"The in-place form of `{op.__name__}`."
    return change

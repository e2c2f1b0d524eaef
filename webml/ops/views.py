"""Ops that see the same memory in another way. They emit nothing, unless they have to copy."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from webml.autograd.aliasing import UNTRACKED, edge_of, view_backward
from webml.autograd.grad_mode import enabled
from webml.autograd.graph import Backward, Node
from webml.core import views
from webml.core.dtype import DType, int64
from webml.core.layout import Layout, Shape, broadcast, contiguous, is_contiguous
from webml.ops.base import (
    Dims,
    Gradients,
    Needs,
    needs_grad,
    numpy_names,
    sizes,
    wrap_dim,
    wrap_dims,
)
from webml.ops.maps import compute_into
from webml.ops.writes import contiguous_copy, identity_backward
from webml.tensor import Size, Tensor, wrap


def make_view(
    op: str, input: Tensor, layout: Layout, backward: Backward | None, *saved: Any
) -> Tensor:
    """Return a view with its history. `saved` holds no tensors. Without `backward`, record later."""
    result = wrap(input._storage, layout)
    edge = input._edge if input._base is None else edge_of(input)
    base = input._base
    if base is None:
        base = input
    elif input._base_edge is UNTRACKED:
        result._base, result._base_edge = base, UNTRACKED
        return result
    result._base = base
    if not enabled.get():
        result._base_edge = UNTRACKED
        return result
    result._base_edge = base._edge
    if edge is not None and backward is not None:
        node = Node(op, (edge,), backward)
        node.saved = saved
        result._edge = (node, 0, layout)
    return result


def spread(gradient: Tensor, view: Layout, base: Layout) -> Tensor:
    """Turn the gradient of one view of a storage into that of another, which does not overlap."""
    if 0 in view.shape:
        return gradient.new_zeros(base.shape)
    start = min(view.offset, base.offset)
    count = max(view.end, base.end) - start
    if views.is_expanded(view):
        steps = zip(view.shape, view.strides, strict=True)
        view = view._replace(shape=tuple(size if stride else 1 for size, stride in steps))
        gradient = gradient.sum_to_size(view.shape)
    if views.overlaps_itself(view):
        flat = gradient.new_zeros(count)
        positions = flat.new_empty(count, dtype=int64)
        compute_into(positions, "index")
        positions = as_strided(positions, view.shape, view.strides, view.offset - start)
        flat.scatter_add_(0, reshape(positions, -1), reshape(gradient, -1))
    else:
        flat = gradient.new_empty(count) if view.size == count else gradient.new_zeros(count)
        as_strided(flat, view.shape, view.strides, view.offset - start).copy_(gradient)
    return as_strided(flat, base.shape, base.strides, base.offset - start)


def part_backward(needs: Needs, gradient: Tensor, part: Layout, whole: Layout) -> Gradients:
    """Return the gradient of a contiguous tensor from that of some of its elements."""
    if part.size == whole.size and is_contiguous(part):
        return (reshape(gradient, whole.shape),)
    return view_backward(needs, gradient, base=whole, view=part)


def _part(op: str, input: Tensor, cut: Callable[[Layout], Layout]) -> Tensor:
    layout = input._layout
    if not input.requires_grad:
        return make_view(op, input, cut(layout), None)
    whole = contiguous(layout.dtype, layout.shape)
    return make_view(op, input, cut(layout), part_backward, cut(whole), whole)


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Return a view of the storage with any shape, strides and offset."""
    offset = input._layout.offset if storage_offset is None else storage_offset
    layout = Layout(input.dtype, sizes((size,)), sizes((stride,)), offset)
    if len(size) != len(stride) or min((*layout.shape, *layout.strides, offset)) < 0:
        raise RuntimeError("as_strided: needs a stride for each size, and none may be negative")
    if layout.size and layout.end > input._storage.count:
        reach = f"{layout.end} elements, but the storage has {input._storage.count}"
        raise RuntimeError(f"as_strided: the view needs {reach}")
    if views.overlaps_itself(input._layout) and needs_grad(input):
        raise NotImplementedError("as_strided has no gradient for an input that overlaps itself")
    return make_view("as_strided", input, layout, _as_strided_backward, layout, input._layout)


def _as_strided_backward(needs: Needs, gradient: Tensor, view: Layout, base: Layout) -> Gradients:
    return (spread(gradient, view, base),)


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
    return (reshape(gradient, shape),)


def view(input: Tensor, *shape: Any, size: Sequence[int] | None = None) -> Tensor:
    """Return the same memory in another shape, in which one size may be -1."""
    if shape and isinstance(shape[0], DType):
        raise NotImplementedError("view(dtype) is not supported; .to(dtype) converts the values")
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
    old = input._layout
    wanted, layout = _reshaped(old, sizes(sizes_ if shape is None else (*sizes_, shape)))
    if layout is None:
        input, layout = contiguous_copy(input), contiguous(old.dtype, wanted)
    return make_view("view", input, layout, _reshape_backward, old.shape)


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
    kept = [each for each, size in enumerate(layout.shape) if size != 1 or each not in chosen]
    return make_view(
        "squeeze", input, views.permuted(layout, kept), _reshape_backward, layout.shape
    )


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
    return transpose(input, 0, -1)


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


def dimension(op: str, input: Tensor, dim: int) -> tuple[int, int]:
    """Return a dimension counted from the start, and its size."""
    shape = input._layout.shape
    if not shape:
        raise IndexError(f"{op}: a 0-d tensor has no dimension {dim}")
    dim = wrap_dim(dim, len(shape))
    return dim, shape[dim]


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return `length` indices of a dimension, from `start` on."""
    dim, size = dimension("narrow", input, dim)
    first, count = sizes((start, length))
    if not -size <= first <= size:
        raise IndexError(f"narrow: start {first} is out of range for size {size}")
    first += size if first < 0 else 0
    if not 0 <= count <= size - first:
        raise RuntimeError(f"narrow: start {first} + length {count} exceeds the size {size}")
    return _part("slice", input, lambda layout: views.sliced(layout, dim, first, count))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """Return one index of a dimension, without that dimension."""
    dim, size = dimension("select", input, dim)
    position = operator.index(index)
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of bounds for dimension {dim} with size {size}")
    return _part("select", input, lambda layout: views.selected(layout, dim, position % size))


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Replace two dimensions with their diagonal, which comes last. `offset` moves it up."""
    rows, columns = wrap_dim(dim1, input.ndim), wrap_dim(dim2, input.ndim)
    if rows == columns:
        raise RuntimeError(f"diagonal: the dimensions {dim1} and {dim2} are the same")
    down, right = max(-offset, 0), max(offset, 0)
    length = max(min(input.size(rows) - down, input.size(columns) - right), 0)
    others = [dim for dim in range(input.ndim) if dim not in (rows, columns)]

    def cut(layout: Layout) -> Layout:
        rest = views.permuted(layout, others)
        row, column = layout.strides[rows], layout.strides[columns]
        start = rest.offset + (down * row + right * column if length else 0)
        return Layout(rest.dtype, (*rest.shape, length), (*rest.strides, row + column), start)

    return _part("diagonal", input, cut)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return the windows of `size` that lie `step` apart. Their elements are a new last dimension."""
    dim = wrap_dim(dimension, input.ndim)
    if not 0 <= size <= input.size(dim) or step <= 0:
        raise RuntimeError(f"unfold: no windows of {size} by {step} fit size {input.size(dim)}")

    def cut(layout: Layout) -> Layout:
        starts = views.sliced(layout, dim, 0, (layout.shape[dim] - size) // step + 1, step)
        strides = (*starts.strides, layout.strides[dim])
        return starts._replace(shape=(*starts.shape, size), strides=strides)

    return _part("unfold", input, cut)


def iterate(input: Tensor) -> Iterator[Tensor]:
    """Iterate over the first dimension."""
    if not input._layout.shape:
        raise TypeError("iteration over a 0-d tensor")
    if needs_grad(input):
        return iter(input.unbind())
    return (select(input, 0, index) for index in range(len(input)))

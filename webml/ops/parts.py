"""Views of some of a tensor's elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence

from webml.autograd.aliasing import view_backward
from webml.autograd.grad_mode import enabled
from webml.core import views
from webml.core.dtype import int64
from webml.core.layout import Layout, contiguous, is_contiguous
from webml.ops.base import (
    Gradients,
    Needs,
    needs_grad,
    new,
    sizes,
    wrap_dim,
)
from webml.ops.maps import compute_into, copy_into
from webml.ops.views import make_view, reshape
from webml.tensor import Tensor, wrap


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
    if (
        view.size == count
        and gradient._layout.strides == view.strides
        and not views.overlaps_itself(view)
    ):
        offset = gradient._layout.offset + base.offset - start
        return as_strided(gradient, base.shape, base.strides, offset)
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
    if enabled.get() or views.overlaps_itself(part):
        return view_backward(needs, gradient, base=whole, view=part)
    result = new(gradient, whole.shape)
    copy_into(result, 0)
    copy_into(wrap(result._storage, part._replace(dtype=gradient._layout.dtype)), gradient)
    return (result,)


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
    capacity = input._storage.capacity(layout.dtype)
    if layout.size and layout.end > capacity:
        reach = f"{layout.end} elements, but the storage has {capacity}"
        raise RuntimeError(f"as_strided: the view needs {reach}")
    if views.overlaps_itself(input._layout) and needs_grad(input):
        raise NotImplementedError("as_strided has no gradient for an input that overlaps itself")
    return make_view("as_strided", input, layout, _as_strided_backward, layout, input._layout)


def _as_strided_backward(needs: Needs, gradient: Tensor, view: Layout, base: Layout) -> Gradients:
    return (spread(gradient, view, base),)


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
    """Return the windows of `size` that lie `step` apart. A new last dimension holds each."""
    dim = wrap_dim(dimension, input.ndim)
    if not input.ndim:
        return select(unfold(input.unsqueeze(0), 0, size, step), 0, 0)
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

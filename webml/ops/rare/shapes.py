"""More ways to cut, arrange and create tensors, and the forms of views that return copies."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from webml._device import defaults
from webml.core.layout import Layout
from webml.ops import joining, padding, parts, views
from webml.ops.base import Number, shape_of, sizes
from webml.ops.creation import Options, blank, finished, full, like
from webml.ops.writes import contiguous_copy
from webml.tensor import Tensor, wrap

Cuts = int | Sequence[int]


def _split_evenly(op: str, input: Tensor, cuts: Cuts, dim: int) -> tuple[Tensor, ...]:
    if input.ndim <= (1 if op == "vsplit" else dim):
        raise RuntimeError(f"{op}: the shape {tuple(input.shape)} has too few dimensions")
    if not isinstance(cuts, Sequence) and (cuts <= 0 or input.size(dim) % cuts):
        raise RuntimeError(f"{op}: cannot cut size {input.size(dim)} into {cuts} equal parts")
    return joining.tensor_split(input, cuts, dim)


@joining.names_of_cuts
def hsplit(input: Tensor, indices_or_sections: Cuts) -> tuple[Tensor, ...]:
    """Cut a vector, or else the second dimension, into equal parts or before listed indices."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


@joining.names_of_cuts
def vsplit(input: Tensor, indices_or_sections: Cuts) -> tuple[Tensor, ...]:
    """Cut the first dimension into equal parts, or before listed indices."""
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@joining.names_of_cuts
def dsplit(input: Tensor, indices_or_sections: Cuts) -> tuple[Tensor, ...]:
    """Cut the third dimension into equal parts, or before listed indices."""
    return _split_evenly("dsplit", input, indices_or_sections, 2)


def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into views of the listed lengths."""
    return joining.split(input, list(split_sizes), dim)


# PyTorch's forms that skip a check of its own.
unsafe_split = joining.split
unsafe_chunk = joining.chunk
row_stack = joining.vstack


def _copying(view: Callable[..., Any]) -> Callable[..., Any]:
    def copy(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        seen = view(input, *args, **kwargs)
        return (
            tuple(map(contiguous_copy, seen)) if isinstance(seen, tuple) else contiguous_copy(seen)
        )

    copy.__name__ = copy.__qualname__ = f"{view.__name__}_copy"
    copy.__doc__ = f"As `{view.__name__}`, but the result has memory of its own."
    return copy


def alias_copy(input: Tensor) -> Tensor:
    """Return a contiguous copy."""
    return contiguous_copy(input)


def view_copy(input: Tensor, size: Any) -> Tensor:
    """As `view`, but the result has memory of its own."""
    return contiguous_copy(input).view(size)


as_strided_copy = _copying(parts.as_strided)
diagonal_copy = _copying(parts.diagonal)
expand_copy = _copying(views.expand)
narrow_copy = _copying(parts.narrow)
permute_copy = _copying(views.permute)
select_copy = _copying(parts.select)
split_copy = _copying(joining.split)
split_with_sizes_copy = _copying(split_with_sizes)
squeeze_copy = _copying(views.squeeze)
t_copy = _copying(views.t)
transpose_copy = _copying(views.transpose)
unbind_copy = _copying(joining.unbind)
unfold_copy = _copying(parts.unfold)
unsqueeze_copy = _copying(views.unsqueeze)


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """Return a matrix that has all of the elements on a diagonal."""
    return input.reshape(-1).diag(offset)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return a row for each way to choose `r` elements of a vector."""
    if input.ndim != 1 or r < 0:
        raise RuntimeError(
            f"combinations: needs a vector and r >= 0, not {tuple(input.shape)}, {r}"
        )
    if r == 0:
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = itertools.chain.from_iterable(choose(range(len(input)), r))
    return input[np.fromiter(chosen, np.int64).reshape(-1, r)]


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    """Return `nn.functional.pad` in the mode "constant"."""
    return padding.pad(input, pad, "constant", value)


def scalar_tensor(s: Number, **options: Unpack[Options]) -> Tensor:
    """Return a 0-d tensor, of the default dtype whatever the number's type is."""
    options["dtype"] = options.get("dtype") or defaults.dtype
    return full((), s, **options)


def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """Return `empty` with any strides."""
    shape, strides = shape_of("empty_strided", (size,)), sizes((stride,))
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError("empty_strided: needs a stride for each size, and none may be negative")
    layout = Layout(defaults.dtype, shape, strides, 0)
    flat = blank("empty_strided", (layout.end if layout.size else 0,), defaults.dtype, options)
    return finished(wrap(flat._storage, layout._replace(dtype=flat.dtype)), options)


def new_empty_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]
) -> Tensor:
    """Return `empty_strided`, by default with this tensor's dtype and device."""
    return empty_strided(size, stride, **like(input, options))


def empty_permuted(
    size: Sequence[int], physical_layout: Sequence[int], **options: Unpack[Options]
) -> Tensor:
    """Return `empty`, with its dimensions in memory in the listed order, the outermost first."""
    order = list(physical_layout)
    if sorted(order) != list(range(len(size))):
        raise RuntimeError(f"empty_permuted: {order} is no ordering of {len(size)} dimensions")
    stored = shape_of("empty_permuted", [size[dim] for dim in order])
    result = blank("empty_permuted", stored, defaults.dtype, options)
    return finished(
        result.permute([order.index(dim) for dim in range(len(order))]).detach(), options
    )

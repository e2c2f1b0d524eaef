"""Reductions. `dim` is one dimension or several, and None means all."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import NamedTuple, overload

from webml.core import views
from webml.core.dtype import DType, bool_, float32, int64, join, uint8
from webml.core.instructions import REDUCE
from webml.core.layout import Layout, Shape, contiguous
from webml.ops.autocast import autocast_widens
from webml.ops.base import (
    Dims,
    Gradients,
    Needs,
    allocate,
    also_named,
    checked_dtype,
    emit,
    named,
    new,
    numpy_names,
    record,
    shape_of,
    wrap_dims,
)
from webml.ops.maps import compute_into
from webml.ops.results import names_its_result
from webml.ops.rows import widened
from webml.tensor import Tensor, wrap


class ValuesAndIndices(NamedTuple):
    """Chosen elements, and where they lie along the dimension."""

    values: Tensor
    indices: Tensor


@lru_cache(maxsize=4096)
def _plan(shape: Shape, dims: Shape, keepdim: bool, dtype: DType) -> tuple[Layout, Layout]:
    kept = tuple(1 if dim in dims else size for dim, size in enumerate(shape))
    dropped = tuple(size for dim, size in enumerate(shape) if dim not in dims)
    return contiguous(dtype, kept), contiguous(dtype, kept if keepdim else dropped)


def reduce(function: str, input: Tensor, dims: Shape, keepdim: bool, dtype: DType) -> Tensor:
    """Emit a REDUCE over ascending `dims`, without a gradient."""
    shape = input._layout.shape
    if function not in ("sum", "mean", "prod") and 0 in (shape[dim] for dim in dims):
        raise IndexError(f"{function}: cannot reduce an empty dimension of shape {shape}")
    kept, layout = _plan(shape, dims, keepdim, dtype)
    result = allocate(input._storage.backend, layout)
    if dims:
        emit(REDUCE, (function, dims), (input,), (wrap(result._storage, kept),))
    else:
        compute_into(result, "copy", 0 if function.startswith("arg") else input)
    return result


def restored(reduced: Tensor, shape: Shape, dims: Shape) -> Tensor:
    """Give a reduction's result, or its gradient, the reduced dimensions back with size 1."""
    return reduced.reshape(_plan(shape, dims, True, reduced.dtype)[0].shape)


def accumulated(input: Tensor, dtype: DType | None) -> tuple[Tensor, DType]:
    """Return the input of a sum or a product, and the dtype of the result."""
    if dtype is None:
        own = float32 if autocast_widens(input) else input._layout.dtype
        return input, own if own.is_continuous else int64
    dtype = checked_dtype(dtype)
    widens = (
        input.is_floating_point() and dtype.is_floating_point and join(dtype, input.dtype) is dtype
    )
    return input if widens else input.to(dtype), dtype


def _sum_backward(needs: Needs, gradient: Tensor, shape: Shape, dims: Shape) -> Gradients:
    return (restored(gradient, shape, dims).expand(shape),)


@numpy_names
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Add up elements. Integers and bools give int64."""
    input, dtype = accumulated(input, dtype)
    dims = wrap_dims("sum", dim, input.ndim)
    result = reduce("max" if dtype is bool_ else "sum", input, dims, keepdim, dtype)
    op = "sum" if dim is None else "sum_along"
    record(op, result, (input,), _sum_backward, input._layout.shape, dims)
    return result


def stretches_from(input: Tensor, shape: Shape) -> bool:
    """Tell whether `shape` broadcasts to the shape of `input`."""
    return views.broadcast_shapes(shape, input._layout.shape) == input._layout.shape


@lru_cache(maxsize=4096)
def _stretched_dims(own: Shape, shape: Shape) -> tuple[Shape, Shape]:
    padded = (1,) * (len(own) - len(shape)) + shape
    return padded, tuple(dim for dim, size in enumerate(own) if size != padded[dim])


def sum_to(input: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Undo a broadcast from `shape` by summing."""
    own = input._layout.shape
    padded, dims = _stretched_dims(own, shape)
    if not dims:
        return input.reshape(shape)
    result = new(input, shape, dtype)
    emit(REDUCE, ("sum", dims), (input,), (wrap(result._storage, contiguous(dtype, padded)),))
    record("sum", result, (input,), _sum_backward, own, dims)
    return result


def sum_to_size(input: Tensor, *size: int | Shape) -> Tensor:
    """Sum over the dimensions along which `size` would be broadcast."""
    shape = shape_of("sum_to_size", size)
    if not stretches_from(input, shape):
        raise RuntimeError(f"sum_to_size: {shape} does not broadcast to {input._layout.shape}")
    if not shape:
        return sum(input)
    dtype = input.dtype if shape == input._layout.shape else accumulated(input, None)[1]
    return sum_to(input, shape, dtype).to(dtype)


def _mean_backward(needs: Needs, gradient: Tensor, shape: Shape, dims: Shape) -> Gradients:
    return _sum_backward(needs, gradient / math.prod(shape[dim] for dim in dims), shape, dims)


@numpy_names
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return the average."""
    input, dtype = accumulated(input, dtype)
    if not dtype.is_continuous:
        raise RuntimeError(f"mean: needs floating point numbers, not {input.dtype}; use .float()")
    dims = wrap_dims("mean", dim, input.ndim)
    result = reduce("mean", input, dims, keepdim, dtype)
    op = "mean" if dim is None else "mean_along"
    record(op, result, (input,), _mean_backward, input._layout.shape, dims)
    return result


def products_before(x: Tensor) -> Tensor:
    """Return, at each element, the product of those before it in the last dimension."""
    shifted = x.new_ones(x.shape)
    shifted[..., 1:] = x[..., :-1]
    return shifted.cumprod(-1)


def _prod_backward(needs: Needs, gradient: Tensor, x: Tensor, dims: Shape) -> Gradients:
    # The product of all other elements, without a division that a zero would spoil.
    if not dims:
        return (gradient,)
    rows = x if len(dims) > 1 else x.transpose(dims[0], -1)
    # In 16 bits, these products may overflow where the gradient does not.
    rows = widened(rows.flatten() if len(dims) > 1 else rows)
    others = products_before(rows) * products_before(rows.flip(-1)).flip(-1)
    others = others.reshape(x.shape) if len(dims) > 1 else others.transpose(dims[0], -1)
    return ((restored(gradient, x._layout.shape, dims) * others).to(x.dtype),)


@numpy_names
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Multiply elements, along one dimension or all."""
    input, dtype = accumulated(input, dtype)
    dims = wrap_dims("prod", None if dim is None else operator.index(dim), input.ndim)
    result = reduce("prod", input, dims, keepdim, dtype)
    record("prod", result, (input,), _prod_backward, input, dims)
    return result


def _extreme_backward(
    needs: Needs, gradient: Tensor, x: Tensor, y: Tensor, dims: Shape
) -> Gradients:
    shape = x._layout.shape
    chosen = ((x == restored(y, shape, dims)) | x.isnan()).to(gradient.dtype)
    return (restored(gradient, shape, dims) / sum(chosen, dims, True) * chosen,)


def _extreme(function: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    if dim is None and not input.numel():
        raise RuntimeError(f"{function}: an empty tensor has no extreme; name a dim")
    dims = wrap_dims(function, dim, input.ndim)
    result = reduce(function, input, dims, keepdim, input.dtype)
    record(function, result, (input,), _extreme_backward, input, result, dims)
    return result


@numpy_names
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the largest element, or NaN if there is one. Equal ones share the gradient."""
    return named(_extreme("max", input, dim, keepdim), "AmaxBackward0", input)


@numpy_names
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the smallest element, or NaN if there is one. Equal ones share the gradient."""
    return named(_extreme("min", input, dim, keepdim), "AminBackward0", input)


@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first largest element. Without `dim`, in row-major order."""
    return reduce("argmax", input, wrap_dims("argmax", dim, input.ndim), keepdim, int64)


@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first smallest element. Without `dim`, in row-major order."""
    return reduce("argmin", input, wrap_dims("argmin", dim, input.ndim), keepdim, int64)


def picked(
    input: Tensor, dim: int, indices: Tensor, keepdim: bool, op: str = "Gather"
) -> ValuesAndIndices:
    """Return the elements at `indices`, which have size 1 along `dim`."""
    values = input.gather(dim, indices)
    if not keepdim:
        values, indices = values.squeeze(dim), indices.squeeze(dim)
    return ValuesAndIndices(named(values, f"{op}Backward0", input), indices)


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@names_its_result
@also_named(axis="dim", keepdims="keepdim", other="dim")
def max(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """Return the largest element; or values and indices along `dim`; or `maximum` with a tensor."""
    if isinstance(dim, Tensor):
        return input.maximum(dim)
    if dim is None:
        return _extreme("max", input, None, keepdim)
    return picked(input, dim, argmax(input, operator.index(dim), True), keepdim, "Max")


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@names_its_result
@also_named(axis="dim", keepdims="keepdim", other="dim")
def min(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """Return the least element; or values and indices along `dim`; or `minimum` with a tensor."""
    if isinstance(dim, Tensor):
        return input.minimum(dim)
    if dim is None:
        return _extreme("min", input, None, keepdim)
    return picked(input, dim, argmin(input, operator.index(dim), True), keepdim, "Min")


def _quantify(function: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = wrap_dims("all" if function == "min" else "any", dim, input.ndim)
    if isinstance(dim, tuple | list) and not dim:
        dims = ()  # To the other reductions this means every dimension.
    dtype = uint8 if input.dtype is uint8 else bool_
    if not input.numel():
        shape = _plan(input._layout.shape, dims, keepdim, dtype)[1].shape
        return input.new_full(shape, function == "min", dtype=dtype)
    return reduce(function, input.to(bool_), dims, keepdim, bool_).to(dtype)


@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether no element is zero."""
    return _quantify("min", input, dim, keepdim)


@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether some element is not zero."""
    return _quantify("max", input, dim, keepdim)

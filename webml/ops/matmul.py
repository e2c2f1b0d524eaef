"""Matrix products."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from webml.autograd.grad_mode import enabled
from webml.core import views
from webml.core.dtype import DType
from webml.core.instructions import MATMUL
from webml.core.layout import Layout, Shape, contiguous
from webml.ops.autocast import autocast_dtype, half_weight, is_autocast, is_weight
from webml.ops.base import (
    Gradients,
    Needs,
    allocate,
    emit,
    factor_for,
    named,
    needs_grad,
    new,
    record,
)
from webml.ops.reductions import sum_to
from webml.ops.views import reshape_to, transpose, transposed
from webml.tensor import Tensor, wrap


@lru_cache(maxsize=4096)
def _product_shape(a: Shape, b: Shape, addend: Shape) -> Shape:
    if a[-1] != b[-2]:
        raise RuntimeError(f"matmul: inner sizes differ: {a} @ {b}")
    batch = views.broadcast_shapes(a[:-2], b[:-2])
    if batch is None:
        raise RuntimeError(f"matmul: the batch sizes cannot be broadcast: {a} @ {b}")
    shape = (*batch, a[-2], b[-1])
    if views.broadcast_shapes(addend, shape) != shape:
        raise RuntimeError(f"matmul: cannot add shape {addend} to a product of shape {shape}")
    return shape


def _wanted(need: Any) -> DType:
    """Return the dtype in which an input takes its gradient, which spares a cast."""
    layout: Layout = need[2]
    return layout.dtype


def _is_column_major(layout: Layout) -> bool:
    return layout.strides[-2] == 1 and layout.strides[-1] != 1


def _product_like(left: Tensor, right: Tensor, need: Any) -> Tensor:
    """Return `left @ right` in the memory order of the input whose gradient it is."""
    if _is_column_major(need[2]):
        return product(right.mT, left.mT, None, _wanted(need)).mT
    return product(left, right, None, _wanted(need))


def _product_backward(needs: Needs, gradient: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return (
        _product_like(gradient, b.mT, needs[0]) if needs[0] else None,
        _product_like(a.mT, gradient, needs[1]) if needs[1] else None,
        gradient,
    )


def _common_dtype(op: str, a: Tensor, b: Tensor, addend: Tensor | None) -> DType:
    dtype = a._layout.dtype
    for other in (b, addend):
        if other is not None and other._layout.dtype is not dtype:
            raise RuntimeError(f"{op}: expected one dtype, but got {dtype} and {other.dtype}")
    return dtype


def product(
    a: Tensor, b: Tensor, addend: Tensor | None = None, dtype: DType | None = None
) -> Tensor:
    """Return `a @ b + addend` for matrices, or batches of them.

    With a `dtype`, which is the result's, the operands may be any that compute in float32.
    """
    if dtype is None and is_autocast(a) and (half := autocast_dtype(b)):
        a, b = (half_weight(each, half) if is_weight(each) else each for each in (a, b))
        dtype = half
    dtype = dtype or _common_dtype("matmul", a, b, addend)
    extra = () if addend is None else addend._layout.shape
    shape = _product_shape(a._layout.shape, b._layout.shape, extra)
    if not dtype.is_continuous:
        terms = a.unsqueeze(-1) * b.unsqueeze(-3)
        return terms.sum(-2).to(dtype) if addend is None else terms.sum(-2).to(dtype) + addend
    result = new(a, shape, dtype)
    emit(MATMUL, (), (a, b, addend), (result,))
    if enabled.get():
        saved = (a if needs_grad(b) else None, b if needs_grad(a) else None)
        record("matmul", result, (a, b, addend), _product_backward, *saved)
    return result


def _rows(input: Tensor) -> Tensor:
    shape = input._layout.shape
    return input if len(shape) == 2 else reshape_to(input, (math.prod(shape[:-1]), shape[-1]))


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Return `input @ other`. Batch dimensions broadcast, and a vector loses its dimension."""
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        raise TypeError("matmul: both arguments must be tensors")
    a, b = input._layout.shape, other._layout.shape
    if not (a and b):
        raise RuntimeError(f"matmul: both arguments need at least one dimension: {a} @ {b}")
    if a[-1] != b[-min(2, len(b))]:
        raise RuntimeError(f"matmul: inner sizes differ: {a} @ {b}")
    if len(b) == 1:
        result = matmul(input, other.unsqueeze(1)).squeeze(-1)
        kind = "Dot" if len(a) == 1 else "Mv" if len(a) == 2 else "UnsafeView"
        return named(result, f"{kind}Backward0", input, other)
    if len(a) == 1:
        rows = matmul(input.unsqueeze(0), other)
        return named(rows.squeeze(-2), "SqueezeBackward4", rows)
    if len(a) > 2 and len(b) == 2:
        # One tall product is faster than a batch, and the gradient of `other` needs no sum.
        return reshape_to(product(_rows(input), other), (*a[:-1], b[1]), "unsafe_view")
    return product(input, other)


@lru_cache(maxsize=4096)
def _linear_plan(
    input: Layout, weight: Shape, bias: Shape, dtype: DType
) -> tuple[Layout | None, Layout, Layout]:
    """Return the input as a matrix if a view allows that, the result, and that as a matrix."""
    shape = input.shape
    if not shape or shape[-1] != weight[1]:
        raise RuntimeError(f"linear: an input of shape {shape} does not fit a weight of {weight}")
    if bias not in ((), (1,), weight[:1]):
        raise RuntimeError(f"linear: a bias of shape {bias} does not fit a weight of {weight}")
    count = math.prod(shape[:-1])
    rows = views.reshaped(input, (count, shape[-1]))
    return rows, contiguous(dtype, (*shape[:-1], weight[0])), contiguous(dtype, (count, weight[0]))


def _linear_backward(needs: Any, gradient: Tensor, x: Tensor, weight: Tensor) -> Gradients:
    rows = _rows(gradient)
    input_gradient = weight_gradient = bias_gradient = None
    if needs[2]:
        bias_gradient = sum_to(rows, needs[2][2].shape, _wanted(needs[2]))
    if needs[1]:
        weight_gradient = _product_like(transpose(rows, 0, 1), _rows(x), needs[1])
    # This one is last, so that the gradient of an activation before the layer runs in its kernel.
    if needs[0]:
        input_gradient = reshape_to(
            product(rows, weight, None, _wanted(needs[0])), needs[0][2].shape
        )
    return input_gradient, weight_gradient, bias_gradient


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias` for an input (..., in) and a weight (out, in)."""
    extra = () if bias is None else bias._layout.shape
    is_plain = input.is_floating_point() and not input.is_sparse
    if not is_plain or len(weight._layout.shape) != 2 or len(extra) > 1:
        result = input @ weight.t()
        return result if bias is None else (result + bias).to(result.dtype)
    if is_autocast(input) and (dtype := autocast_dtype(weight)):
        weight = half_weight(weight, dtype)
    else:
        dtype = _common_dtype("linear", input, weight, bias)
    rows, layout, matrix = _linear_plan(input._layout, weight._layout.shape, extra, dtype)
    if rows is None:
        input = input.contiguous()
        rows = _rows(input.detach())._layout
    result = allocate(input._storage.backend, layout)
    columns = wrap(weight._storage, transposed(weight._layout, 0, 1))
    emit(MATMUL, (), (wrap(input._storage, rows), columns, bias), (wrap(result._storage, matrix),))
    if enabled.get():
        saved = (input if needs_grad(weight) else None, weight if needs_grad(input) else None)
        op = "linear without bias" if bias is None else "linear"
        record(op, result, (input, weight, bias), _linear_backward, *saved)
    return result


def _check_ranks(op: str, a: Tensor, b: Tensor, *ranks: int) -> None:
    shapes = f"{a._layout.shape} and {b._layout.shape}"
    if (a.ndim, b.ndim) != ranks:
        raise RuntimeError(f"{op}: expects {ranks[0]} and {ranks[1]} dimensions, not {shapes}")
    if ranks == (3, 3) and len(a) != len(b):
        raise RuntimeError(f"{op}: the batch sizes differ: {shapes}")


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the product of two matrices."""
    _check_ranks("mm", input, mat2, 2, 2)
    return product(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the products of two batches of matrices."""
    _check_ranks("bmm", input, mat2, 3, 3)
    return named(product(input, mat2), "BmmBackward0", input, mat2)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """Return the product of a matrix and a vector."""
    _check_ranks("mv", input, vec, 2, 1)
    return matmul(input, vec)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """Return the inner product of two vectors."""
    _check_ranks("dot", input, tensor, 1, 1)
    return matmul(input, tensor)


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimension of both."""
    if not (input.ndim and other.ndim):
        return input * other
    return matmul(input, _rows(other).mT).reshape(input.shape[:-1] + other.shape[:-1])


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """Return the products of all pairs from two vectors."""
    _check_ranks("outer", input, vec2, 1, 1)
    return input.unsqueeze(1) * vec2


def _add_product(addend: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    beta, alpha = factor_for(a, beta), factor_for(a, alpha)
    # As in BLAS, a zero factor drops the addend, NaN and all.
    scaled = None if beta == 0 else addend if beta == 1 else addend * beta
    if alpha == 1:
        return product(a, b, scaled)
    result = product(a, b) * alpha
    return result if scaled is None else (result + scaled).to(result.dtype)


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Return `beta * input + alpha * (mat1 @ mat2)`."""
    _check_ranks("addmm", mat1, mat2, 2, 2)
    return named(_add_product(input, mat1, mat2, beta, alpha), "AddmmBackward0", input, mat1, mat2)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Return `beta * input + alpha * (batch1 @ batch2)`."""
    _check_ranks("baddbmm", batch1, batch2, 3, 3)
    result = _add_product(input, batch1, batch2, beta, alpha)
    return named(result, "BaddbmmBackward0", input, batch1, batch2)

"""Running sums, products and extremes along a dimension."""

from __future__ import annotations

from webml.core.dtype import DType
from webml.core.instructions import SCAN
from webml.ops.arithmetic import where
from webml.ops.base import Gradients, Needs, emit, new, numpy_names, record, wrap_dim
from webml.ops.creation import arange
from webml.ops.maps import compute_into
from webml.ops.reductions import ValuesAndIndices, accumulated, products_before
from webml.ops.results import names_its_result
from webml.tensor import Tensor


def _scan(function: str, input: Tensor, dim: int, dtype: DType) -> Tensor:
    result = new(input, None, dtype)
    if input.ndim:
        emit(SCAN, (function, dim), (input.detach().to(dtype),), (result,))
    else:
        compute_into(result, "copy", input)
    return result


def _cumsum_backward(needs: Needs, gradient: Tensor, dim: int) -> Gradients:
    return (cumsum(gradient.flip(dim), dim).flip(dim),)


@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running sums along a dimension."""
    input, dtype = accumulated(input, dtype)
    dim = wrap_dim(dim, input.ndim)
    result = _scan("sum", input, dim, dtype)
    record("cumsum", result, (input,), _cumsum_backward, dim)
    return result


def _cumprod_backward(needs: Needs, gradient: Tensor, x: Tensor, dim: int) -> Gradients:
    if not x.ndim:
        return (gradient,)
    # The slope at i is the product before i, times s[i] = gradient[i] + x[i + 1] * s[i + 1].
    # That recurrence is solved by doubling, since dividing by x would fail at a zero.
    x, total = x.transpose(dim, -1), gradient.transpose(dim, -1).clone()
    factor = x.roll(-1, -1)
    reach = 1
    while reach < x.size(-1):
        total[..., :-reach] += factor[..., :-reach] * total[..., reach:].clone()
        factor = factor * factor.roll(-reach, -1)
        reach *= 2
    return ((products_before(x) * total).transpose(dim, -1),)


@numpy_names
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running products along a dimension."""
    input, dtype = accumulated(input, dtype)
    dim = wrap_dim(dim, input.ndim)
    result = _scan("prod", input, dim, dtype)
    record("cumprod", result, (input,), _cumprod_backward, input, dim)
    return result


def _running_extreme(input: Tensor, dim: int, largest: bool) -> ValuesAndIndices:
    if not input.ndim:
        return input.sort(dim)
    rows = input.detach().transpose(dim, -1)
    positions = arange(rows.size(-1), device=input.device)
    indices = positions.expand(rows.shape).contiguous()
    reach = 1
    while reach < rows.size(-1):
        earlier = indices[..., (positions - reach).clamp(min=0)]
        old, young = rows.gather(-1, earlier), rows.gather(-1, indices)
        wins = (young >= old if largest else young <= old) | young.isnan()
        indices = where(wins, indices, earlier)
        reach *= 2
    indices = indices.transpose(dim, -1)
    return ValuesAndIndices(input.gather(dim, indices), indices)


@names_its_result
@numpy_names
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """Return the largest element so far, and the last index at which it occurred."""
    return _running_extreme(input, dim, True)


@names_its_result
@numpy_names
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """Return the smallest element so far, and the last index at which it occurred."""
    return _running_extreme(input, dim, False)

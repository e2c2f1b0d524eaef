"""Reductions and normalisations of only those elements at which a mask holds.

A mask is a bool tensor that broadcasts to the input. Without one, every element counts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from webml.core.dtype import DType, int64
from webml.ops import arithmetic, reductions, scans, statistics
from webml.ops import softmax as softmax_ops
from webml.ops.base import Dims, wrap_dims
from webml.ops.maps import required
from webml.ops.public import publish
from webml.ops.rare.series import nanmedian
from webml.ops.rows import widened
from webml.ops.unary import real
from webml.tensor import Tensor

__all__ = [
    "amax",
    "amin",
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "log_softmax",
    "logaddexp",
    "logsumexp",
    "mean",
    "median",
    "norm",
    "normalize",
    "prod",
    "softmax",
    "softmin",
    "std",
    "sum",
    "var",
]

Mask = Tensor | None


def _filled(input: Tensor, mask: Mask, value: float, dtype: DType | None = None) -> Tensor:
    """Return the input in `dtype`, with `value`, or the nearest integer, outside the mask."""
    input = input.to(dtype)
    if mask is None:
        return input
    if not input.dtype.is_continuous:
        value = min(max(value, input.dtype.lowest), input.dtype.largest)
    return input.masked_fill(~mask.bool().expand(input.shape), value)


def _named(op: Callable[..., Tensor], model: Callable[..., Any]) -> Callable[..., Tensor]:
    op.__name__ = op.__qualname__ = model.__name__.lstrip("_")
    op.__doc__ = f"Return `{op.__name__}` of the elements at which `mask` holds."
    return op


def _reduction(reduce: Callable[..., Tensor], neutral: float) -> Callable[..., Tensor]:
    def masked(
        input: Tensor,
        dim: Dims = None,
        *,
        keepdim: bool = False,
        dtype: DType | None = None,
        mask: Mask = None,
    ) -> Tensor:
        result = reduce(_filled(input, mask, neutral, dtype), dim, keepdim)
        # As in PyTorch, only sums and products widen. Even indices come in the input's dtype.
        return result.to(dtype or (input.dtype if math.isinf(neutral) else None))

    return _named(masked, reduce)


def _along(apply: Callable[..., Tensor], neutral: float) -> Callable[..., Tensor]:
    def masked(input: Tensor, dim: int, *, dtype: DType | None = None, mask: Mask = None) -> Tensor:
        return apply(_filled(input, mask, neutral), dim, dtype=dtype or input.dtype)

    return _named(masked, apply)


def _prod(input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    result = widened(input)
    for each in reversed(wrap_dims("masked.prod", dim, input.ndim) or (0,)):
        result = result.prod(each, keepdim)
    return result.to(input.dtype) if input.dtype.is_widened else result


def _softmin(input: Tensor, dim: int, dtype: DType) -> Tensor:
    return (-input).softmax(dim, dtype)


sum = _reduction(reductions.sum, 0)
prod = _reduction(_prod, 1)
amax = _reduction(reductions.amax, -math.inf)
amin = _reduction(reductions.amin, math.inf)
argmax = _reduction(reductions.argmax, -math.inf)
argmin = _reduction(reductions.argmin, math.inf)
logsumexp = _reduction(statistics.logsumexp, -math.inf)
cumsum = _along(scans.cumsum, 0)
cumprod = _along(scans.cumprod, 1)
softmax = _along(softmax_ops.softmax, -math.inf)
log_softmax = _along(softmax_ops.log_softmax, -math.inf)
softmin = _along(_softmin, math.inf)


def _count(input: Tensor, dim: Dims, keepdim: bool, mask: Mask) -> Tensor:
    return sum(input.new_ones(input.shape, dtype=int64), dim, keepdim=keepdim, mask=mask)


def mean(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Mask = None,
) -> Tensor:
    """Return `mean` of the elements at which `mask` holds."""
    x = input.to(dtype)
    if not x.dtype.is_continuous:
        raise ValueError(f"masked.mean: needs floating point numbers, not {x.dtype}")
    total = sum(widened(x), dim, keepdim=keepdim, mask=mask)
    return (total / _count(x, dim, keepdim, mask)).to(x.dtype)


def median(
    input: Tensor,
    dim: int = -1,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Mask = None,
) -> Tensor:
    """Return the values of `nanmedian` of the elements at which `mask` holds."""
    x = input.to(dtype)
    if x.is_floating_point():
        return nanmedian(_filled(x, mask, math.nan), dim, keepdim)[0]
    counts = _count(x, dim, True, mask)
    counts = required(counts, counts > 0, ValueError("masked.median: a row has no element"))
    middle = _filled(x, mask, math.inf).sort(dim).values.gather(dim, (counts - 1) // 2)
    return middle if keepdim else middle.squeeze(dim)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Mask = None,
) -> Tensor:
    """Return `var` of the elements at which `mask` holds."""
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    x = real(input.to(dtype))
    deviations = widened(x) - mean(widened(x), dim, keepdim=True, mask=mask)
    squares = (_filled(deviations, mask, 0).abs() ** 2).sum(dim, keepdim)
    freedom = (_count(x, dim, keepdim, mask).to(squares.dtype) - correction).clamp(min=0)
    return (squares / freedom).to(x.dtype)


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Mask = None,
) -> Tensor:
    """Return the square root of `var`."""
    variance = var(
        input, dim, unbiased, correction=correction, keepdim=keepdim, dtype=dtype, mask=mask
    )
    return variance.sqrt()


def norm(
    input: Tensor,
    ord: float = 2.0,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Mask = None,
) -> Tensor:
    """Return `linalg.vector_norm` of the elements at which `mask` holds."""
    filled = _filled(input, mask, math.inf if ord < 0 else 0, dtype)
    return statistics.vector_norm(filled, ord, dim, keepdim)


def normalize(
    input: Tensor,
    ord: float,
    dim: int,
    *,
    eps: float = 1e-12,
    dtype: DType | None = None,
    mask: Mask = None,
) -> Tensor:
    """Divide the elements at which `mask` holds by their norm, or by `eps`. The others are zero."""
    norms = norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask)
    return _filled(input, mask, 0, dtype) / norms.clamp(min=eps)


def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: DType | None = None,
    input_mask: Mask = None,
    other_mask: Mask = None,
) -> Tensor:
    """Return `logaddexp`, to which an operand adds nothing outside its mask."""
    first, second = _filled(input, input_mask, -math.inf), _filled(other, other_mask, -math.inf)
    return arithmetic.logaddexp(first, second).to(dtype or input.dtype)


publish(globals(), takes_out=False)

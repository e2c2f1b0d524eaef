"""Variances, norms and other reductions that are composed from simpler ones."""

from __future__ import annotations

import math
from typing import NamedTuple

from webml.core.dtype import DType, float32, join
from webml.ops.arithmetic import where
from webml.ops.autocast import autocast_widens
from webml.ops.base import Dims, named, numpy_names, wrap_dims
from webml.ops.maps import required
from webml.ops.results import names_its_result
from webml.ops.rows import widened
from webml.ops.unary import real
from webml.tensor import Tensor


class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


def _widened(op: str, input: Tensor) -> tuple[Tensor, DType]:
    """Return the input in at least float32, and the dtype of the result."""
    if not input.dtype.is_continuous:
        raise RuntimeError(f"{op}: needs floating point numbers, not {input.dtype}; use .float()")
    dtype = float32 if autocast_widens(input) else input.dtype
    return widened(input), dtype


def _made_real(x: Tensor) -> Tensor:
    """Return real numbers of the same sizes."""
    return x.abs() if x.is_complex() else x


def _root(squares: Tensor, p: float = 2) -> Tensor:
    """Return `squares ** (1 / p)`, whose gradient at zero is zero instead of NaN."""
    if not squares.requires_grad:
        return squares ** (1 / p)
    zero = squares == 0
    return where(zero, 0.0, where(zero, 1.0, squares) ** (1 / p))


def _moments(
    input: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
    root: bool,
) -> tuple[Tensor, Tensor]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    x, dtype = _widened("std" if root else "var", input)
    dims = wrap_dims("var", dim, x.ndim)
    mean = x.mean(dims, keepdim=True)
    # Centring first avoids the cancellation in mean(x ** 2) - mean(x) ** 2.
    freedom = max(math.prod(x.size(each) for each in dims) - correction, 0)
    variance = (_made_real(x - mean) ** 2).sum(dims, keepdim) / freedom
    spread = (_root(variance) if root else variance).to(dtype.to_real())
    name = "StdBackward0" if root else "VarBackward0"
    return named(spread, name, input), mean.view(variance.shape).to(dtype)


@numpy_names
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the squared deviations' sum over `count - correction`, which is 1 by default."""
    return _moments(input, dim, unbiased, keepdim, correction, False)[0]


@numpy_names
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the square root of `var`."""
    return _moments(input, dim, unbiased, keepdim, correction, True)[0]


@numpy_names
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `var` and `mean`."""
    return _moments(input, dim, unbiased, keepdim, correction, False)


@numpy_names
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `std` and `mean`."""
    return _moments(input, dim, unbiased, keepdim, correction, True)


@numpy_names
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(input)))`, without overflow."""
    x, dtype = _widened("logsumexp", real(input))
    if not x.numel():
        return x.sum(dim, keepdim).log().to(dtype)
    shift = x.detach().real.amax(dim, keepdim=True)
    shift = where(shift.isinf(), 0.0, shift)
    result = (x - shift).exp().sum(dim, keepdim).log()
    return named((result + shift.view(result.shape)).to(dtype), "LogsumexpBackward0", input)


@numpy_names
def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Add up the elements that are not NaN."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@numpy_names
def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Average the elements that are not NaN."""
    x, dtype = _widened("nanmean", input.to(dtype))
    return (nansum(x, dim, keepdim) / (~x.isnan()).sum(dim, keepdim)).to(dtype)


@numpy_names
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """Count the elements that are not zero."""
    return input.bool().sum(dim)


@names_its_result
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """Return `amin` and `amax`."""
    return Extremes(input.amin(dim, keepdim), input.amax(dim, keepdim))


@numpy_names
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return `sum(|x| ** ord) ** (1 / ord)`. Order 0 counts, and ±inf give the extremes."""
    input = x
    x, dtype = _widened("norm", _made_real(x.to(dtype)))
    if ord == 2:
        result = _root((x**2).sum(dim, keepdim))
    elif ord == 1:
        result = x.abs().sum(dim, keepdim)
    elif ord == 0:
        # The sign gives the result its gradient of zero, but is zero itself for NaN.
        result = (x.sign().abs() + x.isnan()).sum(dim, keepdim)
    elif math.isinf(ord):
        result = x.abs().amax(dim, keepdim) if ord > 0 else x.abs().amin(dim, keepdim)
    elif ord > 0:
        result = _root(_root(x.abs(), 1 / ord).sum(dim, keepdim), ord)
    else:
        # A zero makes the norm zero. Keeping it out of the powers keeps NaN out of the gradient.
        is_zero = x == 0
        result = (x.abs().masked_fill(is_zero, 1) ** ord).sum(dim, keepdim) ** (1 / ord)
        result = result.masked_fill(is_zero.any(dim, keepdim) & ~result.isnan(), 0)
    return named(result.to(dtype), "LinalgVectorNormBackward0", input)


@numpy_names
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the `p`-norm of the elements, by default the Euclidean one."""
    if p == "nuc":
        return input.to(dtype)._nuclear_norm(dim, keepdim)
    if isinstance(p, str) and p != "fro":
        if p not in ("inf", "-inf"):
            raise NotImplementedError(f"norm: p={p!r} is not supported")
        p = float(p)
    return vector_norm(
        input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype
    )


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """Return the `p`-norm of the difference."""
    return vector_norm(input - other, p)


# For each of cdist's modes, the most rows whose differences are stored.
_DIRECT_ROWS = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": math.inf,
}


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """Return the `p`-norm distance of each row of `x1` from each row of `x2`.

    `compute_mode` says when Euclidean distances come from a matrix product, which needs less memory
    but is less exact. By default they do for more than 25 rows.
    """
    if compute_mode not in _DIRECT_ROWS:
        raise ValueError(
            f"cdist: compute_mode is one of {list(_DIRECT_ROWS)}, not {compute_mode!r}"
        )
    if min(x1.ndim, x2.ndim) < 2 or x1.size(-1) != x2.size(-1) or p < 0:
        raise RuntimeError(f"cdist: cannot compare the rows of {x1.shape} and {x2.shape} at p={p}")
    if not x1.size(-1):
        p = 1  # Every distance is zero, and an empty row has no largest element.
    if p != 2 or max(x1.size(-2), x2.size(-2)) <= _DIRECT_ROWS[compute_mode]:
        return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    squares = (x1**2).sum(-1).unsqueeze(-1) + (x2**2).sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
    return _root(squares.clamp(min=0))


def _observation_weights(name: str, weights: Tensor | None, rows: Tensor) -> Tensor:
    """Return `fweights` or `aweights`, checked and in the dtype of the rows."""
    count = rows.size(1)
    if weights is None:
        return rows.real.new_ones(count)
    kind = "floats" if name == "aweights" else "integers"
    is_of_kind = weights.is_floating_point() == (kind == "floats")
    if weights.ndim > 1 or weights.numel() != count or not is_of_kind:
        found = f"{weights.dtype} of shape {tuple(weights.shape)}"
        raise RuntimeError(f"cov: {name} must be {count} {kind}, not {found}")
    return weights.reshape(-1).to(rows.dtype.to_real())


def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """Return the covariances of the rows, each of which holds one variable's observations.

    `fweights` says how often each observation was made, and `aweights` how much it matters.
    """
    if input.ndim > 2:
        raise RuntimeError(f"cov: needs a vector or a matrix, not shape {input._layout.shape}")
    rows = real(input if input.ndim == 2 else input.reshape(1, -1))
    if fweights is None and aweights is None:
        centred = rows - rows.mean(1, keepdim=True)
        return (centred @ centred.mH / max(rows.size(1) - correction, 0)).squeeze()
    dtype = rows.dtype if aweights is None else join(rows.dtype, aweights.dtype)
    rows = widened(rows.to(dtype))
    frequencies = _observation_weights("fweights", fweights, rows)
    importances = _observation_weights("aweights", aweights, rows)
    weights = frequencies * importances
    total = weights.sum()
    is_valid = ((frequencies >= 0) & (importances >= 0)).all() & ((total != 0) | (not len(weights)))
    error = RuntimeError("cov: the weights must not be negative, nor all be zero")
    total = total * required(total.new_ones(()), is_valid, error)
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    freedom = total - correction * (weights * importances).sum() / total
    return (centred @ (centred * weights).mH / freedom.clamp(min=0)).squeeze().to(dtype)


def corrcoef(input: Tensor) -> Tensor:
    """Return the correlation coefficients of the rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(1) / deviations).clamp(-1, 1)

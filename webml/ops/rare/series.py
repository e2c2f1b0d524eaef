"""Ops along sampled data: integrals, slopes, running sums, and order statistics that skip NaN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from webml.core.dtype import bool_
from webml.ops.arithmetic import lerp, logaddexp, where
from webml.ops.base import Dims, Value, numpy_names, sizes, wrap_dim, wrap_dims
from webml.ops.joining import cat
from webml.ops.maps import required
from webml.ops.reductions import ValuesAndIndices, picked
from webml.ops.results import names_its_result
from webml.ops.rows import require_float, widened
from webml.ops.statistics import vector_norm
from webml.ops.unary import real
from webml.tensor import Tensor


def _doubled_areas(op: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """Return twice the area of each trapezoid. `dim` counts from the end."""
    if x is not None and dx is not None:
        raise TypeError(f"{op}: takes either x or dx")
    if y.dtype is bool_ or (x is not None and x.dtype is bool_):
        raise RuntimeError(f"{op}: not defined for bool tensors")
    count = max(y.size(dim) - 1, 0)
    heights = y.narrow(dim, 0, count) + y.narrow(dim, y.size(dim) - count, count)
    if x is None:
        return heights * (1 if dx is None else dx)
    x = x.view(-1, *[1] * (-dim - 1)) if x.ndim == 1 and len(x) else x
    if x.ndim < -dim or x.size(dim) != y.size(dim):
        raise RuntimeError(f"{op}: x must have one value for each of the {y.size(dim)} points")
    return heights * x.diff(dim=dim)


def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """Integrate by the trapezoid rule, over points at `x`, or else `dx` apart, by default 1."""
    dim = wrap_dim(dim, y.ndim) - y.ndim
    return _doubled_areas("trapezoid", y, x, dx, dim).sum(dim) / 2


trapz = trapezoid


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """Return `trapezoid` up to each point after the first."""
    dim = wrap_dim(dim, y.ndim) - y.ndim
    return _doubled_areas("cumulative_trapezoid", y, x, dx, dim).cumsum(dim) / 2


def _slopes(rows: Tensor, spacing: Value, edge_order: int) -> Tensor:
    """Differentiate along the last dimension, by the parabola through each three neighbours."""
    size = rows.size(-1)
    if size <= edge_order:
        raise RuntimeError(f"gradient: edge_order={edge_order} needs more than {size} points")
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != (size,):
            raise RuntimeError(f"gradient: needs {size} coordinates, not {tuple(spacing.shape)}")
        steps = real(spacing).diff()
    else:
        steps = rows.new_ones(size - 1) * spacing
    secants = rows.diff() / steps
    bends = secants.diff() / (steps[:-1] + steps[1:])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[:1], last + bends[..., -1:] * steps[-1:]
    return cat([first, secants[..., :-1] + bends * steps[:-1], last], -1)


def gradient(
    input: Tensor, *, spacing: Any = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimate the derivatives of sampled values along each of the dimensions `dim`.

    `spacing` is one step for all of them, or a step or a vector of coordinates for each.
    """
    dims = range(input.ndim) if dim is None else sizes((dim,))
    wrap_dims("gradient", dim, input.ndim)
    if not isinstance(spacing, Sequence):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if len(spacing) != len(dims) or edge_order not in (1, 2):
        raise RuntimeError(f"gradient: needs {len(dims)} spacings, and an edge_order of 1 or 2")
    if not input.dtype.is_signed:
        raise RuntimeError(f"gradient: not defined for {input.dtype}")
    return tuple(
        _slopes(real(input).movedim(each, -1), step, edge_order).movedim(-1, each)
        for each, step in zip(dims, spacing, strict=True)
    )


@numpy_names
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """Return `log(cumsum(exp(input)))`, without overflow or underflow."""
    require_float("logcumsumexp", input)
    dim = wrap_dim(dim, input.ndim)
    rows = widened(input).movedim(dim, 0).clone()
    # One shift for a whole row would lose its small early sums, so the scan doubles its reach.
    reach = 1
    while rows.ndim and reach < len(rows):
        rows = cat([rows[:reach], logaddexp(rows[reach:], rows[:-reach])])
        reach *= 2
    return rows.movedim(0, dim).to(input.dtype).contiguous()


def msort(input: Tensor) -> Tensor:
    """Sort along the first dimension."""
    return input.sort(0).values


@numpy_names
@names_its_result
def nanmedian(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """As `median`, of the elements that are not NaN."""
    if dim is None:
        if not input.numel():
            return input.median()
        middle = nanmedian(input.reshape(-1), 0)[0]
        # Equal elements share the gradient.
        is_chosen = (input == middle) | middle.isnan()
        shared = where(is_chosen & input.isfinite(), input - input.detach(), 0).sum()
        return middle.detach() + shared / is_chosen.sum() if input.requires_grad else middle
    if not (input.ndim and input.size(dim)):
        return input.median(dim, keepdim)
    last = ((~input.isnan()).sum(dim, keepdim=True) - 1).clamp(min=0)
    return picked(input, dim, input.argsort(dim).gather(dim, last // 2), keepdim)


def nanquantile(
    input: Tensor,
    q: Value,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """As `quantile`, of the elements that are not NaN."""
    rounders = {"lower": Tensor.floor, "higher": Tensor.ceil, "nearest": Tensor.round}
    if interpolation not in ("linear", "midpoint", *rounders):
        raise RuntimeError(f"nanquantile: unknown interpolation {interpolation!r}")
    fractions = q.to(input) if isinstance(q, Tensor) else input.new_full((), q)
    if not input.is_floating_point() or not input.numel() or fractions.ndim > 1:
        raise RuntimeError("nanquantile: needs floats, and a number or a vector for q")
    rows = input.reshape(-1) if dim is None or not input.ndim else input.movedim(dim, -1)
    last = ((~rows.isnan()).sum(-1, keepdim=True) - 1).clamp(min=0)
    is_valid = ((fractions >= 0) & (fractions <= 1)).all()
    last = required(last, is_valid, RuntimeError("nanquantile: q must lie in [0, 1]"))
    ranks = widened(fractions).reshape(-1) * last
    ranks = rounders[interpolation](ranks.detach()) if interpolation in rounders else ranks
    ordered = rows.sort().values
    below, above = (ordered.gather(-1, each.long()) for each in (ranks.floor(), ranks.ceil()))
    if interpolation not in rounders:
        below = lerp(below, above, 0.5 if interpolation == "midpoint" else ranks.frac())
    result = below.to(input.dtype).movedim(-1, 0)
    if keepdim:
        chosen = wrap_dims("nanquantile", dim, input.ndim)
        kept = (1 if each in chosen else size for each, size in enumerate(input.shape))
        result = result.reshape(len(result), *kept)
    return result if fractions.ndim else result.squeeze(0)


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose `p`-norm exceeds `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        found = f"shape {tuple(input.shape)}, p={p} and maxnorm={maxnorm}"
        raise RuntimeError(f"renorm: needs 2 dimensions or more, p > 0 and maxnorm >= 0: {found}")
    others = [each for each in range(input.ndim) if each != wrap_dim(dim, input.ndim)]
    norms = vector_norm(widened(input), p, others, True)
    return (input * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1.0)).to(input.dtype)

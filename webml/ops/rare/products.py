"""Products and powers of matrices beyond the common ones."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from webml.core.dtype import bool_
from webml.ops.arithmetic import where
from webml.ops.base import factor_for
from webml.ops.joining import cat
from webml.ops.matmul import addmm, dot, mm, outer
from webml.ops.rare.complex import conj
from webml.ops.rare.elimination import inv
from webml.ops.rare.formulas import by_precision
from webml.ops.rare.matrices import check_square, identity, times
from webml.ops.rows import widened
from webml.tensor import Tensor


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * (mat @ vec)`."""
    if vec.ndim != 1 or input.ndim > 1:
        raise RuntimeError(f"addmv: needs vectors, not {tuple(input.shape)} and {tuple(vec.shape)}")
    return addmm(input.unsqueeze(-1), mat, vec.unsqueeze(1), beta=beta, alpha=alpha).squeeze(1)


def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Return `beta * input + alpha * (batch1 @ batch2).sum(0)`."""
    if batch1.ndim != 3 or batch2.ndim != 3 or batch1.shape[::2] != batch2.shape[:2]:
        raise RuntimeError(
            f"addbmm: cannot multiply {tuple(batch1.shape)} by {tuple(batch2.shape)}"
        )
    rows, columns = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
    return addmm(input, rows, columns, beta=beta, alpha=alpha)


def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * outer(vec1, vec2)`."""
    pairs = outer(vec1, vec2)
    beta, alpha = (bool(x) if pairs.dtype is bool_ else factor_for(pairs, x) for x in (beta, alpha))
    addend = input.expand(pairs.shape)
    # As in BLAS, a zero factor drops the addend, NaN and all.
    return (addend * beta if beta else addend.new_zeros(pairs.shape)) + pairs * alpha


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """Return the inner product of two vectors, of which the first is conjugated."""
    return dot(conj(input), other)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Return the inner products along a dimension of two tensors that broadcast."""
    if x.dtype is not y.dtype or not x.dtype.is_continuous:
        raise RuntimeError(f"linalg.vecdot: needs floats of one dtype, not {x.dtype} and {y.dtype}")
    return (conj(x) * y).sum(dim)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """Multiply matrices in the cheapest order. The first and the last may be vectors."""
    if len(tensors) < 2:
        raise RuntimeError(f"linalg.multi_dot: needs at least 2 tensors, not {len(tensors)}")
    first, *middle, last = tensors
    chain = [first[None] if first.ndim == 1 else first, *middle]
    chain.append(last[:, None] if last.ndim == 1 else last)
    if any(each.ndim != 2 for each in chain):
        shapes = [tuple(each.shape) for each in tensors]
        raise RuntimeError(f"linalg.multi_dot: needs matrices, not the shapes {shapes}")
    sides = [*map(len, chain), chain[-1].size(1)]
    # For each stretch of the chain: its least cost, and where to cut it for that.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    stretches = itertools.combinations(range(len(sides)), 2)
    for start, end in sorted(stretches, key=lambda pair: pair[1] - pair[0])[len(chain) :]:
        best[start, end] = min(
            (best[start, cut][0] + best[cut, end][0] + sides[start] * sides[cut] * sides[end], cut)
            for cut in range(start + 1, end)
        )

    def multiplied(start: int, end: int) -> Tensor:
        cut = best[start, end][1]
        return chain[start] if cut == start else mm(multiplied(start, cut), multiplied(cut, end))

    return multiplied(0, len(chain)).view(first.shape[:-1] + last.shape[1:])


def matrix_power(input: Tensor, n: int) -> Tensor:
    """Multiply a square matrix by itself `n` times, or its inverse `-n` times."""
    if input.ndim < 2 or input.size(-1) != input.size(-2):
        raise RuntimeError(f"linalg.matrix_power: needs square matrices, not {tuple(input.shape)}")
    if operator.index(n) < 0:
        return matrix_power(inv(input), -n)
    if n == 0:
        return input.clone().copy_(identity(input, input.size(-1)))
    if n == 1:
        return input.clone()
    rest = matrix_power(input @ input, n // 2)
    return rest @ input if n % 2 else rest


def matrix_exp(input: Tensor) -> Tensor:
    """Return the matrix exponential. On the GPU, this waits for the largest norm."""
    matrix = widened(input)
    check_square("linalg.matrix_exp", matrix, takes_complex=True)
    if not matrix.numel():
        return input.clone()
    # Each matrix is halved until Taylor's series is short, and its result squared as often.
    norms = matrix.detach().abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = norms.log2().ceil().clamp(min=0).nan_to_num(0, 0)
    small = matrix * 0.5**halvings
    result = ones = identity(matrix, matrix.size(-1))
    for k in range(by_precision(matrix, 11, 18), 0, -1):
        result = ones + times(small, result) / k
    for step in range(int(halvings.max())):
        # A matrix that is done must not overflow meanwhile, which would spoil its gradient.
        pending = where(halvings > step, result, 0.0)
        result = where(halvings > step, times(pending, pending), result)
    return result.to(input.dtype)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """Add a last dimension with the powers 0 to `N - 1`. By default the matrices are square."""
    column = (x if x.ndim else x.unsqueeze(0)).unsqueeze(-1)
    count = column.size(-2) if N is None else N
    if count < 2:
        raise RuntimeError(f"linalg.vander: N must be at least 2, not {count}")
    powers = column.expand(*column.shape[:-1], count - 1).cumprod(-1)
    return cat([powers.new_ones(column.shape), powers], -1)

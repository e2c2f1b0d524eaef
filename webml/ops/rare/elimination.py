"""Gaussian elimination, and what follows from it: solutions, inverses and determinants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from webml.core.backend import Array
from webml.core.dtype import int32
from webml.ops.arithmetic import where
from webml.ops.base import Gradients, Needs, record, wrap_dim
from webml.ops.joining import cat
from webml.ops.rare.host import on_host
from webml.ops.rare.matrices import (
    check_info,
    check_matrices,
    check_square,
    check_system,
    identity,
    times,
)
from webml.ops.rare.spectra import svd
from webml.ops.rare.triangular import solve_triangular
from webml.ops.reductions import products_before
from webml.ops.results import names_its_result
from webml.ops.views import broadcast_shapes
from webml.tensor import Tensor

_SINGULAR = "the matrix is singular: element {} on the diagonal of its factor U is zero"


class Factored(NamedTuple):
    """Both triangles in one matrix, and the row, from 1, with which each row was swapped."""

    LU: Tensor
    pivots: Tensor


class FactoredAndInfo(NamedTuple):
    """As `Factored`, with the place, from 1, of the first pivot that is zero, or 0."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class Triangles(NamedTuple):
    """A permutation and two triangles, whose product is the matrix."""

    P: Tensor
    L: Tensor
    U: Tensor


class SolutionAndInfo(NamedTuple):
    """A solution, and a number that is not zero where the matrix is singular."""

    result: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    """An inverse, and a number that is not zero where the matrix is singular."""

    inverse: Tensor
    info: Tensor


class SignAndLogarithm(NamedTuple):
    """A determinant's sign, and the logarithm of its absolute value."""

    sign: Tensor
    logabsdet: Tensor


def _eliminate(matrices: Array, swaps: bool) -> tuple[Array, Array, Array]:
    """Return the fields of `FactoredAndInfo`. NumPy does not give LAPACK's."""
    *batch, rows, columns = matrices.shape
    count, steps = math.prod(batch), min(rows, columns)
    work = matrices.reshape(count, rows, columns).astype(np.result_type(matrices, np.float64))
    pivots, info = np.zeros((count, steps), np.int32), np.zeros(count, np.int32)
    every = np.arange(count)
    for k in range(steps):
        # Only the column and the row in turn are brought up to date, each by one product.
        work[:, k:, k] -= (work[:, k:, :k] @ work[:, :k, k, None])[..., 0]
        best = k + np.abs(work[:, k:, k]).argmax(1) * swaps
        work[every, k], work[every, best] = work[every, best], work[every, k]
        work[:, k, k + 1 :] -= (work[:, k, None, :k] @ work[:, :k, k + 1 :])[:, 0]
        pivots[:, k] = best + 1
        is_zero = work[:, k, k] == 0
        info[is_zero & (info == 0)] = k + 1
        work[:, k + 1 :, k] /= np.where(is_zero, 1, work[:, k, k])[:, None]
    packed = work.reshape(matrices.shape).astype(matrices.dtype)
    return packed, pivots.reshape(*batch, steps), info.reshape(batch)


def _permutation(op: str, pivots: Tensor, like: Tensor) -> Tensor:
    """Return the matrix P that the swaps stand for."""
    size = like.size(-2)
    if pivots.dtype is not int32 or pivots.shape != (*like.shape[:-2], min(like.shape[-2:])):
        found = f"{pivots.dtype} of shape {tuple(pivots.shape)}"
        raise RuntimeError(f"{op}: the pivots must be those of linalg.lu_factor, not {found}")

    def matrices(swaps: Array) -> list[Array]:
        if ((swaps < 1) | (swaps > size)).any():
            raise RuntimeError(f"{op}: the pivots must lie between 1 and {size}")
        order = np.broadcast_to(np.arange(size), (*swaps.shape[:-1], size)).copy()
        for k in range(swaps.shape[-1]):
            other = swaps[..., k : k + 1] - 1
            moved = np.take_along_axis(order, other, -1)
            np.put_along_axis(order, other, order[..., k : k + 1].copy(), -1)
            order[..., k : k + 1] = moved
        return [np.eye(size, dtype=like.dtype.numpy)[order].swapaxes(-1, -2)]

    return on_host(op, matrices, pivots)[0]


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    rank = min(packed.shape[-2:])
    lower = packed[..., :rank].tril(-1) + identity(packed, packed.size(-2), rank)
    return lower, packed[..., :rank, :].triu()


def _lu_backward(needs: Needs, gradient: Tensor, packed: Tensor, pivots: Tensor) -> Gradients:
    rank = pivots.size(-1)
    lower, upper = _triangles(packed[..., :rank, :rank])
    # What lies beside or below the square part is a triangular solve with that part.
    beside = solve_triangular(lower.mT, gradient[..., :rank, rank:], upper=True)
    below = solve_triangular(upper.mT, gradient[..., rank:, :rank], upper=False, left=False)
    square = gradient[..., :rank, :rank]
    of_lower = (square - times(beside, packed[..., :rank, rank:].mT)).tril(-1)
    of_upper = (square - times(packed[..., rank:, :rank].mT, below)).triu()
    middle = times(lower.mT, of_lower).tril(-1) + times(of_upper, upper.mT).triu()
    middle = solve_triangular(lower.mT, middle, upper=True)
    middle = solve_triangular(upper.mT, middle, upper=False, left=False)
    whole = cat([middle, beside], -1) if packed.size(-1) > rank else cat([middle, below], -2)
    return (times(_permutation("linalg.lu_factor", pivots, packed), whole),)


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> FactoredAndInfo:
    """As `lu_factor`, but a zero pivot is reported in `info`, unless `check_errors` is set."""
    op = "linalg.lu_factor"
    check_matrices(op, A)
    packed, pivots, info = on_host(op, lambda a: _eliminate(a, pivot), A)
    if check_errors:
        check_info(op, info, _SINGULAR)
    record("linalg_lu_factor_ex", packed, (A,), _lu_backward, packed, pivots)
    return FactoredAndInfo(packed, pivots, info)


def lu_factor(A: Tensor, *, pivot: bool = True) -> Factored:
    """Return the LU factorisation in the compact form that `lu_solve` takes."""
    return Factored(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@names_its_result
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Triangles:
    """Return the three matrices of `linalg.lu_factor`'s result. Those not asked for are empty."""
    check_matrices("lu_unpack", LU_data)
    empty = LU_data.new_empty(0)
    permutation = _permutation("lu_unpack", LU_pivots, LU_data) if unpack_pivots else empty
    return Triangles(permutation, *(_triangles(LU_data) if unpack_data else (empty, empty)))


def lu(A: Tensor, *, pivot: bool = True) -> Triangles:
    """Return `P`, `L` and `U` with `P @ L @ U = A`. Without `pivot`, `P` is empty."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2], unpack_pivots=pivot)


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """As `solve`, from the result of `lu_factor`. With `adjoint`, the matrix is transposed."""
    check_system("linalg.lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    permutation = _permutation("linalg.lu_solve", pivots, LU)
    if adjoint:
        half = solve_triangular(LU.mH, B, upper=False)
        return times(permutation, solve_triangular(LU.mH, half, upper=True, unitriangular=True))
    half = solve_triangular(LU, times(permutation.mT, B), upper=False, unitriangular=True)
    return solve_triangular(LU, half, upper=True)


def _solve_backward(
    needs: Needs, gradient: Tensor, matrix: Tensor, solution: Tensor, op: str
) -> Gradients:
    sides = _solve(op, matrix.mT, gradient, False)[0]
    return -times(sides, solution.mT) if needs[0] else None, sides


def _solve(op: str, matrix: Tensor, sides: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    shape = (*broadcast_shapes(matrix.shape[:-2], sides.shape[:-2]), *sides.shape[-2:])
    try:
        (result,) = on_host(op, lambda a, b: [np.linalg.solve(a, b)], matrix, sides.expand(shape))
        info = matrix.new_zeros(matrix.shape[:-2], dtype=int32)
    except np.linalg.LinAlgError:
        # NumPy says neither which matrix is singular nor where, and solves none of the others.
        packed, pivots, info = on_host(op, lambda a: _eliminate(a, True), matrix)
        if check_errors:
            check_info(op, info, _SINGULAR)
        result = lu_solve(packed, pivots, sides.detach())
    record("linalg_solve_ex", result, (matrix, sides), _solve_backward, matrix, result, op)
    return result, info


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Tell whether the right-hand side `B` is a vector, or has one for each matrix of `A`."""
    return B.ndim == 1 or B.shape == A.shape[:-1]


def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> SolutionAndInfo:
    """As `solve`, but a singular matrix is reported in `info`, unless `check_errors` is set."""
    op = "linalg.solve"
    are_vectors = holds_vectors(A, B)
    sides = B.unsqueeze(-1) if are_vectors else B
    check_system(op, A, sides, left)
    result, info = _solve(op, *((A, sides) if left else (A.mT, sides.mT)), check_errors)
    result = result if left else result.mT
    return SolutionAndInfo(result.squeeze(-1) if are_vectors else result, info)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Solve `A @ X = B`, or without `left` `X @ A = B`. `B` holds matrices or vectors."""
    return solve_ex(A, B, left=left, check_errors=True).result


def _inv_backward(needs: Needs, gradient: Tensor, inverse: Tensor) -> Gradients:
    return (-times(inverse.mT, gradient, inverse.mT),)


def _inverse(op: str, matrix: Tensor, check_errors: bool) -> InverseAndInfo:
    check_square(op, matrix, takes_complex=True)
    result, info = _solve(op, matrix.detach(), identity(matrix, matrix.size(-1)), check_errors)
    record("linalg_inv_ex", result, (matrix,), _inv_backward, result)
    return InverseAndInfo(result, info)


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseAndInfo:
    """As `inv`, but a singular matrix is reported in `info`, unless `check_errors` is set."""
    return _inverse("linalg.inv", A, check_errors)


def inv(A: Tensor) -> Tensor:
    """Return the inverse of a square matrix."""
    return inv_ex(A, check_errors=True).inverse


def _det_backward(needs: Needs, gradient: Tensor, matrix: Tensor, result: Tensor) -> Gradients:
    if result.all():
        cofactors = result[..., None, None] * _inverse("linalg.det", matrix, False).inverse.mT
    else:
        # A singular matrix has no inverse, but it does have cofactors.
        left, values, right = svd(matrix)
        others = products_before(values) * products_before(values.flip(-1)).flip(-1)
        signed = others * det(times(left, right).detach()).unsqueeze(-1)
        cofactors = times(left * signed.unsqueeze(-2), right)
    return (gradient[..., None, None] * cofactors,)


def det(A: Tensor) -> Tensor:
    """Return the determinant."""
    check_square("linalg.det", A, takes_complex=True)
    (result,) = on_host("linalg.det", lambda a: [np.linalg.det(a)], A)
    record("linalg_det", result, (A,), _det_backward, A, result)
    return result


def _slogdet_backward(needs: Needs, gradients: Any, matrix: Tensor) -> Gradients:
    if gradients[1] is None:
        return (matrix.new_zeros(matrix.shape),)
    return (gradients[1][..., None, None] * _inverse("linalg.slogdet", matrix, False).inverse.mT,)


def slogdet(A: Tensor) -> SignAndLogarithm:
    """Return the determinant's sign, and the logarithm of its size, which does not overflow."""
    check_square("linalg.slogdet", A)
    sign, logarithm = on_host("linalg.slogdet", np.linalg.slogdet, A)
    record("linalg_slogdet", (sign, logarithm), (A,), _slogdet_backward, A)
    return SignAndLogarithm(sign, logarithm)


def logdet(input: Tensor) -> Tensor:
    """Return the logarithm of the determinant, or NaN where that is negative."""
    sign, logarithm = slogdet(input)
    return where(sign < 0, math.nan, logarithm)


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """Invert `A` as a matrix whose rows are its first `ind` dimensions."""
    rows, columns = A.shape[:ind], A.shape[ind:]
    if ind < 1 or rows.numel() != columns.numel():
        raise RuntimeError(f"linalg.tensorinv: {tuple(A.shape)} is not square when cut at {ind}")
    return inv(A.reshape(rows.numel(), rows.numel())).reshape(*columns, *rows)


def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Solve `tensordot(A, X, X.ndim) = B`, after moving the dimensions `dims` of `A` to its end."""
    if dims:
        A = A.movedim([wrap_dim(dim, A.ndim) for dim in dims], list(range(-len(dims), 0)))
    shape, size = A.shape[B.ndim :], B.numel()
    if shape.numel() != size or A.numel() != size * size:
        shapes = f"{tuple(A.shape)} and {tuple(B.shape)}"
        raise RuntimeError(f"linalg.tensorsolve: the shapes {shapes} make no square system")
    return solve(A.reshape(size, size), B.reshape(size)).reshape(shape)

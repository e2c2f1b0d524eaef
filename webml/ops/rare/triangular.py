"""Triangular systems, which stay on the GPU, and Cholesky's factorisation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from webml.core.backend import Array
from webml.ops.base import Gradients, Needs, record
from webml.ops.rare.host import on_host
from webml.ops.rare.matrices import (
    check_info,
    check_square,
    check_system,
    identity,
    mirrored,
    times,
)
from webml.ops.results import names_its_result
from webml.ops.views import broadcast_shapes
from webml.ops.writes import contiguous_copy
from webml.tensor import Tensor


class CholeskyAndInfo(NamedTuple):
    """A factor, and the order of the first leading minor that is not positive definite, or 0."""

    L: Tensor
    info: Tensor


class TriangularSolution(NamedTuple):
    """A solution, and a copy of the system's matrix."""

    solution: Tensor
    cloned_coefficient: Tensor


def _substitute(matrix: Tensor, sides: Tensor, upper: bool, is_unit: bool) -> None:
    """Overwrite `sides` with the solution, by halves, so that most of the work is in products."""
    size = matrix.size(-1)
    if size > 1:
        first, second = (slice(size // 2), slice(size // 2, None))[:: -1 if upper else 1]
        known, rest = sides[..., first, :], sides[..., second, :]
        _substitute(matrix[..., first, first], known, upper, is_unit)
        rest.sub_(times(matrix[..., second, first], known))
        _substitute(matrix[..., second, second], rest, upper, is_unit)
    elif size and not is_unit:
        sides.div_(matrix)


def _solve_backward(
    needs: Needs, gradient: Tensor, matrix: Tensor, solution: Tensor, upper: bool, is_unit: bool
) -> Gradients:
    sides = solve_triangular(matrix.mT, gradient, upper=not upper, unitriangular=is_unit)
    if not needs[0]:
        return None, sides
    full = -times(sides, solution.mT)
    return full.triu(int(is_unit)) if upper else full.tril(-int(is_unit)), sides


def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Solve `input @ X = B`, or without `left` `X @ input = B`, reading one triangle of `input`.

    With `unitriangular`, its diagonal is taken to be ones.
    """
    check_system("linalg.solve_triangular", input, B, left)
    if not left:
        return solve_triangular(input.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    batch = broadcast_shapes(input.shape[:-2], B.shape[:-2])
    result = contiguous_copy(B.detach().expand(*batch, *B.shape[-2:]))
    _substitute(input.detach(), result, upper, unitriangular)
    saved = (input, result, upper, unitriangular)
    record("linalg_solve_triangular", result, (input, B), _solve_backward, *saved)
    return result


@names_its_result
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolution:
    """The older form of `linalg.solve_triangular`, which takes the right-hand sides first."""
    matrix = A.mT if transpose else A
    result = solve_triangular(matrix, input, upper=upper != transpose, unitriangular=unitriangular)
    return TriangularSolution(result, A.expand(*result.shape[:-2], -1, -1).clone())


def _factor(matrices: Array) -> tuple[Array, Array]:
    info = np.zeros(matrices.shape[:-2], np.int32)
    try:
        factor = np.linalg.cholesky(matrices)
        if not np.isnan(factor).any():
            return factor, info
    except np.linalg.LinAlgError:
        pass
    # NumPy says neither which matrix failed nor where, so they are done again column by column.
    factor = np.tril(matrices).astype(np.float64)
    for k in range(factor.shape[-1]):
        known = factor[..., k:, :k] @ factor[..., k, :k, None]
        column = factor[..., k:, k] - known[..., 0]
        info[(info == 0) & ~(column[..., 0] > 0)] = k + 1
        is_sound = (info == 0)[..., None]
        factor[..., k:, k] = np.where(is_sound, column / np.sqrt(column[..., :1]), column)
    return factor.astype(matrices.dtype), info


def _cholesky_backward(needs: Needs, gradient: Tensor, factor: Tensor) -> Gradients:
    middle = mirrored(times(factor.mT, gradient)) / 2
    half = solve_triangular(factor.mT, middle, upper=True)
    return (solve_triangular(factor, half, upper=False, left=False),)


def cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> CholeskyAndInfo:
    """As `cholesky`, but a failure is reported in `info`, unless `check_errors` is set."""
    op = "linalg.cholesky"
    check_square(op, input)
    matrix = input.mT if upper else input
    factor, info = on_host(op, _factor, matrix)
    if check_errors:
        complaint = "the input is not positive-definite: its leading minor of order {} is not"
        check_info(op, info, complaint)
    record("linalg_cholesky_ex", factor, (matrix,), _cholesky_backward, factor)
    return CholeskyAndInfo(factor.mT if upper else factor, info)


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """Return the lower triangular `L` with `L @ L.mT = input`, or with `upper` its transpose."""
    return cholesky_ex(input, upper=upper, check_errors=True).L


def _cholesky_solve_backward(
    needs: Needs, gradient: Tensor, factor: Tensor, solution: Tensor
) -> Gradients:
    sides = cholesky_solve(gradient, factor)
    if not needs[1]:
        return sides, None
    # As in PyTorch, the triangle that was not read gets a gradient too.
    outer = times(sides, solution.mT)
    return sides, -times(outer + outer.mT, factor)


def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve `A @ X = input`, where `input2` is `cholesky(A, upper)`."""
    check_square("cholesky_solve", input2)
    check_system("cholesky_solve", input2, input)
    factor = input2.mT if upper else input2
    half = solve_triangular(factor.detach(), input.detach(), upper=False)
    result = solve_triangular(factor.detach().mT, half, upper=True)
    record("cholesky_solve", result, (input, factor), _cholesky_solve_backward, factor, result)
    return result


def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """Return the inverse of `A`, where `input` is `cholesky(A, upper)`."""
    check_square("cholesky_inverse", input)
    return cholesky_solve(identity(input, input.size(-1)), input, upper)

"""Norms, solvers and decompositions of matrices, under PyTorch's names.

Leading dimensions are a batch. Factorisations take float32 or float64 and run in NumPy, so on the
GPU each warns once that it has left it. Products, powers and triangular solves stay there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from webml.core.dtype import DType
from webml.ops import einsum
from webml.ops.base import Dims, sizes, wrap_dims
from webml.ops.matmul import matmul
from webml.ops.public import publish
from webml.ops.rare.elimination import (
    det,
    inv,
    inv_ex,
    lu,
    lu_factor,
    lu_factor_ex,
    lu_solve,
    slogdet,
    solve,
    solve_ex,
    tensorinv,
    tensorsolve,
)
from webml.ops.rare.matrices import LinAlgError, check_matrices
from webml.ops.rare.orthogonal import householder_product, lstsq, qr
from webml.ops.rare.products import matrix_exp, matrix_power, multi_dot, vander, vecdot
from webml.ops.rare.spectra import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    matrix_rank,
    pinv,
    singular_norm,
    svd,
    svdvals,
)
from webml.ops.rare.triangular import cholesky, cholesky_ex, solve_triangular
from webml.ops.results import names_its_result
from webml.ops.statistics import vector_norm
from webml.tensor import Tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]


def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the Frobenius norm, or the extreme sum of a column (±1) or of a row (±inf).

    ±2 give the extreme singular values, and "nuc" their sum.
    """
    if len(wrap_dims("matrix_norm", dim, input.ndim)) != 2 or len(dim) != 2:
        raise RuntimeError(f"matrix_norm: needs two dimensions, not {dim}")
    if ord == "fro":
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    if ord in ("nuc", 2, -2):
        return singular_norm(input.to(dtype), ord, dim, keepdim)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"matrix_norm: ord is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    sums = vector_norm(input, 1, dim[0] if abs(ord) == 1 else dim[1], True, dtype=dtype)
    if ord > 0 and 0 in (input.size(each) for each in dim):
        return sums.sum(dim, keepdim)  # An empty matrix has no largest sum, but a norm of zero.
    return sums.amax(dim, keepdim) if ord > 0 else sums.amin(dim, keepdim)


def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return `vector_norm` over one dimension or `matrix_norm` over two; by default Euclidean."""
    dims = tuple(range(input.ndim)) if dim is None else sizes((dim,))
    if ord is None:
        return vector_norm(input, 2, dims, keepdim, dtype=dtype)
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(input, ord, dims, keepdim, dtype=dtype)
    return matrix_norm(input, ord, dims, keepdim, dtype=dtype)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Return the cross product along `dim`."""
    return einsum.cross(input, other, dim)


def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """Return the norm of a matrix times that of its inverse. The default norm is the spectral."""
    check_matrices("linalg.cond", input)
    if 0 in input.shape[-2:]:
        return input.new_zeros(input.shape[:-2])
    if p is None or p in (2, -2):
        values = svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(input)
    return (matrix_norm(input, p) * matrix_norm(inverse, p)).masked_fill(info != 0, math.inf)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """As `webml.diagonal`, but by default of the last two dimensions."""
    return A.diagonal(offset, dim1, dim2)


for _op in (
    cholesky_ex,
    eig,
    eigh,
    inv_ex,
    lstsq,
    lu,
    lu_factor,
    lu_factor_ex,
    qr,
    slogdet,
    solve_ex,
    svd,
):
    globals()[_op.__name__] = names_its_result(_op, "linalg_")
publish(globals())

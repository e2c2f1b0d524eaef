"""Norms and the cross product, under PyTorch's names. There are no decompositions or solvers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from webml.core.dtype import DType
from webml.ops import einsum
from webml.ops.base import Dims, sizes, wrap_dims
from webml.ops.matmul import matmul
from webml.ops.public import publish
from webml.ops.statistics import vector_norm
from webml.tensor import Tensor

__all__ = ["cross", "matmul", "matrix_norm", "norm", "vector_norm"]


def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the Frobenius norm, or the extreme sum of a column (±1) or of a row (±inf)."""
    if len(wrap_dims("matrix_norm", dim, input.ndim)) != 2 or len(dim) != 2:
        raise RuntimeError(f"matrix_norm: needs two dimensions, not {dim}")
    if ord == "fro":
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise NotImplementedError(f"matrix_norm: ord={ord!r} is not supported; it needs an SVD")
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


publish(globals())

"""Functions of sparse tensors, which `webml.sparse_coo_tensor` and `Tensor.to_sparse` make.

Here a sparse tensor's gradient is sparse, with the same indices.
"""

from __future__ import annotations

from webml.core.dtype import DType
from webml.ops.base import Dims
from webml.ops.rare import sparse_ops
from webml.ops.rare.sparse_tensor import SparseTensor
from webml.tensor import Tensor

__all__ = ["addmm", "log_softmax", "mm", "softmax", "sum"]


def _sparse(op: str, input: Tensor) -> SparseTensor:
    if not isinstance(input, SparseTensor):
        raise NotImplementedError(f"sparse.{op} needs a sparse tensor; call to_sparse() first")
    return input


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """Return the product of two matrices. It is sparse if both are, and otherwise dense."""
    return sparse_ops.product(mat1, mat2)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * mat + alpha * mm(mat1, mat2)`."""
    product = mm(mat1, mat2) * alpha
    return product if beta == 0 else mat * beta + product


def sum(input: Tensor, dim: Dims = None, dtype: DType | None = None) -> Tensor:
    """Sum over dimensions. The result is dense if no sparse dimension is left."""
    return sparse_ops.total(_sparse("sum", input), dim, dtype)


def softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the softmax of the stored values along `dim`. The other elements take no part."""
    return sparse_ops.softmax(_sparse("softmax", input), dim, dtype, log=False)


def log_softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of `softmax`, at the stored values."""
    return sparse_ops.softmax(_sparse("log_softmax", input), dim, dtype, log=True)

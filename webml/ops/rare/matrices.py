"""What the solvers and decompositions share: their checks, their error, and exact products."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from webml.core.backend import Array
from webml.core.dtype import float32, float64
from webml.ops.base import Gradients
from webml.ops.creation import eye
from webml.ops.matmul import product
from webml.ops.rare.host import on_host
from webml.tensor import Tensor


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive definite, or defeats an algorithm in another way."""

    __module__ = "webml.linalg"


def check_matrices(op: str, *matrices: Tensor, takes_complex: bool = False) -> None:
    """Raise unless all are matrices, or batches of them, of one dtype that LAPACK has."""
    for each in matrices:
        if not isinstance(each, Tensor):
            raise TypeError(f"{op}: expected a tensor, not {type(each).__name__}")
        if each.ndim < 2:
            raise RuntimeError(f"{op}: needs at least 2 dimensions, not shape {tuple(each.shape)}")
        if each.is_complex() and not takes_complex:
            raise NotImplementedError(f"{op}: complex numbers are not supported")
        if not each.is_complex() and each.dtype not in (float32, float64):
            raise RuntimeError(f"{op}: supports float32 and float64, not {each.dtype}")
        if each.dtype is not matrices[0].dtype:
            dtypes = f"{matrices[0].dtype} and {each.dtype}"
            raise RuntimeError(f"{op}: expected one dtype, not {dtypes}")


def check_square(op: str, matrix: Tensor, *others: Tensor, takes_complex: bool = False) -> None:
    """As `check_matrices`, where the first has to be square."""
    check_matrices(op, matrix, *others, takes_complex=takes_complex)
    if matrix.size(-1) != matrix.size(-2):
        raise RuntimeError(f"{op}: needs square matrices, not shape {tuple(matrix.shape)}")


def check_system(op: str, matrix: Tensor, sides: Tensor, left: bool = True) -> None:
    """Raise unless `matrix @ X = sides` can be solved for X, or without `left`, `X @ matrix`."""
    check_square(op, matrix, sides, takes_complex=True)
    if matrix.size(-1) != sides.size(-2 if left else -1):
        shapes = f"{tuple(matrix.shape)} and {tuple(sides.shape)}"
        raise RuntimeError(f"{op}: the shapes {shapes} do not fit {'AX' if left else 'XA'} = B")


def check_info(op: str, info: Tensor, complaint: str) -> None:
    """Raise for the first matrix whose `info` is not zero. That number goes into `complaint`."""
    for position, code in enumerate(info.reshape(-1).tolist()):
        if code:
            place = f"(Batch element {position}): " if info.ndim else ""
            raise LinAlgError(f"{op}: {place}{complaint.format(code)}")


def lapack(op: str, function: Callable[..., Iterable[Array]], *inputs: Tensor) -> list[Tensor]:
    """As `on_host`, with NumPy's error turned into webml's."""
    try:
        return on_host(op, function, *inputs)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{op}: {error}. Does the input hold NaN or infinity?") from None


def times(*factors: Tensor) -> Tensor:
    """Return a product of matrices in their own dtype, even under autocast."""
    return functools.reduce(lambda a, b: product(a, b, None, a.dtype), factors)


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """Return an identity matrix with the dtype and device of `like`."""
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def or_zeros(gradients: Gradients, results: Sequence[Tensor]) -> list[Tensor]:
    """Return the gradients of several results, with zeros for those that were not used."""
    pairs = zip(gradients, results, strict=True)
    return [like.new_zeros(like.shape) if each is None else each for each, like in pairs]


def mirrored(matrix: Tensor) -> Tensor:
    """Return the symmetric matrix that has the same lower triangle."""
    return matrix.tril() + matrix.tril(-1).mT

"""PyTorch's older spellings of what is in `linalg`, with their own arguments and results."""

from __future__ import annotations

from typing import NamedTuple

from webml.ops.rare import elimination, orthogonal, products, spectra
from webml.ops.results import names_its_result
from webml.tensor import Tensor


class SingularVectors(NamedTuple):
    """The factors of `U @ diag(S) @ V.mT`."""

    U: Tensor
    S: Tensor
    V: Tensor


@names_its_result
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SingularVectors:
    """As `linalg.svd`, but with `V` for `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
    if compute_uv:
        left, values, right = spectra.svd(input, not some)
        return SingularVectors(left, values, right.mT)
    values = spectra.svdvals(input)
    left, right = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return SingularVectors(left, values, right)


@names_its_result
def qr(input: Tensor, some: bool = True) -> orthogonal.OrthogonalFactors:
    """Return `linalg.qr` in the mode "reduced", or without `some` in the mode "complete"."""
    return orthogonal.qr(input, "reduced" if some else "complete")


@names_its_result
def slogdet(input: Tensor) -> elimination.SignAndLogarithm:
    """Return `linalg.slogdet`."""
    return elimination.slogdet(input)


def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """Return `linalg.householder_product`."""
    return orthogonal.householder_product(input, input2)


def inverse(input: Tensor) -> Tensor:
    """Return `linalg.inv`."""
    return elimination.inv(input)


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """Return `linalg.pinv`, with a far smaller default tolerance."""
    return spectra.pinv(input, rcond)


def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """Return the results of `linalg.lu_factor_ex`, the last only with `get_infos`."""
    return tuple(elimination.lu_factor_ex(A, pivot=pivot))[: 3 if get_infos else 2]


def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """As `linalg.lu_solve`, but with the right-hand sides first."""
    return elimination.lu_solve(LU_data, LU_pivots, input)


def chain_matmul(*matrices: Tensor) -> Tensor:
    """As `linalg.multi_dot`, but with one argument for each matrix."""
    return matrices[0].clone() if len(matrices) == 1 else products.multi_dot(matrices)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """As `linalg.vander` for a vector, but by default with the highest power first."""
    count = x.numel() if N is None else N
    if x.ndim != 1 or count < 0:
        raise RuntimeError(f"vander: needs a vector and N >= 0, not {tuple(x.shape)} and {count}")
    powers = products.vander(x, N=max(count, 2))[:, :count]
    return powers.contiguous() if increasing else powers.flip(1)

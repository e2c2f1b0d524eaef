"""The QR decomposition, Householder's reflections, least squares and low-rank approximations."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from webml.core.backend import Array
from webml.core.dtype import int64
from webml.ops.base import Gradients, Needs, record
from webml.ops.joining import cat
from webml.ops.random import randn
from webml.ops.rare.elimination import holds_vectors
from webml.ops.rare.matrices import (
    check_info,
    check_matrices,
    identity,
    lapack,
    mirrored,
    or_zeros,
    times,
)
from webml.ops.rare.spectra import pseudo_inverse, significant, svd
from webml.ops.rare.triangular import solve_triangular
from webml.ops.results import names_its_result
from webml.tensor import Tensor


class OrthogonalFactors(NamedTuple):
    """A matrix with orthonormal columns, and an upper triangle."""

    Q: Tensor
    R: Tensor


class Reflections(NamedTuple):
    """The triangle R with the reflections' vectors below it, and their factors."""

    a: Tensor
    tau: Tensor


class LeastSquares(NamedTuple):
    """A solution, and what the driver found on the way. The rest is empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _qr_backward(needs: Needs, gradients: Any, q: Tensor, r: Tensor, mode: str) -> Gradients:
    rank = min(r.shape[-2:])
    if mode == "r" or r.size(-2) > rank:
        raise RuntimeError(f"linalg.qr: has no gradient here with mode={mode!r}; use 'reduced'")
    of_q, of_r = or_zeros(gradients, (q, r))
    # The columns beyond the square part of R are Q.mT times those of the input.
    square, beyond = r[..., :rank], of_r[..., rank:]
    of_q = of_q + times(q, times(r[..., rank:], beyond.mT))
    middle = mirrored(times(square, of_r[..., :rank].mT) - times(of_q.mT, q))
    first = solve_triangular(square.mT, of_q + times(q, middle), upper=False, left=False)
    return (cat([first, times(q, beyond)], -1),)


def qr(A: Tensor, mode: str = "reduced") -> OrthogonalFactors:
    """Return `Q` and `R` with `Q @ R = A`. Mode "complete" makes `Q` square, and "r" empty."""
    check_matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode is 'reduced', 'complete' or 'r', not {mode!r}")

    def factor(a: Array) -> Any:
        if mode == "r":
            return np.empty(0, a.dtype), np.linalg.qr(a, "r")
        return np.linalg.qr(a, "reduced" if mode == "reduced" else "complete")

    factors = tuple(lapack("linalg.qr", factor, A))
    record("linalg_qr", factors, (A,), _qr_backward, *factors, mode)
    return OrthogonalFactors(*factors)


def _geqrf_backward(needs: Needs, gradients: Any) -> Gradients:
    raise NotImplementedError("geqrf has no gradient; use linalg.qr")


@names_its_result
def geqrf(input: Tensor) -> Reflections:
    """Return the QR decomposition in the compact form that `linalg.householder_product` takes."""
    check_matrices("geqrf", input)
    transposed, tau = lapack("geqrf", lambda a: np.linalg.qr(a, "raw"), input)
    results = (transposed.mT.contiguous(), tau)
    record("geqrf", results, (input,), _geqrf_backward)
    return Reflections(*results)


def _reflected(op: str, packed: Tensor, tau: Tensor, other: Tensor, transpose: bool) -> Tensor:
    """Return `Q @ other` or `Q.mT @ other`, where Q is the product of the reflections."""
    check_matrices(op, packed, tau.unsqueeze(0), other)
    count = tau.size(-1)
    if tau.shape[:-1] != packed.shape[:-2] or count > min(packed.shape[-2:]):
        raise RuntimeError(f"{op}: tau {tuple(tau.shape)} does not fit {tuple(packed.shape)}")
    vectors = packed[..., :count].tril(-1) + identity(packed, packed.size(-2), count)
    # All reflections at once: Q = I - V (I + diag(tau) N)⁻¹ diag(tau) Vᵀ, for the strictly upper
    # triangle N of VᵀV. Its transpose takes the lower one.
    scaled = (vectors * tau.unsqueeze(-2)).mT
    overlaps, parts = times(scaled, vectors), times(scaled, other)
    amounts = solve_triangular(overlaps, parts, upper=not transpose, unitriangular=True)
    return other - times(vectors, amounts)


def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """Return the first columns of the product of the reflections that `geqrf` gives."""
    op = "linalg.householder_product"
    check_matrices(op, A)
    if A.size(-2) < A.size(-1):
        raise RuntimeError(f"{op}: needs no more columns than rows, not shape {tuple(A.shape)}")
    return _reflected(op, A, tau, identity(A, *A.shape[-2:]), False)


def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """Multiply `input3`, on either side, by the Q of `geqrf`'s two results or by its transpose."""
    if left:
        return _reflected("ormqr", input, input2, input3, transpose)
    return _reflected("ormqr", input, input2, input3.mT, not transpose).mT


def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """Return the shortest `X` that minimises the norm of `input @ X - b`.

    Singular values below `rcond` times the largest count as zero. Every driver uses them, but
    gives only what PyTorch's does: "gelsy", the default, adds the rank; "gels" needs full rank and
    adds the residuals; "gelsd" and "gelss" add everything.
    """
    op = "linalg.lstsq"
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"{op}: driver is 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    are_vectors = holds_vectors(input, b)
    sides = b.unsqueeze(-1) if are_vectors else b
    check_matrices(op, input, sides)
    if input.ndim != sides.ndim or input.size(-2) != sides.size(-2):
        raise RuntimeError(f"{op}: {tuple(input.shape)} and {tuple(b.shape)} do not fit AX = B")
    rows, columns = input.shape[-2:]
    factors = svd(input.detach(), False)
    if rcond is not None and rcond < 0:
        rcond = 2.0**-input.dtype.digits
    keeps = significant(input, factors.S, None, 1e-15 if driver == "gels" else rcond)
    rank = keeps.sum(-1)
    if driver == "gels":
        check_info(op, min(rows, columns) - rank, "the matrix lacks {} of its full rank")
    solution = times(pseudo_inverse(input, factors, keeps), sides)
    batch = solution.shape[:-2]
    has_residuals = rows > columns and driver != "gelsy" and bool(keeps.all())
    errors = times(input, solution) - sides if has_residuals else solution.reshape(-1)[None, :0]
    return LeastSquares(
        solution.squeeze(-1) if are_vectors else solution,
        (errors**2).sum(-2),
        input.new_empty(0, dtype=int64) if driver == "gels" else rank.expand(batch),
        factors.S.expand(*batch, -1) if driver in ("gelsd", "gelss") else input.new_empty(0),
    )


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `U`, `S` and `V` of an approximation of rank `q` to `A`, or to `A - M`.

    The range is found from random vectors, and refined `niter` times.
    """
    check_matrices("svd_lowrank", A)
    matrix = A if M is None else A - M
    if matrix.size(-2) < matrix.size(-1):
        return svd_lowrank(matrix.mT, q, niter)[::-1]
    probes = randn(matrix.size(-1), 6 if q is None else q, dtype=A.dtype, device=A.device)
    basis = qr(times(matrix, probes)).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(times(matrix, qr(times(matrix.mT, basis)).Q)).Q
    left, values, right = svd(times(basis.mT, matrix), False)
    return times(basis, left), values, right.mT


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `svd_lowrank` of rows less their mean. The columns of `V` are the principal axes."""
    check_matrices("pca_lowrank", A)
    most = min(A.shape[-2:])
    q = min(6, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank: needs q in [0, {most}] and niter >= 0, not {q} and {niter}")
    return svd_lowrank(A - A.mean(-2, keepdim=True) if center else A, q, niter)

"""Singular values and eigenvalues, and the ranks and pseudo-inverses that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from webml.core.backend import Array
from webml.ops.arithmetic import where
from webml.ops.base import Dims, Gradients, Needs, Value, needs_grad, record, record_once, wrap_dims
from webml.ops.rare.matrices import check_matrices, check_square, identity, lapack, or_zeros, times
from webml.tensor import Tensor


class SingularFactors(NamedTuple):
    """The factors of `U @ diag(S) @ Vh`. The singular values `S` descend."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class Eigenpairs(NamedTuple):
    """Eigenvalues, and a matrix whose columns are their eigenvectors."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def _gaps(values: Tensor) -> Tensor:
    """Return `values[j] - values[i]` at (i, j), and ones on the diagonal."""
    return values.unsqueeze(-2) - values.unsqueeze(-1) + identity(values, values.size(-1))


def _skew(matrix: Tensor) -> Tensor:
    return matrix - matrix.mT


def _svd_backward(needs: Needs, gradients: Any, u: Tensor, s: Tensor, vh: Tensor) -> Gradients:
    of_u, of_s, of_vh = gradients
    rank = s.size(-1)
    u, vh = u[..., :rank], vh[..., :rank, :]
    across, down = s.unsqueeze(-2), s.unsqueeze(-1)
    terms = [] if of_s is None else [times(u * of_s.unsqueeze(-2), vh)]
    # Each side turns within its span, and also out of it if the matrix is longer on that side.
    if of_u is not None:
        within = times(u.mT, of_u[..., :rank])
        moved = times(u, _skew(within) * across / _gaps(s * s))
        if u.size(-2) > rank:
            moved = moved + (of_u[..., :rank] - times(u, within)) / across
        terms.append(times(moved, vh))
    if of_vh is not None:
        within = times(of_vh[..., :rank, :], vh.mT)
        moved = times(_skew(within.mT) * down / _gaps(s * s), vh)
        if vh.size(-1) > rank:
            moved = moved + (of_vh[..., :rank, :] - times(within, vh)) / down
        terms.append(times(u, moved))
    return (sum(terms[1:], terms[0]),)


def _check_finite(matrices: Array) -> Array:
    # LAPACK may loop for ever on infinity.
    if not np.isfinite(matrices).all():
        raise np.linalg.LinAlgError("the algorithm cannot converge")
    return matrices


def _check_driver(op: str, driver: str | None) -> None:
    if driver is not None:
        raise RuntimeError(f"{op}: driver={driver!r} names a part of CUDA, which is not supported")


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SingularFactors:
    """Return the singular value decomposition. With `full_matrices`, `U` and `Vh` are square."""
    op = "linalg.svd"
    check_matrices(op, A)
    _check_driver(op, driver)
    factors = tuple(lapack(op, lambda a: np.linalg.svd(_check_finite(a), full_matrices), A))
    record("linalg_svd", factors, (A,), _svd_backward, *factors)
    return SingularFactors(*factors)


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """Return the singular values, in descending order."""
    if needs_grad(A):
        return svd(A, False, driver=driver).S
    op = "linalg.svdvals"
    check_matrices(op, A)
    _check_driver(op, driver)
    return lapack(op, lambda a: [np.linalg.svd(_check_finite(a), compute_uv=False)], A)[0]


def singular_norm(input: Tensor, ord: float | str, dim: Sequence[int], keepdim: bool) -> Tensor:
    """Return the sum of the singular values ("nuc"), their largest (2) or their smallest (-2)."""
    if len(dim) != 2 or len(wrap_dims("matrix_norm", dim, input.ndim)) != 2:
        raise RuntimeError(f"matrix_norm: needs two dimensions, not {tuple(dim)}")
    values = svdvals(input.movedim(dim, (-2, -1)))
    if ord == "nuc" or (ord == 2 and not values.size(-1)):
        result = values.sum(-1)
    else:
        result = values.amax(-1) if ord == 2 else values.amin(-1)
    return result[..., None, None].movedim((-2, -1), dim) if keepdim else result


def _nuclear_norm(input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return singular_norm(input, "nuc", wrap_dims("norm", dim, input.ndim), keepdim)


def _eig_slope(values: Array, vectors: Array, of_values: Array, of_vectors: Array) -> list[Array]:
    """Return the conjugate of the matrix's gradient, from those of the results'."""
    rows, ones = vectors.swapaxes(-1, -2), np.eye(values.shape[-1], dtype=values.dtype)
    turns = rows @ of_vectors
    # The vectors keep their length, so a gradient along one has no effect.
    turns -= (rows @ vectors.conj()) * turns.diagonal(0, -2, -1).real[..., None, :]
    apart = values[..., None, :] - values[..., None] + ones
    middle = np.where(turns == 0, 0, turns / apart) * (1 - ones) + ones * of_values[..., None, :]
    return [np.linalg.solve(rows, middle @ rows)]


def _eig_backward(needs: Needs, gradients: Any, *pairs: Tensor) -> Gradients:
    return lapack("linalg.eig", _eig_slope, *pairs, *or_zeros(gradients, pairs))


def eig(A: Tensor) -> Eigenpairs:
    """Return the eigenvalues and the eigenvectors of any square matrix, as complex numbers."""
    check_square("linalg.eig", A)

    def decompose(a: Array) -> list[Array]:
        return [each.astype(np.result_type(a, np.complex64)) for each in np.linalg.eig(a)]

    pairs = tuple(lapack("linalg.eig", decompose, A))
    record_once("linalg_eig", pairs, (A,), _eig_backward, *pairs)
    return Eigenpairs(*pairs)


def eigvals(A: Tensor) -> Tensor:
    """Return the eigenvalues of `eig`."""
    return eig(A).eigenvalues


def _eigh_backward(needs: Needs, gradients: Any, values: Tensor, vectors: Tensor) -> Gradients:
    of_values, of_vectors = gradients
    terms = [] if of_values is None else [vectors * of_values.unsqueeze(-2)]
    if of_vectors is not None:
        terms.append(times(vectors, _skew(times(vectors.mT, of_vectors)) / (2 * _gaps(values))))
    return (times(sum(terms[1:], terms[0]), vectors.mT),)


def _triangle(op: str, matrix: Tensor, name: str) -> Any:
    check_square(op, matrix)
    if name.upper() not in ("L", "U"):
        raise RuntimeError(f"{op}: UPLO is 'L' or 'U', not {name!r}")
    return name.upper()


def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """Return the ascending eigenvalues and the eigenvectors of a symmetric matrix.

    Only its lower triangle is read, or with `UPLO="U"` its upper one.
    """
    triangle = _triangle("linalg.eigh", A, UPLO)
    pairs = tuple(lapack("linalg.eigh", lambda a: np.linalg.eigh(a, triangle), A))
    record("linalg_eigh", pairs, (A,), _eigh_backward, *pairs)
    return Eigenpairs(*pairs)


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues of `eigh`."""
    if needs_grad(A):
        return eigh(A, UPLO).eigenvalues
    triangle = _triangle("linalg.eigvalsh", A, UPLO)
    return lapack("linalg.eigvalsh", lambda a: [np.linalg.eigvalsh(a, triangle)], A)[0]


def significant(matrix: Tensor, values: Tensor, atol: Value | None, rtol: Value | None) -> Tensor:
    """Tell which singular values or eigenvalues of a matrix exceed both tolerances."""

    def column(tolerance: Value) -> Tensor:
        if isinstance(tolerance, Tensor):
            return tolerance.detach().to(values).unsqueeze(-1)
        return values.new_full((1,), tolerance)

    absolute = column(0.0 if atol is None else atol)
    rounding = 2.0 ** (1 - values.dtype.digits) * max(matrix.shape[-2:])
    relative = (absolute <= 0).to(values.dtype) * rounding if rtol is None else column(rtol)
    sizes = values.abs()
    largest = sizes.amax(-1, keepdim=True) if sizes.size(-1) else sizes
    return sizes > absolute.maximum(relative * largest)


def matrix_rank(
    input: Tensor,
    tol: Value | None = None,
    hermitian: bool = False,
    *,
    atol: Value | None = None,
    rtol: Value | None = None,
) -> Tensor:
    """Count the singular values above `atol`, and above `rtol` times the largest.

    By default `rtol` allows for rounding. `tol` is an older name for `atol`.
    """
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError("linalg.matrix_rank: takes either tol, or atol and rtol")
        atol, rtol = tol, 0.0
    values = eigvalsh(input.detach()) if hermitian else svdvals(input.detach())
    return significant(input, values, atol, rtol).sum(-1)


def _pinv_slope(gradient: Tensor, matrix: Tensor, inverse: Tensor) -> Tensor:
    if matrix.size(-2) < matrix.size(-1):  # No product below may be square in the longer side.
        return _pinv_slope(gradient.mT, matrix.mT, inverse.mT).mT
    turned = times(gradient, inverse.mT)
    out_of_columns = times(gradient.mT, times(inverse, inverse.mT))
    out_of_columns = out_of_columns - times(matrix, times(inverse, out_of_columns))
    out_of_rows = turned.mT - times(turned.mT, times(inverse, matrix))
    return out_of_columns + times(inverse.mT, out_of_rows - turned)


def pseudo_inverse(matrix: Tensor, factors: SingularFactors, keeps: Tensor) -> Tensor:
    """Return the pseudo-inverse from factors without history, of which some are kept."""
    left, values, right = factors
    result = times(right.mT * where(keeps, 1 / values, 0.0).unsqueeze(-2), left.mT)
    record(
        "linalg_pinv", result, (matrix,), lambda _, *saved: (_pinv_slope(*saved),), matrix, result
    )
    return result


def pinv(
    input: Tensor,
    rcond: Value | None = None,
    hermitian: bool = False,
    *,
    atol: Value | None = None,
    rtol: Value | None = None,
) -> Tensor:
    """Return the pseudo-inverse, from the singular values that `matrix_rank` would count.

    `rcond` is an older name for `rtol`.
    """
    if rcond is not None:
        if atol is not None or rtol is not None:
            raise TypeError("linalg.pinv: takes either rcond, or atol and rtol")
        rtol = rcond
    if hermitian:
        values, vectors = eigh(input.detach())
        factors = SingularFactors(vectors, values, vectors.mT)
    else:
        factors = svd(input.detach(), False)
    return pseudo_inverse(input, factors, significant(input, factors.S, atol, rtol))

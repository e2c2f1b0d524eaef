"""The normal distribution over vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import webml
from webml import Tensor, linalg
from webml.distributions import constraints
from webml.distributions.continuous import LOG_ROOT_TAU
from webml.distributions.distribution import Distribution
from webml.distributions.utils import lazy_property


def _inverse_of_lower(matrix: Tensor) -> Tensor:
    identity = webml.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return linalg.solve_triangular(matrix, identity, upper=False)


def _applied(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Multiply batches. Unlike `@`, einsum does not copy a matrix for each vector that it meets."""
    return webml.einsum("...ij,...j->...i", matrix, vectors)


class MultivariateNormal(Distribution):
    """Normal vectors with mean `loc`.

    Give the covariance, or its inverse, or the lower triangular `L` of which it is `L @ L.mT`.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        names = ("covariance_matrix", "precision_matrix", "scale_tril")
        matrices = zip(names, (covariance_matrix, precision_matrix, scale_tril), strict=True)
        given = [(name, matrix) for name, matrix in matrices if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: give exactly one of {', '.join(names)}")
        name, matrix = given[0]
        if not loc.ndim or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            shapes = f"loc of shape {tuple(loc.shape)} and {name} of {tuple(matrix.shape)}"
            raise ValueError(f"MultivariateNormal: {shapes} do not fit together")
        batch = webml.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        # A matrix that the whole batch shares is checked and factored once.
        setattr(self, name, matrix)
        super().__init__(batch, loc.shape[-1:], validate_args)
        setattr(self, name, matrix.expand(*batch, -1, -1))
        if covariance_matrix is not None:
            matrix = linalg.cholesky(matrix)
        elif precision_matrix is not None:
            matrix = _inverse_of_lower(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        self._factor = matrix

    def _for_the_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower triangular factor of the covariance."""
        return self._for_the_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._for_the_batch(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _inverse_of_lower(self._factor)
        return self._for_the_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + _applied(self._factor, standard)

    def _log_volume(self) -> Tensor:
        """Return the logarithm of the density's divisor."""
        return (self._factor.diagonal(0, -2, -1).log() + LOG_ROOT_TAU).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        standard = _applied(_inverse_of_lower(self._factor), value - self.loc)
        return -0.5 * standard.square().sum(-1) - self._log_volume()

    def entropy(self) -> Tensor:
        return (0.5 * math.prod(self.event_shape) + self._log_volume()).expand(self.batch_shape)

    def _cross_entropy(self, other: MultivariateNormal) -> Tensor:
        """Return the mean of `-log_prob` over the draws of `other`."""
        spread = linalg.solve_triangular(self._factor, other._factor, upper=False)
        return 0.5 * spread.square().sum((-2, -1)) - self.log_prob(other.loc)

"""Weights that are normalized or orthogonal, through `parametrize`."""

from __future__ import annotations

from functools import partial
from typing import Any

import webml
from webml import Tensor, linalg
from webml.nn.functional import normalize, pad
from webml.nn.modules.module import Module
from webml.nn.utils._derived import AnyModule
from webml.nn.utils._spectral_norm import as_matrix, gain, iterate_, output_dim, random_directions
from webml.nn.utils._weight_norm import lengths
from webml.nn.utils.parametrize import register_parametrization
from webml.ops.rare.orthogonal import geqrf

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _tensor_of(module: Module, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {name!r}")
    return tensor.detach()


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / lengths(direction, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def _rename_older_entries(name: str, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    for number, older in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
        if older in state_dict:
            state_dict[f"{prefix}parametrizations.{name}.original{number}"] = state_dict.pop(older)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train a weight as a length and a direction for each slice of `dim`.

    The module also loads the state dict of one with the older `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_older_entries, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations = n_power_iterations
        self.dim = dim
        self.eps = eps
        if weight.ndim > 1:
            matrix = as_matrix(weight, dim)
            for name, vector in zip(("_u", "_v"), random_directions(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            iterate_(matrix, self._u, self._v, 15, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            iterate_(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / gain(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by its largest singular value, whose estimate improves in training."""
    weight, dim = _tensor_of(module, name), output_dim(module, dim, n_power_iterations)
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, dim, eps)
    )


def _identity(like: Tensor, rows: int, columns: int) -> Tensor:
    return webml.eye(rows, columns, dtype=like.dtype, device=like.device)


def _orthonormalized(tall: Tensor) -> Tensor:
    basis, triangle = linalg.qr(tall)
    signs = webml.where(triangle.diagonal(0, -2, -1) < 0, -1, 1)
    result: Tensor = basis * signs.unsqueeze(-2)
    return result


class _Orthogonal(Module):
    """Works on a tall matrix, and so on the transpose of a wide one."""

    def __init__(self, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.orthogonal_map = orthogonal_map
        self.use_trivialization = use_trivialization
        self.register_buffer("base", None)

    def forward(self, free: Tensor) -> Tensor:
        rows, columns = free.shape[-2:]
        if rows < columns:
            return self.forward(free.mT).mT
        below = free.tril(-1)
        result: Tensor
        if self.orthogonal_map == "householder":
            signs = free.detach().diagonal(0, -2, -1).trunc().unsqueeze(-2)
            result = linalg.householder_product(below, 2 / (1 + below.square().sum(-2))) * signs
        else:
            square, identity = pad(below, (0, rows - columns)), _identity(free, rows, rows)
            skew = square - square.mT
            if self.orthogonal_map == "cayley":
                result = linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]
            else:
                result = linalg.matrix_exp(skew)[..., :columns]
        return result if self.base is None else self.base @ result

    def right_inverse(self, value: Tensor) -> Tensor:
        rows, columns = value.shape[-2:]
        if rows < columns:
            return self.right_inverse(value.mT).mT
        if self.use_trivialization:
            # The value goes into a fixed square factor, and what is trained starts at the identity.
            others = value.new_empty(*value.shape[:-1], rows - columns).normal_()
            self.base = _orthonormalized(webml.cat([value, others], -1))
            return (-_identity(value, rows, columns)).expand_as(value).clone()
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"{self.orthogonal_map} needs use_trivialization for that")
        reflectors: Tensor
        reflectors, factors = geqrf(value)
        diagonal = reflectors.diagonal(0, -2, -1)
        # Where nothing was to be reflected, `forward` reflects all the same.
        diagonal.copy_(diagonal.sign() * webml.where(factors == 0, -1, 1))
        return reflectors


def orthogonal(
    module: AnyModule,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> AnyModule:
    """Keep the columns of a tall matrix orthonormal, or the rows of a wide one.

    The map is "matrix_exp", which is the default for a square matrix, "cayley" or "householder".
    """
    weight = _tensor_of(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: expected a matrix, got shape {tuple(weight.shape)}")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-2] == weight.shape[-1] else "householder"
    if orthogonal_map not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(f"orthogonal: there is no map {orthogonal_map!r}")
    function = _Orthogonal(orthogonal_map, use_trivialization)
    return register_parametrization(module, name, function, unsafe=True)

"""Spectral normalization by a hook, the older form of `parametrizations.spectral_norm`."""

from __future__ import annotations

from typing import Any

import webml
from webml import Tensor
from webml.nn.functional import normalize
from webml.nn.modules.module import Module
from webml.nn.parameter import Parameter
from webml.nn.utils._derived import AnyModule, Derived
from webml.ops.optimizer import commit_


def output_dim(module: Module, dim: int | None, iterations: int) -> int:
    """Check the settings, and return the dimension of the weight that counts the outputs."""
    if iterations < 1:
        raise ValueError(f"n_power_iterations must be positive, got {iterations}")
    return int(getattr(module, "transposed", False) is True) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    """Return a weight with one row for each output."""
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """Return a first guess at the left and the right singular vector."""
    return [normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def iterate_(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Move two vectors towards the first singular vectors, `left` first, in place."""
    with webml.no_grad():
        for _ in range(count):
            commit_(left, normalize((matrix * right).sum(1), dim=0, eps=eps))
            commit_(right, normalize((matrix * left[:, None]).sum(0), dim=0, eps=eps))


def gain(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Return the estimate of the largest singular value."""
    # A GAN calls its critic twice before the backward pass, and the second call moves the vectors.
    return ((matrix * right.clone()).sum(1) * left.clone()).sum()


class SpectralNorm(Derived):
    """The hook of `spectral_norm`."""

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        self.name = name
        self.n_power_iterations = n_power_iterations
        self.dim = dim
        self.eps = eps

    def compute(self, module: Module, iterates: bool = True) -> Tensor:
        weight: Tensor = getattr(module, f"{self.name}_orig")
        left, right = getattr(module, f"{self.name}_u"), getattr(module, f"{self.name}_v")
        matrix = as_matrix(weight, self.dim)
        if iterates and module.training:
            iterate_(matrix.T, right, left, self.n_power_iterations, self.eps)
        return weight / gain(matrix, left, right)

    def note_version(self, module: Module, state: Any, prefix: str, metadata: Any) -> None:
        """Tell PyTorch that the state dict is not of its oldest form, which lacks `NAME_v`."""
        metadata.setdefault("spectral_norm", {})[f"{self.name}.version"] = 1


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by its largest singular value, whose estimate each training call improves.

    The parameter becomes `NAME_orig`, and the singular vectors are `NAME_u` and `NAME_v`.
    """
    if SpectralNorm.find(module, name):
        raise RuntimeError(f"{name!r} already has a spectral_norm")
    hook = SpectralNorm(name, n_power_iterations, output_dim(module, dim, n_power_iterations), eps)
    weight = module.get_parameter(name)
    left, right = random_directions(as_matrix(weight.detach(), hook.dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", left)
    module.register_buffer(f"{name}_v", right)
    # Until the first call, initializing the attribute initializes the parameter.
    setattr(module, name, weight.detach())
    module.register_forward_pre_hook(hook)
    module.register_state_dict_post_hook(hook.note_version)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight a plain parameter again, with its present value."""
    hook = SpectralNorm.take_from(module, name)
    weight = hook.compute(module, iterates=False)
    for key, each in module._hooks_in("_state_dict_hooks").items():
        if each == hook.note_version:
            del module._state_dict_hooks[key]
    for suffix in ("orig", "u", "v"):
        delattr(module, f"{name}_{suffix}")
    module.register_parameter(name, Parameter(weight.detach()))
    return module

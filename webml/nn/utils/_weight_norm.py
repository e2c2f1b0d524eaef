"""Weight normalization by a hook, the older form of `parametrizations.weight_norm`."""

from __future__ import annotations

from webml import Tensor
from webml.nn.modules.module import Module
from webml.nn.parameter import Parameter
from webml.nn.utils._derived import AnyModule, Derived


def lengths(tensor: Tensor, dim: int | None) -> Tensor:
    """Return the norm of each slice along `dim`. None or -1 gives that of the whole tensor."""
    if dim is None or dim == -1:
        return tensor.norm()
    shape = [1] * tensor.ndim
    shape[dim] = tensor.shape[dim]
    return tensor.movedim(dim, 0).reshape(shape[dim], -1).norm(2, 1).view(shape)


class WeightNorm(Derived):
    """The hook of `weight_norm`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name = name
        self.dim = dim

    def compute(self, module: Module) -> Tensor:
        direction: Tensor = getattr(module, f"{self.name}_v")
        length: Tensor = getattr(module, f"{self.name}_g")
        return direction * (length / lengths(direction, self.dim))


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train a weight as lengths `NAME_g` and directions `NAME_v`, one for each slice of `dim`."""
    if WeightNorm.find(module, name):
        raise RuntimeError(f"{name!r} already has a weight_norm")
    weight = module.get_parameter(name).detach()
    length = lengths(weight, dim)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook = WeightNorm(name, dim)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight a plain parameter again, with its present value."""
    weight = WeightNorm.take_from(module, name).compute(module)
    delattr(module, f"{name}_g")
    delattr(module, f"{name}_v")
    module.register_parameter(name, Parameter(weight.detach()))
    return module

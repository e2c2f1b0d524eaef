"""Zeroes parts of a parameter through a mask.

The parameter `NAME` becomes `NAME_orig`, and the buffer `NAME_mask` multiplies it before each call.
An `amount` is a count, or a fraction of what earlier pruning has left.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import webml
from webml import Tensor
from webml.nn.modules.module import Module
from webml.nn.utils._derived import AnyModule, Derived

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "L1Unstructured",
    "LnStructured",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]


def _present_mask(module: Module, name: str) -> Tensor:
    if BasePruningMethod.find(module, name):
        return module.get_buffer(f"{name}_mask")
    return webml.ones_like(module.get_parameter(name))


class BasePruningMethod(Derived):
    """The hook that applies a mask. A subclass chooses the mask, in `compute_mask`."""

    PRUNING_TYPE = "unstructured"

    @property
    def _tensor_name(self) -> str:
        return self.name

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Return `default_mask` with more zeros, chosen by the scores `t`."""
        raise NotImplementedError(f"{type(self).__name__} has no compute_mask method")

    def compute(self, module: Module) -> Tensor:
        original: Tensor = getattr(module, f"{self.name}_orig")
        return original * module.get_buffer(f"{self.name}_mask").to(original.dtype)

    def _narrowed(self, scores: Tensor, mask: Tensor) -> Tensor:
        """Return a narrower mask. The method sees only the elements or slices that are left."""
        left: Any = ...
        if self.PRUNING_TYPE == "unstructured" and not mask.all():
            left = mask == 1
        elif self.PRUNING_TYPE == "structured":
            dim = range(mask.ndim)[vars(self)["dim"]]
            left = (*[slice(None)] * dim, mask.movedim(dim, 0).reshape(mask.shape[dim], -1).any(1))
        result = mask.clone()
        result[left] = self.compute_mask(scores.detach()[left], mask[left]).to(mask.dtype)
        return result

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune a parameter by `cls(*args, **kwargs)`, which judges it or the given scores."""
        method = cls(*args, **kwargs)
        method.name = name
        mask = _present_mask(module, name)
        scores = getattr(module, name) if importance_scores is None else importance_scores
        if scores.shape != mask.shape:
            raise ValueError(f"importance_scores must have the shape {tuple(mask.shape)}")
        mask = method._narrowed(scores, mask)
        if BasePruningMethod.find(module, name):
            BasePruningMethod.take_from(module, name)
        else:
            module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method


class _ByAmount(BasePruningMethod):
    def __init__(self, amount: float) -> None:
        self.amount = amount

    def _count(self, total: int) -> int:
        is_count = isinstance(self.amount, Integral)
        if not 0 <= self.amount <= (total if is_count else 1):
            raise ValueError(f"amount must be a fraction, or a count up to {total}: {self.amount}")
        return int(self.amount) if is_count else round(self.amount * total)

    def _without_lowest(self, scores: Tensor) -> Tensor:
        """Return ones in the shape of `scores`, with zeros for the lowest."""
        lowest = scores.flatten().topk(self._count(scores.numel()), largest=False).indices
        return scores.new_ones(scores.numel()).index_fill(0, lowest, 0).view(scores.shape)


class L1Unstructured(_ByAmount):
    """Prunes the elements that are nearest to zero."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._without_lowest(t.abs())


class RandomUnstructured(_ByAmount):
    """Prunes elements at random."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._without_lowest(-webml.rand_like(t))


class _Structured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def _scores(self, slices: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if t.ndim < 2:
            raise ValueError("structured pruning needs a tensor of at least two dimensions")
        kept = self._without_lowest(self._scores(t.movedim(self.dim, 0).flatten(1)))
        return (default_mask.movedim(self.dim, -1) * kept).movedim(-1, self.dim)


class RandomStructured(_Structured):
    """Prunes whole slices along `dim`, at random."""

    def _scores(self, slices: Tensor) -> Tensor:
        return webml.rand(len(slices), device=slices.device)


class LnStructured(_Structured):
    """Prunes the slices along `dim` that have the least n-norm."""

    def __init__(self, amount: float, n: float, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _scores(self, slices: Tensor) -> Tensor:
        return slices.norm(self.n, 1)


class CustomFromMask(BasePruningMethod):
    """Prunes where a given mask is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != t.shape:
            raise ValueError(f"the mask must have the shape {tuple(t.shape)}")
        return default_mask * self.mask


def custom_from_mask(module: AnyModule, name: str, mask: Tensor) -> AnyModule:
    """Prune where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def identity(module: AnyModule, name: str) -> AnyModule:
    """Add a mask that prunes nothing, so that the module can load a pruned one's state."""
    return custom_from_mask(module, name, _present_mask(module, name))


def l1_unstructured(
    module: AnyModule, name: str, amount: float, importance_scores: Tensor | None = None
) -> AnyModule:
    """Prune the elements that are nearest to zero, or whose scores are."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_unstructured(module: AnyModule, name: str, amount: float) -> AnyModule:
    """Prune elements at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def ln_structured(
    module: AnyModule,
    name: str,
    amount: float,
    n: float,
    dim: int,
    importance_scores: Tensor | None = None,
) -> AnyModule:
    """Prune the slices along `dim` that have the least n-norm, or whose scores have."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def random_structured(module: AnyModule, name: str, amount: float, dim: int) -> AnyModule:
    """Prune whole slices along `dim`, at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several parameters, each given as (module, name), as if they were one."""
    if pruning_method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"{pruning_method.__name__} is not an unstructured method")
    places = [(module, name) for module, name in parameters]
    scores = [(importance_scores or {}).get(place, getattr(*place)) for place in places]
    masks = [_present_mask(*place) for place in places]
    flat = (webml.cat([each.flatten() for each in tensors]) for tensors in (scores, masks))
    parts = pruning_method(**kwargs)._narrowed(*flat).split([mask.numel() for mask in masks])
    for place, mask, part in zip(places, masks, parts, strict=True):
        custom_from_mask(*place, part.view_as(mask))


def remove(module: AnyModule, name: str) -> AnyModule:
    """Make the pruning permanent: the zeros go into the parameter, which gets its name back."""
    pruned = BasePruningMethod.take_from(module, name).compute(module)
    parameter = module._parameters.pop(f"{name}_orig")
    parameter.data = pruned.detach()
    delattr(module, f"{name}_mask")
    module.register_parameter(name, parameter)
    return module


def is_pruned(module: Module) -> bool:
    """Tell whether this module, or one below it, has a mask."""
    tables = (each._hooks_in("_forward_pre_hooks") for each in module.modules())
    return any(isinstance(hook, BasePruningMethod) for table in tables for hook in table.values())

"""Tensors of a module that a hook computes anew before each call, from others."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from webml import Tensor
from webml.nn.modules.module import Module

AnyModule = TypeVar("AnyModule", bound=Module)


class Derived:
    """A forward pre-hook that sets the attribute `name`."""

    name: str

    def compute(self, module: Module) -> Tensor:
        """Return the attribute's value."""
        raise NotImplementedError

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute(module))

    @classmethod
    def find(cls, module: Module, name: str) -> dict[int, Self]:
        """Return the module's hooks of this kind for an attribute, by their numbers."""
        hooks = module._hooks_in("_forward_pre_hooks").items()
        return {key: hook for key, hook in hooks if isinstance(hook, cls) and hook.name == name}

    @classmethod
    def take_from(cls, module: Module, name: str) -> Self:
        """Remove the hook and its attribute from a module, and return the hook."""
        for key, hook in cls.find(module, name).items():
            del module._forward_pre_hooks[key]
            delattr(module, name)
            return hook
        raise ValueError(f"{type(module).__name__} has no {cls.__name__} for {name!r}")

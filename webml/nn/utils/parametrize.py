"""Makes a tensor of a module the result of a function of what is trained."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import webml
from webml import Tensor
from webml.nn.modules.container import ModuleDict, ModuleList
from webml.nn.modules.module import Module
from webml.nn.parameter import Parameter
from webml.nn.utils._derived import AnyModule

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("cache", default=None)


@contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor only once within the block."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _check_alike(result: Any, expected: Tensor) -> None:
    if not isinstance(result, Tensor):
        raise ValueError(f"a parametrization must give a tensor, got {type(result).__name__}")
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        raise ValueError(
            f"the parametrization turns {expected.dtype} of {tuple(expected.shape)} into "
            f"{result.dtype} of {tuple(result.shape)}; pass unsafe=True if that is meant"
        )


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


class ParametrizationList(ModuleList):
    """The functions that give one tensor, in order, and the `original` that they start from.

    If the first one's `right_inverse` gives several tensors, they are `original0`, `original1`, ...
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("a ParametrizationList needs at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        start: Any = original
        with webml.no_grad():
            for module in reversed(modules):
                if hasattr(module, "right_inverse"):
                    with suppress(NotImplementedError):
                        start = module.right_inverse(start)
        self.is_tensor = isinstance(start, Tensor)
        if self.is_tensor:
            # It stays the same object, so that an optimizer that has it goes on training it.
            original.data = start.detach()
            _register(self, "original", original)
        elif isinstance(start, Sequence) and all(isinstance(each, Tensor) for each in start):
            for number, part in enumerate(start):
                trained = isinstance(original, Parameter)
                kept = Parameter(part, original.requires_grad) if trained else part.detach()
                _register(self, f"original{number}", kept)
        else:
            raise ValueError(f"right_inverse must give tensors, got {type(start).__name__}")
        self.ntensors = 1 if self.is_tensor else len(start)
        if not unsafe:
            _check_alike(self(), before)

    def _originals(self) -> list[Tensor]:
        if self.is_tensor:
            return [self.original]
        return [getattr(self, f"original{number}") for number in range(self.ntensors)]

    def right_inverse(self, value: Tensor) -> None:
        """Change the originals so that they give `value`."""
        start: Any = value
        with webml.no_grad():
            for module in reversed(list(self)):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(f"{type(module).__name__} has no right_inverse")
                start = module.right_inverse(start)
        parts = [start] if self.is_tensor else start
        for original, part in zip(self._originals(), parts, strict=True):
            original.data = part.detach()

    def forward(self) -> Tensor:
        first, *others = self
        result: Tensor = first(*self._originals())
        for module in others:
            result = module(result)
        return result


def _attribute(name: str) -> property:
    def read(module: Module) -> Tensor:
        functions, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            cache = {}
        if functions not in cache:
            cache[functions] = functions()
        return cache[functions]

    def write(module: Module, value: Tensor) -> None:
        module.parametrizations[name].right_inverse(value)

    return property(read, write)


def _change_class(module: Module, plain: type[Module]) -> None:
    """Give a module a class with a property for each parametrized tensor.

    It is a new class each time, because a copy of the module shares the old one.
    """
    members = {name: _attribute(name) for name in module.parametrizations}
    if not members:
        del module.parametrizations
    module.__class__ = (
        type(f"Parametrized{plain.__name__}", (plain,), members) if members else plain
    )


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Tell whether a module has any parametrized tensor, or the one that is named."""
    found = getattr(module, "parametrizations", None)
    if not isinstance(found, ModuleDict):
        return False
    return len(found) > 0 if tensor_name is None else tensor_name in found


def type_before_parametrizations(module: Module) -> type[Module]:
    """Return the class that a module was made as."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """Make a parameter or a buffer the result of `parametrization`, computed whenever it is read.

    What is trained moves to `module.parametrizations[tensor_name]`. If the parametrization has a
    `right_inverse`, that gives the starting value, and lets the tensor be assigned to. It must keep
    the shape and the dtype, unless `unsafe`.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            present = getattr(module, tensor_name)
            _check_alike(parametrization(present), present)
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = {**module._parameters, **module._buffers}.get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    functions = ParametrizationList([parametrization], original, unsafe)
    plain = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    delattr(module, tensor_name)
    module.parametrizations[tensor_name] = functions
    _change_class(module, plain)
    return module


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Make a tensor plain again, with its present value, or else with that of the original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    functions = module.parametrizations[tensor_name]
    if functions.is_tensor:
        tensor = functions.original
        if leave_parametrized:
            tensor.data = functions().detach()
    elif leave_parametrized:
        first, tensor = functions.original0, functions().detach()
        tensor = Parameter(tensor, first.requires_grad) if isinstance(first, Parameter) else tensor
    else:
        raise ValueError(f"{tensor_name!r} has several originals, so it needs leave_parametrized")
    plain = type_before_parametrizations(module)
    del module.parametrizations[tensor_name]
    _change_class(module, plain)
    _register(module, tensor_name, tensor)
    return module

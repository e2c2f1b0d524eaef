"""A module as a tree of named parameters, buffers and children."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from webml import Tensor
from webml.nn.modules._guards import signature
from webml.nn.modules._registry import Registry
from webml.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from webml.nn.modules.module import Module

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Tree:
    """The part of `Module` that registers and finds its members."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    # What a captured step depends on. Any change to an attribute discards it.
    _capture_signature = cached_property(signature)

    def __init__(self) -> None:
        for registry in _REGISTRIES:
            self.__dict__[registry] = Registry(self)
        self.__dict__["_non_persistent_buffers_set"] = set()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        attributes.pop("_capture_signature", None)
        if isinstance(value, Parameter):
            self._release_name(name, "_parameters")
            self.register_parameter(name, value)
        elif name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Tree):
            self._release_name(name, "_modules")
            self._modules[name] = value
        elif name in attributes.get("_modules", ()):
            self.add_module(name, value)
        elif isinstance(value, Buffer):
            self._release_name(name, "_buffers")
            self.register_buffer(name, value, value.persistent)
        elif name in attributes.get("_buffers", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        elif name in _REGISTRIES:
            self._replace_registry(name, dict(value))
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self.__dict__.pop("_capture_signature", None)
        for registry in _REGISTRIES:
            if name in self.__dict__.get(registry, ()):
                del self.__dict__[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(self.__dict__)
        state.pop("_capture_signature", None)
        for registry in _REGISTRIES:
            state[registry] = dict(state[registry])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for registry in _REGISTRIES:
            self._replace_registry(registry, dict(state[registry]))

    def _replace_registry(self, registry: str, entries: dict[str, Any]) -> None:
        for name in self.__dict__.get(registry, ()):
            self.__dict__.pop(name, None)
        self.__dict__[registry] = Registry(self)
        self.__dict__[registry].update(entries)

    def _member_registry(self, registry: str, name: str) -> dict[str, Any]:
        if registry not in self.__dict__:
            owner = type(self).__name__
            raise AttributeError(f"{owner} must call super().__init__() before it sets {name!r}")
        return cast("dict[str, Any]", self.__dict__[registry])

    def _release_name(self, name: str, registry: str) -> None:
        """Free a name for `registry`. If it is already there, it keeps its place."""
        if name not in self._member_registry(registry, name) and name in self.__dict__:
            delattr(self, name)

    def _register_member(self, registry: str, name: str, value: Any, kind: type, noun: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a {noun}'s name must be a string, got {type(name).__name__}")
        entries = self._member_registry(registry, name)
        if not name or "." in name:
            raise KeyError(f"a {noun}'s name cannot be empty or contain a dot, got {name!r}")
        if name not in entries and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {noun} or None, got {type(value).__name__}")
        entries[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. Assigning it to an attribute does the same."""
        self._register_member("_parameters", name, param, Parameter, "Parameter")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained.

        Only a persistent buffer is part of `state_dict`.
        """
        self._register_member("_buffers", name, tensor, Tensor, "Tensor")
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child. Assigning it to an attribute does the same."""
        self._register_member("_modules", name, module, Tree, "Module")

    register_module = add_module

    def _find_member(self, target: str, registry: str, noun: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        found = getattr(owner, registry).get(name)
        if found is None:
            raise AttributeError(f"{type(owner).__name__} has no {noun} {name!r}")
        return found

    def get_submodule(self, target: str) -> Module:
        """Return the module at a dotted path. The empty path is this module."""
        return cast("Module", self._find_member(target, "_modules", "child") if target else self)

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, one must be there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at a dotted path."""
        return cast("Parameter", self._find_member(target, "_parameters", "parameter"))

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at a dotted path."""
        return cast("Tensor", self._find_member(target, "_buffers", "buffer"))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the direct children with their names, each once."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """Yield the direct children, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all below it with their paths, parents first."""
        seen = set() if memo is None else memo
        pending = [(prefix, cast("Module", self))]
        while pending:
            path, module = pending.pop()
            if module is None or module in seen:
                continue
            if remove_duplicate:
                seen.add(module)
            yield path, module
            if module._modules:
                stem = path + "." if path else ""
                pending += [(stem + name, child) for name, child in module._modules.items()][::-1]

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """Yield this module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_tensors(
        self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, tensor in owner.__dict__[registry].items():
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield (f"{path}.{name}" if path else name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their paths. A tied one comes once, under its first name."""
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield the parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their paths."""
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield the buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

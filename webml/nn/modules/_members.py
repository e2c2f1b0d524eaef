"""Registers what is assigned to a module as a parameter, a buffer or a child."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from webml import Tensor
from webml.nn.modules._registry import Registry
from webml.nn.parameter import Buffer, Parameter

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Members:
    """The part of `Module` that registers its members."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        for registry in _REGISTRIES:
            self.__dict__[registry] = Registry(self)
        self.__dict__["_non_persistent_buffers_set"] = set()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter):
            self._release_name(name, "_parameters")
            self.register_parameter(name, value)
        elif name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Members):
            self._release_name(name, "_modules")
            self._modules[name] = value
        elif name in attributes.get("_modules", ()):
            self._register_member("_modules", name, value, Members, "Module")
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
        for registry in _REGISTRIES:
            if name in self.__dict__.get(registry, ()):
                del self.__dict__[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(self.__dict__)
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

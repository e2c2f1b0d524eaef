"""Tells `webml.capture` when a module is no longer the one that it recorded."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from webml import Tensor
from webml.core import recording

_PLAIN = (bool, int, float, str, type(None))
_signature_of = attrgetter("_capture_signature")
_memory_of = attrgetter("_operand")
_edge_of = attrgetter("_edge")


def _summary(value: Any) -> object:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Tensor):
        return value._operand
    return tuple(map(_summary, value)) if isinstance(value, tuple) else id(value)


def signature(module: Any) -> object:
    """Return a module's attributes as plain data: scalars by value, and the rest by identity."""
    return [(name, _summary(value)) for name, value in vars(module).items()]


class _Modules:
    """One guard for all the modules of a step, since it runs before every replay."""

    def __init__(self) -> None:
        self.modules: set[Any] = set()
        self.tensors: list[Tensor] = []

    def __call__(self) -> object:
        return (
            list(map(_signature_of, self.modules)),
            list(map(_memory_of, self.tensors)),
            list(map(bool, map(_edge_of, self.tensors))),
        )


def watch_module(root: Any) -> None:
    """Watch a module and all below it, whose parameters it may use without calling them."""
    assert recording.guards is not None
    guard = recording.guards.setdefault("modules", _Modules())
    assert isinstance(guard, _Modules)
    for _, module in root.named_modules(guard.modules):
        tensors = (*module._parameters.values(), *module._buffers.values())
        guard.tensors += [tensor for tensor in tensors if tensor is not None]

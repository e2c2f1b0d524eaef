"""Gives webml's classes the names that they have in PyTorch, and remembers their own."""

from __future__ import annotations

import copyreg
import importlib
from typing import Any, NamedTuple

from webml.core import flavor


class Origin(NamedTuple):
    """Where a class is really defined."""

    module: str
    name: str
    line: int | None = None


origins: dict[type, Origin] = {}


def disguise(kind: object, module: str, name: str) -> None:
    """Make a class of webml print as the one that PyTorch defines in `module`."""
    if flavor.is_pytorch and isinstance(kind, type) and kind.__module__.startswith("webml"):
        line = vars(kind).get("__firstlineno__")
        origins[kind] = Origin(kind.__module__, kind.__qualname__, line)
        copyreg.pickle(kind, _reduce)
        kind.__module__ = module
        kind.__name__ = kind.__qualname__ = name
        # They are strings, which `get_type_hints` would look up in the wrong module.
        kind.__annotations__ = {}


def undisguised(value: Any) -> Any:
    """Return the value, or for a disguised class an empty one that tells where its source is."""
    if not isinstance(value, type) or value not in origins:
        return value
    module, name, line = origins[value]
    return type(name, (), {"__module__": module, "__firstlineno__": line})


def _reduce(instance: Any) -> Any:
    """Name the instance's class by its origin, so that the pickle opens without the alias too."""
    reduced = instance.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced
    kind, (make, arguments, *rest) = type(instance), reduced
    call = [origins[kind] if each is kind else each for each in (make, *arguments)]
    return _rebuild, tuple(call), *rest


# Pickles name this function and `Origin`, so neither can move.
def _rebuild(*call: Any) -> Any:
    make, *arguments = (
        getattr(importlib.import_module(each.module), each.name) if type(each) is Origin else each
        for each in call
    )
    return make(*arguments)

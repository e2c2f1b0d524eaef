"""Completes the names of attributes for the editor."""

import ast
import builtins
import contextlib
import inspect
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import webml

# Completion imports these alone: a shared link's code must not run before it is asked to.
_SAFE_TO_IMPORT = ("webml", "numpy", "math")


def complete(source: str, owner: str) -> list[dict[str, str]]:
    """List the attributes of a dotted name, found among the variables or the source's imports."""
    first, *rest = owner.split(".")
    value = {**vars(builtins), **vars(sys.modules["__main__"]), **dict(_imports(source))}.get(first)
    for name in rest:
        value = _member(value, name)
    # In this library a name that has no value yet is most often a tensor.
    value = webml.Tensor if value is None else value
    names = getattr(value, "__all__", None) or dir(value)
    return [_completion(name, _member(value, name)) for name in names if not name.startswith("_")]


def _member(owner: Any, name: str) -> Any:
    """Return an attribute without running a property. A module may have to load it."""
    look_up = getattr if isinstance(owner, types.ModuleType) else inspect.getattr_static
    return look_up(owner, name, None)


def _completion(name: str, value: Any) -> dict[str, str]:
    kind = "class" if isinstance(value, type) else "function" if callable(value) else "property"
    summary = (inspect.getdoc(value) or "") if callable(value) else ""
    return {"label": name, "type": kind, "info": summary.partition("\n\n")[0]}


def _imports(source: str) -> Iterator[tuple[str, Any]]:
    # Line by line, since code that is being typed seldom parses as a whole.
    for line in re.findall(r"^(?:import|from) .*", source, re.MULTILINE):
        with contextlib.suppress(SyntaxError, ImportError, AttributeError, ValueError):
            match ast.parse(line).body[0]:
                case ast.Import(names=aliases):
                    for alias in aliases:
                        path = alias.name if alias.asname else alias.name.partition(".")[0]
                        yield alias.asname or path, _resolve(path)
                case ast.ImportFrom(module=str(module), names=aliases):
                    for alias in aliases:
                        yield alias.asname or alias.name, _resolve(f"{module}:{alias.name}")


def _resolve(path: str) -> Any:
    import pkgutil

    package = re.split(r"[.:]", path)[0]
    if package == "torch":
        webml.alias_torch()
    elif package not in _SAFE_TO_IMPORT:
        raise ImportError(package)
    return pkgutil.resolve_name(path.replace(":", "."))

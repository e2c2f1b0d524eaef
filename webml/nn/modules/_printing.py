"""How modules print, which is as in PyTorch."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from typing import Any


def settings(module: object, shown: Iterable[str]) -> str:
    """Return a module's attributes as arguments.

    "name" is always shown, "*name" is shown as its value alone, and "name=1" is shown unless the
    value is 1 or a tuple of ones.
    """
    parts = []
    for entry in shown:
        name, _, default = entry.removeprefix("*").partition("=")
        value = getattr(module, name)
        if name == "bias" and not isinstance(value, bool):
            value = value is not None
        if entry.startswith("*"):
            parts.append(repr(value))
        elif not default:
            parts.append(f"{name}={value!r}")
        elif not all(_is(each, default) for each in (value if type(value) is tuple else [value])):
            parts.append(f"{name}={value}")
    return ", ".join(parts)


def _is(value: Any, default: str) -> bool:
    return value == float(default) if default.isdigit() else str(value) == default


def block(module: Any, children: list[str]) -> str:
    """Return a module's name around its settings and the lines of its children."""
    extra = module.extra_repr()
    lines = (extra.split("\n") if extra else []) + children
    if children or len(lines) > 1:
        return f"{module._get_name()}(" + "\n".join(["", *lines]).replace("\n", "\n  ") + "\n)"
    return f"{module._get_name()}({extra})"


def runs(children: Iterable[object]) -> list[str]:
    """Return a line for each run of children that print alike."""
    lines, start = [], 0
    for text, run in groupby(map(repr, children)):
        count = len(list(run))
        label = f"({start}):" if count == 1 else f"({start}-{start + count - 1}): {count} x"
        lines.append(f"{label} {text}")
        start += count
    return lines


def parameter_line(key: object, kind: object, parameter: Any) -> str:
    """Describe an item of a list or a dictionary of parameters."""
    place = f" ({parameter.device})" if parameter.is_cuda else ""
    size = "x".join(map(str, parameter.shape))
    return f"  ({key}): Parameter containing: [{kind} of size {size}{place}]"

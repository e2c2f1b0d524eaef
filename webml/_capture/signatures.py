"""What `webml.capture` knows of a call from outside: its arguments, results and variables."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from webml.core import recording
from webml.tensor import Tensor

_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_MISSING = object()


class Structure(NamedTuple):
    """A nested value without its GPU tensors. `kind` is a container's type, Tensor, or None."""

    kind: type | None
    # A container's keys, a tensor's number, or any other value itself.
    detail: Any
    children: tuple[Structure, ...] = ()


def flatten(value: Any, tensors: list[Tensor], is_result: bool = False) -> Structure:
    """Append a nested value's GPU tensors to `tensors`, each once, and return the rest."""
    # An argument that needs a gradient has to be itself, since its `.grad` is written.
    if isinstance(value, Tensor) and not value.is_cpu and (is_result or not value.requires_grad):
        number = next((i for i, seen in enumerate(tensors) if seen is value), len(tensors))
        tensors[number : number + 1] = [value]
        return Structure(Tensor, number)
    kind = type(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return Structure(kind, None, tuple([flatten(x, tensors, is_result) for x in value]))
    if is_result and dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif kind is not dict:
        return Structure(None, value)
    children = tuple([flatten(x, tensors, is_result) for x in value.values()])
    return Structure(kind, tuple(value), children)


def rebuild(structure: Structure, tensors: Sequence[Tensor]) -> Any:
    """Undo `flatten`, with other tensors."""
    kind, detail, children = structure
    if kind is None:
        return detail
    if kind is Tensor:
        return tensors[detail]
    values = [rebuild(child, tensors) for child in children]
    if detail is not None:
        members = dict(zip(detail, values, strict=True))
        return members if kind is dict else kind(**members)
    return kind(values) if kind in (tuple, list) else kind(*values)


class _Identity:
    """Compares by `is`, and keeps its object alive, so that no other takes its id."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _fingerprint(value: object) -> Hashable:
    """Return what must stay equal for an argument that is no slot of the recording."""
    if isinstance(value, Tensor):
        if not value.is_cpu:
            return _Identity(value), value._operand
        value = value.detach().numpy()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, (*_PLAIN, slice, range, set, frozenset)):
        return type(value).__name__, repr(value)
    return value if isinstance(value, Hashable) else _Identity(value)


def describe(structure: Structure, tensors: Sequence[Tensor]) -> Hashable:
    """Return a key that is equal for arguments that one recording can serve."""
    kind, detail, children = structure
    if kind is None:
        return _fingerprint(detail)
    if kind is Tensor:
        return detail, tensors[detail].dtype, tensors[detail]._layout.shape
    return kind, detail, tuple([describe(child, tensors) for child in children])


def _leaves(structure: Structure) -> Iterator[object]:
    if structure.kind is None:
        yield structure.detail
    for child in structure.children:
        yield from _leaves(child)


def is_repeatable(first: Structure, second: Structure) -> bool:
    """Tell whether two results are the same but for their GPU tensors."""
    if first.kind is None and second.kind is None:
        is_plain = isinstance(first.detail, (*_PLAIN, tuple))
        return first.detail is second.detail or (is_plain and first.detail == second.detail)
    if first.kind is not second.kind or first.detail != second.detail:
        return False
    same_length = len(first.children) == len(second.children)
    return same_length and all(map(is_repeatable, first.children, second.children))


def _summary(value: object) -> object:
    """Return plain data that changes when a variable is given another number or tensor."""
    if isinstance(value, Tensor):
        return value._operand, value.is_cpu and value._version
    return repr(value) if isinstance(value, _PLAIN) else id(value)


def _watch(key: Hashable, read: Callable[[], object], names: Sequence[str]) -> None:
    """Watch a variable, and what code that uses `names` can reach from it in one step."""
    recording.watch(key, lambda: _summary(read()))
    value = read()
    if isinstance(value, (types.FunctionType, types.MethodType, functools.partial)):
        watch_variables(value)
    elif type(value) in (dict, list, tuple):
        # Items may be read by any key. Growth alone, as of a list of losses, changes nothing.
        items = value.values if isinstance(value, dict) else value.__iter__  # type: ignore[attr-defined]
        count = min(len(value), 64)  # type: ignore[arg-type]
        are_on_gpu = all(isinstance(x, Tensor) and not x.is_cpu for x in islice(items(), count))
        summarize = recording.operands if are_on_gpu else lambda held: list(map(_summary, held))
        recording.watch((key, "items"), lambda: summarize(islice(items(), count)))
    elif not isinstance(value, (Tensor, types.ModuleType)):
        held = getattr(value, "__dict__", {})
        if used := [name for name in names if name in held]:
            recording.watch((key, *used), lambda: [_summary(held.get(name)) for name in used])


def _names_in(code: types.CodeType) -> list[str]:
    inner = [const for const in code.co_consts if isinstance(const, types.CodeType)]
    return [*code.co_names, *(name for nested in inner for name in _names_in(nested))]


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def watch_variables(function: object) -> None:
    """Watch the globals and closure of a user's function, and of the functions that it names."""
    if isinstance(function, functools.partial):
        watch_variables(function.func)
    code = getattr(function, "__code__", None)
    key = (id(code), id(getattr(function, "__self__", function)))
    if code is None or recording.guards is None or key in recording.guards:
        return
    recording.watch(key, lambda: None)
    names = list(dict.fromkeys(_names_in(code)))
    if isinstance(function, types.MethodType):
        _watch((key, "self"), lambda: function.__self__, names)
    for cell in getattr(function, "__closure__", None) or ():
        _watch((key, id(cell)), functools.partial(_contents, cell), names)
    scope = getattr(function, "__globals__", {})
    if not scope.get("__name__", "").startswith("webml."):
        for name in names:
            if name in scope:
                _watch((key, name), functools.partial(scope.get, name), names)


def watch_objects(structure: Structure) -> None:
    """Watch the attributes of the objects among the arguments, such as a method's `self`."""
    for value in _leaves(structure):
        if not isinstance(value, Tensor):
            _watch(id(value), lambda value=value: value, list(getattr(value, "__dict__", ())))  # type: ignore[misc]

"""The arguments and results of a captured call, apart from their GPU tensors."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from webml._capture.arguments import compact
from webml._capture.guards import is_same
from webml._capture.natives import PLAIN
from webml._device import device as Device
from webml.core.dtype import DType
from webml.tensor import Tensor


class Structure(NamedTuple):
    """A nested value without its GPU tensors. `kind` is a container's type, Tensor, or None."""

    kind: type | None
    # A container's keys, a tensor's number, or any other value itself.
    detail: Any
    children: tuple[Structure, ...] = ()


def _is_bare(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and not vars(tensor)


def is_exchangeable(tensor: Tensor) -> bool:
    """Tell whether one recording can serve this argument and any other of its shape."""
    return _is_bare(tensor) and not (tensor.is_cpu or tensor.requires_grad) and tensor.grad is None


def _members(record: Any) -> tuple[str, ...]:
    """Name the fields that a dataclass has set, and whatever else it was given."""
    fields = [field.name for field in dataclasses.fields(record) if hasattr(record, field.name)]
    others = () if isinstance(record, dict) else getattr(record, "__dict__", ())
    return tuple(dict.fromkeys([*fields, *others]))


def _flatten(
    value: Any, tensors: list[Tensor], takes: Callable[[Tensor], bool], opens_records: bool
) -> Structure:
    kind = type(value)
    if isinstance(value, Tensor) and takes(value):
        number = next((i for i, seen in enumerate(tensors) if seen is value), len(tensors))
        tensors[number : number + 1] = [value]
        return Structure(Tensor, number)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        keys = None
    elif kind is dict:
        keys, value = tuple(value), value.values()
    elif opens_records and dataclasses.is_dataclass(kind):
        keys = _members(value)
        value = [getattr(value, name) for name in keys]
    else:
        return Structure(None, value)
    children = [_flatten(each, tensors, takes, opens_records) for each in value]
    return Structure(kind, keys, tuple(children))


def flatten_arguments(
    value: Any, takes: Callable[[Tensor], bool]
) -> tuple[Structure, list[Tensor]]:
    """Return a nested value without the tensors that `takes` picks, and each of those once."""
    tensors: list[Tensor] = []
    return _flatten(value, tensors, takes, opens_records=False), tensors


def flatten_result(value: Any, first_id: int) -> tuple[Structure, list[Tensor]]:
    """Return a nested value without its GPU tensors, and each of those once.

    A tensor that was made since `first_id` stays if a replay could not make one of its kind.
    """

    def takes(tensor: Tensor) -> bool:
        return not tensor.is_cpu and (_is_bare(tensor) or tensor._storage.id < first_id)

    tensors: list[Tensor] = []
    return _flatten(value, tensors, takes, opens_records=True), tensors


def rebuild(structure: Structure, tensors: Sequence[Tensor]) -> Any:
    """Undo `flatten_result`, with other tensors."""
    kind, detail, children = structure
    if kind is None:
        return detail
    if kind is Tensor:
        return tensors[detail]
    values = [rebuild(child, tensors) for child in children]
    if detail is None:
        return kind(values) if kind in (tuple, list) else kind(*values)
    members = dict(zip(detail, values, strict=True))
    if kind is dict:
        return members
    if issubclass(kind, dict):  # Such as the outputs of transformers, which are both.
        return kind(**members)
    # The call has already run `__post_init__` on these values.
    record: Any = object.__new__(kind)
    for name, value in members.items():
        object.__setattr__(record, name, value)
    return record


class _Identity:
    """Compares by `is`, and keeps its object alive, so that no other takes its id."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _is_frozen_record(value: object) -> bool:
    return dataclasses.is_dataclass(type(value)) and type(value).__dataclass_params__.frozen  # type: ignore[attr-defined]


def _fields(record: Any) -> tuple[Any, ...]:
    return tuple(getattr(record, field.name) for field in dataclasses.fields(record))


def _is_data(value: object) -> bool:
    """Tell whether a value is wholly described by its fingerprint."""
    if isinstance(value, Tensor):
        return value.is_cpu and not value.requires_grad
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if _is_frozen_record(value):
        return all(map(_is_data, _fields(value)))
    if isinstance(value, (tuple, set, frozenset)):
        return all(map(_is_data, value))
    return type(value) in (*PLAIN, slice, Device, DType) or isinstance(value, np.generic)


def _fingerprint(value: Any) -> Hashable:
    """Return what must stay equal for an argument that is no slot of the recording."""
    if not _is_data(value):
        # A bound method is a new object each time, and equal to the last.
        return value if type(value) is types.MethodType else _Identity(value)
    if _is_frozen_record(value):
        return id(type(value)), _fingerprint(_fields(value))
    if isinstance(value, (tuple, set, frozenset)):
        return type(value), tuple(map(_fingerprint, value))
    if isinstance(value, Tensor):
        return value.dtype, _fingerprint(value.read().result())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return type(value).__name__, repr(value)


def describe(structure: Structure, tensors: Sequence[Tensor]) -> Hashable:
    """Return a key that is equal for arguments that one recording can serve."""
    kind, detail, children = structure
    if kind is None:
        return _fingerprint(detail)
    if kind is Tensor:
        return detail, compact(tensors[detail]._layout)
    return kind, detail, tuple([describe(child, tensors) for child in children])


def objects_in(structure: Structure) -> Iterator[object]:
    """Yield the arguments that have more to them than a key can hold."""
    if structure.kind is None and not _is_data(structure.detail):
        yield structure.detail
    for child in structure.children:
        yield from objects_in(child)


def records_in(structure: Structure) -> Iterator[object]:
    """Yield the frozen dataclasses among the arguments, whose classes no key describes."""
    if _is_frozen_record(structure.detail):
        yield structure.detail
    for child in structure.children:
        yield from records_in(child)


def is_repeatable(first: Structure, second: Structure) -> bool:
    """Tell whether two results are the same but for their GPU tensors."""
    if first.kind is not second.kind or not is_same(first.detail, second.detail):
        return False
    same_length = len(first.children) == len(second.children)
    return same_length and all(map(is_repeatable, first.children, second.children))

"""The places in Python's memory on which a recorded call depends, and what they held."""

from __future__ import annotations

import math
import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import ContextVar
from itertools import chain, repeat
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from webml.core.recording import Guard

MISSING = object()

Reader = Callable[[Any, Any, Any], object]
"""Called with an owner, a key and a default, as `getattr` and `dict.get` are."""


class Place(NamedTuple):
    """What to call a piece of state, and the user's line that led to it."""

    name: str
    line: str


read_class: Reader = MappingProxyType.get
"""A `Reader` of a class's own members."""


def read_context(variable: ContextVar[Any], _: object, default: object) -> object:
    """A `Reader` of context variables."""
    return variable.get(default)


def read_cell(cell: Any, _: object, default: object) -> object:
    """A `Reader` of the variables of closures."""
    try:
        return cell.cell_contents
    except ValueError:
        return default


def is_same(first: Any, second: Any) -> bool:
    """Tell whether two values are one object, or immutable and alike in every way."""
    if first is second:
        return True
    kind = type(first)
    if kind is not type(second):
        return False
    if issubclass(kind, tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    if kind is float:
        return first == second and math.copysign(1, first) == math.copysign(1, second)
    if issubclass(kind, np.generic):
        return bool(first.tobytes() == second.tobytes())
    return kind in (int, str, bytes, range) and bool(first == second)


class Guards:
    """They are checked before every replay, so they lie in columns that `map` reads in one go."""

    def __init__(self) -> None:
        self.keys: set[Hashable] = set()
        self._entries: dict[Reader, tuple[list[Any], list[Any], list[Place]]]
        self._entries = defaultdict(lambda: ([], [], []))
        self._sized: list[tuple[Collection[Any], Place]] = []
        self._items: list[tuple[Collection[Any], Place]] = []
        self._functions: list[tuple[Guard, Place]] = []
        self._typed: list[tuple[object, Place]] = []
        self._references: list[weakref.ref[Any]] = []

    def _is_new(self, *key: Hashable) -> bool:
        is_new = key not in self.keys
        self.keys.add(key)
        return is_new

    def add_entry(self, reader: Reader, owner: object, key: object, place: Place) -> object:
        """Watch one variable or attribute, and return its value."""
        source = vars(owner) if reader is read_class else owner
        if self._is_new(id(owner), key):
            owners, keys, places = self._entries[reader]
            owners.append(source)
            keys.append(key)
            places.append(place)
        return reader(source, key, MISSING)

    def add_size(self, owner: object, view: Collection[Any], place: Place) -> None:
        """Watch how many items or attributes a live view of `owner` has."""
        if self._is_new(id(owner), len):
            self._sized.append((view, place))

    def add_items(self, owner: object, views: Sequence[Collection[Any]], place: Place) -> None:
        """Watch which objects the live views of a container give, in order."""
        self.add_size(owner, views[0], place)
        # An empty container is watched well enough by its size.
        self._items += [(view, place) for view in views if len(view)]

    def add_type(self, value: object, place: Place) -> None:
        """Watch the class of an object, which an assignment to `__class__` changes."""
        if self._is_new(id(value), type):
            self._typed.append((value, place))

    def add_function(self, key: Hashable, guard: Guard, place: Place) -> None:
        """Watch the plain data that a function returns."""
        if self._is_new(key):
            self._functions.append((guard, place))

    def seal(self, weakly_held: Collection[object]) -> None:
        """Take what the places hold now for what they must hold.

        Guards keep alive what they watch. So they let go of all of it as soon as an object dies
        that the call reached through a weak reference.
        """
        self._containers = [container for container, _ in self._sized]
        self._views = [view for view, _ in self._items]
        self._guards = [guard for guard, _ in self._functions]
        weak = {id(each) for each in weakly_held}
        self._typed = [(value, place) for value, place in self._typed if id(value) not in weak]
        self._instances = [value for value, _ in self._typed]
        self._lengths = list(map(len, self._views))
        self._plain = self._read_plain()
        self._objects = self._read_objects()
        itself = weakref.ref(self)

        def let_go(_: object) -> None:
            if (guards := itself()) is not None:
                vars(guards).clear()

        self._references = [weakref.ref(each, let_go) for each in weakly_held]

    def _read_plain(self) -> list[object]:
        return [*map(len, self._containers), *map(operator.call, self._guards)]

    def _read_objects(self) -> list[object]:
        columns = [
            map(reader, owners, keys, repeat(MISSING))
            for reader, (owners, keys, _) in self._entries.items()
        ]
        return list(chain(*columns, chain.from_iterable(self._views), map(type, self._instances)))

    def first_change(self) -> Place | None:
        """Return a place that no longer holds what it held, if there is one."""
        if not vars(self):
            return Place("an object that has been freed", "a weak reference")
        plain = self._read_plain()
        if plain != self._plain:
            places = [place for _, place in (*self._sized, *self._functions)]
            return places[list(map(operator.eq, plain, self._plain)).index(False)]
        objects = self._read_objects()
        if all(map(operator.is_, objects, self._objects)):
            return None
        for index, (now, before) in enumerate(zip(objects, self._objects, strict=True)):
            if now is not before and not is_same(now, before):
                return self._places_of_objects()[index]
        return None

    def covers(self, other: Guards) -> bool:
        """Tell whether these guards watch every place that the others do."""
        return self.keys >= other.keys

    def _places_of_objects(self) -> list[Place]:
        places = [place for _, _, column in self._entries.values() for place in column]
        for (_, place), length in zip(self._items, self._lengths, strict=True):
            places += [place] * length
        return places + [place for _, place in self._typed]

"""Turns a trace into guards, by walking the objects that the call could reach by those names."""

from __future__ import annotations

import _thread
import builtins
import copyreg
import types
import weakref
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from webml._capture import natives
from webml._capture.guards import MISSING, Guards, Place, read_cell, read_class, read_context
from webml._capture.tracing import Names, Trace, attributes_of, behind_proxy
from webml.backends.cpu import backend as cpu
from webml.tensor import Tensor

# Beyond these, checking the guards would cost more than most steps do.
_MOST_ITEMS = 100_000
_MOST_BYTES = 8 << 20
# Whoever uses one of these may read any attribute.
_EVERYTHING = ("__dict__", "__reduce_ex__")
_BY_NAME = ("__getattribute__", "__setattr__", "__delattr__")


class UnwatchableError(Exception):
    """The call uses state that no guard can follow."""

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(f"{place.line} uses `{place.name}`, {problem}")


class Walk:
    """Adds a guard for every place that a trace may have read or written.

    Objects that the call made for itself cannot be reached from outside, so they get no guard.
    """

    def __init__(self, trace: Trace, guards: Guards) -> None:
        self.tensors: list[Tensor] = []
        self.weakly_held: list[object] = []
        self._trace = trace
        self._guards = guards
        self._seen: dict[int, object] = {}
        self._pending: list[tuple[Any, Place]] = []
        self._classes: dict[type, Any] = {}
        self._bases: dict[type, type] = {}
        self._items = 0
        self._bytes = 0

    def class_of(self, record: object, place: Place) -> None:
        """Watch the class of an argument whose own fields are compared by value."""
        self._class(type(record), self._names(record), place)

    def run(self, roots: Iterable[tuple[object, Place]]) -> None:
        """Walk from `roots`, and from the globals and modules that the trace has used."""
        for value, place in roots:
            self._reach(value, place)
        for variables, names in self._trace.globals.values():
            for name, line in names.items():
                self._global(variables, Place(name, line))
        for module, name, line in self._trace.imported():
            self._reach(module, Place(name, line))
        while self._pending:
            self._visit(*self._pending.pop())

    def _reach(self, value: object, place: Place) -> None:
        if type(value) not in natives.PLAIN and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._pending.append((value, place))

    def _entry(self, reader: Any, owner: object, key: object, place: Place) -> object:
        value = self._guards.add_entry(reader, owner, key, place)
        self._reach(value, place)
        return value

    def _global(self, variables: dict[str, Any], place: Place) -> None:
        if self._entry(dict.get, variables, place.name, place) is MISSING:
            builtin = vars(builtins).get(place.name)
            if not any(builtin is each for each in natives.REFLECTION):
                self._reach(builtin, place)

    def _names(self, value: object) -> Names:
        own = self._trace.attributes.get(id(value))
        return self._trace.any_attributes | own if own else self._trace.any_attributes

    def _visit(self, value: Any, place: Place) -> None:
        kind = type(value)
        if kind in weakref.ProxyTypes or kind is weakref.ref:
            referent = value() if kind is weakref.ref else behind_proxy(value)
            if referent is not None:
                self.weakly_held.append(referent)
                self._reach(referent, place)
        elif issubclass(kind, type):
            if not all(map(natives.is_pure, filter(natives.is_native, value.__mro__))):
                raise UnwatchableError(place, "which may give something else on each call")
            names = self._names(value)
            if "__dict__" in self._trace.attributes.get(id(value), ()):
                names = dict.fromkeys(vars(value), place.line) | names
            self._class(value, names, place)
            self._class(kind, names, place)
        else:
            if kind not in self._bases:
                self._bases[kind] = natives.native_base(kind)
            self._contents(value, self._bases[kind], place)
            self._attributes(value, place)

    def _contents(self, value: Any, base: type, place: Place) -> None:
        """Watch what an object holds besides its attributes."""
        if base is object:
            if issubclass(type(value), Tensor):
                self._tensor(value, place)
        elif base is types.FunctionType:
            self._function(value, place)
        elif issubclass(base, types.BuiltinFunctionType):
            self._builtin(value, place)
        elif base in natives.HOLDERS:
            for name in natives.HOLDERS[base]:
                self._reach(getattr(value, name), place)
        elif base is natives.CACHED_FUNCTION:
            self._cache(value, place)
        elif base is ContextVar:
            self._entry(read_context, value, None, place)
        elif issubclass(base, natives.BUFFERS):
            self._buffer(value, value, place)
        elif (views := natives.views_of(value, base)) is not None:
            self._container(value, views, place)
        elif not issubclass(base, natives.CONSTANT):
            kind = f"{base.__module__}.{base.__name__}".removeprefix("builtins.")
            raise UnwatchableError(place, f"and a replay would not advance its {kind}")

    def _attributes(self, value: Any, place: Place) -> None:
        kind, names, attributes = type(value), self._names(value), attributes_of(value)
        own = self._trace.attributes.get(id(value), {})
        if issubclass(kind, types.ModuleType):
            self._module(attributes, names, own, place)
            self._class(kind, names, place)
            return
        is_tensor = issubclass(kind, Tensor)
        if _is_read_whole(kind, names, own):
            slots = [] if is_tensor else [name for each in kind.__mro__ for name in _slots(each)]
            names = dict.fromkeys([*slots, *attributes], place.line) | names
        missing = {name for name in own if not hasattr(kind, name)}
        # What such an object holds depends on the thread that asks.
        reader, owner = (
            (getattr, value) if issubclass(kind, _thread._local) else (dict.get, attributes)
        )
        for name in missing | (attributes.keys() & names.keys()):
            self._entry(reader, owner, name, Place(name, names[name]))
        # A decorator's code may be the engine's, and the function within it the user's.
        self._reach(attributes.get("__wrapped__"), place)
        is_numerous = is_tensor or kind is types.FunctionType
        # A new attribute may hide one of the class, or be one that the call asked for in vain.
        if kind.__dictoffset__ and (not is_numerous or _is_read_whole(kind, own, own)):
            self._guards.add_size(attributes, attributes, place)
        if not is_tensor and not natives.is_native(kind):
            self._guards.add_type(value, place)
        for name in self._class(kind, names, place):
            self._entry(getattr, value, name, Place(name, names[name]))

    def _module(self, variables: dict[str, Any], names: Names, own: Names, place: Place) -> None:
        """Modules gain names all the time, so only the names that were used count."""
        if "__dict__" in own:
            self._reach(variables, place)
        for name in own.keys() | (variables.keys() & names.keys()):
            self._entry(dict.get, variables, name, Place(name, names[name]))

    def _class(self, kind: type, names: Names, place: Place) -> list[str]:
        """Watch the members of a class that were used, and return the slots among them."""
        slots = []
        for owner in kind.__mro__:
            if owner not in self._classes:
                self._classes[owner] = self._meet_class(owner, place)
            if (members := self._classes[owner]) is None:
                continue
            for name in members.keys() & names.keys():
                if type(members[name]) is types.MemberDescriptorType:
                    slots.append(name)
                else:
                    self._entry(read_class, owner, name, Place(name, names[name]))
        return slots

    def _meet_class(self, kind: type, place: Place) -> Any:
        """Watch the methods that ran, since operators and the engine call them by no name."""
        if natives.is_native(kind):
            return None
        members = vars(kind)
        self._guards.add_size(kind, members, Place(kind.__name__, place.line))
        for name, member in members.items():
            if self._has_run(member):
                self._entry(read_class, kind, name, Place(name, place.line))
        return members

    def _has_run(self, member: Any) -> bool:
        if type(member) in (staticmethod, classmethod):
            member = member.__func__
        if type(member) is not types.FunctionType:
            return False
        return self._trace.has_run(member.__code__) or self._has_run(
            vars(member).get("__wrapped__")
        )

    def _function(self, function: types.FunctionType, place: Place) -> None:
        code = function.__code__
        if not self._trace.has_run(code):
            return
        if not str(function.__globals__.get("__name__")).startswith("webml."):
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                self._entry(getattr, function, name, place)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in self._trace.cells:
                self._entry(read_cell, cell, None, Place(name, self._trace.cells[name]))

    def _cache(self, function: object, place: Place) -> None:
        """A cache may gain entries, but what it computes after losing one may be new."""
        held = natives.cached_by(function)
        for each in held:
            self._reach(each, place)

        def holds_all() -> bool:
            return set(map(id, natives.cached_by(function))).issuperset(map(id, held))

        self._guards.add_function((id(function), "cache"), holds_all, place)

    def _builtin(self, function: Any, place: Place) -> None:
        owner = function.__self__
        if owner is not None and type(owner) is not types.ModuleType:
            self._reach(owner, place)
        elif any(function is each for each in natives.REFLECTION) or not natives.is_pure(function):
            raise UnwatchableError(place, "which a replay would not call")

    def _container(self, container: Any, views: list[Any], place: Place) -> None:
        self._items += len(views[0])
        if self._items > _MOST_ITEMS:
            raise UnwatchableError(place, "which has too many items to compare on each call")
        if not isinstance(container, (tuple, frozenset)):
            self._guards.add_items(container, views, place)
        # Libraries list their classes there for `copy`, which only looks them up.
        for view in views[1:] if container is copyreg.dispatch_table else views:
            for item in view:
                self._reach(item, place)

    def _buffer(self, owner: object, buffer: Any, place: Place) -> None:
        array = np.asarray(buffer)
        self._bytes += array.nbytes
        if array.dtype.hasobject or self._bytes > _MOST_BYTES:
            problem = "which is on the CPU and too large to compare on each call"
            raise UnwatchableError(place, problem)

        def contents() -> object:
            array = np.asarray(buffer)
            return array.dtype, array.shape, array.tobytes()

        self._guards.add_function((id(owner), "contents"), contents, place)

    def _tensor(self, tensor: Tensor, place: Place) -> None:
        self.tensors.append(tensor)
        self._guards.add_entry(getattr, tensor, "_operand", place)
        self._guards.add_entry(getattr, tensor, "_edge", place)
        if tensor.is_cpu:
            self._buffer(tensor, cpu.view(tensor._operand), place)
        if tensor._edge is not None:
            self.hooks_of(tensor._edge[0], place)

    def hooks_of(self, node: Any, place: Place) -> None:
        """Watch the hooks that a backward pass would call at a node."""
        place = Place(f"the hooks of {place.name}", place.line)
        self._entry(getattr, node, "hooks", place)
        self._reach(getattr(node, "accumulated", None), place)


def _is_read_whole(kind: type, names: Names, own: Names) -> bool:
    """Tell whether an object's attributes may be used without their names showing in a trace."""
    if any(name in names for name in _EVERYTHING) or any(name in own for name in _BY_NAME):
        return True
    return str(kind.__module__).startswith("numpy")


def _slots(kind: type) -> list[str]:
    members = vars(kind).items()
    return [name for name, member in members if type(member) is types.MemberDescriptorType]

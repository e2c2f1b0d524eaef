"""What is known of the types and functions that are not written in Python.

A trace cannot look inside them. So whatever is not listed here is taken to have hidden state, as
a random number generator, an iterator, a file or a clock has.
"""

from __future__ import annotations

import _thread
import array
import builtins
import collections
import functools
import gc
import operator
import re
import sys
import types
import typing
from collections.abc import Collection
from typing import Any

import numpy as np

_HEAP_TYPE = 1 << 9
_FINAL_IN_C = 1 << 7 | 1 << 8

# All of their state is in their attributes.
TRANSPARENT = (object, types.SimpleNamespace, types.ModuleType, _thread._local, typing.Generic)
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented))
CONSTANT = (
    *PLAIN,
    *(np.generic, np.dtype, np.ufunc, type(np.sum)),
    *(re.Pattern, operator.itemgetter, _thread.LockType, _thread.RLock, BaseException),
    *(types.CodeType, types.GenericAlias, types.UnionType, typing.TypeVar),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType),
    type(collections.namedtuple("Row", "field").field),  # type: ignore[attr-defined]
)
BUFFERS = (np.ndarray, bytearray, array.array, memoryview)
# They hold other objects for good, under these names.
HOLDERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
CACHED_FUNCTION: type = type(functools.cache(len))

_MAPPINGS = (collections.OrderedDict, dict, types.MappingProxyType)
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_DICTIONARY_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()))

_PURE_MODULES = {
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "types"),
    *("typing", "abc", "bisect", "heapq", "struct", "weakref", "re", "sre", "array", "numpy"),
    *("contextvars", "thread", "warnings"),
}
_IMPURE = (
    *(print, input, open, globals, breakpoint, __import__, np.fromfile),
    *(operator.attrgetter, operator.methodcaller),
)
# The standard library calls these in `ExitStack` and `inspect.signature`, among others.
_HARMLESS = (sys.exc_info, sys.exception, sys.getrecursionlimit, sys.intern)
# A trace hears of these only when they are called by their own names.
REFLECTION = (builtins.getattr, builtins.hasattr, builtins.setattr, builtins.delattr, builtins.vars)


def is_native(kind: type) -> bool:
    """Tell whether a class is not written in Python."""
    if not kind.__flags__ & _HEAP_TYPE or kind.__flags__ & _FINAL_IN_C:
        return True
    return isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def native_base(kind: type) -> type:
    """Return the class that decides what an object can hold besides attributes."""
    natives = [each for each in kind.__mro__ if is_native(each)]
    return next((each for each in natives if each not in TRANSPARENT), object)


def is_pure(function: Any) -> bool:
    """Tell whether a native function or class uses nothing but its arguments."""
    module = str(getattr(function, "__module__", None) or function.__self__.__name__)
    if module.startswith("numpy.random") or any(function is each for each in _IMPURE):
        return False
    return module.partition(".")[0].lstrip("_") in _PURE_MODULES or function in _HARMLESS


def views_of(container: Any, base: type) -> list[Collection[Any]] | None:
    """Return live views that give all of a container's items, or None if it is no container."""
    for mapping in _MAPPINGS:
        if issubclass(base, mapping):
            return [mapping.keys(container), mapping.values(container)]
    return [container] if issubclass(base, _COLLECTIONS + _DICTIONARY_VIEWS) else None


def cached_by(function: object) -> list[object]:
    """Return the keys and results of a `functools.cache`, which a call may get without a trace."""
    held = [each for each in gc.get_referents(function) if each is not vars(function)]
    end = max(index for index, each in enumerate(held) if type(each) is dict)
    # A bounded cache lists them before its table. The first referent is the function's own type.
    return held[1:end] or [*held[end], *held[end].values()]

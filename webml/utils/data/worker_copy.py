"""A worker's own copy of a dataset, which costs little however large the dataset is.

A forked process copies memory only when it writes to it. Here a dataset's objects and small arrays
are copied at once. Its bulk is shared, and writing to that is an error.
"""

from __future__ import annotations

import argparse
import copy
import enum
import functools
import random
import sys
from collections import deque
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml.utils.data.dataset import Dataset

_COPIED_BYTES = 4 * 2**20
_LONG_CONTAINER = 1000
_DEEPEST = 16
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_RECORDS = (SimpleNamespace, argparse.Namespace)


class Copier:
    """Copies objects, so that those which refer to each other still do.

    The items of long containers are copied only if it is `thorough`.
    """

    def __init__(self, thorough: bool) -> None:
        self.shared_tensors: list[Tensor] = []
        self._thorough = thorough
        self._bytes_left = _COPIED_BYTES
        # A worker has states of its own for these, so they stay the same objects.
        global_generators = (
            random.seed.__self__,  # type: ignore[attr-defined]
            np.random.rand.__self__,  # type: ignore[attr-defined]
            webml.default_generator,
        )
        self._copies: dict[int, Any] = {id(each): each for each in global_generators}

    def copy(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str | bytes | int | float | type | ModuleType | enum.Enum | None):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value if depth > _DEEPEST else self._new(value, depth + 1)
        return self._copies[id(value)]

    def _new(self, value: Any, depth: int) -> Any:
        if isinstance(value, Tensor | np.ndarray):
            return self._array(value)
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            return copy.deepcopy(value)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.copy(value.__self__, depth))
        if isinstance(value, functools.partial):
            function, arguments, keywords = (
                self.copy(part, depth) for part in (value.func, value.args, value.keywords)
            )
            return functools.partial(function, *arguments, **keywords)
        is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
        if is_standard and isinstance(value, tuple | list | deque | dict | set):
            return self._container(value, depth)
        if is_standard and not isinstance(value, _RECORDS):
            return value  # Such as a function, a file or a lock.
        return self._instance(value, depth)

    def _array(self, value: Any) -> Any:
        is_tensor = isinstance(value, Tensor)
        if is_tensor and value.requires_grad:
            return value
        size = value.numel() * value.element_size() if is_tensor else value.nbytes
        if size <= self._bytes_left and not isinstance(value, np.memmap):
            self._bytes_left -= size
            return value.clone() if is_tensor else value.copy()
        if is_tensor:
            self.shared_tensors.append(value)
            return value
        view = value.view()
        view.flags.writeable = False
        return view

    def _container(self, value: Any, depth: int) -> Any:
        if isinstance(value, set) or (len(value) > _LONG_CONTAINER and not self._thorough):
            return copy.copy(value)
        if isinstance(value, tuple):
            items = tuple(self.copy(item, depth) for item in value)
            return items if type(value) is tuple else value
        result = self._copies[id(value)] = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            result[key] = self.copy(item, depth)
        return result

    def _instance(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        is_dataset = depth == 1 or isinstance(value, Dataset)
        if not hasattr(value, "__dict__") or not (is_dataset or vars(value)):
            return value  # It is built in, or has no state and may be compared by identity.
        if hasattr(kind, "__del__"):
            if not is_dataset:
                return value
            kind = _without_finalizer(kind)
        # Not `copy.copy`: a fork calls no `__getstate__`, and attributes are often forwarded.
        try:
            result = kind() if type(value) in _RECORDS else object.__new__(kind)
        except TypeError:  # It derives from a built-in type.
            if not (is_dataset and isinstance(value, list | dict)):
                return value
            result = self._container(value, depth)
        self._copies[id(value)] = result
        state = object.__getstate__(value)
        for name, item in (state[1] if isinstance(state, tuple) else {}).items():
            object.__setattr__(result, name, self.copy(item, depth))
        vars(result).update({name: self.copy(item, depth) for name, item in vars(value).items()})
        return result


@functools.lru_cache(maxsize=32)
def _without_finalizer(kind: type) -> type:
    """Return a subclass for copies, which must not close what they share with the original."""
    return type(kind.__name__, (kind,), {"__del__": lambda self: None})

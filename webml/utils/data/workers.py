"""A loader's workers. A browser has no processes, so they take turns in the calling thread."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

import webml
from webml.ops.generator import follows_pytorch
from webml.utils.data.worker_copy import Copier

_ABSENT = object()
# Each batch looks at this many of the shared tensors, of which a list may hold millions.
_WATCHED_TENSORS = 64
_SHARED_WRITE = (
    "DataLoader: a worker wrote to a large array or tensor of the dataset, which all workers share "
    "here; change a copy of it, or pass num_workers=0"
)


class WorkerInfo:
    """A worker's `id`, the loader's `num_workers`, the worker's `seed`, and its own `dataset`."""

    def __init__(self, id: int, num_workers: int, seed: int, dataset: Callable[[], Any]) -> None:
        self.id = id
        self.num_workers = num_workers
        self.seed = seed
        self._dataset = dataset

    @property
    def dataset(self) -> Any:
        return self._dataset()

    def __repr__(self) -> str:
        return f"WorkerInfo(id={self.id}, num_workers={self.num_workers}, seed={self.seed})"


_current: ContextVar[WorkerInfo | None] = ContextVar("worker", default=None)


def get_worker_info() -> WorkerInfo | None:
    """Inside a loader's worker, return its `id`, `num_workers`, `seed` and `dataset`; else None."""
    return _current.get()


class _RandomStates:
    """One worker's states of Python's, NumPy's and webml's global generators."""

    def __init__(self, id: int, base_seed: int) -> None:
        self._python = random.Random(base_seed + id).getstate()
        self._generator = webml.Generator().manual_seed(base_seed + id)
        seed: Any = np.random.MT19937([id, base_seed])
        if follows_pytorch():
            high, low = divmod(base_seed, 2**32)
            seed = np.random.SeedSequence([id, low, high, 0]).generate_state(4)
        self._numpy = np.random.RandomState(seed).get_state(legacy=False)

    def swap(self) -> None:
        """Exchange them with the states that are in use."""
        self._generator._swap(webml.default_generator)
        outer = random.getstate(), np.random.get_state(legacy=False)
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = outer


class _Bindings:
    """The names that one worker has bound in a namespace that all of them see."""

    def __init__(self, namespace: dict[str, Any], before: dict[str, Any]) -> None:
        self._namespace = namespace
        self._others = {
            name: before.get(name, _ABSENT)
            for name, value in namespace.items()
            if before.get(name, _ABSENT) is not value
        }

    def swap(self) -> None:
        for name, value in self._others.items():
            self._others[name] = self._namespace.pop(name, _ABSENT)
            if value is not _ABSENT:
                self._namespace[name] = value


class Worker:
    """What a process would have to itself: a dataset, a `collate_fn` and random states."""

    def __init__(
        self,
        id: int,
        count: int,
        base_seed: int,
        dataset: Any,
        collate_fn: Callable[[Any], Any],
        initialize: Callable[[int], None] | None,
    ) -> None:
        seed = base_seed + id
        self._info = WorkerInfo(id, count, seed, functools.partial(self._own, dataset))
        self._states = _RandomStates(id, base_seed)
        self._bindings: list[_Bindings] = []
        self._copier: Copier | None = None
        self._versions: list[int] = []
        self._is_initializing = True
        with self.turn():
            if initialize is not None:
                self._initialize(initialize, dataset)
            self._is_initializing = False
            self.dataset = self._own(dataset)
            self.collate_fn = self._own(collate_fn)
        # The worker and its info would otherwise keep each other, and the copy, alive.
        self._info = WorkerInfo(id, count, seed, lambda dataset=self.dataset: dataset)  # type: ignore[misc]

    def _own(self, value: Any) -> Any:
        # Only a `worker_init_fn` that asks for the dataset pays for a copy of all its items.
        self._copier = self._copier or Copier(thorough=self._is_initializing)
        copied = self._copier.copy(value)
        added = self._copier.shared_tensors[len(self._versions) :]
        self._versions += [tensor._version for tensor in added]
        return copied

    def _initialize(self, function: Callable[[int], None], dataset: Any) -> None:
        if not isinstance(function, FunctionType):
            function = self._own(function)  # It may be a method of the dataset.
        inner = getattr(function, "func", function)
        namespaces = [getattr(inner, "__globals__", {}), getattr(dataset, "__dict__", {})]
        before = [dict(namespace) for namespace in namespaces]
        try:
            function(self._info.id)
        finally:
            self._bindings = list(map(_Bindings, namespaces, before))
        self._require_unwritten(len(self._versions))

    def _require_unwritten(self, count: int) -> None:
        tensors = self._copier.shared_tensors[:count] if self._copier else []
        if [tensor._version for tensor in tensors] != self._versions[:count]:
            raise RuntimeError(_SHARED_WRITE)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Run a block as this worker."""
        if self._copier is not None:  # The program itself may write between turns.
            watched = self._copier.shared_tensors[:_WATCHED_TENSORS]
            self._versions[: len(watched)] = [tensor._version for tensor in watched]
        self._states.swap()
        token = _current.set(self._info)
        for bindings in self._bindings:
            bindings.swap()
        try:
            yield
            self._require_unwritten(_WATCHED_TENSORS)
        except ValueError as error:
            if "read-only" in str(error):
                raise RuntimeError(_SHARED_WRITE) from error
            raise
        finally:
            for bindings in self._bindings:
                bindings.swap()
            _current.reset(token)
            self._states.swap()

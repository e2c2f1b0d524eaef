"""Measures events for as long as a profile is open."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ContextDecorator, ExitStack, contextmanager
from typing import Any, ClassVar, Self

from webml._profiling import Profile
from webml.autograd import engine
from webml.autograd.graph import Gradients, Node
from webml.core import flavor
from webml.overrides import TorchFunctionMode
from webml.profiler._events import Event, EventList
from webml.tensor import Tensor

# Questions that a tensor answers at once.
_QUESTIONS = """dim ndimension size numel nelement stride element_size is_floating_point is_complex
    is_contiguous data_ptr storage_offset __len__ __get__"""
_NO_WORK = frozenset(_QUESTIONS.split())


def _now() -> float:
    return time.perf_counter_ns() / 1e3


class Recording(TorchFunctionMode):
    """The events of one `with` block."""

    current: ClassVar[Recording | None] = None

    def __init__(self, times_host: bool, times_gpu: bool, record_shapes: bool) -> None:
        self.events = EventList()
        self.kernels = Profile()
        self._times_host, self._times_gpu = times_host, times_gpu
        self._record_shapes = record_shapes
        self._nested_times = [0.0]  # Of the events within each open one.
        self._regions: list[tuple[Event, Profile]] = []
        self._exits = ExitStack()

    @contextmanager
    def _timed(self, event: Event) -> Iterator[None]:
        self.events.append(event)
        self._nested_times.append(0)
        event.start = start = _now()
        try:
            yield
        finally:
            event.cpu_time_total = total = _now() - start
            event.self_cpu_time_total = total - self._nested_times.pop()
            self._nested_times[-1] += total

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        """Time a block, and the kernels of the work that it queues."""
        event, kernels = Event(name), Profile()
        self._regions.append((event, kernels))
        with self._timed(event), ExitStack() as exits:
            if self._times_gpu:
                exits.enter_context(kernels.without_waiting())
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.__name__ in _NO_WORK:
            return func(*args, **(kwargs or {}))
        event = Event(f"{'aten' if flavor.is_pytorch else 'webml'}::{func.__name__}")
        if self._record_shapes:
            event.input_shapes = [list(x.shape) if isinstance(x, Tensor) else [] for x in args]
        with self._timed(event):
            return func(*args, **(kwargs or {}))

    def _differentiate(self, node: Node, name: str, run: Callable[[], Gradients]) -> Gradients:
        with self._timed(Event(name)):
            return run()

    def __enter__(self) -> Self:
        if Recording.current is not None:
            raise RuntimeError("a profile is already being recorded")
        if self._times_gpu:
            self._exits.enter_context(self.kernels)
        if self._times_host:
            super().__enter__()
            self._exits.callback(super().__exit__)
            engine.observers.append(self._differentiate)
            self._exits.callback(engine.observers.remove, self._differentiate)
        Recording.current = self
        return self

    def __exit__(self, *exception: Any) -> None:
        Recording.current = None
        self._exits.__exit__(*exception)
        for event, kernels in self._regions:
            event.device_time_total = _microseconds([k.milliseconds for k in kernels.kernels])
        for kernel in self.kernels.kernels:
            spent = _microseconds([kernel.milliseconds])
            self.events.append(Event(kernel.name, kernel.count, None, None, None, spent, spent))

    def trace_events(self) -> list[dict[str, Any]]:
        """Return the events in the format of chrome://tracing. The GPU has a clock of its own."""
        timed = [(event, event.start) for event in self.events if event.start is not None]
        return self.kernels.trace_events() + [
            {"name": event.key, "ph": "X", "pid": 1, "tid": "Python"}
            | {"ts": start - timed[0][1], "dur": event.cpu_time_total}
            | {"args": {"Input Dims": event.input_shapes}}
            for event, start in timed
        ]


def _microseconds(milliseconds: Sequence[float | None]) -> float | None:
    known = [each for each in milliseconds if each is not None]
    return 1e3 * sum(known) if known else None


class record_function(ContextDecorator):
    """A context or decorator that an open profile times under a name. Otherwise it does nothing.

    To tell which kernels are the block's, those at its two ends are not fused with others.
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name
        self.args = args
        self._open: list[ExitStack] = []

    def __enter__(self) -> Self:
        self._open.append(ExitStack())
        if Recording.current is not None:
            self._open[-1].enter_context(Recording.current.region(self.name))
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.pop().__exit__(*exception)

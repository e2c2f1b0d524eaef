"""A profile, and the schedule by which it records some steps of a long job."""

from __future__ import annotations

import enum
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from webml.profiler._events import EventList
from webml.profiler._recording import Recording, record_function
from webml.webgpu import is_available


class ProfilerActivity(enum.Enum):
    """What to time: Python's calls, or the kernels of the GPU."""

    CPU = enum.auto()
    CUDA = enum.auto()


class ProfilerAction(enum.Enum):
    """What a profile does during a step."""

    NONE = enum.auto()
    WARMUP = enum.auto()
    RECORD = enum.auto()
    RECORD_AND_SAVE = enum.auto()


_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """Return what can be timed here."""
    return set(ProfilerActivity) if is_available() else {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """Return a schedule that records the last `active` steps of each cycle.

    It begins after `skip_first` steps, and ends after `repeat` cycles unless that is 0.
    """
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("schedule: active must be positive, and no other count negative")

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first, wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return _RECORDING[place == wait + warmup + active - 1]

    return action


class profile:
    """A context that times what runs within it.

    With a `schedule`, call `step()` after each step; `on_trace_ready(self)` is called after each
    cycle. The results are those of the last cycle, or with `acc_events` the tables are of all.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[Any], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
    ) -> None:
        unmeasured = {"profile_memory": profile_memory, "with_stack": with_stack}
        unmeasured |= {"with_flops": with_flops, "with_modules": with_modules}
        for name in filter(unmeasured.get, unmeasured):
            raise NotImplementedError(f"profile: {name}=True is not supported")
        self.activities = set(ProfilerActivity if activities is None else activities)
        self.step_num = 0
        self._schedule = schedule
        self._on_trace_ready = on_trace_ready
        self._record_shapes = record_shapes
        self._accumulates = acc_events
        self._recording: Recording | None = None
        self._last: Recording | None = None
        self._events = EventList()
        self._step = ExitStack()

    def _action(self) -> ProfilerAction:
        return self._schedule(self.step_num) if self._schedule else ProfilerAction.RECORD

    def start(self) -> None:
        """Begin, as entering the context does."""
        if self._action() not in _RECORDING:
            self._finish_cycle()
            return
        if self._recording is None:
            wanted = (each in self.activities for each in ProfilerActivity)
            self._recording = Recording(next(wanted), next(wanted), self._record_shapes).__enter__()
        if self._schedule:
            self._step.enter_context(record_function("ProfilerStep*"))

    def _finish_cycle(self, *exception: Any) -> None:
        recording, self._recording = self._recording, None
        if recording is None:
            return
        recording.__exit__(*exception or (None, None, None))
        self._last = recording
        self._events = EventList([*(self._events if self._accumulates else ()), *recording.events])
        if self._on_trace_ready is not None:
            self._on_trace_ready(self)

    def step(self) -> None:
        """Tell the schedule that the next step begins."""
        self._step.close()
        ends_cycle = self._action() is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        if ends_cycle:
            self._finish_cycle()
        self.start()

    def stop(self) -> None:
        """End, as leaving the context does. This waits for the GPU."""
        self.__exit__()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._step.close()
        self._finish_cycle(*exception)

    def _finished(self) -> Recording:
        if self._last is None:
            raise RuntimeError("the profile has no results yet: leave it, or end a cycle, first")
        return self._last

    def events(self) -> EventList:
        """Return an event for each call, and one for all dispatches of each kernel."""
        self._finished()
        return self._events

    def key_averages(self, group_by_input_shape: bool = False) -> EventList:
        """Return the events, added up by name. Print its `table()`."""
        return self.events().key_averages(group_by_input_shape)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a trace for Perfetto or chrome://tracing."""
        trace = {"traceEvents": self._finished().trace_events()}
        Path(path).write_text(json.dumps(trace), encoding="utf-8")


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[profile], None]:
    """Return an `on_trace_ready` that writes each cycle's trace to a new file in a folder."""

    def write(finished: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        name = f"{worker_name or 'webml'}.{time.time_ns()}.pt.trace.json"
        finished.export_chrome_trace(Path(dir_name, name))

    return write

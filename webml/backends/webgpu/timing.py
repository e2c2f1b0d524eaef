"""Pairs dispatches with their timestamps, which arrive later, for whoever is profiling."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from webml.backends.webgpu.builder import Launch

Listener = Callable[[Launch, tuple[float, float] | None], None]
"""Gets a dispatch, and its start and end in nanoseconds if the device can tell them."""


class Timer:
    """Dispatches are timed while it has listeners."""

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self._waiting: deque[tuple[Launch, tuple[Listener, ...]]] = deque()

    def expect(self, launches: Sequence[Launch], has_timestamps: bool) -> None:
        """Note dispatches that were sent."""
        if has_timestamps:
            self._waiting.extend((launch, self.listeners) for launch in launches)
            return
        for launch in launches:
            for listener in self.listeners:
                listener(launch, None)

    def receive(self, times: Sequence[float]) -> None:
        """Take the start and end of the oldest dispatches."""
        for span in zip(times[::2], times[1::2], strict=True):
            launch, listeners = self._waiting.popleft()
            for listener in listeners:
                listener(launch, span)

    def forget(self) -> None:
        """Stop waiting for dispatches that will never run."""
        self._waiting.clear()

"""The profile of `autograd.profiler`, which has other arguments and no schedule."""

from __future__ import annotations

from typing import Any

from webml.profiler import _session
from webml.profiler._events import EventList
from webml.profiler._session import ProfilerActivity


class profile(_session.profile):
    """A context that times what runs within it, and with `use_device` the GPU's kernels too."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        **options: Any,
    ) -> None:
        activities = list(ProfilerActivity) if use_cuda or use_device else [ProfilerActivity.CPU]
        super().__init__(activities=activities, **options)
        self.enabled = enabled

    def start(self) -> None:
        """Begin, unless the profile is not enabled."""
        if self.enabled:
            super().start()

    @property
    def function_events(self) -> EventList:
        """The same as `events()`."""
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        """The time of all events on the host, in microseconds."""
        return self.events().self_cpu_time_total

    def table(self, *args: Any, **kwargs: Any) -> str:
        """Return a table with a row for each event."""
        return self.events().table(*args, **kwargs)

    def __str__(self) -> str:
        return self.table()

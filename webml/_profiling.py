"""GPU time for each kernel, from timestamp queries."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from webml.backends.webgpu import backend
from webml.backends.webgpu.builder import Launch

__all__ = ["KernelProfile", "Profile", "profile"]

_MOST_EVENTS = 100_000
_MOST_KERNELS = 2_000


@dataclass
class KernelProfile:
    """All dispatches of one kernel. `milliseconds` is None if the device has no timestamps."""

    name: str
    count: int
    milliseconds: float | None
    source: str = field(repr=False)


class Profile:
    """What `webml.profile()` measures. It is complete once its `with` block has ended."""

    def __init__(self) -> None:
        self._kernels: dict[tuple[str, str], KernelProfile] = {}
        self._events: deque[tuple[str, float, float]] = deque(maxlen=_MOST_EVENTS)

    @property
    def kernels(self) -> list[KernelProfile]:
        """Each kernel's name, count, milliseconds and WGSL source, the slowest first."""
        return sorted(self._kernels.values(), key=lambda k: (-(k.milliseconds or 0), -k.count))

    def table(self, rows: int | None = None) -> str:
        """Return the slowest `rows` kernels, or all, as text."""
        kernels = self.kernels
        total = sum(kernel.milliseconds or 0 for kernel in kernels)
        lines = [f"{'ms':>10} {'share':>6} {'count':>7}  kernel"]
        for kernel in kernels[:rows]:
            time = f"{'-':>10} {'-':>6}"
            if kernel.milliseconds is not None:
                time = f"{kernel.milliseconds:10.3f} {kernel.milliseconds / (total or 1):6.1%}"
            lines.append(f"{time} {kernel.count:7}  {kernel.name}")
        count = sum(kernel.count for kernel in kernels)
        if any(kernel.milliseconds is None for kernel in kernels):
            lines.append(f"{count} dispatches; this device has no timestamp queries")
        else:
            lines.append(f"{total:10.3f} {'':6} {count:7}  total")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    def trace_events(self) -> list[dict[str, Any]]:
        """Return the last 100,000 dispatches, in the format of chrome://tracing."""
        origin = min((start for _, start, _ in self._events), default=0)
        return [
            {"name": name, "ph": "X", "pid": 0, "tid": "GPU"}
            | {"ts": (start - origin) / 1e3, "dur": duration / 1e3}
            for name, start, duration in self._events
        ]

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write `trace_events()` as a file for Perfetto or chrome://tracing."""
        Path(path).write_text(json.dumps({"traceEvents": self.trace_events()}), encoding="utf-8")

    def _add(self, launch: Launch, span: tuple[float, float] | None) -> None:
        key = (launch.name, launch.shader.source)
        if key not in self._kernels and len(self._kernels) >= _MOST_KERNELS:
            key = ("other kernels", "")
        kernel = self._kernels.setdefault(key, KernelProfile(key[0], 0, None, key[1]))
        kernel.count += 1
        if span:
            duration = max(span[1] - span[0], 0)
            kernel.milliseconds = (kernel.milliseconds or 0) + duration / 1e6
            self._events.append((launch.name, span[0], duration))

    def __enter__(self) -> Self:
        if _has_device():
            backend.flush()
        backend.timer.listeners += (self._add,)
        return self

    def _stop(self) -> None:
        listeners = backend.timer.listeners
        backend.timer.listeners = tuple(other for other in listeners if other != self._add)

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None and _has_device():
                backend.fence().result()
        finally:
            self._stop()

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Time a block's kernels. Their times arrive when something else waits for the GPU."""
        self.__enter__()
        try:
            yield
            if _has_device():
                backend.flush()
        finally:
            self._stop()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None and _has_device():
                await backend.fence()
        finally:
            self._stop()


def _has_device() -> bool:
    return backend.is_open and not backend.device.lost


def profile() -> Profile:
    """Time every GPU kernel within a `with` or `async with` block.

    Each dispatch gets its own compute pass, so small kernels seem slower than they are.
    Chrome rounds timestamps to 0.1 ms unless its WebGPU developer features are on.
    """
    return Profile()

"""What programs ask of their GPU, through `torch.cuda`, `torch.mps` or `torch.accelerator`."""

from __future__ import annotations

import contextlib
import importlib
import os
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Self

import webml
from webml import webgpu
from webml._device import ALIASES


def is_available() -> bool:
    """Tell whether there is a GPU that `CUDA_VISIBLE_DEVICES` does not hide."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return False
    return ALIASES.get("webgpu") != "cpu" and webgpu.is_available()


def device_count() -> int:
    """Return 1 or 0."""
    return int(is_available())


def current_accelerator(check_available: bool = False) -> webml.device | None:
    """Return the GPU, if there is one."""
    return webml.device("webgpu") if is_available() else None


def accelerator_or_cpu() -> webml.device:
    """Return the GPU, or else the CPU."""
    return current_accelerator() or webml.device("cpu")


def get_device_module(device: Any = None) -> ModuleType:
    """Return `torch.cuda` or `torch.cpu`."""
    chosen = accelerator_or_cpu() if device is None else webml.device(device)
    return importlib.import_module(f"torch.{chosen.type}")


def set_device(device: Any) -> None:
    """Raise unless it is the only GPU. A negative number or None chooses none."""
    if device is not None and not (isinstance(device, int) and device < 0):
        webml.device(device)


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    """Choose the only GPU within a block."""
    set_device(device)
    yield


def synchronize(device: Any = None) -> None:
    """Wait for the GPU."""
    if is_available():
        webgpu.synchronize()


def empty_cache() -> None:
    """Release the buffers that are kept for reuse."""
    if is_available():
        webgpu.empty_cache()


def _counter(name: str) -> Callable[..., int]:
    return lambda device=None: webgpu.stats()[name] if is_available() else 0


memory_allocated = _counter("live_bytes")
memory_reserved = _counter("reserved_bytes")
peak_memory = _counter("peak_bytes")


def reset_peak_memory_stats(device: Any = None) -> None:
    """Start the peak again from the memory that is held now."""
    if is_available():
        webgpu.reset_peak_stats()


def memory_stats(device: Any = None) -> dict[str, int]:
    """Return those of PyTorch's counters that webml keeps."""
    return {
        "allocated_bytes.all.current": memory_allocated(),
        "allocated_bytes.all.peak": peak_memory(),
        "reserved_bytes.all.current": memory_reserved(),
        "reserved_bytes.all.peak": peak_memory(),
    }


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """Return `memory_stats` as text."""
    return "\n".join(f"{name:<28}{count:>16,}" for name, count in memory_stats().items())


def get_device_name(device: Any = None) -> str:
    """Return the adapter's name."""
    set_device(device)
    return str(webgpu.info()["name"])


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """Return (0, 0), so that no program chooses a kernel that only NVIDIA's GPUs have."""
    return 0, 0


class get_device_properties:
    """What is known of the GPU. WebGPU tells neither its memory nor its processors."""

    # transformers chooses kernels for a mixture of experts by these, and takes 0 for unknown.
    memory_clock_rate = memory_bus_width = 0

    def __init__(self, device: Any = None) -> None:
        self.name = get_device_name(device)
        self.major, self.minor = get_device_capability(device)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"WebGPU does not tell a GPU's {name}", name=name)

    def __repr__(self) -> str:
        return f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor})"


class Event:
    """A point in the GPU's work. Recording one that is timed waits for the work before it."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._is_timed = enable_timing
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Note the time at which all work so far is done."""
        if self._is_timed:
            synchronize()
            self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this event to another."""
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("elapsed_time: both events must be made with enable_timing=True")
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("elapsed_time: both events must be recorded first")
        return 1e3 * (end_event._seconds - self._seconds)

    def synchronize(self) -> None:
        """Wait for the GPU."""
        synchronize()

    def query(self) -> bool:
        """Wait for the GPU, and so return True."""
        synchronize()
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """Do nothing: later work always runs later."""


class DeviceEvent(Event):
    """`torch.Event`, which takes a device first."""

    def __init__(self, device: Any = None, **options: bool) -> None:
        super().__init__(**options)
        self.device = accelerator_or_cpu() if device is None else webml.device(device)


class Stream:
    """All streams are the GPU's one queue, which keeps every order that they could ask for."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        set_device(device)
        self.device = webml.device("cuda:0")
        self.priority = priority

    synchronize = Event.synchronize
    query = Event.query

    def wait_stream(self, stream: Stream) -> None:
        """Do nothing: later work always runs later."""

    def wait_event(self, event: Event) -> None:
        """Do nothing: later work always runs later."""

    def record_event(self, event: Event | None = None) -> Event:
        """Record an event, or a new one."""
        event = event or Event()
        event.record(self)
        return event

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream)

    def __hash__(self) -> int:
        return hash(Stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

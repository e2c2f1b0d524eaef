"""The GPU device: opening it, waiting for it, and what it holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webml.backends.cpu import simd as _simd
from webml.backends.webgpu import autotune as _autotune
from webml.backends.webgpu import backend as _backend
from webml.backends.webgpu.errors import (
    DeviceLostError,
    GPUError,
    OutOfMemoryError,
    UnavailableError,
)

__all__ = [
    "DeviceLostError",
    "GPUError",
    "OutOfMemoryError",
    "UnavailableError",
    "empty_cache",
    "info",
    "init",
    "is_available",
    "reset",
    "reset_peak_stats",
    "set_autotune",
    "stats",
    "synchronize",
    "tune",
    "using_tuning",
    "wait",
]


async def init() -> None:
    """Open the device, or raise `UnavailableError`. Only a browser without JSPI needs this."""
    await _backend.open()


async def reset(*, default_limits: bool = False) -> None:
    """Open a new device, as after a `DeviceLostError`. Tensors on the old one raise when used.

    With `default_limits`, the device has WebGPU's default limits and no optional feature, which
    shows whether a program runs on the smallest GPUs.
    """
    await _backend.reset(default_limits)


def is_available() -> bool:
    """Tell whether there is a WebGPU adapter.

    Without JSPI, and before `await init()`, this tells only whether the browser has WebGPU.
    """
    return _backend.is_available()


def synchronize() -> None:
    """Wait until the GPU has done all queued work, and raise any error in it."""
    _backend.fence().result()


async def wait() -> None:
    """As `synchronize`, but awaitable, so it needs no JSPI and lets other tasks run."""
    await _backend.fence()


def info() -> dict[str, Any]:
    """Describe the GPU.

    The keys are `name`, `vendor`, `is_software`, `has_tensor_cores`, `features`, `limits`,
    `largest_tensor_bytes` and `self_test`. The last is "passed", or says which known answers the
    GPU got wrong when it opened. Without JSPI it is "pending" until the first read.

    One more key, `cpu_kernels`, says what the device "cpu" uses: "WebAssembly SIMD" or "NumPy".
    """
    device = _backend.device
    adapter = device.adapter
    if device.executor.can_block():
        device.self_test.finish()
    return {
        "name": adapter.name,
        "vendor": adapter.vendor,
        "is_software": adapter.is_software,
        "has_tensor_cores": adapter.has_tensor_cores,
        "features": sorted(adapter.features),
        "limits": adapter.limits._asdict(),
        "largest_tensor_bytes": adapter.buffer_bytes,
        "self_test": device.self_test.verdict or "pending",
        "cpu_kernels": _simd.describe(),
    }


def stats() -> dict[str, int]:
    """Send queued work, and return the device's counters.

    `dispatches`, `submits`, `bridge_calls`, `readbacks` and `pipelines` count from its opening.
    Empty submits, which only make a browser look for finished work, are not among them.
    `live_bytes` is the size of all tensors. `reserved_bytes` is the GPU memory held, which includes
    buffers kept for reuse, and `peak_bytes` is its maximum.
    """
    device = _backend.device
    if not device.lost:
        _backend.flush()
    return {
        **device.counters,
        "pipelines": device.programs.compiled,
        "live_bytes": _backend.live_bytes(),
        "reserved_bytes": device.pool.reserved_bytes,
        "peak_bytes": device.pool.peak_bytes,
    }


def reset_peak_stats() -> None:
    """Start `peak_bytes` again from the memory that is held now."""
    _backend.flush()
    pool = _backend.device.pool
    pool.peak_bytes = pool.reserved_bytes


def empty_cache() -> None:
    """Give the buffers that are kept for reuse back to the system."""
    if _backend.is_open and not _backend.device.lost:
        _backend.flush()
        _backend.device.empty_cache()
        _backend.flush()


async def tune(*, force: bool = True) -> str:
    """Measure which kernels are quickest on this GPU, use them from now on, and return the choices.

    This takes some seconds. The choices are kept for later programs on the same GPU, and steps
    that are already captured keep their kernels. Without `force`, it measures only where webml
    would sooner or later do so by itself: once, on a real GPU, and unless that is turned off.
    """
    from webml.backends.webgpu.autotune import choices

    await init()
    await wait()
    tuner = _backend.tuner
    await (tuner.tune() if force else tuner.tune_if_pending())
    return choices.encode(tuner.device.adapter, tuner.own)


def set_autotune(enabled: bool) -> None:
    """Say whether webml tunes itself and uses what it measured. This overrides `WEBML_AUTOTUNE`."""
    if not isinstance(enabled, bool):
        raise TypeError(f"set_autotune takes True or False, not {enabled!r}")
    _switch_autotune(enabled)


def _switch_autotune(enabled: bool | None) -> None:
    """As `set_autotune`. None leaves it to `WEBML_AUTOTUNE` again, as in a new process."""
    _autotune.switch(enabled)
    if _backend.is_open:
        _backend.tuner.follow_switch()


@contextmanager
def using_tuning(choices: str | None) -> Iterator[None]:
    """Within a block, use the choices that `tune` returned, or with None the built-in ones.

    Sums are then always taken in the same order, since webml does not tune itself meanwhile.
    Choices that are damaged, or for another GPU or version of webml, raise ValueError.
    """
    from webml.backends.webgpu.autotune.choices import decode

    tuner = _backend.tuner
    tuning = tuner.built_in if choices is None else decode(tuner.device.adapter, choices)
    _backend.flush()
    with tuner.pinned(tuning):
        yield
        _backend.flush()

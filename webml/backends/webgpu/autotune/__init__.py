"""Decides which tuning a device uses, and when it is measured. The other files load on first use.

`search` finds a tuning with the timings of `bench`. `choices` writes it as text, and `store` keeps
that text for the next time.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from webml.backends.webgpu.device import Device
from webml.backends.webgpu.errors import GPUError
from webml.backends.webgpu.protocol import Executor
from webml.backends.webgpu.tuning import Tuning, tuning_for
from webml.core import recording as recorders

# Tuning pays once a program has read this many results, each after this many submits' worth of
# work. That is some seconds on an ordinary GPU.
_RESULTS = 10
_SUBMITS_PER_RESULT = 20

# What `webgpu.set_autotune` was told, which overrides the environment.
_switch: bool | None = None


def switch(enabled: bool | None) -> None:
    """Turn tuning on or off for devices that open later, or leave it to the environment."""
    global _switch
    _switch = enabled


def _is_enabled() -> bool:
    if _switch is not None:
        return _switch
    setting = os.environ.get("WEBML_AUTOTUNE") or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"WEBML_AUTOTUNE must be 0 or 1, not {setting!r}")
    return setting == "1"


class Tuner:
    """Sets the tuning of a device's target. `open_executor` opens a second device to measure on."""

    def __init__(self, device: Device, open_executor: Callable[[], Awaitable[Executor]]) -> None:
        self.built_in = tuning_for(device.adapter)
        self.device = device
        self._open_executor = open_executor
        self._is_enabled = _is_enabled()
        self._measured: Tuning | None = None
        # Whether `own` is the measured tuning, if there is one.
        self._is_wanted = self._is_enabled
        self._has_tried = False
        self._pins: dict[object, Tuning] = {}
        self._applied = self.built_in
        self._results = 0
        self._next_cost = _SUBMITS_PER_RESULT * self.built_in.submit_cost

    @property
    def own(self) -> Tuning:
        """The tuning that the device uses while none is pinned."""
        return self._measured if self._measured and self._is_wanted else self.built_in

    @property
    def is_pending(self) -> bool:
        """Whether the device is still to be measured without anyone asking."""
        is_automatic = self._is_enabled and not self.device.adapter.is_software
        return is_automatic and not self._measured and not self._has_tried

    def follow_switch(self) -> None:
        """Start or stop to use measurements, after a call of `switch`."""
        self._is_enabled = self._is_wanted = _is_enabled()
        self._apply()

    @contextmanager
    def pinned(self, tuning: Tuning) -> Iterator[None]:
        """Use this tuning in a block. Those of several tasks may end in any order."""
        key = object()
        self._pins[key] = tuning
        self._apply()
        try:
            yield
        finally:
            del self._pins[key]
            self._apply()

    def _apply(self) -> None:
        tuning = next(reversed(self._pins.values()), self.own)
        if tuning != self._applied:
            self._applied = tuning
            self.device.target = replace(self.device.target, tuning=tuning)

    async def load(self) -> None:
        """Take up what was measured on this adapter before."""
        if self.is_pending:
            from webml.backends.webgpu.autotune import store

            self._measured = await store.load(self.device.adapter)
            self._apply()

    def is_due(self) -> bool:
        """Count a result that the program has read, and tell whether to `tune_if_pending` now."""
        device = self.device
        if device.cost < self._next_cost:
            return False
        self._next_cost = device.cost + _SUBMITS_PER_RESULT * self.built_in.submit_cost
        self._results += 1
        is_free = not self._pins and recorders.active is None
        is_wanted = self._results > _RESULTS and is_free and self.is_pending
        if is_wanted and not device.is_idle:  # Perhaps it will be after the next read.
            device.early_copies.forget()
            self._next_cost = device.cost
        return is_wanted and device.is_idle

    async def tune_if_pending(self) -> None:
        """Tune on nobody's request, so a GPU that cannot be measured just stays as it is."""
        await self.load()  # Another tab or process may have done it meanwhile.
        if self.is_pending:
            print("webml: tuning kernels for this GPU, which is done once", file=sys.stderr)
            with suppress(GPUError):
                await self.tune()

    async def tune(self) -> None:
        """Measure the GPU, which must be idle, and use and store what is found."""
        from webml.backends.webgpu.autotune import bench, search, store

        self._has_tried = True
        device = self.device
        cost = device.cost
        work = [plan.work for plan in device.programs.recent_plans()]
        with closing(await self._open_executor()) as executor:
            timings = bench.Bench(executor, device.target)
            await timings.start()
            found = await search.search(timings, device.adapter, search.costliest_products(work))
        if device.cost - cost > found.submit_cost:
            raise GPUError("another task kept the GPU busy while it was being tuned")
        self._measured, self._is_wanted = found, True
        self._apply()
        if not device.adapter.is_software:
            await store.save(device.adapter, found)

"""Checks and times one instruction under several tunings.

This has a device to itself, so a program's memory, counters and errors see nothing of it.
"""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from webml.backends.webgpu import encoding
from webml.backends.webgpu.batch import Batch
from webml.backends.webgpu.device import Device
from webml.backends.webgpu.errors import DeviceLostError, GPUError
from webml.backends.webgpu.planning import Origin, Slot, Work, plan
from webml.backends.webgpu.protocol import Executor
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.timing import Timer
from webml.backends.webgpu.tuning import Tuning
from webml.core.dtype import float32, int32
from webml.core.instructions import MAP, REDUCE, Instruction, Operand
from webml.core.layout import contiguous

Job = Sequence[Instruction]
"""The last is timed. What none of them writes is filled with noise. Outputs are contiguous."""

_ROUNDS = 3
# Browsers round all times to this.
_CLOCK_TICK = 1e-4
# How long a timing lasts, by the GPU's timestamps or else by the clock, which also sees the wait.
_STAMPED_SECONDS = 0.008
_CLOCKED_SECONDS = 0.02
_MOST_REPEATS = 30
# A tuning that is this much slower than the best is not timed again.
_HOPELESS = 2
# Of the largest result. Another order of summation stays far below it.
_TOLERANCE = 1e-4
_UNWRITTEN = 1e30
# Storages beside a job's own, which count up from 0.
_EXPECTED = 100
_SCALAR = (200, contiguous(float32, (1,)))


class Bench:
    """Runs the kernels of `target` on `executor`. `spent` counts the GPU's seconds."""

    def __init__(self, executor: Executor, target: Target) -> None:
        self.spent = 0.0
        self._target = target.replayed
        self._timer = Timer()
        self._counts: dict[int, int] = {}
        self._device = Device(executor, self._timer, self._counts, flush=lambda: None)
        self._has_stamps = "timestamp-query" in executor.adapter.features
        self._duration = _STAMPED_SECONDS if self._has_stamps else _CLOCKED_SECONDS
        self._latency = 0.0

    async def start(self) -> None:
        """Measure a wait for no work, and refuse a GPU whose work would be lost in that."""
        waits = []
        for _ in range(5):
            began = time.perf_counter()
            await self._wait()
            waits.append(time.perf_counter() - began)
        self._latency = sorted(waits)[2]
        if not self._has_stamps and self._latency > _CLOCKED_SECONDS / 4:
            raise GPUError("this GPU gives no timestamps and answers slowly, so it cannot be tuned")

    async def race(self, job: Job, tunings: Sequence[Tuning]) -> list[float]:
        """Return the seconds that each tuning takes. The first is trusted.

        One that fails, or whose result differs from the first one's, takes for ever.
        """
        timed = job[-1]
        await self._prepare(job, tunings)
        bounds = [_TOLERANCE * await self._largest(_expected(each)) for each in timed.outputs]
        seconds = [await self._try(timed, tuning, bounds) for tuning in tunings]
        if seconds[0] == math.inf:
            raise GPUError("the GPU does not repeat its own results, so it cannot be tuned")
        # In turns, so that a change of the GPU's clock or another program's work hits all alike.
        for turn in range(_ROUNDS):
            for index, tuning in enumerate(tunings):
                if seconds[index] <= max(_HOPELESS * min(seconds), self._duration):
                    repeats = min(math.ceil(self._duration / seconds[index]), _MOST_REPEATS)
                    again = await self._time([timed] * repeats, tuning) / repeats
                    # A first run is too short to be timed well. It only tells how often to repeat.
                    seconds[index] = min(seconds[index], again) if turn else again
        return seconds

    async def _prepare(self, job: Job, tunings: Sequence[Tuning]) -> None:
        """Make the inputs and the expected results, and let a browser compile side by side."""
        device, timed = self._device, job[-1]
        device.free(list(device.buffers))
        device.empty_cache()
        self._counts.clear()
        written = {storage for each in job for storage, _ in each.outputs}
        noise = [
            Instruction(MAP, ("normal", int32), (value[0], 1), (_flat(value),))
            for value in dict.fromkeys(value for each in job for value in each.inputs)
            if isinstance(value, tuple) and value[0] not in written
        ]
        reference = timed._replace(outputs=tuple(map(_expected, timed.outputs)))
        self._send([*noise, *job[:-1], reference], tunings[0])
        await self._wait()
        with suppress(GPUError):  # `_try` finds out whose fault it was.
            for tuning in tunings[1:]:
                self._send([timed], tuning)
        with suppress(GPUError):
            await self._wait()

    async def _try(self, timed: Instruction, tuning: Tuning, bounds: Sequence[float]) -> float:
        """Return the seconds of one run, or infinity if it is not right."""
        outputs = list(map(_flat, timed.outputs))
        try:
            self._send([_map("copy", output, _UNWRITTEN) for output in outputs])
            await self._wait()
            seconds = await self._time([timed], tuning)
            # Each output was also made once for the reference and once while compiling.
            self.spent += 2 * seconds
            for output, bound in zip(outputs, bounds, strict=True):
                difference = _map("sub", output, output, _expected(output))
                self._send([difference, _map("abs", output, output)])
                if not await self._largest(output) <= bound:
                    return math.inf
        except DeviceLostError:
            raise
        except GPUError:
            return math.inf
        return seconds

    async def _time(self, instructions: Sequence[Instruction], tuning: Tuning) -> float:
        stamps: list[float] = []
        self._timer.listeners = (lambda _, span: stamps.extend(span or ()),)
        try:
            self._stage(instructions, tuning)
        finally:
            self._timer.listeners = ()
        began = time.perf_counter()
        await self._wait()
        clocked = max(time.perf_counter() - began, _CLOCK_TICK)
        stamped = (max(stamps) - min(stamps)) / 1e9 if stamps else 0
        # Some drivers give timestamps that mean nothing.
        is_credible = 0 < stamped < 2 * clocked
        seconds = stamped if is_credible else max(clocked - self._latency, _CLOCK_TICK)
        self.spent += seconds
        return seconds

    async def _largest(self, operand: Operand) -> float:
        device = self._device
        self._send([Instruction(REDUCE, ("max", (0,)), (_flat(operand),), (_SCALAR,))])
        data = await device.wait_async(device.request(device.buffers[_SCALAR[0]], 0, 4))
        return float(struct.unpack("<f", data)[0])

    async def _wait(self) -> None:
        await self._device.wait_async(self._device.request())

    def _send(self, instructions: Sequence[Instruction], tuning: Tuning | None = None) -> None:
        self._stage(instructions, tuning or self._target.tuning)
        self._device.send()

    def _stage(self, instructions: Sequence[Instruction], tuning: Tuning) -> None:
        batch = Batch()
        for instruction in instructions:
            batch.add(instruction)
            for storage, layout in instruction.outputs:
                self._counts[storage] = layout.size
        slots = [
            Slot(
                encoding.padded_bytes(float32, self._counts[storage]),
                Origin.RESIDENT if storage in self._device.buffers else Origin.FRESH,
                survives=True,
            )
            for storage in batch.slots
        ]
        work = Work(tuple(batch.instructions), tuple(slots))
        self._device.run(plan(work, replace(self._target, tuning=tuning)), list(batch.slots), [])


def _flat(operand: Operand) -> Operand:
    return operand[0], contiguous(float32, (operand[1].end,))


def _expected(output: Operand) -> Operand:
    return _EXPECTED + output[0], output[1]


def _map(function: str, output: Operand, *inputs: Operand | float) -> Instruction:
    return Instruction(MAP, (function, float32), inputs, (output,))

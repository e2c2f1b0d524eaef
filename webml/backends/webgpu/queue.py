"""The backend as the tensor layer sees it: queues instructions, and decides when to flush."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import takewhile
from typing import Any

from webml.backends.webgpu import encoding
from webml.backends.webgpu.autotune import Tuner
from webml.backends.webgpu.batch import Batch
from webml.backends.webgpu.damage import Step, accesses
from webml.backends.webgpu.device import Device, Request
from webml.backends.webgpu.errors import (
    DeviceLostError,
    GPUError,
    OutOfMemoryError,
    UnavailableError,
)
from webml.backends.webgpu.faults import Loss
from webml.backends.webgpu.interrupts import Uninterrupted
from webml.backends.webgpu.planning import Origin, Plan, Slot, Work, plan
from webml.backends.webgpu.protocol import Executor
from webml.backends.webgpu.recording import Recording, first_line
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.timing import Timer
from webml.core import recording as recorders
from webml.core.backend import Array, Backend, Mark, PendingRead
from webml.core.dtype import DType, bool_
from webml.core.instructions import PRODUCTS, Instruction, Operand
from webml.core.layout import Layout, contiguous

if sys.platform == "emscripten":
    from webml.backends.webgpu import browser as platform
else:
    from webml.backends.webgpu import native as platform

# A flush after this much lets the GPU work while Python goes on. It waits for the next product,
# within a limit, since a cut among the maps that follow one would make other kernels of them.
_BATCH_INSTRUCTIONS = 128
_BATCH_BYTES = 256 << 20
_MOST_INSTRUCTIONS = _BATCH_INSTRUCTIONS * 3 // 2
_MOST_BYTES = _BATCH_BYTES * 3 // 2
# Earlier work is flushed first, so that it does not fail along with such an allocation.
_LARGE_BYTES = 64 << 20
# An upload is copied several times on its way, so few wait together.
_UPLOAD_BYTES = 4 << 20

_WAITS = "waits for the GPU, which a replay cannot do. Return the tensor, and read it outside"
_NOTHING = contiguous(bool_, (0,))
_OLD_DEVICE = Loss(DeviceLostError, "this tensor was on a GPU device that has since been reset")


class _Read(PendingRead):
    def __init__(self, tuner: Tuner, request: Request, layout: Layout, skip: int) -> None:
        self._tuner = tuner
        self._device = tuner.device
        self._request = request
        self._layout = layout
        self._skip = skip
        self._values: Array | None = None

    def _decode(self, data: memoryview) -> Array:
        layout = self._layout
        values = encoding.decode(data[self._skip :], layout.dtype, layout.size)
        # Several reads can share an early reply, and a program may write to what it gets.
        return (values.copy() if self._request.is_early else values).reshape(layout.shape)

    def result(self) -> Array:
        if self._values is None:
            self._values = self._decode(self._device.wait(self._request))
            if self._tuner.is_due():
                platform.block(self._tuner.tune_if_pending)
        return self._values

    def __await__(self) -> Generator[Any, None, Array]:
        if self._values is None:
            data = yield from self._device.wait_async(self._request).__await__()
            self._values = self._decode(data)
            if self._tuner.is_due():
                yield from self._tuner.tune_if_pending().__await__()
        return self._values


class WebGPUBackend(Backend):
    """Opens its device on first use."""

    name = "webgpu"

    def __init__(self) -> None:
        super().__init__()
        self.timer = Timer()
        # For tests: every buffer is filled with NaN before it gets a new owner.
        self.poison_released = False
        self._device: Device | None = None
        # By storage id: its bytes, and its elements.
        self._sizes: dict[int, int] = {}
        self._counts: dict[int, int] = {}
        self._batch = Batch()
        self._largest = 0
        self._failed: dict[int, Loss] = {}
        self._is_recording = False
        # Until there is a complex tensor, no instruction pays for looking out for one.
        self._in_parts: Callable[[Backend, Instruction], bool] | None = None

    @property
    def is_open(self) -> bool:
        """Whether there is a device."""
        return self._device is not None

    @property
    def device(self) -> Device:
        """The open device."""
        if self._device is None:
            self._adopt(platform.open_executor())
            assert self._device is not None
            if self._tuner.is_pending:
                platform.block(self._tuner.load)
        return self._device

    @property
    def tuner(self) -> Tuner:
        """The open device's tuner."""
        _ = self.device  # Opens it.
        return self._tuner

    def is_available(self) -> bool:
        """Try to open the device, and tell whether that worked or still may."""
        try:
            return self.device is not None
        except UnavailableError:
            return platform.may_be_available()

    async def open(self) -> None:
        """Open the device, unless it is open."""
        if self._device is None:
            self._adopt(await platform.open_executor_async(default_limits=False))
            await self._tuner.load()

    async def reset(self, default_limits: bool) -> None:
        """Replace the device. Every storage loses its contents."""
        executor = await platform.open_executor_async(default_limits)
        if self._device:
            self._device.lost = DeviceLostError(_OLD_DEVICE.text)
            self._device.executor.close()
        self._device = None
        self._batch = Batch()
        self.timer.forget()
        self._adopt(executor)
        self._failed.update(dict.fromkeys(self._sizes, _OLD_DEVICE))
        await self._tuner.load()

    def _adopt(self, executor: Executor) -> None:
        if self._device:  # Another task opened one while this one waited.
            executor.close()
            return
        device = Device(executor, self.timer, self._counts, self.flush)
        self._tuner = Tuner(device, lambda: platform.open_executor_async(default_limits=False))
        self._device = device
        self._failed = self._device.failed
        self._largest = executor.adapter.buffer_bytes

    def retarget(self, target: Target) -> None:
        """Lower later work for another target, until a reset. Captured steps keep their kernels."""
        self.flush()
        self.device.target = target

    def allocate(self, dtype: DType, count: int) -> int:
        size = encoding.padded_bytes(dtype, count)
        if size > self._largest and size > self.device.adapter.buffer_bytes:
            raise OutOfMemoryError(
                f"a tensor of {count:,} {dtype.name} elements needs {size:,} bytes, "
                f"and this GPU's limit for one tensor is {self._largest:,} bytes"
            )
        if size >= _LARGE_BYTES:
            self.flush()
        if dtype.is_complex:
            self.reinterpret(dtype, dtype)
            count *= 2
        storage = self.new_id()
        self._sizes[storage] = size
        self._counts[storage] = count
        self._batch.bytes += size
        return storage

    def reinterpret(self, stored: DType, seen: DType) -> None:
        encoding.check_alike(stored, seen)
        if seen.is_complex and self._in_parts is None:
            from webml.backends.webgpu.complex import submit_in_parts

            self._in_parts = submit_in_parts

    def submit(self, instruction: Instruction) -> None:
        if self._in_parts and self._in_parts(self, instruction):
            return
        batch = self._batch
        if instruction[0] in PRODUCTS and (
            len(batch.instructions) >= _BATCH_INSTRUCTIONS
            or batch.bytes >= _BATCH_BYTES
            or batch.has_awaited_loss
        ):
            self.flush()
            batch = self._batch
        if self._failed:
            needed, replaced = accesses(instruction, self._counts.get)
            self._check(needed)
            batch.add(instruction)
            for storage in replaced:
                self._failed.pop(storage, None)
        else:
            batch.add(instruction)
        if recorders.active is not None:
            recorders.active.note_instruction(self, instruction)
        if len(batch.instructions) >= _MOST_INSTRUCTIONS or batch.bytes >= _MOST_BYTES:
            self.flush()

    def upload(self, storage: int, dtype: DType, values: Array) -> None:
        batch = self._batch
        batch.upload(storage, encoding.encode(values, dtype).tobytes(), None)
        if batch.uploaded_bytes >= _UPLOAD_BYTES or len(batch.uploads) >= _BATCH_INSTRUCTIONS:
            self.flush()

    def feed(
        self, storage: int, dtype: DType, produce: Callable[[], Array], mark: Mark | None = None
    ) -> None:
        slot = self._batch.slots.setdefault(storage, len(self._batch.slots))

        def encoded() -> Array:
            if mark:
                self.device.steps.append(Step(slot, mark()))
            return encoding.encode(produce(), dtype)

        self._batch.upload(storage, encoded().tobytes(), encoded)

    def begin_backward(self) -> None:
        # Sent now, a loss is on its way back while Python goes through the backward pass.
        self._batch.has_awaited_loss = bool(self._device and self._device.early_copies.are_wanted)

    def late_errors(self) -> int:
        return self.device.epoch

    def refuse_spoiled(self, storages: Iterable[int]) -> None:
        if self._failed:
            self._check(storages)

    def read(self, operand: Operand) -> PendingRead:
        storage, layout = operand
        recorders.interrupt(_WAITS)
        self._check([storage])
        device = self.device
        if self._batch.instructions and device.early_copies.has_copy(storage):
            device.nudge()
        start = layout.offset * encoding.element_bytes(layout.dtype)
        end = layout.end * encoding.element_bytes(layout.dtype)
        if storage not in device.buffers and storage not in self._batch.slots:
            self._batch.upload(storage, b"", None)
        self._stage()
        with Uninterrupted():
            device.counters["readbacks"] += 1
            if storage in device.buffers and end > start:
                first = start // 4 * 4
                request = device.read(storage, first, (end + 3) // 4 * 4 - first)
            else:
                first = start
                request = device.request()
        return _Read(self._tuner, request, layout, start - first)

    def fence(self) -> PendingRead:
        """Start a read of nothing, which ends when all earlier work has."""
        recorders.interrupt(_WAITS)
        self._stage()
        # A program that waits for the GPU may be timing the step that follows.
        self.device.early_copies.forget()
        with Uninterrupted():
            return _Read(self._tuner, self.device.request(), _NOTHING, 0)

    def flush(self) -> None:
        """Send what is queued. A step that is being recorded stays whole."""
        if not self._is_recording:
            self._stage()
            self._send()

    def live_bytes(self) -> int:
        """Return the size of all storages that a tensor refers to."""
        return sum(self._sizes.values()) - sum(self._sizes[storage] for storage in self.released)

    def are_alive(self, storages: set[int]) -> bool:
        """Tell whether a tensor refers to each of the storages."""
        return self._sizes.keys() >= storages and storages.isdisjoint(self.released)

    def alive_since(self, first: int) -> set[int]:
        """Return the storages from the id `first` on that a tensor refers to."""
        newer = takewhile(first.__le__, reversed(self._sizes))
        return set(newer).difference(self.released)

    def begin_recording(self) -> None:
        """Hold the coming instructions back, as one piece of work."""
        self.flush()
        self._is_recording = True

    def line_of(self, storage: int, lines: Sequence[str]) -> str | None:
        """Return the line that first uses a storage, given that of each instruction held back."""
        return first_line(self._batch.instructions, lines, self._batch.slots.get(storage))

    def end_recording(self, lines: list[str]) -> Recording:
        """Run what was held back, and return it."""
        batch, self._is_recording = self._batch, False
        staged = self._stage(is_replayed=True)
        self._send()
        return Recording(staged, list(batch.slots), batch.uploads, lines)

    def abandon_recording(self) -> None:
        """Treat what was held back as ordinary work."""
        self._is_recording = False

    def replay(self, recording: Recording, storages: Sequence[int]) -> None:
        """Run a recording again, with these storage ids in its slots, in one bridge call."""
        if self._failed:
            self._admit(recording.plan, storages)
        self._stage()
        with Uninterrupted():
            uploads = [
                (slot, produce().tobytes() if produce else data)
                for slot, data, produce in recording.uploads
            ]
            self.device.run(recording.plan, storages, uploads)
        self._send()

    def _admit(self, plan: Plan, storages: Sequence[int]) -> None:
        """Raise if a plan needs a spoiled storage. Those that it first overwrites become whole."""
        spoiled = {slot for slot in plan.residents if storages[slot] in self._failed}
        self._check(storages[slot] for slot in spoiled if storages[slot] not in self.device.buffers)
        remaining = set(spoiled)
        for instruction in plan.work.instructions if spoiled else ():
            needed, replaced = accesses(instruction, lambda slot: self._counts.get(storages[slot]))
            self._check(storages[slot] for slot in remaining.intersection(needed))
            remaining.difference_update(replaced)
        for slot in spoiled - remaining:
            del self._failed[storages[slot]]

    def _check(self, storages: Iterable[int]) -> None:
        for storage in storages:
            if storage in self._failed:
                raise self._failed[storage].error()

    def _send(self) -> None:
        with Uninterrupted():
            self.device.send()
        self.device.throttle()

    def _stage(self, *, is_replayed: bool = False) -> Plan:
        """Add the batch to the device's message, and free what was released."""
        device = self.device
        if device.lost:
            self._batch = Batch()
            raise DeviceLostError(*device.lost.args)
        batch = self._batch
        released = self.released[:]
        storages = list(batch.slots)
        try:
            if self._failed:
                self._check(storages)
            target = device.target.replayed if is_replayed else device.target
            staged = plan(self._describe(batch, set(released)), target)
        except Exception as error:
            self._discard(batch, error)
            raise
        with Uninterrupted():
            self._batch = Batch()
            del self.released[: len(released)]
            for storage in released:
                del self._sizes[storage], self._counts[storage]
            device.free([storage for storage in released if storage not in batch.slots])
            if storages:
                device.poisons = self.poison_released
                device.run(staged, storages, [upload[:2] for upload in batch.uploads])
        return staged

    def _describe(self, batch: Batch, released: set[int]) -> Work:
        buffers = self.device.buffers
        sizes = self._sizes
        uploaded = {upload.slot for upload in batch.uploads}
        resident, fresh = Origin.RESIDENT, Origin.FRESH
        slots = [
            tuple.__new__(
                Slot,
                (
                    sizes[storage],
                    Origin.UPLOADED
                    if slot in uploaded
                    else resident
                    if storage in buffers
                    else fresh,
                    storage not in released,
                ),
            )
            for storage, slot in batch.slots.items()
        ]
        return Work(tuple(batch.instructions), tuple(slots))

    def _discard(self, batch: Batch, error: Exception) -> None:
        """Drop a batch that cannot run, and remember why its results are missing."""
        self._batch = Batch()
        loss = Loss(GPUError, f"it was never run, because of: {error}")
        self.device.refuse(self._describe(batch, set()), list(batch.slots), loss)

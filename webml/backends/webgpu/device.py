"""One open device: runs plans on its buffers, bounds the work in flight, and reports failures."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

from webml.backends.webgpu import faults
from webml.backends.webgpu.errors import DeviceLostError, UnavailableError
from webml.backends.webgpu.memory import Pool
from webml.backends.webgpu.planning import Plan
from webml.backends.webgpu.programs import Programs
from webml.backends.webgpu.protocol import (
    FAULT_BUFFER,
    FAULT_BYTES,
    Executor,
    Message,
    Opcode,
    Reply,
    Ticket,
)
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.timing import Timer

# A fence is sent after this much, and waited for when the next is due.
_FENCE_RUNS = 32
_FENCE_BYTES = 64 << 20
_FENCE_SUBMITS = 4
# Where nothing can block, a loop that never awaits is stopped here.
_MOST_RUNS_IN_FLIGHT = 4096
_WRITE_BYTES = 16 << 20


class Request(NamedTuple):
    """A READ in flight. `epoch` counts the errors that were raised before it was sent."""

    ticket: Ticket
    serial: int
    epoch: int


class Device:
    """The Python side of an executor."""

    def __init__(self, executor: Executor, timer: Timer) -> None:
        self.executor = executor
        self.adapter = executor.adapter
        self.target = Target.of(self.adapter)
        self.pool = Pool()
        self.programs = Programs()
        self.counters = dict.fromkeys(("dispatches", "submits", "bridge_calls", "readbacks"), 0)
        self.poisons = False
        self.lost: DeviceLostError | None = None
        # By storage id: its buffer, or the error that cost it its contents.
        self.buffers: dict[int, int] = {}
        self.failed: dict[int, faults.Loss] = {}

        self._timer = timer
        self._message = Message()
        self._has_dispatches = False
        self._serial = 0
        self._unconfirmed: deque[faults.Run] = deque()
        self._epoch = 0
        self._last_loss: faults.Loss | None = None
        self._fence: Request | None = None
        self._load = 0.0

    def free(self, storages: Sequence[int]) -> None:
        """Give storages' buffers back to the pool."""
        buffers = self.buffers
        self.pool.release([buffers.pop(storage) for storage in storages if storage in buffers])
        if self.failed:
            for storage in storages:
                self.failed.pop(storage, None)

    def run(
        self, plan: Plan, storages: Sequence[int], uploads: Iterable[tuple[int, bytes]]
    ) -> None:
        """Add a run to the message. `storages` gives each slot's id; uploads name slots."""
        message = self._message
        buffers = self.buffers
        self.free([storages[slot] for slot, _ in plan.created])
        table = [FAULT_BUFFER, *[buffers[storages[slot]] for slot in plan.residents]]
        plan.last_buffers = self.pool.acquire(plan.sizes, plan.last_buffers, message)
        table += plan.last_buffers
        if self.poisons:
            for buffer, size in zip(table[len(plan.residents) + 1 :], plan.sizes, strict=True):
                self._write(buffer, b"\xff" * size)
        for slot, data in uploads:
            self._write(table[plan.registers[slot]], data)
        if plan.launches:
            program, submits = self.programs.prepare(plan, message)
            is_timed = False
            if self._timer.listeners:
                is_timed = "timestamp-query" in self.adapter.features
                self._timer.expect(plan.launches, is_timed)
            message.add(Opcode.RUN, [program, is_timed, *table])
            self._has_dispatches = True
            self.counters["submits"] += submits
            self.counters["dispatches"] += len(plan.launches)

        for slot, register in plan.created:
            buffers[storages[slot]] = table[register]
        for slot in plan.consumed:
            del buffers[storages[slot]]
        self.pool.release([table[register] for register in plan.spent])
        self._unconfirmed.append(faults.Run(self._serial, plan, storages))
        self._load += 1 / _FENCE_RUNS + plan.cost / (_FENCE_SUBMITS * plan.submit_cost)

    def _write(self, buffer: int, data: bytes) -> None:
        self._count_submit()
        data += bytes(-len(data) % 4)
        for offset in range(0, len(data), _WRITE_BYTES):
            self._message.add(Opcode.WRITE, [buffer, offset], data[offset : offset + _WRITE_BYTES])
        self._load += len(data) / _FENCE_BYTES

    def _count_submit(self) -> None:
        """Executors submit what they have encoded before a write and at the end of a message."""
        self.counters["submits"] += self._has_dispatches
        self._has_dispatches = False

    def empty_cache(self) -> None:
        """Add the destruction of every idle buffer to the message."""
        self.pool.trim(self._message)

    def send(self) -> Ticket | None:
        """Send the message, in one bridge call."""
        if not self._message.data:
            return None
        message, self._message = self._message, Message()
        self._count_submit()
        self.counters["bridge_calls"] += 1
        self._serial += 1
        return self.executor.send(self._serial - 1, message.data)

    def request(self, buffer: int = FAULT_BUFFER, offset: int = 0, size: int = 0) -> Request:
        """Send the message with a read at its end. Without arguments that is a fence."""
        self._message.add(Opcode.READ, [buffer, offset, size])
        self._has_dispatches = True
        ticket = self.send()
        assert ticket is not None
        return Request(ticket, self._serial - 1, self._epoch)

    def throttle(self) -> None:
        """Wait, if Python has run far ahead of the GPU."""
        if self._load < 1:
            return
        if not self.executor.can_block():
            if len(self._unconfirmed) > _MOST_RUNS_IN_FLIGHT:
                raise UnavailableError(
                    "too much GPU work is queued, and Python cannot block here: "
                    "put `await webml.webgpu.wait()` in the loop"
                )
            return
        self._load = 0
        previous, self._fence = self._fence, self.request()
        if previous and previous.epoch == self._epoch:
            self.accept(previous, previous.ticket.wait())

    def accept(self, request: Request, reply: Reply) -> memoryview:
        """Return a reply's data, or raise what went wrong before it."""
        self._timer.receive(reply.times)
        reply.times.clear()
        flags = () if reply.failure else struct.unpack_from("<4I", reply.data)
        if reply.failure or any(flags):
            self._fail(request, reply, flags)
        while self._unconfirmed and self._unconfirmed[0].serial <= request.serial:
            self._unconfirmed.popleft()
        if not self._unconfirmed:
            self._load = 0
            self._fence = None
        return reply.data[FAULT_BYTES:]

    def _fail(self, request: Request, reply: Reply, flags: Sequence[int]) -> NoReturn:
        if self.lost:
            raise DeviceLostError(*self.lost.args)
        if request.epoch != self._epoch and self._last_loss:
            raise self._last_loss.error()
        loss = faults.diagnose(reply.failure, flags, self.pool.reserved_bytes)
        if loss.type is DeviceLostError:
            self.lost = DeviceLostError(loss.text)
            raise loss.error()

        for storage in faults.spoiled(self._unconfirmed, reply.failure, flags):
            if storage in self.buffers:
                self.free([storage])
                self.failed[storage] = loss
        self._unconfirmed.clear()
        self._epoch += 1
        self._last_loss = loss
        self._message.add(Opcode.RESUME)
        if reply.failure:
            self.programs.forget()
            self._timer.forget()
            self.empty_cache()
        self.send()
        raise loss.error()

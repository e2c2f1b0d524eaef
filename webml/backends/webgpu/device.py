"""One open device: runs plans on its buffers, bounds the work in flight, and reports failures."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from webml.backends.webgpu import damage, faults
from webml.backends.webgpu.early import EarlyCopies
from webml.backends.webgpu.errors import DeviceLostError, UnavailableError
from webml.backends.webgpu.interrupts import Uninterrupted
from webml.backends.webgpu.memory import Pool
from webml.backends.webgpu.planning import Plan, Work
from webml.backends.webgpu.programs import Programs
from webml.backends.webgpu.protocol import (
    EARLY_BYTES,
    EARLY_COPY,
    FAULT_BUFFER,
    FAULT_BYTES,
    Executor,
    Failure,
    Message,
    Opcode,
    Reply,
    Ticket,
)
from webml.backends.webgpu.self_test import SelfTest
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.timing import Timer
from webml.backends.webgpu.views import operand

# A fence is sent after this much, and waited for when the next is due.
_FENCE_RUNS = 32
_FENCE_BYTES = 64 << 20
_FENCE_SUBMITS = 4
# Where nothing can block, a loop that never awaits is stopped here.
_MOST_RUNS_IN_FLIGHT = 4096
_WRITE_BYTES = 16 << 20


class Request(NamedTuple):
    """A READ in flight, which waits for all work up to message number `serial`.

    `epoch` counts the errors that were raised before it was sent.
    """

    ticket: Ticket
    serial: int
    epoch: int
    is_early: bool = False


class Device:
    """The Python side of an executor.

    `counts` has the number of elements by storage id, and `flush` sends the work that is queued.
    """

    def __init__(
        self, executor: Executor, timer: Timer, counts: Mapping[int, int], flush: Callable[[], None]
    ) -> None:
        self.executor = executor
        self.adapter = executor.adapter
        self.target = Target.of(self.adapter)
        self.self_test = SelfTest(executor, self.target, timer)
        self.pool = Pool()
        self.programs = Programs()
        self.early_copies = EarlyCopies()
        self.counters = dict.fromkeys(("dispatches", "submits", "bridge_calls", "readbacks"), 0)
        # The operations of all runs so far.
        self.cost = 0
        self.poisons = False
        self.lost: DeviceLostError | None = None
        # By storage id: its buffer, or the error that cost it its contents.
        self.buffers: dict[int, int] = {}
        self.failed: dict[int, faults.Loss] = {}
        # The optimizer steps that the next run begins.
        self.steps: list[damage.Step] = []

        self._counts = counts
        self._flush = flush
        self._clock = 1
        self._timer = timer
        self._message = Message()
        self._has_dispatches = False
        self._serial = 0
        self._unconfirmed: deque[damage.Run] = deque()
        self.epoch = 0
        self._last_loss: faults.Loss | None = None
        self._fence: Request | None = None
        self._load = 0.0
        # The storage and the request of an early read, until more is sent. Loops often read twice.
        self._early_read: tuple[int, Request] | None = None

    @property
    def is_idle(self) -> bool:
        """Whether all runs are known to have ended."""
        return not self._unconfirmed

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
        if product := plan.first_product:
            slot, layout = operand(product.inputs[1])
            self.pool.note_product((storages[slot], layout), product.outputs[0][1].shape)
        table += self.pool.acquire(plan.sizes, message)
        if self.poisons:
            for buffer, size in zip(table[len(plan.residents) + 1 :], plan.sizes, strict=True):
                self._write(buffer, b"\xff" * size)
        for slot, data in uploads:
            self._write(table[plan.registers[slot]], data)
        if plan.flagging:
            self._write(FAULT_BUFFER, struct.pack("<I", self._clock), faults.CLOCK_OFFSET)
        is_profiled = bool(self._timer.listeners)
        if is_profiled:
            self.early_copies.forget()
        copy_after, copied = self.early_copies.note_run(
            plan.numbers, plan.registers, storages, self._serial, self.counters["dispatches"]
        )
        if plan.launches:
            program, submits = self.programs.prepare(plan, message)
            is_timed = is_profiled and "timestamp-query" in self.adapter.features
            if is_profiled:
                self._timer.expect(plan.launches, is_timed)
            message.add(Opcode.RUN, [program, is_timed, copy_after, copied, *table])
            self._has_dispatches = copy_after < len(plan.launches)
            self.counters["submits"] += submits + bool(copy_after)
            self.counters["dispatches"] += len(plan.launches)

        for slot, register in plan.created:
            buffers[storages[slot]] = table[register]
        for slot in plan.consumed:
            del buffers[storages[slot]]
        self.pool.release([table[register] for register in plan.spent])
        self._unconfirmed.append(damage.Run(self._serial, self._clock, plan, storages, self.steps))
        self.steps = []
        # To kernels, a clock of zero means that nothing is flagged.
        self._clock = (self._clock + len(plan.work.instructions) + 1) % faults.CLOCK_PERIOD or 1
        self.cost += plan.cost
        self._load += 1 / _FENCE_RUNS + plan.cost / (_FENCE_SUBMITS * plan.submit_cost)

    def _write(self, buffer: int, data: bytes, start: int = 0) -> None:
        self._count_submit()
        data += bytes(-len(data) % 4)
        for offset in range(0, len(data), _WRITE_BYTES):
            piece = memoryview(data)[offset : offset + _WRITE_BYTES]
            self._message.add(Opcode.WRITE, [buffer, start + offset], piece)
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
        self._early_read = None
        return self.executor.send(self._serial - 1, message.data)

    def request(self, buffer: int = FAULT_BUFFER, offset: int = 0, size: int = 0) -> Request:
        """Send the message with a read at its end. Without arguments that is a fence."""
        self._message.add(Opcode.READ, [buffer, offset, size])
        self._has_dispatches |= buffer != EARLY_COPY
        ticket = self.send()
        assert ticket is not None
        return Request(ticket, self._serial - 1, self.epoch)

    def nudge(self) -> None:
        """Have the browser hand over an early copy, while the rest of its step is being sent."""
        self.counters["bridge_calls"] += self.executor.nudge()

    def read(self, storage: int, offset: int, size: int) -> Request:
        """Request some bytes of a storage, from an early copy if one has them."""
        fits = offset + size <= EARLY_BYTES
        serial = self.early_copies.note_read(storage, self.counters["dispatches"])
        if fits and serial is not None:
            # The message that made the copy may have run only in part.
            request = self.request(EARLY_COPY, 0, size)._replace(serial=serial - 1, is_early=True)
            self._early_read = storage, request
            return request
        if fits and self._early_read and self._early_read[0] == storage and not self._message.data:
            return self._early_read[1]
        return self.request(self.buffers[storage], offset, size)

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
        if previous and previous.epoch == self.epoch:
            self.wait(previous)

    def wait(self, request: Request) -> memoryview:
        """Block until a read is done, and `accept` it."""
        self.self_test.finish()
        reply = request.ticket.wait()
        if fence := self._fence_for_flags(request, reply):
            self.wait(fence)
        return self.accept(request, reply)

    async def wait_async(self, request: Request) -> memoryview:
        """As `wait`, but other tasks run meanwhile."""
        await self.self_test.finish_async()
        reply = await request.ticket.wait_async()
        if fence := self._fence_for_flags(request, reply):
            await self.wait_async(fence)
        return self.accept(request, reply)

    def _fence_for_flags(self, request: Request, reply: Reply) -> Request | None:
        """If an early copy has flags, return a fence to raise them, which sees all their damage."""
        is_current = request.is_early and request.epoch == self.epoch and not reply.failure
        if not (is_current and faults.read_flags(reply.data)):
            return None
        with Uninterrupted():
            return self.request()

    def accept(self, request: Request, reply: Reply) -> memoryview:
        """Return a reply's data, or raise what went wrong before it."""
        self._timer.receive(reply.times)
        reply.times.clear()
        if fault := reply.failure or faults.read_flags(reply.data):
            self._fail(request, fault)
        self._confirm(request.serial)
        if self._early_read and self._early_read[1] is request:
            # Only the rest of one step is left, so such reads pace a loop as well as fences do.
            fence, self._fence, self._load = self._fence, None, 0
            if fence and not self.executor.can_leave_tickets:
                fence.ticket.wait()
        return reply.data[FAULT_BYTES:]

    def _confirm(self, serial: int) -> None:
        while self._unconfirmed and self._unconfirmed[0].serial <= serial:
            self._unconfirmed.popleft()
        if not self._unconfirmed:
            self._load = 0
            self._fence = None

    def _fail(self, request: Request, fault: Failure | faults.Flags) -> NoReturn:
        if self.lost:
            raise DeviceLostError(*self.lost.args)
        if request.epoch != self.epoch and self._last_loss:
            raise self._last_loss.error()
        if isinstance(fault, Failure):
            loss = faults.diagnose(fault, self.pool.reserved_bytes)
            if loss.type is DeviceLostError:
                self.lost = DeviceLostError(loss.text)
                raise loss.error()
        else:
            # What was queued while the read was in flight comes before the error too.
            self._flush()
        with Uninterrupted():
            if isinstance(fault, Failure):
                found = self._resume_after_failure(fault, loss)
            else:
                found, loss = self._resume_after_flags(fault, request.serial)
            self.epoch += 1
            self._last_loss = loss
            self.early_copies.forget()
            self.send()
            _take_back(found)
        raise loss.error()

    def _resume_after_flags(
        self, flags: faults.Flags, serial: int
    ) -> tuple[damage.Damage, faults.Loss]:
        found = damage.of_flags(self._unconfirmed, flags, serial, self._counts)
        self._spoil(found.spoiled & self.buffers.keys(), flags.loss)
        # Later runs stay, since the executor may yet turn out to have failed in one.
        self._confirm(serial)
        for run in self._unconfirmed:
            run.steps.clear()
        self._message.add(Opcode.RESUME, [False])
        text = flags.loss.text
        text += "; the GPU reports this at the next read, and the CPU at the line that causes it"
        if found.skipped:
            text += ". Every optimizer step since then was skipped, so training can go on"
        return found, flags.loss._replace(text=text)

    def _resume_after_failure(self, failure: Failure, loss: faults.Loss) -> damage.Damage:
        runs = self._unconfirmed
        found = damage.of_failure(runs, failure)
        held = found.spoiled & self.buffers.keys()
        # Earlier runs stay, since a failed read does not tell whether they flagged anything.
        while runs and runs[-1].serial >= failure.serial:
            run = runs.pop()
            self.free([run.storages[slot] for slot, _ in run.plan.created])
        self._spoil(held, loss)
        self._message.add(Opcode.RESUME, [True])
        self.programs.forget()
        self._timer.forget()
        self.empty_cache()
        return found

    def refuse(self, work: Work, storages: Sequence[int], loss: faults.Loss) -> None:
        """Note work that is never sent, so that what it should have written raises."""
        steps, self.steps = self.steps, []
        found = damage.of_refusal(self._unconfirmed, work, storages, steps)
        self._spoil(found.spoiled, loss)
        _take_back(found)

    def _spoil(self, storages: set[int], loss: faults.Loss) -> None:
        self.failed.update(dict.fromkeys(storages, loss.of_a_tensor()))


def _take_back(found: damage.Damage) -> None:
    for step in reversed(found.skipped):
        step.undo()

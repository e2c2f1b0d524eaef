"""The bytes that Python sends to an executor. js_bridge/executor.js reads the same format.

A message is a run of commands. Each is three little-endian uint32 (opcode, number of words, number
of payload bytes), then the words, then the payload, padded to a multiple of 4 bytes.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from webml.backends.webgpu.adapter import Adapter


class Opcode(IntEnum):
    """The commands, each below a comment that lists its words and payload."""

    # id, then each storage binding's Binding; the WGSL source
    PIPELINE = 1
    # id
    DROP_PIPELINE = 2
    # id, then for each dispatch: pipeline, groups x, groups y, offset and size of its parameters,
    # whether a submit follows it, number of bindings, and each one's register, offset and size;
    # all parameters
    PROGRAM = 3
    # id
    DROP_PROGRAM = 4
    # n, then n pairs of buffer id and size, then the ids of idle buffers. When memory is short,
    # the executor gives up the memory of idle buffers until their next use.
    ALLOCATE = 5
    # buffer ids
    DESTROY = 6
    # buffer id, offset; the data
    WRITE = 7
    # program id, whether to time each dispatch, after how many dispatches to make an early copy
    # (0 for none) and of which register, then each register's buffer id
    RUN = 8
    # buffer id, offset, size. The reply's data is the fault buffer, then those bytes.
    READ = 9
    # 1 to end the skipping of work that follows a failure, or 0 to clear the fault buffer.
    # Python hears of the two apart, so neither may hide the other.
    RESUME = 10


class Binding(IntEnum):
    """How a kernel binds a buffer. Binding 0, its parameters, is always a uniform."""

    UNIFORM = 0
    READ = 1
    WRITE = 2


FAULT_BUFFER = 0
"""The id of the buffer, which every executor has, in which kernels flag bad values."""
FAULT_BYTES = 16
EARLY_COPY = 0xFFFFFFFE
"""A READ of this id gets the last early copy, once: the fault buffer and EARLY_BYTES, as they were.

It waits for no dispatch after the copy. It reports any failure up to the copy's message, and any
later one that is known by then, as that of an ALLOCATE always is.
"""
EARLY_BYTES = 4

_HEADER = struct.Struct("<3I")


class Message:
    """Collects commands."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(
        self, opcode: Opcode, words: Sequence[int] = (), payload: bytes | memoryview = b""
    ) -> None:
        """Append one command."""
        count = len(words)
        self.data += struct.pack(f"<{3 + count}I", opcode, count, len(payload), *words)
        self.data += payload
        self.data += bytes(-len(payload) % 4)


def commands(data: bytes | bytearray) -> Iterator[tuple[Opcode, tuple[int, ...], memoryview]]:
    """Yield each command's opcode, words and payload, or raise ValueError."""
    view = memoryview(data)
    position = 0
    while position < len(view):
        words_start = position + _HEADER.size
        if words_start > len(view):
            raise ValueError("the message ends inside a command")
        opcode, count, size = _HEADER.unpack_from(view, position)
        payload_start = words_start + 4 * count
        position = payload_start + size + -size % 4
        if position > len(view):
            raise ValueError("the message ends inside a command")
        words = struct.unpack_from(f"<{count}I", view, words_start)
        yield Opcode(opcode), words, view[payload_start : payload_start + size]


class Failure(NamedTuple):
    """Why an executor skips all work from message number `serial` on."""

    kind: str  # "memory", "lost" or "error"
    serial: int
    text: str


class Reply(NamedTuple):
    """The answer to READ. `times` has the starts and ends, in ns, that no reply has given yet."""

    failure: Failure | None
    data: memoryview
    times: list[float]


class Ticket(ABC):
    """A reply that is on its way."""

    @abstractmethod
    def wait(self) -> Reply:
        """Block until it is here."""

    async def wait_async(self) -> Reply:
        """Let other tasks run until it is here."""
        return self.wait()


class Executor(ABC):
    """Carries out messages on one device, in order. It knows no operation by name."""

    adapter: Adapter
    # Whether a ticket may be left without ever waiting for it.
    can_leave_tickets = True

    @abstractmethod
    def send(self, serial: int, message: bytearray) -> Ticket | None:
        """Start a message. One that ends in READ gives a ticket."""

    @abstractmethod
    def close(self) -> None:
        """Destroy the device."""

    def nudge(self) -> bool:
        """Make a browser look for finished work now, and tell whether one was asked."""
        return False

    def can_block(self) -> bool:
        """Tell whether `Ticket.wait` works here and now."""
        return True

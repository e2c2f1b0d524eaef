"""The pool of GPU buffers."""

from __future__ import annotations

from heapq import heapify, heappop, heappush
from itertools import count

from webml.backends.webgpu.protocol import FAULT_BUFFER, Message, Opcode

# How many runs a buffer may lie idle: in general, and while the pool has to grow.
_IDLE_RUNS = 1024
_IDLE_RUNS_WHEN_GROWING = 64


def size_class(size: int) -> int:
    """Round a size up by at most a sixteenth, so that similar tensors share buffers."""
    step = max(256, 1 << max(size.bit_length() - 5, 0))
    return -(-size // step) * step


class FreeLists:
    """Free ids by size. The lowest goes first, so a repeated step settles on the same buffers."""

    def __init__(self) -> None:
        self._heaps: dict[int, list[int]] = {}

    def put(self, size: int, identifier: int) -> None:
        """Add a free id."""
        heappush(self._heaps.setdefault(size, []), identifier)

    def take(self, size: int) -> int | None:
        """Remove and return the best fit that is less than half as large again."""
        heap = self._heaps.get(size)
        if not heap:
            fits = [
                other for other, ids in self._heaps.items() if ids and size < other < 1.5 * size
            ]
            if not fits:
                return None
            heap = self._heaps[min(fits)]
        return heappop(heap)

    def remove(self, identifiers: set[int]) -> None:
        """Forget some free ids."""
        for size, heap in list(self._heaps.items()):
            heap[:] = [identifier for identifier in heap if identifier not in identifiers]
            heapify(heap)
            if not heap:
                del self._heaps[size]


class Pool:
    """Owns every buffer of a device. Those that no storage holds are idle."""

    def __init__(self) -> None:
        self.reserved_bytes = 0
        self.peak_bytes = 0
        self._ids = count(FAULT_BUFFER + 1)
        self._sizes: dict[int, int] = {}
        self._free = FreeLists()
        self._idle_since: dict[int, int] = {}
        self._runs = 0

    def acquire(self, sizes: list[int], message: Message) -> list[int]:
        """Return buffers of at least these sizes for one run, and ask for those that are new."""
        self._runs += 1
        buffers = []
        created: list[int] = []
        for size in sizes:
            buffer = self._free.take(size)
            if buffer is None:
                buffer = next(self._ids)
                self._sizes[buffer] = size
                created += (buffer, size)
            else:
                del self._idle_since[buffer]
            buffers.append(buffer)
        if created:
            self.trim(message, _IDLE_RUNS_WHEN_GROWING)
            message.add(Opcode.ALLOCATE, [len(created) // 2, *created, *self._idle_since])
            self.reserved_bytes += sum(created[1::2])
            self.peak_bytes = max(self.peak_bytes, self.reserved_bytes)
        elif self._runs % _IDLE_RUNS == 0:
            self.trim(message, _IDLE_RUNS)
        return buffers

    def release(self, buffer: int) -> None:
        """Take a buffer back. Work that was sent before still finds its contents."""
        self._idle_since[buffer] = self._runs
        self._free.put(self._sizes[buffer], buffer)

    def trim(self, message: Message, idle_runs: int = 0) -> None:
        """Destroy the buffers that have been idle for that long."""
        stale = {b for b, since in self._idle_since.items() if self._runs - since >= idle_runs}
        if stale:
            self._free.remove(stale)
            for buffer in stale:
                del self._idle_since[buffer]
                self.reserved_bytes -= self._sizes.pop(buffer)
            message.add(Opcode.DESTROY, sorted(stale))

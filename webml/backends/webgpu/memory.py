"""The pool of GPU buffers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count

from webml.backends.webgpu.protocol import FAULT_BUFFER, Message, Opcode

# How many runs a buffer may lie idle: in general, and while the pool has to grow.
_IDLE_RUNS = 1024
_IDLE_RUNS_WHEN_GROWING = 64
_NONE = -1
# Shared by all pools: a plan outlives its device, and must not prefer a new buffer by an old id.
_BUFFER_IDS = count(FAULT_BUFFER + 1)


def size_class(size: int) -> int:
    """Round a size up by at most a sixteenth, so that similar tensors share buffers."""
    step = max(256, 1 << max(size.bit_length() - 5, 0))
    return -(-size // step) * step


class FreeLists:
    """Free ids by size, each with the time at which it became free."""

    def __init__(self) -> None:
        self.by_size: dict[int, dict[int, int]] = {}

    def put(self, size: int, identifier: int) -> None:
        """Add a free id."""
        self.by_size.setdefault(size, {})[identifier] = 0

    def take(self, size: int) -> int | None:
        """Remove and return the best fit that is less than half as large again."""
        free = self.by_size.get(size)
        if not free:
            fits = [other for other, ids in self.by_size.items() if ids and 1 < other / size < 1.5]
            if not fits:
                return None
            free = self.by_size[min(fits)]
        return free.popitem()[0]


class Pool:
    """Owns every buffer of a device. Those that no storage holds are idle."""

    def __init__(self) -> None:
        self.reserved_bytes = 0
        self.peak_bytes = 0
        self._free = FreeLists()
        # By buffer: the free list that it goes back to.
        self._homes: dict[int, dict[int, int]] = {}
        self._runs = 0

    def acquire(
        self, sizes: Sequence[int], preferred: Sequence[int], message: Message
    ) -> list[int]:
        """Return buffers of at least these sizes for one run, and ask for those that are new.

        A preferred buffer is taken if it is idle, so that a repeated step keeps its bind groups.
        """
        self._runs += 1
        homes = self._homes
        buffers = [
            buffer if buffer in homes and homes[buffer].pop(buffer, None) is not None else _NONE
            for buffer in preferred
        ] or [_NONE] * len(sizes)
        created: list[int] = []
        if _NONE in buffers:
            for index, buffer in enumerate(buffers):
                if buffer == _NONE:
                    buffers[index] = self._free.take(sizes[index]) or self._create(
                        sizes[index], created
                    )
        if created:
            self.trim(message, _IDLE_RUNS_WHEN_GROWING)
            idle = [buffer for free in self._free.by_size.values() for buffer in free]
            message.add(Opcode.ALLOCATE, [len(created) // 2, *created, *idle])
            self.peak_bytes = max(self.peak_bytes, self.reserved_bytes)
        elif self._runs % _IDLE_RUNS == 0:
            self.trim(message, _IDLE_RUNS)
        return buffers

    def _create(self, size: int, created: list[int]) -> int:
        buffer = next(_BUFFER_IDS)
        self._homes[buffer] = self._free.by_size.setdefault(size, {})
        self.reserved_bytes += size
        created += (buffer, size)
        return buffer

    def release(self, buffers: Iterable[int]) -> None:
        """Take buffers back. Work that was sent before still finds their contents."""
        homes, runs = self._homes, self._runs
        for buffer in buffers:
            homes[buffer][buffer] = runs

    def trim(self, message: Message, idle_runs: int = 0) -> None:
        """Destroy the buffers that have been idle for that long."""
        stale = []
        for size, free in self._free.by_size.items():
            for buffer in [each for each, since in free.items() if self._runs - since >= idle_runs]:
                del free[buffer], self._homes[buffer]
                self.reserved_bytes -= size
                stale.append(buffer)
        if stale:
            message.add(Opcode.DESTROY, stale)

"""The pool of GPU buffers."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count

from webml.backends.webgpu.protocol import FAULT_BUFFER, Message, Opcode
from webml.core.layout import Shape

# How many runs a buffer may lie idle: in general, and while the pool has to grow.
_IDLE_RUNS = 1024
_IDLE_RUNS_WHEN_GROWING = 64
# While a program's shapes keep changing, a pool that holds this much more than it ever needed at
# once stops growing by new sizes: a buffer then serves any tensor down to a sixteenth of its size,
# and a new one replaces a smaller. With fixed shapes that would only waste large buffers.
_BLOAT = 1.15
_LOOSEST_FIT = 16
TIGHT_FIT = 1.5
_RUNS_OF_CHANGE = 64
_SEVERAL = 3
_MOST_WEIGHTS = 4096
_NONE = -1


@lru_cache(maxsize=1024)
def size_class(size: int) -> int:
    """Round a size up by at most a sixteenth, so that similar tensors share buffers."""
    step = max(256, 1 << max(size.bit_length() - 5, 0))
    return -(-size // step) * step


class FreeLists:
    """Free ids by size, each list a heap.

    The lowest id goes first, whatever the order of their release. So each step of a loop gives the
    same tensors the same buffers, and the executor can keep its bind groups.
    """

    def __init__(self) -> None:
        self.by_size: dict[int, list[int]] = {}
        self._sizes: list[int] = []

    def of_size(self, size: int) -> list[int]:
        """Return the heap for a size."""
        if size not in self.by_size:
            self.by_size[size] = []
            insort(self._sizes, size)
        return self.by_size[size]

    def take(self, size: int, factor: float = TIGHT_FIT) -> int | None:
        """Remove and return an id of the nearest size, from `size` towards `size * factor`."""
        if free := self.by_size.get(size):
            return heappop(free)
        start, end = bisect_left(self._sizes, size), bisect_left(self._sizes, size * factor)
        for other in self._sizes[start:end] or reversed(self._sizes[end:start]):
            if free := self.by_size[other]:
                return heappop(free)
        return None


class Pool:
    """Owns every buffer of a device. Those that no storage holds are idle."""

    def __init__(self) -> None:
        self.reserved_bytes = 0
        self.peak_bytes = 0
        self._free = FreeLists()
        self._ids = count(FAULT_BUFFER + 1)
        # By buffer: the free list that it goes back to, and the run after which it last did.
        self._homes: dict[int, list[int]] = {}
        self._released: dict[int, int] = {}
        self._runs = 0
        # By buffer: its size, and if it fits loosely, the bytes that its tensor leaves unused.
        self._sizes: dict[int, int] = {}
        self._slack: dict[int, int] = {}
        self._most_needed = 0
        self._results_by_weight: dict[Hashable, set[Shape]] = {}
        self._changing_until = 0

    def note_product(self, weight: Hashable, result: Shape) -> None:
        """Learn that shapes keep changing, from one weight giving results of several."""
        if len(self._results_by_weight) > _MOST_WEIGHTS:
            self._results_by_weight.clear()
        results = self._results_by_weight.setdefault(weight, set())
        if len(results) < _SEVERAL:
            results.add(result)
        if len(results) == _SEVERAL:
            self._changing_until = self._runs + _RUNS_OF_CHANGE

    def acquire(self, sizes: Sequence[int], message: Message) -> list[int]:
        """Return buffers of at least these sizes for one run, and ask for those that are new."""
        self._runs += 1
        buffers = [heappop(free) if free else _NONE for free in map(self._free.by_size.get, sizes)]
        created: list[int] = []
        if _NONE in buffers:
            self._fill(buffers, sizes, created, message)
        if created:
            self.trim(message, _IDLE_RUNS_WHEN_GROWING)
            idle = [buffer for free in self._free.by_size.values() for buffer in free]
            message.add(Opcode.ALLOCATE, [len(created) // 2, *created, *idle])
            self.peak_bytes = max(self.peak_bytes, self.reserved_bytes)
        elif self._runs % _IDLE_RUNS == 0:
            self.trim(message, _IDLE_RUNS)
        return buffers

    def _fill(
        self, buffers: list[int], sizes: Sequence[int], created: list[int], message: Message
    ) -> None:
        """Find the missing buffers: first all that fit well, so that no other size takes them."""
        missing = [index for index, buffer in enumerate(buffers) if buffer == _NONE]
        for index in missing:
            buffers[index] = self._free.take(sizes[index]) or _NONE
        missing = [index for index in missing if buffers[index] == _NONE]
        is_changing = self._runs < self._changing_until
        is_bloated = is_changing and self.reserved_bytes > _BLOAT * self._most_needed
        replaced = []
        for index in sorted(missing, key=sizes.__getitem__, reverse=True):
            size = sizes[index]
            if is_bloated and (larger := self._free.take(size, _LOOSEST_FIT)):
                buffers[index] = larger
                self._slack[larger] = self._sizes[larger] - size
                continue
            if is_bloated and (smaller := self._free.take(size, 1 / _LOOSEST_FIT)):
                self._forget(smaller)
                replaced.append(smaller)
            buffers[index] = self._create(size, created)
        if created:
            self._most_needed = max(self._most_needed, self._needed_bytes())
        if replaced:
            message.add(Opcode.DESTROY, replaced)

    def _needed_bytes(self) -> int:
        idle = sum(size * len(free) for size, free in self._free.by_size.items())
        return self.reserved_bytes - idle - sum(self._slack.values())

    def _create(self, size: int, created: list[int]) -> int:
        buffer = next(self._ids)
        self._homes[buffer] = self._free.of_size(size)
        self._sizes[buffer] = size
        self.reserved_bytes += size
        created += (buffer, size)
        return buffer

    def _forget(self, buffer: int) -> None:
        del self._homes[buffer], self._released[buffer]
        self.reserved_bytes -= self._sizes.pop(buffer)

    def release(self, buffers: Sequence[int]) -> None:
        """Take buffers back. Work that was sent before still finds their contents."""
        homes, released, runs = self._homes, self._released, self._runs
        for buffer in buffers:
            heappush(homes[buffer], buffer)
            released[buffer] = runs
        if self._slack:
            for buffer in buffers:
                self._slack.pop(buffer, None)

    def trim(self, message: Message, idle_runs: int = 0) -> None:
        """Destroy the buffers that have been idle for that long."""
        released, latest = self._released, self._runs - idle_runs
        stale: list[int] = []
        for free in filter(None, self._free.by_size.values()):
            stale += [buffer for buffer in free if released[buffer] <= latest]
            free[:] = sorted(buffer for buffer in free if released[buffer] > latest)
        for buffer in stale:
            self._forget(buffer)
        if stale:
            message.add(Opcode.DESTROY, stale)
            self._most_needed = min(self._most_needed, self.reserved_bytes)

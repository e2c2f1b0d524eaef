"""Lets a loop read its loss while the GPU is still at the backward pass.

A read has to queue behind all work that was sent. So once a program has read a number that was
ready long before, later runs copy such a number aside as soon as they have it. Python then prepares
the next step while the GPU finishes this one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from webml.backends.webgpu.planning import Maker, Plan

# With fewer dispatches after a number, the extra submit costs more than it saves.
_FEWEST_LATER_DISPATCHES = 8
# How many runs may copy between two reads. A loop that seldom reads is quicker without any.
_MOST_COPIES = 2
_MOST_ORIGINS = 256


class _Origin(NamedTuple):
    """What last wrote a number, in which message, and after how many of the device's dispatches."""

    maker: Maker | None
    serial: int
    dispatches: int


class EarlyCopies:
    """Decides which number a run copies aside, and knows whether that copy still holds."""

    def __init__(self) -> None:
        # What made the number that was read last. A plan would not do for batches of a new shape.
        self._maker: Maker | None = None
        # How many runs have made such a number since, and how many more of them are to copy it.
        self._made = 0
        self._copies_left = 0
        self._origins: dict[int, _Origin] = {}
        self._copied: _Origin | None = None
        self._dispatches = 0

    @property
    def are_wanted(self) -> bool:
        """Whether the next such number will be copied."""
        return self._copies_left > 0

    def has_copy(self, storage: int) -> bool:
        """Tell whether a run has copied a storage as it now is."""
        return self._copied is not None and self._origins.get(storage) is self._copied

    def note_run(self, plan: Plan, storages: Sequence[int], serial: int) -> tuple[int, int]:
        """Return after how many dispatches a run is to copy which register, or two zeros."""
        # An earlier copy would lack the flags that this run may set, which a read has to report.
        if plan.checked_after or len(self._origins) > _MOST_ORIGINS:
            self._origins.clear()
        found = None
        for slot, (maker, written_after) in plan.numbers.items():
            ready = max(written_after, plan.checked_after)
            self._origins[storages[slot]] = _Origin(maker, serial, self._dispatches + ready)
            if maker and maker == self._maker and ready and slot in plan.registers:
                found = slot, ready
        self._dispatches += len(plan.launches)
        self._made += found is not None
        if found is None or not self.are_wanted:
            return 0, 0
        slot, ready = found
        self._copies_left -= 1
        self._copied = self._origins[storages[slot]]
        return ready, plan.registers[slot]

    def note_read(self, storage: int) -> int | None:
        """Learn from a read. If the copy answers it, return the message that made the copy."""
        origin, is_copied = self._origins.get(storage), self.has_copy(storage)
        self.forget()
        if origin is None:
            return None
        is_seldom_read = origin.maker == self._maker and self._made > _MOST_COPIES
        self._maker, self._made = origin.maker, 0
        if self._dispatches - origin.dispatches >= _FEWEST_LATER_DISPATCHES and not is_seldom_read:
            self._copies_left = _MOST_COPIES
        return origin.serial if is_copied else None

    def forget(self) -> None:
        """Let the next read wait for all work."""
        self._copied = None
        self._copies_left = 0

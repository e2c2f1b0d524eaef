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
_MOST_ORIGINS = 256


class _Origin(NamedTuple):
    """What last wrote a number, in which message, and after how many of the device's dispatches."""

    maker: Maker | None
    serial: int
    dispatches: int


class EarlyCopies:
    """Decides which number a run copies aside, and knows whether that copy still holds."""

    def __init__(self) -> None:
        # Not a plan, so that it also finds the loss of a batch with a new shape.
        self._expected: Maker | None = None
        self._origins: dict[int, _Origin] = {}
        self._copied: _Origin | None = None
        self._dispatches = 0

    def note_run(self, plan: Plan, storages: Sequence[int], serial: int) -> tuple[int, int]:
        """Return after how many dispatches a run is to copy which register, or two zeros."""
        # An earlier copy would lack the flags that this run may set, which a read has to report.
        if plan.checked_after or len(self._origins) > _MOST_ORIGINS:
            self._origins.clear()
        order = 0, 0
        for slot, (maker, written_after) in plan.numbers.items():
            ready = max(written_after, plan.checked_after)
            origin = _Origin(maker, serial, self._dispatches + ready)
            self._origins[storages[slot]] = origin
            is_expected = maker is not None and maker == self._expected
            if is_expected and ready and slot in plan.registers:
                self._copied, order = origin, (ready, plan.registers[slot])
        self._dispatches += len(plan.launches)
        return order

    def note_read(self, storage: int) -> int | None:
        """Learn from a read. If the copy answers it, return the message that made the copy."""
        origin = self._origins.get(storage)
        copied, self._copied, self._expected = self._copied, None, None
        if origin is None:
            return None
        if self._dispatches - origin.dispatches >= _FEWEST_LATER_DISPATCHES:
            self._expected = origin.maker
        return origin.serial if origin is copied else None

    def forget(self) -> None:
        """Let the next read wait for all work."""
        self._expected = self._copied = None

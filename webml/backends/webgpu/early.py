"""Lets a loop read its loss while the GPU is still at the backward pass.

A read has to queue behind all work that was sent. So once a program has read a number that was
ready long before, later runs copy such a number aside as soon as they have it. Python then prepares
the next step while the GPU finishes this one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from webml.backends.webgpu.encoding import padded_bytes
from webml.core.dtype import float32
from webml.core.instructions import SCATTER, Instruction

# The smallest storage. It can hold several numbers, of which an early copy takes the first.
NUMBER_BYTES = padded_bytes(float32, 1)
# With fewer dispatches after a number, the extra submit costs more than it saves.
_FEWEST_LATER_DISPATCHES = 8
# How many runs may copy between two reads. A loop that seldom reads is quicker without any.
_MOST_COPIES = 2
_MOST_ORIGINS = 256

_Maker = tuple[str, tuple[Any, ...]]
"""The kind and the options of an instruction."""


class Numbers:
    """When a plan has each of its numbers: the slots of a few bytes that outlive it."""

    def __init__(self, slots: set[int], uploads: Iterable[int]) -> None:
        self._slots = slots
        # By slot: what writes it last, or None for an upload, and after how many launches.
        self.writes: dict[int, tuple[_Maker | None, int]]
        self.writes = dict.fromkeys(slots.intersection(uploads), (None, 0))
        # How many launches it takes until all values have been checked.
        self.checked_after = 0

    def note_group(self, group: Sequence[Instruction], can_flag: bool, launches: int) -> None:
        """Learn of fused instructions that are done after so many of the plan's launches."""
        if can_flag and not _repeats_a_check(group[0]):
            self.checked_after = launches
        for kind, options, _, outputs in group:
            for slot, _ in outputs:
                if slot in self._slots:
                    self.writes[slot] = (kind, options), launches


def _repeats_a_check(instruction: Instruction) -> bool:
    if instruction.kind != SCATTER:
        return False
    *_, is_checked = instruction.options
    return bool(is_checked)


class _Origin(NamedTuple):
    """What last wrote a number, in which message, and after how many of the device's dispatches."""

    maker: _Maker | None
    serial: int
    dispatches: int


class EarlyCopies:
    """Decides which number a run copies aside, and knows whether that copy still holds."""

    def __init__(self) -> None:
        # What made the number that was read last. A plan would not do for batches of a new shape.
        self._maker: _Maker | None = None
        # Whether a copy would have sped that read up, and how many runs have made the like since.
        self._would_gain = False
        self._made = 0
        self._origins: dict[int, _Origin] = {}
        self._copied: _Origin | None = None

    @property
    def are_wanted(self) -> bool:
        """Whether the next such number will be copied."""
        return self._would_gain and self._made < _MOST_COPIES

    def has_copy(self, storage: int) -> bool:
        """Tell whether a run has copied a storage as it now is."""
        return self._copied is not None and self._origins.get(storage) is self._copied

    def note_run(
        self,
        numbers: Numbers,
        registers: Mapping[int, int],
        storages: Sequence[int],
        serial: int,
        dispatches: int,
    ) -> tuple[int, int]:
        """Return after how many dispatches a run is to copy which register, or two zeros.

        The run is in message number `serial`, and the device has had `dispatches` before it.
        """
        # An earlier copy would lack the flags that this run may set, which a read has to report.
        if numbers.checked_after or len(self._origins) > _MOST_ORIGINS:
            self._origins.clear()
        found = None
        for slot, (maker, written_after) in numbers.writes.items():
            ready = max(written_after, numbers.checked_after)
            self._origins[storages[slot]] = _Origin(maker, serial, dispatches + ready)
            if maker and maker == self._maker and ready and slot in registers:
                found = slot, ready
        is_wanted = self.are_wanted
        self._made += found is not None
        if found is None or not is_wanted:
            return 0, 0
        slot, ready = found
        self._copied = self._origins[storages[slot]]
        return ready, registers[slot]

    def note_read(self, storage: int, dispatches: int) -> int | None:
        """Learn from a read. If the copy answers it, return the message that made the copy."""
        origin, is_copied = self._origins.get(storage), self.has_copy(storage)
        self.forget()
        if origin is None:
            return None
        is_seldom_read = origin.maker == self._maker and self._made > _MOST_COPIES
        was_long_ready = dispatches - origin.dispatches >= _FEWEST_LATER_DISPATCHES
        self._would_gain = was_long_ready and not is_seldom_read
        self._maker, self._made = origin.maker, 0
        return origin.serial if is_copied else None

    def forget(self) -> None:
        """Let the next read wait for all work."""
        self._copied = None
        self._would_gain = False

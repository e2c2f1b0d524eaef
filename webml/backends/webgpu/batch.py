"""The instructions that wait for a flush, in the form in which plans are cached."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from webml.backends.webgpu.encoding import check_integer
from webml.core.backend import Array
from webml.core.instructions import MAP, Instruction


class _NegativeZero(float):
    """Differs from 0.0 as a cache key, as it does in arithmetic."""

    def __eq__(self, other: object) -> bool:
        return other is self

    def __ne__(self, other: object) -> bool:
        return other is not self

    def __hash__(self) -> int:
        return 1 << 20


_NEGATIVE_ZERO = _NegativeZero(-0.0)


def _canonical(number: float, instruction: Instruction) -> float:
    """Return a number that equals another exactly when a kernel treats the two alike."""
    if number == 0:
        return _NEGATIVE_ZERO if math.copysign(1, number) < 0 else 0
    if number != number:
        return math.nan
    if instruction.kind == MAP and not instruction.options[1].is_floating_point:
        check_integer(int(number))
    return number


class Upload(NamedTuple):
    """The first contents of a slot. `produce` gives them anew for a replay."""

    slot: int
    data: bytes
    produce: Callable[[], Array] | None


class Batch:
    """Numbers storages by first appearance, so that a repeated step looks the same each time."""

    def __init__(self) -> None:
        self.slots: dict[int, int] = {}
        self.instructions: list[Instruction] = []
        self.uploads: list[Upload] = []
        # Of the storages that were allocated meanwhile.
        self.bytes = 0
        self.uploaded_bytes = 0
        # Whether it should go soon, since the program is expected to read a loss from it.
        self.has_awaited_loss = False

    def add(self, instruction: Instruction) -> None:
        """Append an instruction. This is the hottest path of an eager step."""
        kind, options, inputs, outputs = instruction
        slots = self.slots
        number = slots.setdefault
        renumbered = (
            kind,
            options,
            tuple(
                [
                    (number(x[0], len(slots)), x[1])
                    if isinstance(x, tuple)
                    else (None if x is None else _canonical(x, instruction))
                    for x in inputs
                ]
            ),
            tuple([(number(storage, len(slots)), layout) for storage, layout in outputs]),
        )
        self.instructions.append(tuple.__new__(Instruction, renumbered))

    def upload(self, storage: int, data: bytes, produce: Callable[[], Array] | None) -> None:
        """Append an upload."""
        self.uploads.append(Upload(self.slots.setdefault(storage, len(self.slots)), data, produce))
        self.uploaded_bytes += len(data)

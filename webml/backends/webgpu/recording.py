"""One recorded call of a captured step, and how it differs from another."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from webml.backends.webgpu.batch import Upload
from webml.backends.webgpu.planning import Origin, Plan, slots_of
from webml.core.instructions import MAP, Instruction


def first_line(
    instructions: Sequence[Instruction], lines: Sequence[str], slot: int | None
) -> str | None:
    """Return the source line of the first instruction that uses a slot."""
    pairs = zip(instructions, lines, strict=False)
    return next((line for instruction, line in pairs if slot in set(slots_of(instruction))), None)


def _describe(instruction: Instruction | None) -> str:
    if instruction is None:
        return "nothing"
    name = instruction.options[0] if instruction.kind == MAP else instruction.kind
    arguments = [x[1].shape if isinstance(x, tuple) else x for x in instruction.inputs]
    return f"{name}({', '.join(map(str, arguments))})"


class Recording(NamedTuple):
    """A plan, each slot's storage id, and the source line of each instruction."""

    plan: Plan
    storages: list[int]
    uploads: list[Upload]
    lines: list[str]

    def slots(self, storages: Sequence[int]) -> list[int | None]:
        """Return each storage's slot, or None where the call did not use it."""
        by_storage = {storage: slot for slot, storage in enumerate(self.storages)}
        return [by_storage.get(storage) for storage in storages]

    def line_of(self, slot: int) -> str:
        """Return the source line that first uses a slot."""
        return first_line(self.plan.work.instructions, self.lines, slot) or "an upload"

    def written(self) -> set[int]:
        """Return the storages that the call writes to."""
        instructions = self.plan.work.instructions
        return {self.storages[slot] for each in instructions for slot, _ in each.outputs}

    def difference(self, earlier: Recording, arguments: Sequence[int | None]) -> str | None:
        """Say where the calls first differ, if they do. `arguments` are slots that may."""
        before, after = earlier.plan.work, self.plan.work
        for index, (old, new) in enumerate(zip_longest(before.instructions, after.instructions)):
            if old != new:
                line = (self if new else earlier).lines[index]
                return f"{line} ran {_describe(old)} and then {_describe(new)}"
        if len(before.slots) != len(after.slots) or len(earlier.uploads) != len(self.uploads):
            return "the calls create different numbers of tensors"
        for slot, (old_slot, new_slot) in enumerate(zip(before.slots, after.slots, strict=True)):
            is_state = new_slot.origin is Origin.RESIDENT and slot not in arguments
            if old_slot != new_slot or (is_state and earlier.storages[slot] != self.storages[slot]):
                return f"{self.line_of(slot)} uses another tensor each time (update it in place)"
        for old_upload, upload in zip(earlier.uploads, self.uploads, strict=True):
            if upload.produce is None and old_upload.data != upload.data:
                return f"{self.line_of(upload.slot)} uses other values from the CPU each time"
        return None

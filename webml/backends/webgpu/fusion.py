"""Groups neighbouring maps, and the product before them, into one kernel each.

The members of a group have equally many elements, and one thread handles the same row-major
position in all of them. That is safe as long as every storage that the group writes is seen through
one view.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.views import View, flat, operand
from webml.core.instructions import MAP, PRODUCTS, Instruction

_LONGEST_GROUP = 24


class _Group:
    """What the members so far touch. A view of None stands for access at any position."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.length = 0
        self.views: dict[int, set[View | None]] = {}
        self.loaded: set[int] = set()
        self.written: set[int] = set()

    def add(self, instruction: Instruction) -> None:
        output = instruction.outputs[0]
        inputs = instruction.inputs
        if instruction.kind in PRODUCTS:
            for factor in inputs[:2]:
                self._load(operand(factor)[0], None)
            inputs = inputs[2:]
        for value in inputs:
            if isinstance(value, tuple):
                self._load(value[0], flat(value, output[1].shape))
        self.views.setdefault(output[0], set()).add(flat(output))
        self.written.add(output[0])
        self.length += 1

    def _load(self, slot: int, view: View | None) -> None:
        self.views.setdefault(slot, set()).add(view)
        if slot not in self.written:
            self.loaded.add(slot)

    def is_safe(self) -> bool:
        return all(len(self.views[slot]) == 1 for slot in self.written)


def fuse(
    instructions: Sequence[Instruction],
    sizes: Sequence[int],
    last_use: Sequence[int],
    adapter: Adapter,
) -> Iterator[range]:
    """Yield the ranges of instructions that run together. The sequences are indexed by slot."""
    start = 0
    group: _Group | None = None
    for index, instruction in enumerate(instructions):
        size = instruction.outputs[0][1].size
        if group and instruction.kind == MAP and size == group.size:
            group.add(instruction)
            stored = {slot for slot in group.written if last_use[slot] > index}
            bindings = sum(adapter.windows(sizes[slot]) for slot in group.loaded | stored)
            # One binding is left for the fault buffer, or for the parts of a split product.
            if group.is_safe() and group.length <= _LONGEST_GROUP and bindings < adapter.bindings:
                continue
        if index:
            yield range(start, index)
        start = index
        group = None
        if instruction.kind == MAP or instruction.kind in PRODUCTS:
            group = _Group(size)
            group.add(instruction)
    if instructions:
        yield range(start, len(instructions))

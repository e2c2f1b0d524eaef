"""Groups neighbouring maps, and a product or a norm before them, into one kernel each.

The members of a group have equally many elements, and one thread handles the same row-major
position in all of them. That is safe as long as every storage that the group writes is seen through
one view. A small group may end in a scatter of some of its results. A few maps that only give a
thin product its left factor, as a gated MLP's do in decoding, run inside that product.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.kernels.matmul import can_compute_left
from webml.backends.webgpu.views import View, flat, operand
from webml.core.dtype import float32
from webml.core.instructions import (
    CHANNEL_NORM,
    LAYER_NORM_BACKWARD,
    MAP,
    PRODUCTS,
    SCATTER,
    Instruction,
)
from webml.core.layout import is_contiguous
from webml.core.maps import CustomMap

_LONGEST_GROUP = 24
# Beside more elements than this, a scatter's own dispatch costs little.
_MOST_SCATTERING = 1 << 16
_LONGEST_FACTOR = 6
_HEADS = {MAP, CHANNEL_NORM, LAYER_NORM_BACKWARD, *PRODUCTS}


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
        if instruction.kind != MAP:
            addend = inputs[2:3] if instruction.kind in PRODUCTS else ()
            others = inputs[:2] + inputs[2 + len(addend) :]
            for value in (*others, *instruction.outputs[1:]):
                if isinstance(value, tuple):
                    self._load(value[0], None)
            self.written.update(slot for slot, _ in instruction.outputs[1:])
            inputs = addend
        for value in inputs:
            if isinstance(value, tuple):
                self._load(value[0], flat(value, output[1].shape))
        self.views.setdefault(output[0], set()).add(flat(output))
        self.written.add(output[0])
        self.length += 1

    def takes_scatter(self, scatter: Instruction) -> bool:
        """Add a scatter of a stretch of the group's results, as into a cache, if it is one."""
        (index, _), (source, layout) = map(operand, scatter.inputs)
        destination = scatter.outputs[0][0]
        if scatter.options[2] or source not in self.written or destination in self.views:
            return False
        whole = View(source, layout.dtype, 0, (((self.size, 1),),))
        if self.views[source] != {whole} or not is_contiguous(layout) or layout.end > self.size:
            return False
        self._load(index, None)
        self._load(destination, None)
        return self.size <= _MOST_SCATTERING

    def become_factor_of(self, product: Instruction) -> None:
        """Go on as a product's group, in which the members so far store nothing."""
        self.size = product.outputs[0][1].size
        self.views = {slot: {None} for slot in self.loaded}
        self.written = set()
        self.add(product._replace(inputs=(None, *product.inputs[1:])))

    def _load(self, slot: int, view: View | None) -> None:
        self.views.setdefault(slot, set()).add(view)
        if slot not in self.written:
            self.loaded.add(slot)

    def is_safe(self) -> bool:
        return all(len(self.views[slot]) == 1 for slot in self.written)


def _is_plain_map(instruction: Instruction) -> bool:
    """Tell whether it is a map of floats, which cannot flag a value and so may run many times."""
    kind, options, inputs, outputs = instruction
    if kind != MAP or isinstance(options[0], CustomMap):
        return False
    operands = [value for value in (*inputs, *outputs) if isinstance(value, tuple)]
    return all(layout.dtype.computes_in is float32 for _, layout in operands)


def _only_give_left_factor(
    members: Sequence[Instruction], product: Instruction, index: int, last_use: Sequence[int]
) -> bool:
    if len(members) > _LONGEST_FACTOR:
        return False
    left, *others = (value for value in product.inputs + product.outputs if type(value) is tuple)
    written = {member.outputs[0][0] for member in members}
    is_needed = any(last_use[slot] > index for slot in written)
    if is_needed or any(slot in written for slot, _ in others):
        return False
    return flat(left) == flat(members[-1].outputs[0]) and all(map(_is_plain_map, members))


def _may_be_joined(instructions: Sequence[Instruction], index: int) -> bool:
    """Rule out most lone instructions before their views are worked out."""
    if index + 1 == len(instructions):
        return False
    first, following = instructions[index : index + 2]
    if following.kind == MAP:
        return following.outputs[0][1].size == first.outputs[0][1].size
    return following.kind == SCATTER or (first.kind == MAP and following.kind in PRODUCTS)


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
        is_last = instruction.kind == SCATTER and last_use[instruction.outputs[0][0]] > index
        joins = False
        if group and instruction.kind == MAP and size == group.size:
            group.add(instruction)
            joins = True
        elif group and is_last:
            joins = group.takes_scatter(instruction)
        elif group and can_compute_left(instruction, adapter):
            joins = _only_give_left_factor(instructions[start:index], instruction, index, last_use)
            group.become_factor_of(instruction)
        if group and joins:
            stored = {slot for slot in group.written if last_use[slot] > index}
            bindings = sum(adapter.windows(sizes[slot]) for slot in group.loaded | stored)
            # One binding is left for the fault buffer, or for the parts of a split product.
            if (
                group.is_safe()
                and group.length <= _LONGEST_GROUP
                and bindings + is_last < adapter.bindings
            ):
                group = None if is_last else group
                continue
        if index:
            yield range(start, index)
        start = index
        group = None
        if instruction.kind in _HEADS and _may_be_joined(instructions, index):
            group = _Group(size)
            group.add(instruction)
    if instructions:
        yield range(start, len(instructions))

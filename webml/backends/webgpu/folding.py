"""Moves a norm into the thin products that use it, each of which then normalizes for itself.

In decoding, starting a kernel costs more than all of the norm's arithmetic. A conversion of the
norm's result to half precision moves along with it.
"""

from __future__ import annotations

from collections.abc import Sequence

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.kernels.matmul import can_normalize
from webml.backends.webgpu.views import flat
from webml.core.dtype import float32
from webml.core.instructions import LAYER_NORM, MAP, MATMUL, PACKED_MATMUL, Instruction, Operand

FOLDED = "folded"
"""The kind that stands in for a folded instruction, so that the rest keep their numbers."""


def _converted(
    instructions: Sequence[Instruction], index: int, last_use: Sequence[int]
) -> Operand | None:
    """Return the norm's result in another dtype, if the next instruction makes only that of it."""
    y = instructions[index].outputs[0]
    if last_use[y[0]] != index + 1 or index + 1 == len(instructions) or y[1].dtype is not float32:
        return None
    kind, options, inputs, ((slot, layout), *_) = instructions[index + 1]
    if kind != MAP or options[0] != "copy" or not isinstance(inputs[0], tuple):
        return None
    converted = slot, y[1]._replace(dtype=layout.dtype)
    is_whole = flat(inputs[0], layout.shape) == flat(y) and flat((slot, layout)) == flat(converted)
    return converted if is_whole and slot != y[0] and layout.dtype.is_widened else None


def _users(
    instructions: Sequence[Instruction],
    norm: Instruction,
    y: Operand,
    after: int,
    last_use: Sequence[int],
    adapter: Adapter,
) -> list[int] | None:
    """Return the products that use a norm's result `y`, if nothing else needs it."""
    if last_use[y[0]] == len(instructions):
        return None
    needed = {y[0], *(x[0] for x in norm.inputs if isinstance(x, tuple))}
    users = []
    for place in range(after + 1, last_use[y[0]] + 1):
        kind, _, inputs, outputs = instructions[place]
        uses = [x for x in inputs if isinstance(x, tuple) and x[0] == y[0]]
        if any(slot in needed for slot, _ in outputs):
            return None
        if uses:
            is_left_factor = kind in (MATMUL, PACKED_MATMUL) and uses == [y] and inputs[0] == y
            if not (is_left_factor and can_normalize(instructions[place], adapter)):
                return None
            users.append(place)
    return users


def fold_norms(
    instructions: Sequence[Instruction], last_use: Sequence[int], adapter: Adapter
) -> Sequence[Instruction]:
    """Return the instructions with norms folded, or the same object if there is none to fold.

    A product that normalizes has the norm's options and its result's dtype after its own options.
    Its left factor is the norm's input, and the norm's other inputs follow its own.
    """
    changed: dict[int, Instruction] = {}
    for index, norm in enumerate(instructions):
        if norm.kind != LAYER_NORM or last_use[norm.outputs[1][0]] > index:
            continue
        converted = _converted(instructions, index, last_use)
        y, last = (converted, index + 1) if converted else (norm.outputs[0], index)
        if users := _users(instructions, norm, y, last, last_use, adapter):
            for place in (index, last):
                changed[place] = Instruction(FOLDED, (), (), instructions[place].outputs)
            for place in users:
                product = instructions[place]
                changed[place] = product._replace(
                    options=(*product.options, *norm.options, y[1].dtype),
                    inputs=(norm.inputs[0], *product.inputs[1:], *norm.inputs[1:]),
                )
    if not changed:
        return instructions
    return [changed.get(index, each) for index, each in enumerate(instructions)]

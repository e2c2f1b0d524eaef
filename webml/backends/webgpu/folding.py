"""Moves a norm into the thin products that use it, each of which then normalizes for itself.

In decoding, starting a kernel costs more than all of the norm's arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

from webml.backends.webgpu.kernels.matmul import can_normalize
from webml.core.instructions import LAYER_NORM, MATMUL, PACKED_MATMUL, Instruction

FOLDED = "folded"
"""The kind that stands in the place of a folded norm, so that instructions keep their numbers."""


def _users(
    instructions: Sequence[Instruction], index: int, last_use: Sequence[int]
) -> list[int] | None:
    """Return the products that use the norm at `index`, if nothing else needs it."""
    norm = instructions[index]
    y, statistics = norm.outputs
    if last_use[statistics[0]] > index or last_use[y[0]] == len(instructions):
        return None
    needed = {y[0], *(x[0] for x in norm.inputs if isinstance(x, tuple))}
    users = []
    for place in range(index + 1, last_use[y[0]] + 1):
        kind, _, inputs, outputs = instructions[place]
        uses = [x for x in inputs if isinstance(x, tuple) and x[0] == y[0]]
        if any(slot in needed for slot, _ in outputs):
            return None
        if uses:
            is_left_factor = kind in (MATMUL, PACKED_MATMUL) and uses == [y] and inputs[0] == y
            if not (is_left_factor and can_normalize(instructions[place])):
                return None
            users.append(place)
    return users


def fold_norms(
    instructions: Sequence[Instruction], last_use: Sequence[int]
) -> Sequence[Instruction]:
    """Return the instructions with norms folded, or the same object if there is none to fold.

    A product that normalizes has the norm's options and its result's dtype after its own options.
    Its left factor is the norm's input, and the norm's other inputs follow its own.
    """
    changed: dict[int, Instruction] = {}
    for index, (kind, options, inputs, outputs) in enumerate(instructions):
        if kind == LAYER_NORM and (users := _users(instructions, index, last_use)):
            changed[index] = Instruction(FOLDED, (), (), outputs)
            for place in users:
                product = instructions[place]
                changed[place] = product._replace(
                    options=(*product.options, *options, outputs[0][1].dtype),
                    inputs=(inputs[0], *product.inputs[1:], *inputs[1:]),
                )
    if not changed:
        return instructions
    return [changed.get(index, each) for index, each in enumerate(instructions)]

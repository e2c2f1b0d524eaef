"""Lets attention write its three gradients straight into the tensor that they would be joined in.

Most models cut queries, keys and values from one projection, whose gradient is three copies.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from webml.backends.webgpu.folding import FOLDED
from webml.core import views
from webml.core.instructions import ATTENTION_BACKWARD, MAP, Instruction, Operand
from webml.core.layout import Layout, is_contiguous


def _memory_order(layout: Layout) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda dim: -layout.strides[dim])


@lru_cache(maxsize=256)
def _landing(gradient: Layout, source: Layout, destination: Layout) -> Layout | None:
    """Return where a copy of all of a gradient puts each element, if strides can describe that."""
    if source.shape != destination.shape or source.size != gradient.size:
        return None
    own_order, copied_order = _memory_order(gradient), _memory_order(source)
    stored, copied = views.permuted(gradient, own_order), views.permuted(source, copied_order)
    is_dense = is_contiguous(stored) and is_contiguous(copied) and stored.offset == copied.offset
    if not (is_dense and gradient.dtype is source.dtype is destination.dtype):
        return None
    landed = views.reshaped(views.permuted(destination, copied_order), stored.shape)
    return landed and views.permuted(landed, sorted(range(4), key=own_order.__getitem__))


def _lie_apart(landings: Sequence[Operand]) -> bool:
    """Tell whether three operands are evenly spaced parts of one tensor."""
    slot, (dtype, shape, strides, _) = landings[0]
    if any(other != slot or layout[:3] != (dtype, shape, strides) for other, layout in landings):
        return False
    first, second, third = sorted(layout.offset for _, layout in landings)
    whole = Layout(dtype, (3, *shape), (second - first, *strides), first)
    return third - second == second - first and not views.overlaps_itself(whole)


def _joined_outputs(
    instructions: Sequence[Instruction], index: int, last_use: Sequence[int]
) -> tuple[Operand, ...] | None:
    """Return the outputs that do the work of the next three instructions too, if any do."""
    _, _, inputs, outputs = instructions[index]
    gradients, landings = dict(outputs), {}
    for place, copy in enumerate(instructions[index + 1 : index + 4], index + 1):
        slot, destination = copy.outputs[0]
        if (copy.kind, copy.options) != (MAP, ("copy", destination.dtype.computes_in)):
            return None
        source = copy.inputs[0]
        if not isinstance(source, tuple) or last_use[source[0]] != place:
            return None
        gradient = gradients.get(source[0])
        if layout := gradient and _landing(gradient, source[1], destination):
            landings[source[0]] = slot, layout
    if len(landings) < len(outputs):
        return None
    joined = tuple(landings[slot] for slot in gradients)
    bound = {value[0] for value in inputs + outputs if isinstance(value, tuple)}
    return joined if joined[0][0] not in bound and _lie_apart(joined) else None


def join_gradients(
    instructions: Sequence[Instruction], last_use: Sequence[int]
) -> Sequence[Instruction]:
    """Return the instructions with such copies folded, or the same object if there are none."""
    changed: dict[int, Instruction] = {}
    for index, each in enumerate(instructions):
        if each.kind != ATTENTION_BACKWARD:
            continue
        if outputs := _joined_outputs(instructions, index, last_use):
            changed[index] = each._replace(outputs=outputs)
            for place in range(index + 1, index + 4):
                changed[place] = Instruction(FOLDED, (), (), instructions[place].outputs)
    if not changed:
        return instructions
    return [changed.get(index, each) for index, each in enumerate(instructions)]

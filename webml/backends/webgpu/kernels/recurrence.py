"""Launches of shaders/recurrence.wgsl: one for each time step."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from webml.backends.webgpu.builder import (
    Kernel,
    Launch,
    ceil_divide,
    most_iterations,
    power_of_two,
    scratch,
)
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import operand, optional_view, shape_of, view
from webml.core.instructions import RECURRENT_CELLS, Instruction

_THREADS = 128
_MOST_LANES = 32
# At most this many iterations of a thread's loops go into one element of the depth.
_LOOPS_PER_DEPTH = 8

Span = tuple[int, int]
"""Where a time step's rows start, and how many it has."""


def _kernel(instruction: Instruction, finish: str, target: Target) -> Kernel:
    mode = instruction.options[0]
    cell = RECURRENT_CELLS[mode]
    kernel = Kernel(
        target, "recurrence", "recurrence", "activations", "transcendental", threads=_THREADS
    )
    kernel.name = f"{mode.lower()} {instruction.kind}"
    kernel.hooks["finish_site"] = finish
    kernel.constants(
        MODE=list(RECURRENT_CELLS).index(mode), GATES=cell.gates, STATES=cell.states, KEPT=cell.kept
    )
    return kernel


def _spans(sizes: Sequence[int]) -> list[Span]:
    return list(zip(accumulate(sizes, initial=0), sizes, strict=False))


def _steps(
    kernel: Kernel, instruction: Instruction, spans: Sequence[tuple[Span, Span]]
) -> list[Launch]:
    """Launch a step for each pair of spans, which has one for each direction."""
    (first, weight), last = instruction.inputs[:2], instruction.outputs[0]
    directions, rows, _, units = shape_of(first)
    _, gates, _, depth = shape_of(weight)
    block_units = 4 if gates == 1 else 1
    row_blocks, unit_blocks = ceil_divide(rows, 4), ceil_divide(units, block_units)
    blocks = directions * row_blocks * unit_blocks
    enough = max(
        ceil_divide(kernel.target.tuning.busy_threads, blocks),
        ceil_divide(_LOOPS_PER_DEPTH * depth, most_iterations(kernel.target)),
    )
    lanes = min(power_of_two(enough), power_of_two(ceil_divide(depth, 8)), _MOST_LANES)

    kernel.read(True, previous=view(first, (0,), (1,), (2, 3)), weight=view(weight))
    kernel.write(next=view(last))
    kernel.constants(
        UNITS=block_units, COLUMNS=gates * block_units, IS_RAGGED=depth % (8 * lanes) != 0
    )
    kernel.parameters(
        directions=directions,
        rows=rows,
        units=units,
        depth=depth,
        lanes=lanes,
        row_blocks=row_blocks,
        unit_blocks=unit_blocks,
    )
    kernel.check_iterations(_LOOPS_PER_DEPTH * depth // lanes)
    groups, cost = ceil_divide(blocks * lanes, _THREADS), 128 * blocks * depth

    # Between the first state and the last, two buffers take turns.
    between = [scratch(step % 2) for step in range(len(spans) - 1)]
    states = [operand(first)[0], *between, last[0]]
    launches = []
    for step, (one_way, other_way) in enumerate(spans):
        kernel.parameters(
            start_0=one_way[0], count_0=one_way[1], start_1=other_way[0], count_1=other_way[1]
        )
        slots = {states[0]: states[step], states[-1]: states[step + 1]}
        launches += [launch.with_slots(slots) for launch in kernel.launch(groups, cost)]
    return launches


def forward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower RECURRENCE."""
    bias, projected = instruction.inputs[2:]
    y, *saved = instruction.outputs[1:]
    kernel = _kernel(instruction, "advance", target)
    kernel.read(projected=view(projected))
    kernel.read_optional(3, bias=optional_view(bias))
    kernel.write(y=view(y))
    kernel.hooks["keep_for_backward"] = "save_step" if saved else "save_nothing"
    if saved:
        kernel.write(saved=view(saved[0]))
    spans = _spans(instruction.options[1])
    return _steps(kernel, instruction, list(zip(spans, reversed(spans), strict=True)))


def backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower RECURRENCE_BACKWARD."""
    saved, dy = instruction.inputs[2:]
    kernel = _kernel(instruction, "retreat", target)
    kernel.read(saved=view(saved))
    kernel.read_optional(3, dy=optional_view(dy))
    kernel.write(dprojections=view(instruction.outputs[1]))
    spans = _spans(instruction.options[1])
    # A last step without rows takes the gradient through the weight once more, to the first state.
    pairs = [*zip(reversed(spans), spans, strict=True), ((0, 0), (0, 0))]
    return _steps(kernel, instruction, pairs)

"""Launches of shaders/reduce.wgsl, for plain reductions and for those of other kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from webml.backends.webgpu.builder import (
    THREADS,
    Kernel,
    Launch,
    ceil_divide,
    power_of_two,
    scratch,
)
from webml.backends.webgpu.kernels.expressions import declare_number
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, flat, shape_of, view
from webml.core.dtype import DType, float32, int32
from webml.core.instructions import Instruction
from webml.core.layout import contiguous

# A second launch costs more than this many terms a thread.
_SHORT_LOOP = 32
_LONGEST_LOOP = 2048


class Reduction(NamedTuple):
    """The names of a reduction's four WGSL functions, and how to bind what two of them use."""

    name: str
    files: tuple[str, ...]
    identity: str
    term: str
    combine: str
    emit: str
    bind_inputs: Callable[[Kernel], None]
    bind_outputs: Callable[[Kernel], None]
    dtype: DType = float32


def _arrange(outputs: int, length: int, adjacent: bool, target: Target) -> tuple[int, int]:
    """Return the number of threads that share an output in a workgroup, and of parts."""
    busy_threads = 4 * target.tuning.busy_threads
    lanes = min(power_of_two(ceil_divide(length, 8)), THREADS)
    if not adjacent:
        # Some neighbouring threads have to take neighbouring outputs, to share a cache line.
        side_by_side = 8 if length <= 32 * _SHORT_LOOP else 32
        lanes = min(lanes, THREADS // min(side_by_side, power_of_two(outputs)))
    if not adjacent or target.tuning.has_slow_barriers:
        lanes = min(lanes, power_of_two(ceil_divide(busy_threads, outputs)))
    loop = ceil_divide(length, lanes)
    parts = min(busy_threads // (outputs * lanes), loop // 16) if loop > _SHORT_LOOP else 1
    return lanes, max(parts, ceil_divide(loop, _LONGEST_LOOP), 1)


def launch_reduction(
    reduction: Reduction, terms: View, target: Target, *, slot: int = scratch(0)
) -> list[Launch]:
    """Launch a reduction. `terms` is its largest input, viewed as (output, position)."""
    outputs, length = (math.prod(size for size, _ in axis) for axis in terms.axes)
    adjacent = outputs == 1 or terms.axes[1][-1][1] < terms.axes[0][-1][1]
    lanes, parts = _arrange(outputs, length, adjacent, target)

    kernel = Kernel(target, "reduce", "reduce", *reduction.files)
    kernel.name = reduction.name
    declare_number(kernel, reduction.dtype, reduction.name)
    kernel.hooks |= {"identity": reduction.identity, "combine": reduction.combine}
    kernel.hooks |= {"term": reduction.term, "emit": reduction.emit if parts == 1 else "store_part"}
    kernel.parameters(
        outputs=outputs,
        length=length,
        lanes=lanes,
        parts=parts,
        part_length=ceil_divide(length, parts * lanes) * lanes,
        terms_are_adjacent=adjacent,
    )
    reduction.bind_inputs(kernel)
    groups = ceil_divide(outputs, THREADS // lanes) * parts
    if parts == 1:
        reduction.bind_outputs(kernel)
        return kernel.launch_over(groups, outputs * length)

    partial = (slot, contiguous(int32, (outputs, parts, 4)))
    kernel.write(True, parts=view(partial, (0, 1), (2,)))
    second = reduction._replace(
        term="load_part", bind_inputs=lambda second: second.read(True, parts=view(partial))
    )
    rest = launch_reduction(second, view(partial, (0,), (1,)), target, slot=slot - 1)
    return kernel.launch_over(groups, outputs * length) + rest


def reduce(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower REDUCE."""
    function, dims = instruction.options
    shape = shape_of(instruction.inputs[0])
    x = view(instruction.inputs[0], [d for d in range(len(shape)) if d not in dims], dims)
    y = flat(instruction.outputs[0])

    def bind_outputs(kernel: Kernel) -> None:
        kernel.write(y=y)
        kernel.parameters(divisor=float(math.prod(shape[d] for d in dims)))

    if function in ("sum", "mean", "prod"):
        dtype, combine = y.dtype, "accumulate"
        identity = "one_partial" if function == "prod" else "zero_partial"
        emit = "store_mean_value" if function == "mean" else "store_value"
    else:
        dtype, identity = x.dtype, "no_candidate"
        smaller = "smaller_float" if dtype.is_floating_point else "smaller_integer"
        combine = "larger" if function.endswith("max") else smaller
        emit = "store_position" if function.startswith("arg") else "store_value"
    reduction = Reduction(
        function, (), identity, "element", combine, emit, lambda k: k.read(x=x), bind_outputs, dtype
    )
    return launch_reduction(reduction, x, target)

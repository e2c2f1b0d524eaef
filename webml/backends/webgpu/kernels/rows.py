"""Launches of the kernels that work along rows: softmax, cross-entropy and LayerNorm."""

from __future__ import annotations

from collections.abc import Sequence

from webml.backends.webgpu.builder import THREADS, Kernel, Launch, ceil_divide, power_of_two
from webml.backends.webgpu.encoding import check_integer
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.kernels.reduce import Reduction, launch_reduction
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import flat, number, optional_view, shape_of, view
from webml.core.instructions import Instruction

_SOFTMAX_FILES = ("softmax", "rows", "transcendental")


def launch_rows(kernel: Kernel, rows: int, columns: int) -> list[Launch]:
    """Launch a kernel that builds on shaders/rows.wgsl."""
    # With few rows, more lanes keep the GPU busy; with many, fewer save barriers.
    enough = ceil_divide(2 * kernel.target.tuning.busy_threads, rows)
    wanted = max(enough, columns // (1024 if kernel.target.tuning.has_slow_barriers else 12))
    lanes = min(power_of_two(wanted), power_of_two(columns), THREADS)
    kernel.check_iterations(3 * columns // lanes)
    kernel.parameters(rows=rows, columns=columns, lanes=lanes)
    return kernel.launch_over(ceil_divide(rows * lanes, THREADS), 3 * rows * columns)


def softmax(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower SOFTMAX."""
    (x,), (y,) = instruction.inputs, instruction.outputs
    kernel = Kernel(target, "softmax", *_SOFTMAX_FILES)
    kernel.constants(IS_LOG=bool(instruction.options[0]))
    kernel.read(x=view(x))
    kernel.write(y=view(y))
    return launch_rows(kernel, *shape_of(x))


def softmax_backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower SOFTMAX_BACKWARD."""
    y, dy = instruction.inputs
    kernel = Kernel(target, "softmax_backward", *_SOFTMAX_FILES)
    kernel.constants(IS_LOG=bool(instruction.options[0]))
    kernel.read(y=view(y), dy=view(dy))
    kernel.write(dx=view(instruction.outputs[0]))
    return launch_rows(kernel, *shape_of(y))


def _cross_entropy_kernel(entry: str, instruction: Instruction, target: Target) -> Kernel:
    kernel = Kernel(target, entry, *_SOFTMAX_FILES)
    check_integer(instruction.options[0])
    kernel.parameters(ignore_index=instruction.options[0])
    kernel.read(x=view(instruction.inputs[0]), targets=view(instruction.inputs[1]))
    return kernel


def cross_entropy(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower CROSS_ENTROPY."""
    losses, log_sum_exp = instruction.outputs
    kernel = _cross_entropy_kernel("cross_entropy", instruction, target)
    kernel.write(losses=view(losses), log_sum_exp=view(log_sum_exp))
    return launch_rows(kernel, *shape_of(instruction.inputs[0]))


def cross_entropy_backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower CROSS_ENTROPY_BACKWARD."""
    logits, _, log_sum_exp, dlosses = instruction.inputs
    rows, columns = shape_of(logits)
    lanes = min(power_of_two(ceil_divide(columns, 4)), THREADS)
    pieces = ceil_divide(columns, 4 * lanes)
    kernel = _cross_entropy_kernel("cross_entropy_backward", instruction, target)
    kernel.read(log_sum_exp=view(log_sum_exp), dlosses=view(dlosses))
    kernel.write(dx=view(instruction.outputs[0]))
    kernel.parameters(rows=rows, columns=columns, lanes=lanes, pieces=pieces)
    return kernel.launch_over(ceil_divide(rows * pieces * lanes, THREADS), 2 * rows * columns)


def layer_norm(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower LAYER_NORM."""
    x, weight, bias, eps = instruction.inputs
    y, statistics = instruction.outputs
    kernel = Kernel(target, "layer_norm", "layer_norm", "rows")
    kernel.constants(CENTERS=instruction.options[0])
    kernel.read(x=view(x))
    kernel.read_optional(1, weight=optional_view(weight), bias=optional_view(bias))
    kernel.write(y=view(y), statistics=view(statistics))
    kernel.parameters(eps=number(eps))
    return launch_rows(kernel, *shape_of(x))


def layer_norm_backward(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Run LAYER_NORM_BACKWARD, and the maps fused into it."""
    x, weight, statistics, dy = group[0].inputs
    kernel = Kernel(target, "layer_norm_backward", "layer_norm", "rows")
    kernel.name = "+".join([kernel.name, *chain.names])
    kernel.constants(CENTERS=group[0].options[0])
    kernel.read(x=view(x), statistics=view(statistics), dy=view(dy))
    kernel.read_optional(1, weight=optional_view(weight))
    chain.attach(kernel, quads=False)
    return launch_rows(kernel, *shape_of(x))


def layer_norm_parameters_backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower LAYER_NORM_PARAMETERS_BACKWARD."""
    x, statistics, dy = map(view, instruction.inputs)
    dweight, dbias = map(flat, instruction.outputs)
    reduction = Reduction(
        name="layer_norm_gradients",
        files=("layer_norm",),
        identity="zero_partial",
        term="layer_norm_gradients",
        combine="add_pairs",
        emit="store_gradients",
        bind_inputs=lambda kernel: kernel.read(x=x, statistics=statistics, dy=dy),
        bind_outputs=lambda kernel: kernel.write(dweight=dweight, dbias=dbias),
    )
    return launch_reduction(reduction, x._replace(axes=x.axes[::-1]), target)

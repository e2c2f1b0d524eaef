"""Launches of shaders/batch_norm.wgsl."""

from __future__ import annotations

from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide
from webml.backends.webgpu.kernels.reduce import Reduction, launch_reduction, parameter_gradients
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, optional_view, shape_of, view
from webml.core.instructions import Input, Instruction


def _by_channel(value: Input) -> View:
    return view(value, (1,), (0, 2))


def statistics(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower BATCH_NORM_STATISTICS."""
    x = _by_channel(instruction.inputs[0])
    mean, variance = map(view, instruction.outputs)
    reduction = Reduction(
        name="batch_norm_statistics",
        files=("batch_norm",),
        identity="zero_partial",
        term="single_moments",
        combine="merge_moments",
        emit="store_moments",
        bind_inputs=lambda kernel: kernel.read(x=x),
        bind_outputs=lambda kernel: kernel.write(mean=mean, variance=variance),
    )
    return launch_reduction(reduction, x, target)


def parameters_backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower BATCH_NORM_PARAMETERS_BACKWARD."""
    x, mean, inverse_deviation, dy = instruction.inputs
    return parameter_gradients(
        instruction,
        "batch_norm",
        _by_channel(x),
        target,
        x=_by_channel(x),
        dy=_by_channel(dy),
        mean=view(mean),
        inverse_deviation=view(inverse_deviation),
    )


def _elementwise(kernel: Kernel, instruction: Instruction) -> list[Launch]:
    x, mean, inverse_deviation, weight = instruction.inputs[:4]
    batches, channels, length = shape_of(x)
    kernel.read(True, x=view(x))
    kernel.read(mean=view(mean), inverse_deviation=view(inverse_deviation))
    kernel.read_optional(1, weight=optional_view(weight))
    kernel.write_quads(length % 4 == 0, out=view(instruction.outputs[0]))
    line_quads = ceil_divide(length, 4)
    kernel.parameters(
        channels=channels,
        line_quads=line_quads,
        channel_size=float(batches * length),
    )
    return kernel.launch_each(batches * channels * line_quads, cost=12)


def forward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower BATCH_NORM."""
    kernel = Kernel(target, "batch_norm", "batch_norm")
    kernel.read_optional(1, bias=optional_view(instruction.inputs[4]))
    return _elementwise(kernel, instruction)


def backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower BATCH_NORM_BACKWARD."""
    dweight, dbias, dy = map(view, instruction.inputs[4:])
    kernel = Kernel(target, "batch_norm_backward", "batch_norm")
    kernel.read(dweight=dweight, dbias=dbias)
    kernel.read(True, dy=dy)
    return _elementwise(kernel, instruction)

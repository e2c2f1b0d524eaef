"""Launches of shaders/windows.wgsl."""

from __future__ import annotations

import math

from webml.backends.webgpu.accessors import scalar_type
from webml.backends.webgpu.builder import Kernel, Launch
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, number, operand, shape_of, view
from webml.core.instructions import Input, Instruction


def _by_plane(value: Input) -> View:
    return view(value, (0, 1), *[(d,) for d in range(2, len(shape_of(value)))])


def _kernel(
    entry: str, instruction: Instruction, image: Input, patches: Input, target: Target
) -> Kernel:
    stride, padding, dilation = instruction.options
    _, _, window_height, window_width, output_height, output_width = shape_of(patches)
    kernel = Kernel(target, entry, "windows")
    kernel.alias("Number", scalar_type(operand(image)[1].dtype))
    kernel.constants(
        WINDOW_HEIGHT=window_height,
        WINDOW_WIDTH=window_width,
        STRIDE_Y=stride[0],
        STRIDE_X=stride[1],
    )
    kernel.check_iterations(window_height * window_width)
    kernel.parameters(
        height=shape_of(image)[2],
        width=shape_of(image)[3],
        output_height=output_height,
        output_width=output_width,
        padding_y=padding[0],
        padding_x=padding[1],
        dilation_y=dilation[0],
        dilation_x=dilation[1],
    )
    return kernel


def unfold(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower UNFOLD."""
    (image, fill), (patches,) = instruction.inputs, instruction.outputs
    kernel = _kernel("unfold", instruction, image, patches, target)
    kernel.parameters(
        fill=number(fill) if patches[1].dtype.is_floating_point else int(number(fill))
    )
    kernel.read(image=_by_plane(image))
    kernel.write(patches=_by_plane(patches))
    window = math.prod(shape_of(patches)[2:4])
    return kernel.launch_each(patches[1].size // window, cost=2 * window)


def fold(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower FOLD."""
    (patches,), (image,) = instruction.inputs, instruction.outputs
    kernel = _kernel("fold", instruction, image, patches, target)
    kernel.read(patches=_by_plane(patches))
    kernel.write(image=_by_plane(image))
    return kernel.launch_each(image[1].size, cost=math.prod(shape_of(patches)[2:4]))

"""Launches of shaders/windows.wgsl and shaders/resample.wgsl."""

from __future__ import annotations

import math

from webml.backends.webgpu.accessors import scalar_type
from webml.backends.webgpu.builder import Kernel, Launch
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, number, operand, optional_view, shape_of, view
from webml.core.instructions import Input, Instruction
from webml.core.layout import Shape


def _by_plane(value: Input) -> View:
    return view(value, (0, 1), *[(d,) for d in range(2, len(shape_of(value)))])


def _plane_sizes(kernel: Kernel, image: Input, grid: Input) -> None:
    height, width = shape_of(image)[2:]
    down, across = shape_of(grid)[-2:]
    kernel.parameters(height=height, width=width, output_height=down, output_width=across)


def _kernel(
    entry: str, instruction: Instruction, image: Input, grid: Input, window: Shape, target: Target
) -> Kernel:
    stride, padding, dilation = instruction.options[:3]
    window_height, window_width = window
    kernel = Kernel(target, entry, "windows")
    _plane_sizes(kernel, image, grid)
    kernel.alias("Number", scalar_type(operand(image)[1].dtype))
    kernel.constants(
        WINDOW_HEIGHT=window_height,
        WINDOW_WIDTH=window_width,
        STRIDE_Y=stride[0],
        STRIDE_X=stride[1],
    )
    kernel.check_iterations(window_height * window_width)
    kernel.parameters(
        padding_y=padding[0],
        padding_x=padding[1],
        dilation_y=dilation[0],
        dilation_x=dilation[1],
    )
    return kernel


def unfold(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower UNFOLD."""
    (image, fill), (patches,) = instruction.inputs, instruction.outputs
    kernel = _kernel("unfold", instruction, image, patches, shape_of(patches)[2:4], target)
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
    kernel = _kernel("fold", instruction, image, patches, shape_of(patches)[2:4], target)
    kernel.read(patches=_by_plane(patches))
    kernel.write(image=_by_plane(image))
    return kernel.launch_each(image[1].size, cost=math.prod(shape_of(patches)[2:4]))


def pool(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower POOL."""
    (image, divisor), (grid, *places) = instruction.inputs, instruction.outputs
    window = instruction.options[3]
    kernel = _kernel("pool", instruction, image, grid, window, target)
    kernel.constants(IS_MAXIMUM=divisor is None)
    kernel.parameters(divisor=number(divisor or 1))
    kernel.read(image=_by_plane(image))
    kernel.write(grid=_by_plane(grid))
    kernel.hooks["keep_place"] = "store_place" if places else "drop_place"
    if places:
        kernel.write(places=_by_plane(places[0]))
    return kernel.launch_each(grid[1].size, cost=math.prod(window))


def pool_backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower POOL_BACKWARD."""
    (grid, divisor, places), (image,) = instruction.inputs, instruction.outputs
    window = instruction.options[3]
    kernel = _kernel("fold", instruction, image, grid, window, target)
    kernel.name = instruction.kind
    kernel.hooks["load_patches"] = "pooled_share"
    kernel.parameters(divisor=number(divisor or 1))
    kernel.read(grid=_by_plane(grid))
    kernel.read_optional(3, places=optional_view(places, (0, 1), (2,), (3,)))
    kernel.write(image=_by_plane(image))
    return kernel.launch_each(image[1].size, cost=math.prod(window))


def resample(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower RESAMPLE."""
    taps, offset, shift, ratios, is_transposed = instruction.options
    (source,), (result,) = instruction.inputs, instruction.outputs
    image, grid = (result, source) if is_transposed else (source, result)
    kernel = Kernel(target, "resample_backward" if is_transposed else "resample", "resample")
    kernel.include("windows")
    _plane_sizes(kernel, image, grid)
    kernel.constants(TAPS=taps)
    kernel.parameters(
        offset=float(offset), shift=float(shift), ratio_y=float(ratios[0]), ratio_x=float(ratios[1])
    )
    if is_transposed:
        kernel.read(grid=_by_plane(source))
        kernel.write(image=_by_plane(result))
    else:
        kernel.read(image=_by_plane(source))
        kernel.write(grid=_by_plane(result))
    cost = taps * taps * max(1, operand(source)[1].size // result[1].size)
    return kernel.launch_each(result[1].size, cost)

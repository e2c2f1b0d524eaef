"""Launches of shaders/convolution.wgsl, which explains cells, taps and phases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from webml.backends.webgpu.builder import (
    THREADS,
    Kernel,
    Launch,
    ceil_divide,
    most_iterations,
    power_of_two,
    scratch,
)
from webml.backends.webgpu.kernels import tiles
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, operand, shape_of, split, view
from webml.core.instructions import Input, Instruction
from webml.core.layout import Shape, contiguous

# The direct kernels serve up to this many filters in a group, or pairs of channels in a group.
_FEW_FILTERS = 4
_FEW_PAIRS = 16
# They unroll a line of the window.
_LONGEST_LINE = 64
_SHORTEST_LOOP = 16
_LONGEST_LOOP = 1024


class _Patches(NamedTuple):
    """How the cells see a source of (N, C, H, W). Each pair is (down, across)."""

    source: Input
    groups: int
    window: Shape
    cells: Shape
    stride: Shape
    dilation: Shape
    # From a cell to the pixel under its first tap.
    shift: Shape
    phases: Shape = (1, 1)
    is_transposed: bool = False

    @property
    def taps(self) -> Shape:
        return tuple(map(ceil_divide, self.window, self.phases))

    @property
    def batches(self) -> int:
        return self.groups * math.prod(self.phases)

    @property
    def group_channels(self) -> int:
        return shape_of(self.source)[1] // self.groups

    @property
    def filter_size(self) -> int:
        return self.group_channels * math.prod(self.taps)

    @property
    def is_pointwise(self) -> bool:
        is_plain = self.window == self.stride == self.phases == (1, 1) and self.shift == (0, 0)
        return is_plain and self.cells == shape_of(self.source)[2:]

    def planar(self, sizes: Shape) -> Shape:
        """Without a window a plane is seen as one row, which needs less padding."""
        return (1, math.prod(sizes)) if self.is_pointwise else sizes

    def planes(self, value: Input) -> View:
        return view(value, (0,), (1,), (), (2, 3)) if self.is_pointwise else view(value)

    @property
    def padded_cells(self) -> int:
        """The number of cells in all samples, with those that pad a row."""
        down, across = self.planar(self.cells)
        return shape_of(self.source)[0] * down * ceil_divide(across, 4) * 4

    def describe(self, kernel: Kernel) -> None:
        """Declare the window's geometry."""
        kernel.include("convolution")
        kernel.constants(
            TAPS_DOWN=self.taps[0],
            TAPS_ACROSS=self.taps[1],
            PHASES_DOWN=self.phases[0],
            PHASES_ACROSS=self.phases[1],
            PHASES_ARE_EQUAL=not any(map(int.__mod__, self.window, self.phases)),
        )
        kernel.parameters(
            group_channels=self.group_channels,
            window_height=self.window[0],
            window_width=self.window[1],
            shift_y=self.shift[0],
            shift_x=self.shift[1],
        )

    def bind(self, kernel: Kernel) -> None:
        """Declare all that `patch_quad` needs."""
        self.describe(kernel)
        down, across = self.planar(self.cells)
        kernel.hooks["patch_quad"] = "pointwise_quad" if self.is_pointwise else "gathered_quad"
        kernel.read(self.is_pointwise, source=self.planes(self.source))
        kernel.constants(
            STRIDE_X=self.stride[1],
            IS_DILATED=self.dilation != (1, 1),
            IS_TRANSPOSED=self.is_transposed,
            ROWS_ARE_WHOLE_QUADS=across % 4 == 0,
        )
        kernel.parameters(
            cells_down=down,
            cells_across=across,
            padded_across=ceil_divide(across, 4) * 4,
            source_height=shape_of(self.source)[2],
            source_width=shape_of(self.source)[3],
            stride_y=self.stride[0],
            dilation_y=self.dilation[0],
            dilation_x=self.dilation[1],
        )


def _forward_patches(instruction: Instruction, weight: Input, grid: Input) -> _Patches:
    stride, padding, dilation, groups = instruction.options
    window, cells = shape_of(weight)[2:], shape_of(grid)[2:]
    shift = (-padding[0], -padding[1])
    return _Patches(instruction.inputs[0], groups, window, cells, stride, dilation, shift)


def _apply_filters(
    name: str, filters: View, patches: _Patches, result: Input, chain: Chain, target: Target
) -> list[Launch]:
    """Multiply filters, seen as (batch, row, tap), with patches."""
    samples, channels, *plane = shape_of(result)
    height, width = patches.planar(tuple(plane))
    rows = channels // patches.groups
    stores_quads = width % 4 == 0 and patches.phases[1] == 1

    def bind(kernel: Kernel) -> None:
        patches.bind(kernel)
        kernel.parameters(
            samples=samples, result_channels=channels, result_height=height, result_width=width
        )

    # Only the tiled product can split a filter that is too long for one thread.
    is_short = patches.filter_size * (5 + rows) <= most_iterations(target)
    if rows <= _FEW_FILTERS and patches.taps[1] <= _LONGEST_LINE and is_short:
        kernel = Kernel(target, "convolve_directly")
        kernel.name = "+".join([f"direct {name}", *chain.names])
        bind(kernel)
        kernel.read(left=filters)
        kernel.constants(ROWS=rows)
        kernel.parameters(rows=rows, batches=patches.batches)
        chain.attach(kernel, stores_quads)
        quads = patches.batches * patches.padded_cells // 4
        return kernel.launch_each(quads, cost=4 * rows + patches.filter_size)

    def bind_tiles(kernel: Kernel) -> None:
        bind(kernel)
        kernel.read(True, left=filters)
        kernel.compute(right="patches")
        kernel.hooks["finish_quad"] = "finish_tile_cells"

    product = tiles.Product(
        name=name,
        batches=patches.batches,
        rows=rows,
        columns=patches.padded_cells,
        depth=patches.filter_size,
        size=operand(result)[1].size,
        dtypes=(filters.dtype, operand(patches.source)[1].dtype),
        along_depth=(True, False),
        stores_quads=stores_quads,
        bind=bind_tiles,
    )
    return tiles.launch(product, chain, target)


def forward(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Lower CONVOLUTION."""
    weight, grid = group[0].inputs[1], group[0].outputs[0]
    patches = _forward_patches(group[0], weight, grid)
    filters = view(split(weight, 0, patches.groups), (0,), (1,), (2, 3, 4))
    return _apply_filters("convolution", filters, patches, grid, chain, target)


def transposed(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Lower TRANSPOSED_CONVOLUTION."""
    stride, padding, dilation, groups = group[0].options
    (grid, weight, _), (image,) = group[0].inputs, group[0].outputs
    window = shape_of(weight)[2:]
    # The stride of a single window is free, and this one leaves no tap that sees nothing.
    phases = tuple(
        window[axis] if shape_of(grid)[2 + axis] == dilation[axis] == 1 else stride[axis]
        for axis in (0, 1)
    )
    cells = tuple(map(ceil_divide, shape_of(image)[2:], phases))
    patches = _Patches(grid, groups, window, cells, (1, 1), dilation, padding, phases, True)

    rows, depth = shape_of(weight)[1], patches.filter_size
    room = contiguous(operand(weight)[1].dtype, (patches.batches, rows, ceil_divide(depth, 4) * 4))
    filters = view((scratch(1), room))
    kernel = Kernel(target, "split_into_phases")
    patches.describe(kernel)
    kernel.read(weight=view(weight))
    kernel.write(left=filters)
    # The room after each filter is written too, so that the scratch is as large as its view.
    kernel.parameters(rows=rows, depth=room.shape[2])
    launches = kernel.launch_each(room.size, cost=2)
    name = "transposed_convolution"
    return launches + _apply_filters(name, filters, patches, image, chain, target)


def weight_gradient(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Lower CONVOLUTION_WEIGHT."""
    (image, grid, _), (weight,) = group[0].inputs, group[0].outputs
    patches = _forward_patches(group[0], weight, grid)
    rows = shape_of(weight)[0] // patches.groups

    def bind(kernel: Kernel) -> None:
        patches.bind(kernel)
        kernel.read(True, grid=patches.planes(grid))
        kernel.compute(left="grid_quad", right="unpadded_patches")

    product = tiles.Product(
        name="convolution_weight",
        batches=patches.groups,
        rows=rows,
        columns=patches.filter_size,
        depth=patches.padded_cells,
        size=weight[1].size,
        dtypes=(operand(image)[1].dtype, operand(grid)[1].dtype),
        along_depth=(True, True),
        stores_quads=patches.filter_size % 4 == 0,
        bind=bind,
    )
    if rows * patches.group_channels <= _FEW_PAIRS and patches.taps[1] <= _LONGEST_LINE:
        return _correlate_directly(product, patches.taps[1], chain, target)
    return tiles.launch(product, chain, target)


def _correlate_directly(
    product: tiles.Product, line_length: int, chain: Chain, target: Target
) -> list[Launch]:
    lines, quads = product.size // line_length, product.depth // 4
    most_lanes = 4 if target.tuning.has_slow_barriers else THREADS
    lanes = min(power_of_two(ceil_divide(quads, _SHORTEST_LOOP)), most_lanes)
    loop = ceil_divide(quads, lanes)
    wanted = min(4 * target.tuning.busy_threads // (lines * lanes), loop // _SHORTEST_LOOP)
    parts = max(wanted, ceil_divide(loop * line_length, 4 * _LONGEST_LOOP))

    def launch(chain: Chain) -> list[Launch]:
        kernel = Kernel(target, "correlate_directly", "rows")
        kernel.name = "+".join([f"direct {product.name}", *chain.names])
        product.bind(kernel)
        kernel.parameters(
            rows=product.rows,
            lines=lines,
            lanes=lanes,
            count=lines * parts,
            depth=product.depth,
            part_depth=ceil_divide(quads, parts) * 4,
        )
        chain.attach(kernel, quads=False)
        groups = ceil_divide(lines * parts * lanes, THREADS)
        return kernel.launch_over(groups, 2 * lines * product.depth)

    return tiles.in_parts(launch, parts, product.size, chain, target)

"""Launches that read a packed matrix in place, through shaders/packed.wgsl."""

from __future__ import annotations

from collections.abc import Sequence

from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide
from webml.backends.webgpu.kernels import matmul, tiles
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import shape_of, view
from webml.core.instructions import Input, Instruction


def _bind_matrix(kernel: Kernel, codes: Input, scales: Input) -> None:
    kernel.include("packed")
    kernel.constants(CODE_BITS=shape_of(codes)[1] // shape_of(scales)[1])
    kernel.read(codes=view(codes), scales=view(scales))


def product(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Run a PACKED_MATMUL, and the maps fused into it."""
    instruction = group[0]
    is_transposed = instruction.options[0]
    a, codes, _, scales = instruction.inputs[:4]
    result = instruction.outputs[0][1]
    rows, columns = result.shape
    left = view(a, (), (0,), (1,))

    def bind_right(kernel: Kernel) -> None:
        kernel.compute(right="packed_quad")
        _bind_matrix(kernel, codes, scales)

    def bind(kernel: Kernel) -> None:
        kernel.read(True, left=matmul.in_memory_order(left))
        bind_right(kernel)

    described = tiles.Product(
        name="packed_matmul",
        batches=1,
        rows=rows,
        columns=columns,
        depth=shape_of(a)[1],
        size=result.size,
        # The weights have no dtype, so they go to tensor cores whenever the result asks for that.
        dtypes=(left.dtype, result.dtype),
        along_depth=(matmul.runs_along_depth(left), is_transposed),
        stores_quads=columns % 4 == 0,
        bind=bind,
    )
    if is_transposed and matmul.is_thin(described):
        return matmul.matvec(instruction, described._replace(bind=bind_right), left, chain, target)
    return tiles.launch(described, chain, target)


def gather(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower PACKED_GATHER."""
    codes, scales, index = instruction.inputs
    (output,) = instruction.outputs
    rows, columns = shape_of(output)
    row_quads = ceil_divide(columns, 4)
    kernel = Kernel(target, "packed_gather", "indexing")
    _bind_matrix(kernel, codes, scales)
    kernel.parameters(size=shape_of(codes)[0], wraps=False, row_quads=row_quads)
    kernel.read(index=view(index))
    kernel.write_quads(columns % 4 == 0, out=view(output))
    return kernel.launch_each(rows * row_quads, cost=6)

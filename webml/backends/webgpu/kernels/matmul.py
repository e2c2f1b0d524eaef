"""Launches for products of matrices: in tiles, or of shaders/matvec.wgsl where they are thin."""

from __future__ import annotations

import math
from collections.abc import Sequence

from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, power_of_two
from webml.backends.webgpu.kernels import tiles
from webml.backends.webgpu.kernels.expressions import convert
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, number, optional_view, shape_of, view
from webml.core.dtype import float32
from webml.core.instructions import Instruction

# Up to this many rows or columns, a tile would be mostly padding.
_THIN = 4
# Each result of a product that normalizes works out the norm's statistics again.
_MOST_NORMALIZING = 16384
# Its threads hold a whole row in their registers.
_LONGEST_NORM = 4096


def _runs_along_depth(factor: View) -> bool:
    (lines, line_stride), (_, depth_stride) = factor.axes[1][0], factor.axes[2][0]
    return lines == 1 or 0 < depth_stride <= line_stride or line_stride == 0


def _in_memory_order(factor: View) -> View:
    batch, line, depth = factor.axes
    return factor if _runs_along_depth(factor) else factor._replace(axes=(batch, depth, line))


def can_normalize(instruction: Instruction) -> bool:
    """Tell whether a product of matrices could apply a norm to its left factor on the way."""
    (_, result), right = instruction.outputs[0], instruction.inputs[1]
    if len(result.shape) != 2 or result.size > _MOST_NORMALIZING:
        return False
    is_thin = result.shape[0] <= min(_THIN, result.shape[1])
    is_short = shape_of(right)[0] <= _LONGEST_NORM
    return is_thin and is_short and _runs_along_depth(view(right, (), (1,), (0,)))


def launch(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Run a matmul, and the maps fused into it."""
    a, b = group[0].inputs[:2]
    *batch, rows, columns = shape_of(group[0].outputs[0])
    depth = shape_of(a)[-1]
    leading, first, second = range(len(batch)), [len(batch)], [len(batch) + 1]
    # Both factors are viewed as (batch, line, depth).
    left = view(a, leading, first, second, shape=(*batch, rows, depth))
    right = view(b, leading, second, first, shape=(*batch, depth, columns))

    def bind(kernel: Kernel) -> None:
        kernel.read(True, left=_in_memory_order(left), right=_in_memory_order(right))

    product = tiles.Product(
        name="matmul",
        batches=math.prod(batch),
        rows=rows,
        columns=columns,
        depth=depth,
        size=math.prod(batch) * rows * columns,
        dtypes=(left.dtype, right.dtype),
        along_depth=(_runs_along_depth(left), _runs_along_depth(right)),
        stores_quads=columns % 4 == 0,
        bind=bind,
    )
    is_thin = min(rows, columns) <= _THIN and _runs_along_depth(right if rows <= columns else left)
    if is_thin and depth <= 16 * tiles.LONGEST_PART:
        return _matvec(group[0], product, (left, right), chain, target)
    return tiles.launch(product, chain, target)


def _bind_norm(kernel: Kernel, instruction: Instruction) -> None:
    """Declare what `normalized_matvec` needs, for a product into which a norm was folded."""
    (centers, dtype), (weight, bias, eps) = instruction.options, instruction.inputs[3:]
    kernel.constants(CENTERS=centers)
    kernel.parameters(eps=number(eps))
    kernel.read_optional(1, True, weight=optional_view(weight), bias=optional_view(bias))
    lanes = ", ".join(convert(f"x[{lane}]", float32, dtype) for lane in range(4))
    kernel.define("rounded", f"fn rounded(x: vec4f) -> vec4f {{ return vec4f({lanes}); }}")


def _matvec(
    instruction: Instruction,
    product: tiles.Product,
    factors: tuple[View, View],
    chain: Chain,
    target: Target,
) -> list[Launch]:
    lanes = min(power_of_two(ceil_divide(product.depth, 16)), 256)
    if target.tuning.has_slow_barriers and not instruction.options:
        lanes = min(lanes, max(4, power_of_two(product.depth // 4096)))
    kernel = Kernel(
        target, "normalized_matvec" if instruction.options else "matvec", "matvec", "rows"
    )
    if instruction.options:
        _bind_norm(kernel, instruction)
        kernel.constants(TURNS=ceil_divide(product.depth, 4 * lanes))
    product.label(kernel, chain)
    kernel.read(True, left=factors[0], right=factors[1])
    kernel.parameters(
        lanes=lanes,
        count=product.size,
        rows=product.rows,
        columns=product.columns,
        depth=product.depth,
    )
    chain.attach(kernel, quads=False)
    groups = ceil_divide(product.size * lanes, kernel.threads)
    return kernel.launch_over(groups, product.size * product.depth)

"""Launches of shaders/matmul.wgsl for products of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, power_of_two
from webml.backends.webgpu.kernels import tiles
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, shape_of, view
from webml.core.instructions import Instruction

# Up to this many rows or columns, a tile would be mostly padding.
_THIN = 4


def _runs_along_depth(factor: View) -> bool:
    (lines, line_stride), (_, depth_stride) = factor.axes[1][0], factor.axes[2][0]
    return lines == 1 or 0 < depth_stride <= line_stride or line_stride == 0


def _in_memory_order(factor: View) -> View:
    batch, line, depth = factor.axes
    return factor if _runs_along_depth(factor) else factor._replace(axes=(batch, depth, line))


def launch(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Run a matmul, and the maps fused into it."""
    a, b, _ = group[0].inputs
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
        return _matvec(product, left, right, chain, target)
    return tiles.launch(product, chain, target)


def _matvec(
    product: tiles.Product, left: View, right: View, chain: Chain, target: Target
) -> list[Launch]:
    lanes = min(power_of_two(ceil_divide(product.depth, 16)), 256)
    if target.tuning.has_slow_barriers:
        lanes = min(lanes, max(4, power_of_two(product.depth // 4096)))
    kernel = Kernel(target, "matvec", "matmul", "rows")
    product.label(kernel, chain)
    kernel.read(True, left=left, right=right)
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

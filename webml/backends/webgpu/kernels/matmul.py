"""Launches for products of matrices: in tiles, or of shaders/matvec.wgsl where they are thin."""

from __future__ import annotations

import math
from collections.abc import Sequence

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, power_of_two
from webml.backends.webgpu.kernels import tiles
from webml.backends.webgpu.kernels.expressions import convert
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, number, optional_view, shape_of, view
from webml.core.dtype import float32
from webml.core.instructions import MATMUL, PACKED_MATMUL, Instruction

# Up to this many rows or columns, a tile would be mostly padding.
_THIN = 4
# So many results, as in a model's head, fill a GPU even if half as many threads share each.
_PLENTY_OF_RESULTS = 16384
# In a thin product's workgroup. Decoding measures a little quicker with this than with 256.
_FEWEST_THREADS = 128
# Each result of a product that normalizes works out the norm's statistics again.
_MOST_NORMALIZING = 16384
# Its threads hold a whole row in their registers.
_LONGEST_NORM = 4096
# Each result of a product that computes its left factor computes a whole row of it again.
_MOST_RECOMPUTED = 1 << 22
# On a CPU, all but the least of such repeated work costs more than starting a kernel.
_MOST_RECOMPUTED_IN_SOFTWARE = 1 << 16
# A folded norm adds this many options, and no product has as many of its own.
_NORM_OPTIONS = 2


def runs_along_depth(factor: View) -> bool:
    """Tell whether a factor, seen as (batch, line, depth), lies in memory that way."""
    (lines, line_stride), (_, depth_stride) = factor.axes[1][0], factor.axes[2][0]
    return lines == 1 or 0 < depth_stride <= line_stride or line_stride == 0


def in_memory_order(factor: View) -> View:
    """Return a factor as the tiled product reads it."""
    batch, line, depth = factor.axes
    return factor if runs_along_depth(factor) else factor._replace(axes=(batch, depth, line))


def is_thin(product: tiles.Product) -> bool:
    """Tell whether a product has the shape for `matvec`."""
    return min(product.rows, product.columns) <= _THIN and product.depth <= 16 * tiles.LONGEST_PART


def can_normalize(instruction: Instruction, adapter: Adapter) -> bool:
    """Tell whether a product of matrices could apply a norm to its left factor on the way."""
    (_, result), (left, right) = instruction.outputs[0], instruction.inputs[:2]
    if len(result.shape) != 2 or result.size > _MOST_NORMALIZING:
        return False
    if result.shape[0] > min(_THIN, result.shape[1]) or shape_of(left)[-1] > _LONGEST_NORM:
        return False
    if adapter.is_software and result.size * shape_of(left)[-1] > _MOST_RECOMPUTED_IN_SOFTWARE:
        return False
    if instruction.kind == PACKED_MATMUL:
        return bool(instruction.options[0])
    return runs_along_depth(view(right, (), (1,), (0,)))


def can_compute_left(instruction: Instruction, adapter: Adapter) -> bool:
    """Tell whether a product of matrices could run the maps that give its left factor."""
    if instruction.kind not in (MATMUL, PACKED_MATMUL) or len(instruction.options) >= _NORM_OPTIONS:
        return False
    depth = shape_of(instruction.inputs[0])[-1]
    is_small = instruction.outputs[0][1].size * depth <= _MOST_RECOMPUTED
    return is_small and depth % 4 == 0 and can_normalize(instruction, adapter)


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
        kernel.read(True, left=in_memory_order(left), right=in_memory_order(right))

    product = tiles.Product(
        name="matmul",
        batches=math.prod(batch),
        rows=rows,
        columns=columns,
        depth=depth,
        size=math.prod(batch) * rows * columns,
        dtypes=(left.dtype, right.dtype),
        along_depth=(runs_along_depth(left), runs_along_depth(right)),
        stores_quads=columns % 4 == 0,
        bind=bind,
    )
    if is_thin(product) and runs_along_depth(right if rows <= columns else left):
        thin = product._replace(bind=lambda kernel: kernel.read(True, right=right))
        return matvec(group[0], thin, left, chain, target)
    return tiles.launch(product, chain, target)


def _bind_norm(kernel: Kernel, instruction: Instruction) -> None:
    """Declare what `normalized_matvec` needs, for a product into which a norm was folded."""
    (centers, dtype), (weight, bias, eps) = instruction.options[-2:], instruction.inputs[-3:]
    kernel.constants(CENTERS=centers)
    kernel.parameters(eps=number(eps))
    kernel.read_optional(1, True, weight=optional_view(weight), bias=optional_view(bias))
    lanes = ", ".join(convert(f"x[{lane}]", float32, dtype) for lane in range(4))
    kernel.define("rounded", f"fn rounded(x: vec4f) -> vec4f {{ return vec4f({lanes}); }}")


def matvec(
    instruction: Instruction, product: tiles.Product, left: View, chain: Chain, target: Target
) -> list[Launch]:
    """Run a thin product, which binds only its right factor. Both are (batch, line, depth)."""
    normalizes = len(instruction.options) >= _NORM_OPTIONS
    share = 32 if product.size > _PLENTY_OF_RESULTS else 16
    lanes = min(power_of_two(ceil_divide(product.depth, share)), 256)
    if target.tuning.has_slow_barriers and not normalizes:
        lanes = min(lanes, max(4, power_of_two(product.depth // 4096)))
    entry = "normalized_matvec" if normalizes else "matvec"
    kernel = Kernel(target, entry, "matvec", "rows", threads=max(lanes, _FEWEST_THREADS))
    if normalizes:
        _bind_norm(kernel, instruction)
        kernel.constants(TURNS=ceil_divide(product.depth, 4 * lanes))
    product.label(kernel, chain)
    if chain.factor is None:
        kernel.read(True, left=left)
    else:
        chain.factor.attach_as_left(kernel)
    product.bind(kernel)
    kernel.parameters(
        lanes=lanes,
        count=product.size,
        rows=product.rows,
        columns=product.columns,
        depth=product.depth,
    )
    chain.attach(kernel, quads=False)
    shares = product.rows * ceil_divide(product.columns, 2) if normalizes else product.size
    groups = ceil_divide(shares * lanes, kernel.threads)
    return kernel.launch_over(groups, product.size * product.depth)

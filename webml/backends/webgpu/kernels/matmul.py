"""Launches of shaders/matmul.wgsl."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from webml.backends.codecs import CODECS
from webml.backends.webgpu.builder import (
    ELEMENT_COST,
    Kernel,
    Launch,
    ceil_divide,
    most_iterations,
    power_of_two,
    scratch,
)
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.tuning import MatmulTile, TensorCoreTile, Tuning
from webml.backends.webgpu.views import View, shape_of, view
from webml.core.dtype import float32
from webml.core.instructions import MATMUL, Instruction
from webml.core.layout import Layout, contiguous

# Up to this many rows or columns, a tile would be mostly padding.
_THIN = 4
_SHORTEST_PART = 64
# Bounds both a thread's loop and the rounding error of its sum.
_LONGEST_PART = 16384
# At most this many iterations of a thread's loops go into one element of the depth.
_LOOPS_PER_DEPTH = 8
_PART_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 14, 16, 22, 28, 32, 44, 64, 96, 128, 256)
# For the estimate: one more dispatch, and what starting and ending a tile costs in steps.
_DISPATCH_SECONDS = 8e-6
_OVERHEAD_STEPS = 3


class Product(NamedTuple):
    """A batch of products. Both factors are viewed as (batch, line, depth)."""

    left: View
    right: View
    batches: int
    rows: int
    columns: int
    depth: int

    @property
    def size(self) -> int:
        """The number of outputs."""
        return self.batches * self.rows * self.columns

    def tiles(self, tile: MatmulTile) -> int:
        """Return how many tiles cover the outputs."""
        return (
            self.batches
            * ceil_divide(self.rows, tile.rows)
            * ceil_divide(self.columns, tile.columns)
        )


def _product(instruction: Instruction) -> Product:
    left, right, _ = instruction.inputs
    *batch, rows, columns = shape_of(instruction.outputs[0])
    depth = shape_of(left)[-1]
    leading, first, second = range(len(batch)), [len(batch)], [len(batch) + 1]
    return Product(
        view(left, leading, first, second, shape=(*batch, rows, depth)),
        view(right, leading, second, first, shape=(*batch, depth, columns)),
        math.prod(batch),
        rows,
        columns,
        depth,
    )


def _runs_along_depth(factor: View) -> bool:
    (lines, line_stride), (_, depth_stride) = factor.axes[1][0], factor.axes[2][0]
    return lines == 1 or 0 < depth_stride <= line_stride or line_stride == 0


def launch(group: Sequence[Instruction], live: frozenset[int], target: Target) -> list[Launch]:
    """Run a matmul, and the maps fused into it."""
    product = _product(group[0])
    chain = Chain(group, live, target.style)
    wide = product.right if product.rows <= product.columns else product.left
    is_thin = min(product.rows, product.columns) <= _THIN and _runs_along_depth(wide)
    if is_thin and product.depth <= 16 * _LONGEST_PART:
        return _matvec(product, chain, target)

    tile, parts = _choose_tiling(product, target)
    if parts == 1:
        return _tiled(product, tile, 1, chain, target)
    return _split(product, tile, parts, chain, target)


def _estimate(
    product: Product, tile: MatmulTile, speed: float, parts: int, tuning: Tuning
) -> float:
    """Return about how many seconds a tiling takes: as long as the core with the most tiles."""
    groups = ceil_divide(product.tiles(tile) * parts, tuning.cores)
    # With fewer threads than it can keep busy, a core is hardly quicker.
    full = tuning.busy_threads / tuning.cores / tile.threads
    rounds = max(groups, (groups + full) / 2)
    steps = ceil_divide(product.depth, parts * tile.depth) + _OVERHEAD_STEPS
    operations = 2 * tile.rows * tile.columns * tile.depth * steps * rounds * tuning.cores
    if parts == 1:
        return operations / speed / 1e12
    moved = product.size * (2 * parts + 1) * ELEMENT_COST / tuning.peak_speed
    return (operations / speed + moved) / 1e12 + _DISPATCH_SECONDS


def _choose_tiling(product: Product, target: Target) -> tuple[MatmulTile, int]:
    """Return the quickest tile and number of parts of the depth."""
    adapter, tuning = target.adapter, target.tuning
    is_half = any(CODECS[each.dtype].feeds_tensor_cores for each in (product.left, product.right))
    listed = tuning.tensor_core_matmul if is_half and adapter.has_tensor_cores else tuning.matmul
    both_along_depth = _runs_along_depth(product.left) and _runs_along_depth(product.right)
    speeds = {
        tile: transposing_speed if both_along_depth else speed
        for tile, speed, transposing_speed in listed
        if tile.workgroup_bytes <= adapter.workgroup_bytes
    }
    most = max(1, min(product.depth // _SHORTEST_PART, adapter.binding_bytes // (4 * product.size)))
    # A part is rounded up to whole tiles.
    allowed = most_iterations(target) // _LOOPS_PER_DEPTH - max(tile.depth for tile in speeds)
    fewest = min(ceil_divide(product.depth, min(_LONGEST_PART, allowed)), most)
    counts = [parts for parts in _PART_COUNTS if fewest <= parts <= most] or [fewest]
    return min(
        ((tile, parts) for tile in speeds for parts in counts),
        key=lambda choice: _estimate(product, choice[0], speeds[choice[0]], choice[1], tuning),
    )


def _tile_kernel(tile: MatmulTile, target: Target) -> Kernel:
    if not isinstance(tile, TensorCoreTile):
        kernel = Kernel(target, "matmul", "matmul", threads=tile.threads)
        kernel.constants(
            THREAD_ROWS=tile.thread_rows,
            ROW_QUADS=tile.thread_rows // 4,
            COLUMN_QUADS=tile.thread_columns // 4,
            BLOCK_ROUNDS=ceil_divide((tile.rows + tile.columns) * tile.depth // 16, tile.threads),
        )
        return kernel
    kernel = Kernel(target, "matmul_tensor_cores", "matmul", threads=tile.threads)
    kernel.use_tensor_cores()
    kernel.include("matmul_tensor_cores")
    kernel.constants(
        ROW_FRAGMENTS=tile.thread_rows // 16,
        COLUMN_FRAGMENTS=tile.thread_columns // 16,
        COLUMN_PAIRS=tile.thread_columns // 32,
        DEPTH_FRAGMENTS=tile.depth // 16,
        LEFT_ROUNDS=tile.rows * tile.depth // 8 // tile.threads,
        RIGHT_ROUNDS=tile.columns * tile.depth // 8 // tile.threads,
    )
    return kernel


def _name(kernel: Kernel, chain: Chain, product: Product) -> None:
    batches = f"{product.batches}x" if product.batches > 1 else ""
    sizes = f"{batches}{product.rows}x{product.columns}x{product.depth}"
    kernel.name = "+".join([f"{kernel.name} {sizes}", *chain.names])


def _tiled(
    product: Product, tile: MatmulTile, parts: int, chain: Chain, target: Target
) -> list[Launch]:
    kernel = _tile_kernel(tile, target)
    _name(kernel, chain, product)
    for name, factor in (("left", product.left), ("right", product.right)):
        along_depth = _runs_along_depth(factor)
        batch, line, depth = factor.axes
        axes = (batch, line, depth) if along_depth else (batch, depth, line)
        kernel.read(True, **{name: factor._replace(axes=axes)})
        kernel.constants(**{f"{name.upper()}_ALONG_DEPTH": along_depth})
    kernel.constants(
        TILE_ROWS=tile.rows,
        TILE_COLUMNS=tile.columns,
        TILE_DEPTH=tile.depth,
        IS_RAGGED=product.depth % tile.depth != 0,
    )
    part_depth = ceil_divide(product.depth, parts * tile.depth) * tile.depth
    kernel.check_iterations(part_depth * _LOOPS_PER_DEPTH)
    kernel.parameters(
        batches=product.batches,
        rows=product.rows,
        columns=product.columns,
        depth=product.depth,
        part_depth=part_depth,
        row_tiles=ceil_divide(product.rows, tile.rows),
        column_tiles=ceil_divide(product.columns, tile.columns),
    )
    chain.attach(kernel, quads=product.columns % 4 == 0)
    cost = 2 * product.size * product.depth // (3 if isinstance(tile, TensorCoreTile) else 1)
    return kernel.launch(parts * product.tiles(tile), cost)


def _split(
    product: Product, tile: MatmulTile, parts: int, chain: Chain, target: Target
) -> list[Launch]:
    """Multiply parts of the depth side by side, then add them up in a fixed order."""
    partial: tuple[int, Layout] = (scratch(0), contiguous(float32, (parts, product.size)))
    store = Chain(
        [Instruction(MATMUL, (), (None, None, None), (partial,))],
        frozenset(partial[:1]),
        target.style,
    )
    kernel = Kernel(target, "matmul_parts", "matmul")
    kernel.name = "+".join([kernel.name, *chain.names])
    kernel.read(True, parts=view(partial))
    kernel.parameters(parts=parts, rows=1, columns=product.size)
    chain.attach(kernel, quads=product.size % 4 == 0)
    added = kernel.launch_each(ceil_divide(product.size, 4), cost=4 * parts)
    return _tiled(product, tile, parts, store, target) + added


def _matvec(product: Product, chain: Chain, target: Target) -> list[Launch]:
    lanes = min(power_of_two(ceil_divide(product.depth, 16)), 256)
    if target.tuning.has_slow_barriers:
        lanes = min(lanes, max(4, power_of_two(product.depth // 4096)))
    kernel = Kernel(target, "matvec", "matmul", "rows")
    _name(kernel, chain, product)
    kernel.read(True, left=product.left, right=product.right)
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

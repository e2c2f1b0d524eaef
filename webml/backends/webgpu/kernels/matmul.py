"""Launches of shaders/matmul.wgsl."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, power_of_two, scratch
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.tuning import MatmulTile, tuning_for
from webml.backends.webgpu.views import View, shape_of, view
from webml.core.dtype import float32
from webml.core.instructions import MATMUL, Instruction
from webml.core.layout import Layout, contiguous

# Up to this many rows or columns, a tile would be mostly padding.
_THIN = 4
_SHORTEST_PART = 128
# Bounds both a thread's loop and the rounding error of its sum.
_LONGEST_PART = 16384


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


def launch(group: Sequence[Instruction], live: frozenset[int], adapter: Adapter) -> list[Launch]:
    """Run a matmul, and the maps fused into it."""
    product = _product(group[0])
    chain = Chain(group, live)
    wide = product.right if product.rows <= product.columns else product.left
    is_thin = min(product.rows, product.columns) <= _THIN and _runs_along_depth(wide)
    if is_thin and product.depth <= 16 * _LONGEST_PART:
        return _matvec(product, chain, adapter)

    tile, parts = _choose_tiling(product, adapter)
    if parts == 1:
        return _tiled(product, tile, 1, chain, adapter)
    return _split(product, tile, parts, chain, adapter)


def _choose_tiling(product: Product, adapter: Adapter) -> tuple[MatmulTile, int]:
    """Return a tile and the number of parts of the depth that keep the GPU busy."""
    tuning = tuning_for(adapter)
    most_parts = max(1, product.depth // _SHORTEST_PART)
    tile = tuning.large_matmul
    threads = product.tiles(tile) * tile.threads
    if threads * most_parts < tuning.busy_threads // 2:
        tile = tuning.small_matmul
        threads = product.tiles(tile) * tile.threads
        # So little work is bound by the dispatch, and adding up parts would take another.
        most_parts = max(1, product.depth // (4 * _SHORTEST_PART))
    parts = min(round(tuning.busy_threads / threads), most_parts)
    parts = max(parts, ceil_divide(product.depth, _LONGEST_PART), 1)
    return tile, max(1, min(parts, adapter.binding_bytes // (4 * product.size)))


def _name(kernel: Kernel, chain: Chain, product: Product) -> None:
    batches = f"{product.batches}x" if product.batches > 1 else ""
    sizes = f"{batches}{product.rows}x{product.columns}x{product.depth}"
    kernel.name = "+".join([f"{kernel.name} {sizes}", *chain.names])


def _tiled(
    product: Product, tile: MatmulTile, parts: int, chain: Chain, adapter: Adapter
) -> list[Launch]:
    kernel = Kernel(adapter, "matmul", "matmul", threads=tile.threads)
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
        THREAD_ROWS=tile.thread_rows,
        ROW_QUADS=tile.thread_rows // 4,
        COLUMN_QUADS=tile.thread_columns // 4,
        BLOCK_ROUNDS=ceil_divide((tile.rows + tile.columns) * tile.depth // 16, tile.threads),
        IS_RAGGED=product.depth % tile.depth != 0,
    )
    part_depth = ceil_divide(product.depth, parts * tile.depth) * tile.depth
    kernel.check_iterations(part_depth * 8)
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
    return kernel.launch(parts * product.tiles(tile), 2 * product.size * product.depth)


def _split(
    product: Product, tile: MatmulTile, parts: int, chain: Chain, adapter: Adapter
) -> list[Launch]:
    """Multiply parts of the depth side by side, then add them up in a fixed order."""
    partial: tuple[int, Layout] = (scratch(0), contiguous(float32, (parts, product.size)))
    store = Chain([Instruction(MATMUL, (), (None, None, None), (partial,))], frozenset(partial[:1]))
    kernel = Kernel(adapter, "matmul_parts", "matmul")
    kernel.name = "+".join([kernel.name, *chain.names])
    kernel.read(True, parts=view(partial))
    kernel.parameters(parts=parts, columns=product.size)
    chain.attach(kernel, quads=product.size % 4 == 0)
    added = kernel.launch_each(ceil_divide(product.size, 4), cost=4 * parts)
    return _tiled(product, tile, parts, store, adapter) + added


def _matvec(product: Product, chain: Chain, adapter: Adapter) -> list[Launch]:
    lanes = min(power_of_two(ceil_divide(product.depth, 16)), 256)
    if adapter.is_software:
        lanes = min(lanes, max(4, power_of_two(product.depth // 4096)))
    kernel = Kernel(adapter, "matvec", "matmul", "rows")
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

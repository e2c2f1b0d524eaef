"""Launches of the tiled product in shaders/matmul.wgsl, for matrices and for convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from webml.backends.codecs import CODECS
from webml.backends.webgpu.builder import (
    ELEMENT_COST,
    Kernel,
    Launch,
    ceil_divide,
    most_iterations,
    scratch,
)
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.tuning import MatmulTile, ProductShape, TensorCoreTile, TimedTile, Tuning
from webml.backends.webgpu.views import view
from webml.core.dtype import DType, float32
from webml.core.instructions import MATMUL, Instruction, Operand
from webml.core.layout import contiguous

_SHORTEST_PART = 64
# Bounds both a thread's loop and the rounding error of its sum.
LONGEST_PART = 16384
# At most this many iterations of a thread's loops go into one element of the depth.
_LOOPS_PER_DEPTH = 8
_PART_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 14, 16, 22, 28, 32, 44, 64, 96, 128, 256)
# For the estimate: one more dispatch, and what starting and ending a tile costs in steps.
_DISPATCH_SECONDS = 8e-6
_OVERHEAD_STEPS = 3
# Python takes longer than this over an op, so an eager step would not gain from saving it.
_UNNOTICED_SECONDS = 15e-6
_NEARLY = 0.9


class Product(NamedTuple):
    """A batch of products. Each pair tells of the left factor and of the right."""

    name: str
    batches: int
    rows: int
    columns: int
    depth: int
    # The number of results.
    size: int
    dtypes: tuple[DType, DType]
    # Whether a factor is read as (batch, line, depth), and not as (batch, depth, line).
    along_depth: tuple[bool, bool]
    stores_quads: bool
    # Gives a kernel `load4_left` and `load4_right`.
    bind: Callable[[Kernel], None]
    # Whether the left factor counts as zero above its diagonal. Tensor cores do not take that.
    is_triangular: bool = False

    def tiles(self, tile: MatmulTile) -> int:
        """Return how many tiles cover the outputs."""
        return (
            self.batches
            * ceil_divide(self.rows, tile.rows)
            * ceil_divide(self.columns, tile.columns)
        )

    def label(self, kernel: Kernel, chain: Chain) -> None:
        """Name a kernel of this product for the profiler."""
        batches = f"{self.batches}x" if self.batches > 1 else ""
        name = kernel.name.replace("matmul", self.name)
        sizes = f"{batches}{self.rows}x{self.columns}x{self.depth}"
        kernel.name = "+".join([f"{name} {sizes}", *chain.names])


def launch(product: Product, chain: Chain, target: Target) -> list[Launch]:
    """Run a product in tiles, and the maps fused into it."""
    tile, parts = _choose_tiling(product, target)

    def tiled(chain: Chain) -> list[Launch]:
        return _tiled(product, tile, parts, chain, target)

    return in_parts(tiled, parts, product.size, chain, target)


def _quickest(
    product: Product, speeds: Mapping[MatmulTile, float], counts: Sequence[int], tuning: Tuning
) -> tuple[MatmulTile, int, float]:
    """Return the tile and the number of parts that take the least time by an estimate, and that.

    A tiling takes as long as the core with the most tiles.
    """
    cores, depth = tuning.cores, product.depth
    move_seconds = product.size * ELEMENT_COST / tuning.peak_speed / 1e12
    least, best = math.inf, (next(iter(speeds)), counts[0])
    for tile, speed in speeds.items():
        tiles = product.tiles(tile)
        # With fewer threads than it can keep busy, a core is hardly quicker.
        full = tuning.busy_threads / cores / tile.threads
        step_seconds = 2 * tile.rows * tile.columns * tile.depth * cores / speed / 1e12
        ideal = step_seconds * tiles / cores * depth / tile.depth
        for parts in counts:
            adding = move_seconds * (2 * parts + 1) + _DISPATCH_SECONDS if parts > 1 else 0
            if ideal + adding >= least:
                break
            groups = ceil_divide(tiles * parts, cores)
            steps = ceil_divide(depth, parts * tile.depth) + _OVERHEAD_STEPS
            seconds = step_seconds * steps * max(groups, (groups + full) / 2) + adding
            if seconds < least:
                least, best = seconds, (tile, parts)
    return *best, least


@lru_cache(maxsize=16)
def _usual_tile(listed: tuple[TimedTile, ...]) -> MatmulTile:
    """Return the smallest tile that is nearly the quickest, which suits the most sizes."""
    speeds = {tile: speed + transposing_speed for tile, speed, transposing_speed in listed}
    quick = [tile for tile in speeds if speeds[tile] >= _NEARLY * max(speeds.values())]
    return min(quick, key=lambda tile: (tile.rows * tile.columns, -speeds[tile]))


def _choose_tiling(product: Product, target: Target) -> tuple[MatmulTile, int]:
    """Return the quickest tile and number of parts of the depth."""
    adapter, tuning = target.adapter, target.tuning
    is_half = any(CODECS[dtype].feeds_tensor_cores for dtype in product.dtypes)
    listed = tuning.tensor_core_matmul if is_half and adapter.has_tensor_cores else tuning.matmul
    speeds = {
        tile: transposing_speed if all(product.along_depth) else speed
        for tile, speed, transposing_speed in listed
        if tile.workgroup_bytes <= adapter.workgroup_bytes
    }
    if product.is_triangular:  # Its tiles differ in length, so small ones spread best.
        smallest = min(speeds, key=lambda tile: tile.rows * tile.columns)
        speeds = {smallest: speeds[smallest]}
    if tuning.products and product.name == "matmul" and product.batches == 1:
        shape = ProductShape(product.rows, product.columns, product.depth, product.along_depth)
        if (measured := dict(tuning.products).get(shape)) in speeds:
            speeds = {measured: speeds[measured]}
    most = max(1, min(product.depth // _SHORTEST_PART, adapter.binding_bytes // (4 * product.size)))
    # A part is rounded up to whole tiles.
    allowed = most_iterations(target) // _LOOPS_PER_DEPTH - max(tile.depth for tile in speeds)
    fewest = min(ceil_divide(product.depth, min(LONGEST_PART, allowed)), most)
    counts = [parts for parts in _PART_COUNTS if fewest <= parts <= most] or [fewest]
    tile, parts, seconds = _quickest(product, speeds, counts, tuning)
    usual = _usual_tile(listed)
    # Each further tile is a kernel to compile, at which a new shape would stall. With equal parts
    # and steps, every sum has the same order, so a replay still gives the very same numbers.
    if tile != usual and usual in speeds and usual.depth == tile.depth and not target.is_replayed:
        *_, usual_seconds = _quickest(product, {usual: speeds[usual]}, [parts], tuning)
        tile = usual if usual_seconds < seconds + _UNNOTICED_SECONDS else tile
    return tile, parts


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


def _tiled(
    product: Product, tile: MatmulTile, parts: int, chain: Chain, target: Target
) -> list[Launch]:
    kernel = _tile_kernel(tile, target)
    product.label(kernel, chain)
    product.bind(kernel)
    kernel.constants(
        LEFT_ALONG_DEPTH=product.along_depth[0],
        RIGHT_ALONG_DEPTH=product.along_depth[1],
        TILE_ROWS=tile.rows,
        TILE_COLUMNS=tile.columns,
        TILE_DEPTH=tile.depth,
        IS_RAGGED=product.depth % tile.depth != 0,
        IS_TRIANGULAR=product.is_triangular,
    )
    part_depth = ceil_divide(product.depth, parts * tile.depth) * tile.depth
    kernel.check_iterations(part_depth * _LOOPS_PER_DEPTH)
    kernel.parameters(
        batches=product.batches,
        matrices=product.batches * parts,
        rows=product.rows,
        columns=product.columns,
        depth=product.depth,
        part_depth=part_depth,
        row_tiles=ceil_divide(product.rows, tile.rows),
        column_tiles=ceil_divide(product.columns, tile.columns),
    )
    chain.attach(kernel, product.stores_quads)
    cost = 2 * product.size * product.depth // (3 if isinstance(tile, TensorCoreTile) else 1)
    return kernel.launch(parts * product.tiles(tile), cost)


def storing(result: Operand, target: Target) -> Chain:
    """Return the chain of a product that is only stored."""
    product = Instruction(MATMUL, (), (None, None, None), (result,))
    return Chain([product], frozenset(result[:1]), target.style)


def in_parts(
    launch: Callable[[Chain], list[Launch]], parts: int, size: int, chain: Chain, target: Target
) -> list[Launch]:
    """Launch parts of a sum side by side, then add their `size` results in a fixed order."""
    if parts == 1:
        return launch(chain)
    partial = (scratch(0), contiguous(float32, (parts, size)))
    kernel = Kernel(target, "matmul_parts", "matmul")
    kernel.name = "+".join([kernel.name, *chain.names])
    kernel.read(True, parts=view(partial))
    kernel.parameters(parts=parts, rows=1, columns=size)
    chain.attach(kernel, quads=size % 4 == 0)
    return launch(storing(partial, target)) + kernel.launch_each(
        ceil_divide(size, 4), cost=4 * parts
    )

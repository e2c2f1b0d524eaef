"""Finds a GPU's tuning: its tiles, its cores, its submit size, and whether subgroups pay.

Those serve any shape, through the estimate in kernels/tiles.py. Last, the estimate's choice is put
to the test on the products that cost the program most.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.autotune.bench import Bench, Job
from webml.backends.webgpu.autotune.choices import RANGES
from webml.backends.webgpu.planning import Work
from webml.backends.webgpu.tuning import (
    ATTENTION_TILES,
    MATMUL_TILES,
    MatmulTile,
    ProductShape,
    TimedTile,
    Tuning,
    tuning_for,
)
from webml.backends.webgpu.views import operand
from webml.core.dtype import float32
from webml.core.instructions import ATTENTION, ATTENTION_BACKWARD, MATMUL, SOFTMAX, Instruction
from webml.core.layout import Layout, contiguous

# The probe is a product that grows until it takes this long, so that it fills a large GPU and
# stays far from a small one's watchdog.
_PROBE_SECONDS = 0.004
_PROBE_SIDES = (64, 128, 256, 512, 1024, 2048, 4096)
_LONGEST_DEPTH = 1024
_SUBMIT_SECONDS = 0.025
# After this much of the GPU's time, what is not yet measured stays as it is built in.
_BUDGET_SECONDS = 3
# A core that gets a second workgroup takes at least this much longer.
_CROWDED = 1.25
# What a candidate must gain to replace a default. Smaller products are timed less exactly.
_ATTENTION_GAIN = 1.02
_PRODUCT_GAIN = 1.05
_MOST_PRODUCTS = 6
_TILES_PER_PRODUCT = 3
_HEAD_SIZE = 64
_MOST_HEADS = 48


async def search(bench: Bench, adapter: Adapter, products: Sequence[ProductShape]) -> Tuning:
    """Return the best tuning that was found. `products` are the program's, the costliest first."""
    # Timed work is short, and a submit in its middle would be timed too.
    base = tuning_for(adapter)._replace(submit_cost=10**15)
    probe = await _probe(bench, base)
    tuning = base._replace(matmul=await _matmul_tiles(bench, base, adapter, probe))
    cores = await _cores(bench, tuning, probe.depth)
    # Threads with more results each wait less for memory, so fewer of them keep a core busy.
    is_wide = max(tuning.matmul, key=lambda timed: timed.speed).tile.thread_rows > 4
    tuning = tuning._replace(cores=cores, busy_threads=cores * (384 if is_wide else 768))
    if adapter.has_subgroups:
        tuning = await _subgroups(bench, tuning, probe)
    tuning = await _attention_tiles(bench, tuning, probe)
    tuning = await _product_tiles(bench, tuning, probe, products)
    least, most = RANGES["submit_cost"]
    submit_cost = round(tuning.peak_speed * 1e12 * _SUBMIT_SECONDS)
    return tuning._replace(submit_cost=min(max(submit_cost, least), most))


def costliest_products(pieces: Iterable[Work]) -> list[ProductShape]:
    """Return the shapes of the products of single float32 matrices, by their total cost."""
    costs: Counter[ProductShape] = Counter()
    for kind, _, inputs, _ in (each for work in pieces for each in work.instructions):
        if kind == MATMUL:
            left, right = (operand(factor)[1] for factor in inputs[:2])
            if all(len(each.shape) == 2 and each.dtype is float32 for each in (left, right)):
                along_depth = (left.strides[1] == 1, right.strides[0] == 1)
                shape = ProductShape(left.shape[0], right.shape[1], left.shape[1], along_depth)
                costs[shape] += shape.operations
    return [shape for shape, _ in costs.most_common()]


async def _probe(bench: Bench, base: Tuning) -> ProductShape:
    for side in _PROBE_SIDES:
        # Not whole tiles, so that the check of each result covers the edges.
        shape = ProductShape(side - 3, side - 4, min(side, _LONGEST_DEPTH), (True, False))
        (seconds,) = await bench.race(_product(shape), [_only(MATMUL_TILES[0], base)])
        if seconds >= _PROBE_SECONDS:
            break
    return shape


async def _matmul_tiles(
    bench: Bench, base: Tuning, adapter: Adapter, probe: ProductShape
) -> tuple[TimedTile, ...]:
    tiles = [tile for tile in MATMUL_TILES if tile.workgroup_bytes <= adapter.workgroup_bytes]
    # A tile for which a GPU lacks registers is very slow, so each is first tried on little work.
    little = probe._replace(
        rows=probe.rows // 2, columns=probe.columns // 2, depth=probe.depth // 2
    )
    screened = await bench.race(_product(little), [_only(tile, base) for tile in tiles])
    tiles = [tile for tile, each in zip(tiles, screened, strict=True) if each <= 3 * screened[0]]
    tunings = [_only(tile, base) for tile in tiles]
    plain = await bench.race(_product(probe), tunings)
    transposing = await bench.race(_product(probe._replace(along_depth=(True, True))), tunings)
    timed = [
        TimedTile(tile, *(float(f"{probe.operations / each / 1e12:.3g}") for each in seconds))
        for tile, *seconds in zip(tiles, plain, transposing, strict=True)
        if math.inf not in seconds
    ]
    return tuple(each for each in timed if not any(_outdoes(other, each) for other in timed))


def _outdoes(one: TimedTile, other: TimedTile) -> bool:
    """Tell whether a tile is no larger than another and quicker, so that the other has no use."""
    is_within = one.tile.rows <= other.tile.rows and one.tile.columns <= other.tile.columns
    is_quicker = one.speed + one.transposing_speed > other.speed + other.transposing_speed
    return is_within and is_quicker and one.speed >= other.speed


async def _cores(bench: Bench, tuning: Tuning, depth: int) -> int:
    """Return how many workgroups run side by side before the time steps up."""
    # The largest tile comes nearest to keeping a core busy by itself, so its step is the steepest.
    timed = max(tuning.matmul, key=lambda each: each.tile.rows * each.tile.columns)
    shape = ProductShape(timed.tile.rows, timed.tile.columns, depth, (True, False))

    async def seconds(groups: int) -> float:
        return (await bench.race(_product(shape, groups), [_only(timed.tile, tuning)]))[0]

    alone = await seconds(1)
    # A full GPU does as much as this many lone workgroups, and no core does less than one.
    bound = timed.speed * 1e12 * alone / shape.operations
    fitting, crowded = 1, min(math.ceil(_CROWDED * bound), RANGES["cores"][1]) + 1
    while crowded - fitting > 1:
        groups = (fitting + crowded) // 2
        # Another program can only lengthen a timing, so a long one is taken again.
        limit = _CROWDED * alone
        if await seconds(groups) < limit or await seconds(groups) < limit:
            fitting = groups
        else:
            crowded = groups
    return fitting


async def _subgroups(bench: Bench, tuning: Tuning, probe: ProductShape) -> Tuning:
    """Time a softmax and a thin product, which between them run all of shaders/subgroups.wgsl."""
    rivals = [tuning._replace(prefers_subgroups=choice) for choice in (False, True)]
    layout = contiguous(float32, (probe.rows, probe.depth))
    softmax = [Instruction(SOFTMAX, (False,), ((0, layout),), ((1, layout),))]
    thin = _product(probe._replace(rows=1, along_depth=(True, True)))
    seconds = zip(*[await bench.race(job, rivals) for job in (softmax, thin)], strict=True)
    # The plain kernels check the results, but it is the built-in choice that stays in a tie.
    order = -1 if tuning.prefers_subgroups else 1
    return _winner(rivals[::order], list(map(math.prod, seconds))[::order], _PRODUCT_GAIN)


async def _attention_tiles(bench: Bench, tuning: Tuning, probe: ProductShape) -> Tuning:
    length = probe.depth - 3
    heads = min(max(probe.operations // (10 * length**2 * _HEAD_SIZE), 1), _MOST_HEADS)
    forward, backward = _attention(heads, length)
    for field, job in (("attention", [forward]), ("attention_backward", [forward, backward])):
        if bench.spent > _BUDGET_SECONDS:
            break
        listed = getattr(tuning, field)
        # The rest of the list serves the heads for which its first tile has no room.
        firsts = dict.fromkeys([listed[0], *ATTENTION_TILES[:3]])
        orders = [tuple(dict.fromkeys([first, *listed])) for first in firsts]
        rivals = [tuning._replace(**{field: order}) for order in orders]  # type: ignore[arg-type]
        tuning = _winner(rivals, await bench.race(job, rivals), _ATTENTION_GAIN)
    return tuning


async def _product_tiles(
    bench: Bench, tuning: Tuning, probe: ProductShape, products: Sequence[ProductShape]
) -> Tuning:
    # A larger product is like the probe, and a smaller one is over too soon to be timed.
    suitable = [
        shape
        for shape in products
        if probe.operations / 8 <= shape.operations <= 2 * probe.operations
        and math.prod(sorted(shape[:3])[1:]) <= _PROBE_SIDES[-1] ** 2
    ]
    quickest = sorted(tuning.matmul, key=lambda timed: -timed.speed)[:_TILES_PER_PRODUCT]
    for shape in suitable[:_MOST_PRODUCTS]:
        if bench.spent > _BUDGET_SECONDS:
            break
        chosen = [(*tuning.products, (shape, timed.tile)) for timed in quickest]
        rivals = [tuning, *(tuning._replace(products=each) for each in chosen)]
        tuning = _winner(rivals, await bench.race(_product(shape), rivals), _PRODUCT_GAIN)
    return tuning


def _winner(rivals: Sequence[Tuning], seconds: Sequence[float], gain: float) -> Tuning:
    """Return the quickest, if it beats the first by more than noise would."""
    return rivals[seconds.index(min(seconds))] if min(seconds) * gain < seconds[0] else rivals[0]


def _only(tile: MatmulTile, tuning: Tuning) -> Tuning:
    """Return a tuning that uses one tile. With one core, it never splits the depth."""
    return tuning._replace(matmul=(TimedTile(tile, 1, 1),), cores=1, busy_threads=1)


def _product(shape: ProductShape, batches: int | None = None) -> Job:
    """Return a product. All of its `batches` share their factors, so memory is no limit."""
    rows, columns, depth, (left_along_depth, right_along_depth) = shape
    left = Layout(float32, (rows, depth), (depth, 1) if left_along_depth else (1, rows), 0)
    right = Layout(float32, (depth, columns), (1, depth) if right_along_depth else (columns, 1), 0)
    result = contiguous(float32, (batches, rows, columns) if batches else (rows, columns))
    return [Instruction(MATMUL, (), ((0, left), (1, right), None), ((2, result),))]


def _attention(heads: int, length: int) -> tuple[Instruction, Instruction]:
    """Return causal attention and its gradients."""
    layout = contiguous(float32, (1, heads, length, _HEAD_SIZE))
    q, k, v, y, dy, dq, dk, dv = ((storage, layout) for storage in range(8))
    log_sum_exp = (8, contiguous(float32, layout.shape[:3]))
    inputs = (q, k, v, None, None, _HEAD_SIZE**-0.5, 0.0)
    return (
        Instruction(ATTENTION, (True,), inputs, (y, log_sum_exp)),
        Instruction(ATTENTION_BACKWARD, (True,), (*inputs, y, log_sum_exp, dy), (dq, dk, dv)),
    )

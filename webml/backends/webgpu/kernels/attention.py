"""Launches of shaders/attention.wgsl and shaders/attention_decode.wgsl."""

from __future__ import annotations

from webml.backends.codecs import CODECS
from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, power_of_two, scratch
from webml.backends.webgpu.kernels.rows import launch_rows
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.tuning import AttentionTile
from webml.backends.webgpu.views import View, number, operand, optional_view, shape_of, split, view
from webml.core.dtype import bool_, float32
from webml.core.instructions import Input, Instruction
from webml.core.layout import contiguous

# Up to this many queries, a tile would be mostly padding.
_FEW_QUERIES = 4
_FILES = ("attention", "attention_backward", "attention_decode")


def _feature_quads(features: int, tile: AttentionTile) -> int:
    return ceil_divide(features, 4 * tile.column_threads) * tile.column_threads


def _workgroup_bytes(tile: AttentionTile, features: int, held_tiles: int, is_half: bool) -> int:
    quads = _feature_quads(features, tile)
    rows = held_tiles * tile.held + tile.streamed
    maxima = 4 * tile.held * tile.column_threads if held_tiles == 1 else 0
    if not is_half:
        return 16 * (rows * (quads + 1) + tile.held * (tile.streamed // 4 + 1)) + maxima
    results = 16 * tile.held * (max(quads, tile.streamed // 4) + 1)
    return 8 * (rows * (quads + 2) + tile.held * (tile.streamed // 4 + 2)) + results + maxima


def _choose_tile(q: Input, held_tiles: int, target: Target) -> tuple[AttentionTile, bool]:
    """Return the first tile that fits, and whether it is one for tensor cores."""
    layout = operand(q)[1]
    tuning = target.tuning
    listed = tuning.attention if held_tiles == 1 else tuning.attention_backward
    # A wide grid of threads would spend half its work on the padding of a narrow head.
    plain = [tile for tile in listed if tile.column_threads <= max(8, (layout.shape[3] - 1) // 2)]
    uses_tensor_cores = CODECS[layout.dtype].feeds_tensor_cores and target.adapter.has_tensor_cores
    half = tuning.tensor_core_attention if uses_tensor_cores else ()
    room = target.adapter.workgroup_bytes
    return next(
        (tile, is_half)
        for is_half, tiles in ((True, half), (False, plain))
        for tile in tiles
        if _workgroup_bytes(tile, layout.shape[3], held_tiles, is_half) <= room
    )


def _by_query_head(value: Input, heads: int) -> View:
    """View keys or values so that each of their heads serves a group of the query's."""
    batches, count, *rest = shape_of(value)
    grouped = (batches, count, heads // count, *rest)
    return view(split(value, 1, count), (0,), (1, 2), (3,), (4,), shape=grouped)


def _kernel(entry: str, instruction: Instruction, target: Target, threads: int) -> Kernel:
    """Declare what all attention kernels share."""
    q, k, v, mask, random_key, scale, dropout = instruction.inputs[:7]
    batches, heads, queries, features = shape_of(q)
    keys = shape_of(k)[2]
    kernel = Kernel(target, entry, *_FILES, threads=threads)
    kernel.read(True, q=view(q), k=_by_query_head(k, heads), v=_by_query_head(v, heads))
    mask_view = optional_view(mask, shape=(batches, heads, queries, keys))
    kernel.read_optional(4, mask=mask_view)
    kernel.read_optional(1, random_key=optional_view(random_key))
    # Only backward has a gradient to load, and declares it over this.
    kernel.define(
        "load4_dy", "fn load4_dy(a: u32, b: u32, c: u32, d: u32) -> vec4f { return vec4f(); }"
    )
    kernel.constants(
        FEATURES=features,
        IS_CAUSAL=bool(instruction.options[0]),
        MASK_IS_BOOL=mask_view is not None and mask_view.dtype is bool_,
    )
    probability = number(dropout)
    kernel.parameters(
        heads=heads,
        all_heads=batches * heads,
        queries=queries,
        keys=keys,
        scale=number(scale),
        dropout=probability,
        kept_scale=1 / (1 - probability) if probability < 1 else 0.0,
    )
    return kernel


def _cost(instruction: Instruction, products: int) -> int:
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    return 2 * products * batches * heads * queries * shape_of(instruction.inputs[1])[2] * features


def _tiled(
    entry: str,
    instruction: Instruction,
    target: Target,
    reads: dict[str, View],
    writes: dict[str, View],
) -> list[Launch]:
    """Launch a workgroup for each tile of the rows of `writes["out"]`."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    held_tiles = 1 if entry == "attention" else 2
    tile, uses_tensor_cores = _choose_tile(instruction.inputs[0], held_tiles, target)
    quads = _feature_quads(features, tile)
    kernel = _kernel(entry, instruction, target, tile.row_threads * tile.column_threads)
    kernel.include("attention_tensor_cores" if uses_tensor_cores else "attention_tiles")
    if uses_tensor_cores:
        kernel.use_tensor_cores()
        kernel.name += " on tensor cores"
        kernel.constants(
            HELD_FRAGMENTS=tile.held // 16,
            STREAMED_FRAGMENTS=tile.streamed // 16,
            FEATURE_FRAGMENTS=quads // 4,
        )
    kernel.constants(
        HELD=tile.held,
        HELD_TILES=held_tiles,
        STREAMED=tile.streamed,
        STREAM_ROUNDS=ceil_divide(tile.streamed * quads, kernel.threads),
        ROW_THREADS=tile.row_threads,
        COLUMN_THREADS=tile.column_threads,
        THREAD_ROWS=tile.held // tile.row_threads,
        SCORE_QUADS=tile.streamed // (4 * tile.column_threads),
        FEATURE_QUADS=quads,
        RESULT_QUADS=quads // tile.column_threads,
    )
    for name, read in reads.items():
        kernel.read(name == "dy", **{name: read})
    kernel.write_quads(features % 4 == 0, **{n: v for n, v in writes.items() if len(v.axes) == 4})
    kernel.write(False, **{n: v for n, v in writes.items() if len(v.axes) == 3})
    kernel.check_iterations(max(queries, shape_of(instruction.inputs[1])[2]) * quads * 2)
    tiles = ceil_divide(writes["out"].axes[2][0][0], tile.held)
    return kernel.launch(batches * heads * tiles, _cost(instruction, 2 * held_tiles))


def forward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower ATTENTION."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    out, log_sum_exp = map(view, instruction.outputs)
    if queries > _FEW_QUERIES or instruction.inputs[4] is not None:
        return _tiled(
            "attention", instruction, target, {}, {"out": out, "log_sum_exp": log_sum_exp}
        )
    kernel = _kernel("attention_decode", instruction, target, 256)
    kernel.constants(FEATURE_QUADS=max(4, power_of_two(ceil_divide(features, 4))))
    kernel.write_quads(features % 4 == 0, out=out)
    kernel.write(log_sum_exp=log_sum_exp)
    return kernel.launch(batches * heads * queries, _cost(instruction, 32))


def backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower ATTENTION_BACKWARD."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    y, log_sum_exp, dy = map(view, instruction.inputs[7:])
    dq, dk, dv = map(view, instruction.outputs)
    statistics = view((scratch(0), contiguous(float32, (batches, heads, queries, 2))))

    kernel = Kernel(target, "attention_statistics", *_FILES, "rows")
    kernel.read(y=y, dy=dy, log_sum_exp=log_sum_exp)
    kernel.write(statistics=statistics)
    kernel.parameters(heads=heads, queries=queries)
    reads = {"dy": dy, "statistics": statistics}
    return [
        *launch_rows(kernel, batches * heads * queries, features),
        *_tiled("attention_query_gradients", instruction, target, reads, {"out": dq}),
        *_tiled("attention_key_gradients", instruction, target, reads, {"out": dk, "dv": dv}),
    ]

"""Launches of shaders/attention.wgsl and shaders/attention_decode.wgsl."""

from __future__ import annotations

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, power_of_two, scratch
from webml.backends.webgpu.kernels.rows import launch_rows
from webml.backends.webgpu.tuning import AttentionTile, tuning_for
from webml.backends.webgpu.views import View, number, optional_view, shape_of, view
from webml.core.dtype import bool_, float32
from webml.core.instructions import Instruction
from webml.core.layout import contiguous

# Up to this many queries, a tile would be mostly padding.
_FEW_QUERIES = 4
_FILES = ("attention", "attention_backward", "attention_decode")


def _feature_quads(features: int, tile: AttentionTile) -> int:
    return ceil_divide(features, 4 * tile.column_threads) * tile.column_threads


def _workgroup_bytes(tile: AttentionTile, features: int, held_tiles: int) -> int:
    rows = (held_tiles * tile.held + tile.streamed) * (_feature_quads(features, tile) + 1)
    weights = tile.held * (tile.streamed // 4 + 1)
    maxima = tile.held * tile.column_threads // 4 if held_tiles == 1 else 0
    return 16 * (rows + weights + maxima)


def _kernel(entry: str, instruction: Instruction, adapter: Adapter, threads: int) -> Kernel:
    """Declare what all attention kernels share."""
    q, k, v, mask, random_key, scale, dropout = instruction.inputs[:7]
    batches, heads, queries, features = shape_of(q)
    keys = shape_of(k)[2]
    kernel = Kernel(adapter, entry, *_FILES, threads=threads)
    kernel.read(True, q=view(q), k=view(k), v=view(v))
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
    adapter: Adapter,
    reads: dict[str, View],
    writes: dict[str, View],
) -> list[Launch]:
    """Launch a workgroup for each tile of the rows of `writes["out"]`."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    tuning = tuning_for(adapter)
    held_tiles = 1 if entry == "attention" else 2
    tile = next(
        tile
        for tile in (tuning.attention if held_tiles == 1 else tuning.attention_backward)
        if _workgroup_bytes(tile, features, held_tiles) <= adapter.workgroup_bytes
    )
    quads = _feature_quads(features, tile)
    kernel = _kernel(entry, instruction, adapter, tile.row_threads * tile.column_threads)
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


def forward(instruction: Instruction, adapter: Adapter) -> list[Launch]:
    """Lower ATTENTION."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    out, log_sum_exp = map(view, instruction.outputs)
    if queries > _FEW_QUERIES or instruction.inputs[4] is not None:
        return _tiled(
            "attention", instruction, adapter, {}, {"out": out, "log_sum_exp": log_sum_exp}
        )
    kernel = _kernel("attention_decode", instruction, adapter, 256)
    kernel.constants(FEATURE_QUADS=max(4, power_of_two(ceil_divide(features, 4))))
    kernel.write_quads(features % 4 == 0, out=out)
    kernel.write(log_sum_exp=log_sum_exp)
    return kernel.launch(batches * heads * queries, _cost(instruction, 32))


def backward(instruction: Instruction, adapter: Adapter) -> list[Launch]:
    """Lower ATTENTION_BACKWARD."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    y, log_sum_exp, dy = map(view, instruction.inputs[7:])
    dq, dk, dv = map(view, instruction.outputs)
    statistics = view((scratch(0), contiguous(float32, (batches, heads, queries, 2))))

    kernel = Kernel(adapter, "attention_statistics", *_FILES, "rows")
    kernel.read(y=y, dy=dy, log_sum_exp=log_sum_exp)
    kernel.write(statistics=statistics)
    kernel.parameters(heads=heads, queries=queries)
    reads = {"dy": dy, "statistics": statistics}
    return [
        *launch_rows(kernel, batches * heads * queries, features),
        *_tiled("attention_query_gradients", instruction, adapter, reads, {"out": dq}),
        *_tiled("attention_key_gradients", instruction, adapter, reads, {"out": dk, "dv": dv}),
    ]

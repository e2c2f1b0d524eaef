"""Launches of shaders/attention.wgsl and shaders/attention_decode.wgsl."""

from __future__ import annotations

from webml.backends.codecs import CODECS
from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, power_of_two, scratch
from webml.backends.webgpu.kernels import tiles
from webml.backends.webgpu.kernels.rows import launch_rows
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.tuning import AttentionTile
from webml.backends.webgpu.views import View, number, operand, optional_view, shape_of, split, view
from webml.core.dtype import bool_, float32
from webml.core.instructions import Input, Instruction
from webml.core.layout import contiguous

# Up to this many queries, a tile would be mostly padding.
_FEW_QUERIES = 4
# With fewer keys, computing the scores again is quicker than a product that waits for them.
_FEWEST_KEPT_KEYS = 192
# They take at most this many times the queries' memory, which so stays linear in the length.
_MOST_KEPT_SHARE = 9
_MOST_KEPT_BYTES = 128 << 20
_KEPT_BAND = 32
# With a mask and dropout, the keys' kernel then binds this many storages.
_KEPT_BINDINGS = 10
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
        for is_half, choices in ((True, half), (False, plain))
        for tile in choices
        if _workgroup_bytes(tile, layout.shape[3], held_tiles, is_half) <= room
    )


def _by_query_head(
    value: Input, heads: int, batch_axes: tuple[tuple[int, ...], ...] = ((0,), (1, 2))
) -> View:
    """View keys or values so that each of their heads serves a group of the query's."""
    batches, count, *rest = shape_of(value)
    grouped = (batches, count, heads // count, *rest)
    return view(split(value, 1, count), *batch_axes, (3,), (4,), shape=grouped)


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
    kernel.hooks["keep"] = "keep_score_gradients" if "score_gradients" in writes else "forget"
    if "score_gradients" in writes:
        _describe_kept(kernel, instruction)
    for name, read in reads.items():
        kernel.read(name == "dy", **{name: read})
    kernel.write_quads(features % 4 == 0, **{n: v for n, v in writes.items() if len(v.axes) == 4})
    kernel.write(False, **{n: v for n, v in writes.items() if len(v.axes) < 4})
    kernel.check_iterations(max(queries, shape_of(instruction.inputs[1])[2]) * quads * 2)
    count = ceil_divide(writes["out"].axes[2][0][0], tile.held)
    return kernel.launch(batches * heads * count, _cost(instruction, 2 * held_tiles))


def forward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower ATTENTION."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    out, log_sum_exp = map(view, instruction.outputs)
    if queries > _FEW_QUERIES or instruction.inputs[4] is not None:
        return _tiled(
            "attention", instruction, target, {}, {"out": out, "log_sum_exp": log_sum_exp}
        )
    kernel = _kernel("attention_decode", instruction, target, 256)
    quads = max(4, power_of_two(ceil_divide(features, 4)))
    kernel.constants(FEATURE_QUADS=quads, KEY_LANES=kernel.threads // quads)
    kernel.write_quads(features % 4 == 0, out=out)
    kernel.write(log_sum_exp=log_sum_exp)
    return kernel.launch(batches * heads * queries, _cost(instruction, 32))


def _kept_row(instruction: Instruction) -> int:
    return ceil_divide(shape_of(instruction.inputs[0])[2], _KEPT_BAND) * _KEPT_BAND


def _room_to_keep(instruction: Instruction, target: Target) -> View | None:
    """Return scratch for each head's gradients of the scores, if that pays and is small.

    Keeping them saves two of backward's seven products.
    """
    dtype, (batches, heads, queries, features), _, _ = operand(instruction.inputs[0])[1]
    keys, row = shape_of(instruction.inputs[1])[2], _kept_row(instruction)
    if dtype is not float32 or keys < _FEWEST_KEPT_KEYS or target.adapter.bindings < _KEPT_BINDINGS:
        return None
    operands = [x for x in instruction.inputs + instruction.outputs if isinstance(x, tuple)]
    if any(target.adapter.windows(view(x).walk.extent) > 1 for x in operands):
        return None  # Each further window takes a binding too.
    is_causal = instruction.options[0]
    shortened = range(row, max(row - keys, 0), -_KEPT_BAND)
    area = _KEPT_BAND * sum(shortened) if is_causal else keys * row
    layout = contiguous(float32, (batches * heads, area))
    is_small = area <= _MOST_KEPT_SHARE * queries * features and 4 * layout.size <= _MOST_KEPT_BYTES
    # The product may use the first scratch, and the statistics have the second.
    return view((scratch(2), layout)) if is_small else None


def _describe_kept(kernel: Kernel, instruction: Instruction) -> None:
    kernel.constants(KEPT_BAND=_KEPT_BAND, IS_CAUSAL=bool(instruction.options[0]))
    kernel.parameters(kept_row=_kept_row(instruction))


def _query_gradients_from(kept: View, instruction: Instruction, target: Target) -> list[Launch]:
    k, dq = instruction.inputs[1], instruction.outputs[0]
    batches, heads, queries, features = shape_of(dq)

    def bind(kernel: Kernel) -> None:
        kernel.include("attention_backward")
        _describe_kept(kernel, instruction)
        kernel.read(True, score_gradients=kept, right=_by_query_head(k, heads, ((0, 1, 2),)))
        kernel.compute(left="kept_quad")

    product = tiles.Product(
        name="attention_query_gradients",
        batches=batches * heads,
        rows=queries,
        columns=features,
        depth=shape_of(k)[2],
        size=dq[1].size,
        dtypes=(float32, float32),
        along_depth=(False, False),
        stores_quads=features % 4 == 0,
        bind=bind,
        is_triangular=bool(instruction.options[0]),
    )
    return tiles.launch(product, tiles.storing(dq, target), target)


def backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower ATTENTION_BACKWARD."""
    batches, heads, queries, features = shape_of(instruction.inputs[0])
    y, log_sum_exp, dy = map(view, instruction.inputs[7:])
    dq, dk, dv = map(view, instruction.outputs)
    statistics = view((scratch(1), contiguous(float32, (batches, heads, queries, 2))))

    kernel = Kernel(target, "attention_statistics", *_FILES, "rows")
    kernel.read(y=y, dy=dy, log_sum_exp=log_sum_exp)
    kernel.write(statistics=statistics)
    kernel.parameters(heads=heads, queries=queries)
    reads, writes = {"dy": dy, "statistics": statistics}, {"out": dk, "dv": dv}
    if kept := _room_to_keep(instruction, target):
        writes["score_gradients"] = kept
        last = _query_gradients_from(kept, instruction, target)
    else:
        last = _tiled("attention_query_gradients", instruction, target, reads, {"out": dq})
    return [
        *launch_rows(kernel, batches * heads * queries, features),
        *_tiled("attention_key_gradients", instruction, target, reads, writes),
        *last,
    ]

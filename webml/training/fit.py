"""Refuses a run that cannot fit, before any work, and finds the setting that is to blame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import webml
from webml._files.archive import Location
from webml._files.folders import SMALL_FILE_BYTES
from webml._files.waiting import in_browser
from webml.models.base import ModelConfig
from webml.models.families import outline
from webml.training.errors import SizeError
from webml.training.memory import FLOAT, estimate, planned_model
from webml.training.presets import PRESETS, VOCABULARY_SIZES
from webml.training.settings import Settings

_TAB_BYTES = 4 * 2**30
# WebGPU does not tell how much memory a GPU has, so only what no GPU has can be refused.
_LARGEST_GPU_BYTES = 512 * 2**30
# A checkpoint's header names each tensor and holds each sample, and its size is limited.
_MOST_LAYERS = 10_000
_MOST_SAMPLE_TOKENS = SMALL_FILE_BYTES // 16
# The ids, the targets and their places in the text, as 64-bit integers.
_BATCH_BYTES_PER_TOKEN = 24
# A captured step keeps Python objects for each block of each micro-batch: at least this much.
_CAPTURED_BLOCK_BYTES = 16 * 2**10
# Attention on the CPU keeps its weights in each block, and needs this many more such tensors.
_SCORES_IN_USE = 2
_SHAPES_TO_THE_SECOND_BLOCK = 64

# A setting is to blame by how much less the run would need with this value in its place.
_MODEST: dict[str, Any] = {
    **{name: getattr(PRESETS["tiny"], name) for name in ("n_layer", "n_embd", "n_head", "context")},
    "batch_size": 1,
    "micro_batch_size": 1,
    "lora_rank": PRESETS["lora"].lora_rank,
    "tokenizer": "char",
}
_SHAPE = ("n_layer", "n_embd", "n_head", "tokenizer")


@dataclass(frozen=True)
class _Limit:
    """How many bytes there are of something, and the words for needing more."""

    size: int
    words: str


async def fitting_estimate(
    settings: Settings, device: Any, files: Location | None = None
) -> dict[str, int]:
    """Return `estimate_memory`, or raise SizeError if the run cannot fit on `device`."""
    is_pretrained = settings.init is not None or files is not None
    settings, config = await planned_model(settings, files)
    await require_fit(settings, config, device, is_pretrained=is_pretrained)
    return estimate(settings, config)


def footprint(settings: Settings, config: ModelConfig, device: Any) -> int:
    """Return the bytes that a run needs in Python and on its GPU together, as a phone counts."""
    needs = _needs(settings, config, webml.device(device).type == "webgpu")
    return needs["host"] + needs.get("device", 0)


async def require_fit(
    settings: Settings, config: ModelConfig, device: Any, *, is_pretrained: bool
) -> None:
    """Raise SizeError if a run of the model `config` is certain not to fit on `device`."""
    if not is_pretrained and config.layers > _MOST_LAYERS:
        reason = f"a checkpoint holds at most {_MOST_LAYERS:,} layers"
        raise SizeError(reason, "n_layer", settings.n_layer)
    if settings.sample_every and settings.sample_tokens > _MOST_SAMPLE_TOKENS:
        reason = f"a checkpoint holds samples of at most {_MOST_SAMPLE_TOKENS:,} tokens"
        raise SizeError(reason, "sample_tokens", settings.sample_tokens)
    on_gpu = webml.device(device).type == "webgpu"
    needs = _needs(settings, config, on_gpu)
    for kind, limit in (await _limits(on_gpu)).items():
        if needs[kind] <= limit.size:
            continue
        reason = limit.words.format(need=_gibibytes(needs[kind]), size=_gibibytes(limit.size))
        lowered = {
            name: _needs(*run, on_gpu)[kind]
            for name, run in _lowered(settings, config, is_pretrained)
        }
        if is_pretrained and _needs(_smallest(settings), config, on_gpu)[kind] > limit.size:
            raise SizeError(reason, "init", settings.init)
        culprit, *others = sorted(lowered, key=lowered.__getitem__) or ["batch_size"]
        cures = [name for name in others if lowered[name] <= limit.size]
        raise SizeError(reason, culprit, getattr(settings, culprit), cures)


async def _limits(on_gpu: bool) -> dict[str, _Limit]:
    needing = "the run needs about {need} of memory"
    if in_browser():
        host = _Limit(_TAB_BYTES, needing + " in Python, and a tab gives Python {size}")
    else:
        import psutil

        size = psutil.virtual_memory().total + psutil.swap_memory().total
        host = _Limit(size, needing + ", and this machine has {size}")
    if not on_gpu:
        return {"host": host}
    await webml.webgpu.init()
    info = webml.webgpu.info()
    gpu = _Limit(_LARGEST_GPU_BYTES, needing + ", which is more than any GPU has")
    tensor_words = "the run needs a tensor of {need}, and this GPU's largest has {size}"
    return {
        "device": host if info["is_software"] and not in_browser() else gpu,
        "tensor": _Limit(info["largest_tensor_bytes"], tensor_words),
        "host": host,
    }


def _needs(settings: Settings, config: ModelConfig, on_gpu: bool) -> dict[str, int]:
    """Return the bytes that a run needs in Python, on the GPU, and for its largest tensor."""
    total = estimate(settings, config)["total"]
    sequences = min(settings.micro_batch_size or settings.batch_size, settings.batch_size)
    batch_tokens = settings.batch_size * settings.context
    host = batch_tokens * _BATCH_BYTES_PER_TOKEN
    item = FLOAT // 2 if settings.precision == "float16" else FLOAT
    if not on_gpu:
        kept = 1 if settings.activation_checkpointing else config.layers
        scores = sequences * config.heads * settings.context**2 * item
        return {"host": host + total + (kept + _SCORES_IN_USE) * scores}

    model = outline(config)
    shapes = islice(model.shapes(), _SHAPES_TO_THE_SECOND_BLOCK)
    matrices = {name: shape for name, shape in shapes if len(shape) == 2}
    widest = max(max(shape) for name, shape in matrices.items() if ".0." in name)
    weights = max(model.head_parameters, *(rows * columns for rows, columns in matrices.values()))
    tensors = (
        weights * (1 if settings.quantize else settings.weight_dtype.itemsize),
        settings.lora_rank * widest * FLOAT,
        sequences * settings.context * max(widest, settings.lora_rank) * item,
        batch_tokens * FLOAT,
    )
    blocks = config.layers * (settings.batch_size // sequences)
    return {"host": host + blocks * _CAPTURED_BLOCK_BYTES, "device": total, "tensor": max(tensors)}


def _lowered(
    settings: Settings, config: ModelConfig, is_pretrained: bool
) -> Iterator[tuple[str, tuple[Settings, ModelConfig]]]:
    """Yield each setting that could be more modest, and the run as it would then be."""
    for name, modest in _MODEST.items():
        value = getattr(settings, name)
        if name == "n_embd":
            modest = -(-modest // settings.n_head) * settings.n_head
        elif name == "n_head" and settings.n_embd % modest:
            modest = 1
        is_modest = value == modest or (isinstance(value, int) and value < modest)
        if is_modest or (is_pretrained and name in _SHAPE):
            continue
        changed = settings.replace(**{name: modest})
        vocabulary = VOCABULARY_SIZES[modest] if name == "tokenizer" else config.vocab_size
        yield name, (changed, config if is_pretrained else changed.model_config(vocabulary))


def _smallest(settings: Settings) -> Settings:
    return settings.replace(batch_size=1, context=1, lora_rank=min(settings.lora_rank, 1))


def _gibibytes(size: int) -> str:
    whole, hundredths = divmod(size * 100 // 2**30, 100)  # A float could overflow.
    return f"{whole:,} GiB" if whole >= 100 else f"{whole}.{hundredths:02} GiB"

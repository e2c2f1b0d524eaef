"""How much GPU memory a run will take, before anything large is fetched."""

from __future__ import annotations

from webml._files.archive import Location
from webml._files.progress import resolve_progress
from webml.models.base import ModelConfig
from webml.models.families import outline, read_config
from webml.models.hub import open_model
from webml.training.presets import VOCABULARY_SIZES
from webml.training.settings import Settings

FLOAT = 4
_LOGIT_CHUNK = 52_000_000


async def estimate_memory(settings: Settings, files: Location | None = None) -> dict[str, int]:
    """Estimate a run's peak memory. Of a pretrained model, only config.json is read.

    `weights`, `gradients`, `optimizer` and `activations` add up to `total`, in bytes. `checkpoint`
    is the bytes that the run will store. `parameters` and `trainable_parameters` are counts.
    """
    return estimate(*await planned_model(settings, files))


async def planned_model(settings: Settings, files: Location | None) -> tuple[Settings, ModelConfig]:
    """Return the settings as a run would adjust them, and the shape of its model."""
    origin = settings.init if files is None else files
    if origin is None:
        return settings, settings.model_config(VOCABULARY_SIZES[settings.tokenizer])
    config = await read_config(await open_model(origin, resolve_progress(None)))
    return settings.fitted_to(config), config


def estimate(settings: Settings, config: ModelConfig) -> dict[str, int]:
    """`estimate_memory`, for a model whose shape is known."""
    model = outline(config, settings.lora_rank, settings.quantize)
    parameters, trainable = model.parameters, model.trainable_parameters

    sequences = min(settings.micro_batch_size or settings.batch_size, settings.batch_size)
    tokens = sequences * settings.context
    config = config.replace(dropout=settings.dropout)
    activations = tokens * config.activation_floats(checkpointing=settings.activation_checkpointing)
    if settings.sample_every:
        activations += min(config.context, max(settings.sample_tokens, 1024)) * config.cache_floats
    # A head that is also the embedding gets its gradient in two parts.
    gradients = trainable + (0 if settings.lora_rank else 2 * model.head_parameters)

    weights = FLOAT * trainable + settings.weight_dtype.itemsize * model.frozen_floats
    weights += model.packed_bytes
    if settings.precision == "float16":
        # Norms stay in float32, and weights that train get a float16 copy for each step.
        activations = activations * 2 // 3 + trainable // 2
    activations += 2 * min(tokens * config.vocab_size, _LOGIT_CHUNK)  # Training's and validation's.

    parts = {
        "weights": weights,
        "gradients": FLOAT * gradients,
        "optimizer": FLOAT * 2 * trainable,
        "activations": FLOAT * activations,
    }
    return parts | {
        "total": sum(parts.values()),
        "checkpoint": weights + 3 * FLOAT * trainable,
        "parameters": parameters,
        "trainable_parameters": trainable,
    }

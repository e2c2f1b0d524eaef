"""How much GPU memory a run will take, before anything large is fetched."""

from __future__ import annotations

import math

from webml._files.archive import Location
from webml._files.progress import resolve_progress
from webml.models.hub import open_model
from webml.models.weights import read_config
from webml.training.run import parameter_shapes
from webml.training.settings import Settings

_VOCABULARIES = {"char": 128, "bpe": 50257}
_FLOAT = 4

# Floats for each token, in units of the model's width.
_SAVED_BY_A_BLOCK = 16
_SAVED_BY_DROPOUT = 1
_IN_USE_BY_BACKWARD = 12
_LOGIT_CHUNK = 52_000_000


async def estimate_memory(settings: Settings, files: Location | None = None) -> dict[str, int]:
    """Estimate a run's peak memory. Of a pretrained model, only config.json is read.

    `weights`, `gradients`, `optimizer` and `activations` add up to `total`, in bytes. `checkpoint`
    is the bytes that the run will store. `parameters` and `trainable_parameters` are counts.
    """
    origin = settings.init if files is None else files
    if origin is None:
        config = settings.model_config(_VOCABULARIES[settings.tokenizer])
    else:
        config = await read_config(await open_model(origin, resolve_progress(None)))
        settings = settings.fitted_to(config)
    sizes = {name: math.prod(shape) for name, shape in parameter_shapes(config, settings.lora_rank)}
    parameters = sum(sizes.values())
    adapters = sum(size for name, size in sizes.items() if ".lora_" in name)
    trainable = adapters or parameters

    sequences = min(settings.micro_batch_size or settings.batch_size, settings.batch_size)
    tokens = sequences * settings.context
    block = _SAVED_BY_A_BLOCK + (_SAVED_BY_DROPOUT if settings.dropout else 0)
    saved = config.n_layer + block if settings.activation_checkpointing else config.n_layer * block
    activations = tokens * config.n_embd * (saved + _IN_USE_BY_BACKWARD)
    if settings.sample_every:
        activations += 2 * config.n_layer * config.n_positions * config.n_embd
    # The embedding is also the head, so its gradient arrives in two parts.
    gradients = trainable + (0 if adapters else 2 * sizes["wte.weight"])

    weights = _FLOAT * trainable + settings.weight_dtype.itemsize * (parameters - trainable)
    if settings.precision == "float16":
        # Norms stay in float32, and weights that train get a float16 copy for each step.
        activations = activations * 2 // 3 + trainable // 2
    activations += 2 * min(tokens * config.vocab_size, _LOGIT_CHUNK)  # Training's and validation's.

    parts = {
        "weights": weights,
        "gradients": _FLOAT * gradients,
        "optimizer": _FLOAT * 2 * trainable,
        "activations": _FLOAT * activations,
    }
    return parts | {
        "total": sum(parts.values()),
        "checkpoint": weights + 3 * _FLOAT * trainable,
        "parameters": parameters,
        "trainable_parameters": trainable,
    }

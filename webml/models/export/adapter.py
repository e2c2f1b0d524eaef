"""Writes a model's LoRA adapters as the library peft stores them."""

from __future__ import annotations

import json

from webml._files.folders import Progress, Writable
from webml.models.base import ModelBase
from webml.models.lora import LoRALinear, stored_adapters
from webml.serialization.tensor_file import write_tensors


async def write_adapter(
    model: ModelBase, files: Writable, base_name: str | None, progress: Progress
) -> None:
    """Write adapter_model.safetensors and adapter_config.json."""
    layers = [layer for layer in model.modules() if isinstance(layer, LoRALinear)]
    kinds = {(layer.lora_b.shape[1], layer.scale) for layer in layers}
    if not kinds:
        raise ValueError(
            "the format peft holds LoRA adapters, and this model has none; "
            "use the format transformers"
        )
    if len(kinds) > 1:
        raise ValueError("the format peft does not cover adapters of several ranks or alphas")
    ((rank, scale),) = kinds
    layout, adapters = model.weight_layout, stored_adapters(model)
    tensors = {
        f"base_model.model.{layout.prefix}{path}.lora_{letter}.weight": matrix
        for path, pair in adapters.items()
        for letter, matrix in zip("AB", pair, strict=True)
    }
    async with files.create("adapter_model.safetensors") as write:
        await write_tensors(write, tensors, {"format": "pt"}, progress)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_name,
        "r": rank,
        "lora_alpha": round(scale * rank, 10),
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": sorted({path.rpartition(".")[2] for path in adapters}),
        "fan_in_fan_out": any(layout.is_transposed(f"{path}.weight") for path in adapters),
        "inference_mode": True,
    }
    await files.write("adapter_config.json", json.dumps(config, indent=2).encode())

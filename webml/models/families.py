"""The table of model families, and what finds a family by its `model_type`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from webml._files.archive import Location
from webml._files.errors import FormatError
from webml._files.folders import Progress, Readable
from webml._files.progress import resolve_progress
from webml._files.waiting import block
from webml.models.base import ModelConfig
from webml.models.gpt2 import GPT2
from webml.models.hub import open_model
from webml.models.language_model import LanguageModel
from webml.models.layers import is_hollow
from webml.models.llama import Llama, Qwen2, Qwen3
from webml.models.lora import add_lora
from webml.models.outline import Outline
from webml.models.quantization import check_quantize, hollow_model, unset_model
from webml.models.weight_files import CONFIG_FILE, load_parameters
from webml.serialization.tensor_file import Entry

FAMILIES: dict[str, type[LanguageModel]] = {
    family.config_class.model_type: family for family in (GPT2, Llama, Qwen2, Qwen3)
}


def load_model(
    name_or_folder: Location,
    device: Any = None,
    *,
    dtype: Any = None,
    quantize: str | None = None,
    dropout: float | None = None,
    revision: str | None = None,
    progress: Progress | bool = True,
) -> LanguageModel:
    """Load a model of any supported family from the hub, a folder or an exported zip.

    The `model_type` in its config.json decides the class, and the options are those of
    `LanguageModel.from_pretrained`. The model is in eval mode.
    """
    loading = load_model_async(
        name_or_folder,
        device,
        dtype=dtype,
        quantize=quantize,
        dropout=dropout,
        revision=revision,
        progress=progress,
    )
    return block(loading, "await load_model_async(...)")


async def load_model_async(
    name_or_folder: Location | Readable,
    device: Any = None,
    *,
    dtype: Any = None,
    quantize: str | None = None,
    dropout: float | None = None,
    revision: str | None = None,
    progress: Progress | bool = True,
) -> LanguageModel:
    """`load_model` for browsers without JSPI. It also takes JavaScript Files."""
    check_quantize(quantize)
    report = resolve_progress(progress)
    files = await open_model(name_or_folder, report, revision)
    family = FAMILIES[(await read_config(files)).model_type]
    return await family.from_pretrained_async(
        files, device, dtype=dtype, quantize=quantize, dropout=dropout, progress=report
    )


async def read_config(files: Readable) -> ModelConfig:
    """Read a pretrained model's config.json, and nothing else."""
    source = await files.require(CONFIG_FILE)
    return config_from_json(source.name, await source.read_json())


def config_from_json(name: str, fields: dict[str, Any]) -> ModelConfig:
    """The inverse of `config.to_json()` for any family. Errors name the file `name`."""
    kind = fields.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        supported = ", ".join(map(repr, FAMILIES))
        raise FormatError(f"{name} describes a model of type {kind!r}; webml supports {supported}")
    return FAMILIES[kind].config_class.from_json(name, fields)


def outline(config: ModelConfig, lora_rank: int = 0, quantize: str | None = None) -> Outline:
    """Return the shapes and counts of a model's parameters, without making the model."""
    return Outline(FAMILIES[config.model_type], config, lora_rank, quantize)


def build_model(
    config: ModelConfig, device: Any = None, *, dtype: Any = None, initialize: bool = True
) -> LanguageModel:
    """Return a new model in training mode, with weights drawn from the global generator."""
    return FAMILIES[config.model_type](config, device=device, dtype=dtype, initialize=initialize)


def check_parameters(
    name: str,
    entries: Mapping[str, Entry],
    config: ModelConfig,
    lora_rank: int = 0,
    quantize: str | None = None,
) -> None:
    """Raise unless the entries of the checkpoint `name` are just the model's `named_parameters`."""
    count = 0
    for key, shape in outline(config, lora_rank, quantize).shapes():
        if key not in entries or entries[key].shape != shape:
            raise FormatError(f"{name} does not fit its run: no {key} of shape {shape}")
        count += 1
    if count != len(entries):
        raise FormatError(f"{name} does not fit its run: it has too many weights")


async def restore_model(
    name: str,
    entries: Mapping[str, Entry],
    config: ModelConfig,
    lora_rank: int = 0,
    *,
    device: Any = None,
    dtype: Any = None,
    quantize: str | None = None,
    hollow: bool = False,
    progress: Progress,
) -> LanguageModel:
    """Return the model whose `named_parameters` the checkpoint `name` holds, in training mode.

    The entries are checked before anything is allocated. A `hollow` model is only for an export,
    which reads its matrices from the entries one by one.
    """
    check_parameters(name, entries, config, lora_rank, quantize)
    build = hollow_model if hollow else unset_model
    model = build(FAMILIES[config.model_type], config, quantize, device=device, dtype=dtype)
    if lora_rank:
        add_lora(model, lora_rank)
    targets = {key: each for key, each in model.named_parameters() if not is_hollow(each)}
    await load_parameters(targets, entries, progress)
    return model

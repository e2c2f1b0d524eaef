"""Reads and writes a model's weights in Hugging Face's layout."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import partial

from webml import Tensor
from webml._files.errors import FormatError
from webml._files.folders import Progress, Readable, Writable
from webml.models.base import ModelBase, ModelConfig
from webml.models.lora import LoRALinear
from webml.models.outline import Outline
from webml.serialization.tensor_file import Computed, Entry, dtype_of, read_header, write_tensors

CONFIG_FILE = "config.json"
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"


async def find_weights(
    files: Readable, kind: type[ModelBase], config: ModelConfig
) -> dict[str, Entry]:
    """Read only the headers, and check that they hold just the weights that `config` describes."""
    layout = kind.weight_layout
    entries = await _entries(files)
    stored = {name.removeprefix(layout.prefix): entry for name, entry in entries.items()}
    misfit = f"the weights of {files.name} do not fit its {CONFIG_FILE}"
    found = {}
    for name, shape in Outline(kind, config).shapes():
        shape = shape[::-1] if layout.is_transposed(name) else shape
        if (entry := stored.pop(name, None)) is None:
            raise FormatError(f"{misfit}: {name} is missing")
        if entry.shape != shape:
            raise FormatError(f"{misfit}: {name} has shape {entry.shape}, not {shape}")
        if not dtype_of(entry.code).is_floating_point:
            raise FormatError(f"{misfit}: {name} has type {entry.code}, not a floating-point one")
        found[name] = entry
    for name in stored:
        if not layout.is_unused(name):
            raise FormatError(f"{misfit}: the model has no place for {name}")
    return found


async def _entries(files: Readable) -> dict[str, Entry]:
    try:
        name, source = await files.first(_WEIGHTS, _INDEX)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"{files.name} has no {_WEIGHTS}; if its weights are a pytorch_model.bin, open it with "
            "transformers and call save_pretrained to convert them"
        ) from None
    if name == _WEIGHTS:
        return (await read_header(source)).entries
    shards = (await source.read_json()).get("weight_map")
    if not isinstance(shards, dict) or not all(map(_is_shard_name, shards.values())):
        raise FormatError(f"{source.name} does not list the shards as files beside it")
    entries: dict[str, Entry] = {}
    for shard in sorted(set(shards.values())):
        header = await read_header(await files.require(shard))
        entries |= {key: entry for key, entry in header.entries.items() if shards.get(key) == shard}
    return entries


def _is_shard_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"\w[\w.-]*\.safetensors", name) is not None


def stored_views(model: ModelBase) -> dict[str, Tensor]:
    """Return views of the model's weights in the shapes that a file has, without adapters."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return {
        name: _as_stored(model, name, weights[name])
        for name, _ in Outline(type(model), model.config).shapes()
    }


def _as_stored(model: ModelBase, name: str, weight: Tensor) -> Tensor:
    return weight.t() if model.weight_layout.is_transposed(name) else weight


async def load_parameters(
    targets: Mapping[str, Tensor], entries: Mapping[str, Entry], progress: Progress
) -> None:
    """Fill each target from the entry of its name, whose shape has been checked."""
    total = sum(entry.size for entry in entries.values())
    done = 0
    for name, target in targets.items():
        await entries[name].read_into(target)
        done += entries[name].size
        progress("Loading weights", done, total)


async def write_model(model: ModelBase, files: Writable, progress: Progress | None = None) -> None:
    """Write model.safetensors and config.json. The model does not change."""
    # Adapters on a float16 base are merged in float32, or small updates would round away.
    dtype = max((weight.dtype for weight in model.parameters()), key=lambda kind: kind.itemsize)
    modules = dict(model.named_modules())
    tensors = {}
    for name, view in stored_views(model).items():
        path, _, member = name.rpartition(".")
        if isinstance(owner := modules[path], LoRALinear) and member == "weight":
            compute = partial(_merged, model, name, owner)
        else:
            compute = partial(view.to, dtype)
        tensors[model.weight_layout.prefix + name] = Computed(tuple(view.shape), dtype, compute)
    async with files.create(_WEIGHTS) as write:
        await write_tensors(write, tensors, {"format": "pt"}, progress)
    await files.write(CONFIG_FILE, json.dumps(model.config.to_json(), indent=2).encode())


def _merged(model: ModelBase, name: str, layer: LoRALinear) -> Tensor:
    return _as_stored(model, name, layer.merged_weight())

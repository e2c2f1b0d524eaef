"""Reads and writes a model's weights in Hugging Face's layout."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import webml
from webml import Tensor
from webml._files.errors import FormatError
from webml._files.folders import Folder, Progress, Readable, Writable
from webml.models.base import ModelBase, ModelConfig
from webml.models.hub import read_entries
from webml.models.layers import is_hollow
from webml.models.lora import LoRALinear
from webml.models.outline import Outline, StoredWeight
from webml.nn._quantized import Quantized, as_floats
from webml.serialization.tensor_file import Computed, Entry, dtype_of, write_tensors

CONFIG_FILE = "config.json"
_GENERATION_FILE = "generation_config.json"
# Between loading and saving, that file travels under this key of the configuration, into runs too.
_GENERATION_KEY = "webml_generation_config"
_WEIGHTS = "model.safetensors"
_INDEX = ".index.json"
# In the order in which transformers prefers them.
_WEIGHT_FILES = (_WEIGHTS, _WEIGHTS + _INDEX, "pytorch_model.bin", "pytorch_model.bin" + _INDEX)


async def with_generation_config(config: ModelConfig, files: Readable) -> ModelConfig:
    """Return `config`, carrying the folder's generation_config.json for `write_model`."""
    if (source := await files.open_optional(_GENERATION_FILE)) is None:
        return config
    generation = {_GENERATION_KEY: await source.read_json()}
    return config.replace(_stored=(config._stored or {}) | generation)


def generation_setting(config: ModelConfig, key: str) -> Any:
    """Return what the model's generation_config.json says, or failing that its config.json."""
    fields = config.to_json()
    return (fields.get(_GENERATION_KEY) or {}).get(key, fields.get(key))


async def find_weights(
    files: Readable, kind: type[ModelBase], config: ModelConfig
) -> tuple[ModelConfig, dict[str, Entry]]:
    """Check that the files hold just the weights that `config` describes, and load none of them.

    The configuration comes back untied if the files have a head that is not the embedding.
    """
    layout = kind.weight_layout
    entries = await _entries(files)
    stored = {name.removeprefix(layout.prefix): entry for name, entry in entries.items()}
    if layout.tied is not None and getattr(config, "tie_word_embeddings", False):
        config = await _settle_head(files.name, stored, config, *layout.tied)
    misfit = f"the weights of {files.name} do not fit its {CONFIG_FILE}"
    found = {}
    for name, shape, _, _ in Outline(kind, config).stored_weights():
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
    return config, found


async def _settle_head(
    name: str, stored: dict[str, Entry], config: ModelConfig, head: str, embedding: str
) -> ModelConfig:
    """Leave a tied pair in `stored` under the embedding's name, whichever of the two was saved."""
    if head not in stored:
        return config
    if await stored.setdefault(embedding, stored[head]).equals(stored[head]):
        del stored[head]
        return config
    warnings.warn(
        f"the {CONFIG_FILE} of {name} ties {head} to {embedding}, but they differ, so both are "
        "loaded; set tie_word_embeddings to false there",
        stacklevel=1,
    )
    return config.replace(tie_word_embeddings=False)


async def _entries(files: Readable) -> dict[str, Entry]:
    name, source = await files.first(*_WEIGHT_FILES)
    if not name.endswith(_INDEX):
        return await read_entries(name, source)
    shards = (await source.read_json()).get("weight_map")
    if not isinstance(shards, dict) or not all(map(_is_shard_name, shards.values())):
        raise FormatError(f"{source.name} does not list the shards as files beside it")
    entries: dict[str, Entry] = {}
    for shard in sorted(set(shards.values())):
        held = await read_entries(shard, await files.require(shard))
        entries |= {key: entry for key, entry in held.items() if shards.get(key) == shard}
    return entries


def _is_shard_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"\w[\w.-]*\.(safetensors|bin)", name))


def stored_views(model: ModelBase) -> dict[str, Tensor]:
    """Return views of the model's weights in the shapes that a file has, if they are floats."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return {
        stored.name: _as_stored(model, stored, weights[stored.parameter])
        for stored in Outline(type(model), model.config).stored_weights()
        if stored.parameter in weights
    }


def _as_stored(model: ModelBase, stored: StoredWeight, weight: Tensor) -> Tensor:
    rows = weight[stored.rows]
    return rows.t() if model.weight_layout.is_transposed(stored.name) else rows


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


async def load_weights(model: ModelBase, entries: Mapping[str, Entry], progress: Progress) -> None:
    """Fill a model from what `find_weights` found. Layers that are quantized do so as they read."""
    views = stored_views(model)
    total = sum(entry.size for entry in entries.values())
    done = 0
    for stored in Outline(type(model), model.config).stored_weights():
        entry = entries[stored.name]
        if stored.name in views:
            await entry.read_into(views[stored.name])
        else:
            await _read_quantized(model, stored, entry)
        done += entry.size
        progress("Loading weights", done, total)


async def _read_quantized(model: ModelBase, stored: StoredWeight, entry: Entry) -> None:
    layer = model.get_submodule(stored.parameter.removesuffix(".weight"))
    assert isinstance(layer, Quantized)
    first = stored.rows.start or 0
    if model.weight_layout.is_transposed(stored.name):
        layer.set_rows(first, (await entry.array()).T)
    else:
        async for rows, values in entry.pieces():
            layer.set_rows(first + rows.start, values)
    if layer.codes.is_cuda:
        await webml.webgpu.wait()  # Or the uploads would pile up in the queue.


def plain_weights(model: ModelBase, unread: Mapping[str, Entry] | None) -> dict[str, Computed]:
    """Return the weights of the float model without adapters that computes the same.

    They have the names and the shapes of its files. `unread` has the matrices of a hollow model.
    """
    # Adapters on a float16 base are merged in float32, or small updates would round away.
    dtypes = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    dtype = max(dtypes, key=lambda kind: kind.itemsize)

    async def compute(stored: StoredWeight) -> Tensor:
        path, _, member = stored.parameter.rpartition(".")
        layer = model.get_submodule(path)
        blanks = []
        for name, parameter in layer.named_parameters(path, recurse=False):
            if unread is not None and is_hollow(parameter):
                blanks.append((parameter, parameter.data))
                parameter.data = await unread[name].tensor(parameter.device)
        if isinstance(layer, LoRALinear) and member == "weight":
            weight = layer.merged_weight()
        else:
            weight = as_floats(getattr(layer, member)).detach()
        for parameter, blank in blanks:
            parameter.data = blank
        return _as_stored(model, stored, weight).to(dtype)

    weights = {}
    for stored in Outline(type(model), model.config).stored_weights():
        shape = stored.shape[:: -1 if model.weight_layout.is_transposed(stored.name) else 1]
        weights[stored.name] = Computed(shape, dtype, partial(compute, stored))
    return weights


async def write_model(
    model: ModelBase,
    files: Writable,
    progress: Progress | None = None,
    unread: Mapping[str, Entry] | None = None,
) -> None:
    """Write model.safetensors and the configuration's files. The model does not change."""
    weights = plain_weights(model, unread)
    dtype = next(iter(weights.values())).dtype
    tensors = {model.weight_layout.stored_name(name): weight for name, weight in weights.items()}
    async with files.create(_WEIGHTS) as write:
        await write_tensors(write, tensors, {"format": "pt"}, progress)
    fields = model.config.to_json()
    generation = fields.pop(_GENERATION_KEY, None)
    # transformers would round the weights to the dtype that the model once had.
    fields |= {key: dtype.name for key in ("dtype", "torch_dtype") if fields.get(key)}
    await files.write(CONFIG_FILE, json.dumps(fields, indent=2).encode())
    if generation is not None:
        await files.write(_GENERATION_FILE, json.dumps(generation, indent=2).encode())
    elif isinstance(files, Folder):  # An earlier model's would be read as this one's.
        await files.remove(_GENERATION_FILE)

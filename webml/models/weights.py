"""GPT-2's weights in Hugging Face's layout."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from webml import Tensor
from webml._files.errors import FormatError
from webml._files.folders import Progress, Readable, Writable
from webml.models.config import GPT2Config, from_transformers, to_transformers
from webml.models.lora import LoRALinear
from webml.serialization.tensor_file import Computed, Entry, dtype_of, read_header, write_tensors

if TYPE_CHECKING:
    from webml.models.gpt2 import GPT2

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_PREFIX = "transformer."

# These are stored (in, out), the transpose of nn.Linear.
_TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")

# Attention masks, copies of the tied head, and the heads of other tasks.
_UNUSED = re.compile(r"h\.\d+\.attn\.(masked_)?bias|lm_head\.weight|multiple_choice_head\..*")


def module_shapes(config: GPT2Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and the shape of each parameter of a GPT2, without making one."""
    width = config.n_embd
    yield "wte.weight", (config.vocab_size, width)
    yield "wpe.weight", (config.n_positions, width)
    layers = {
        "ln_1": (width,),
        "attn.c_attn": (3 * width, width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (config.mlp_width, width),
        "mlp.c_proj": (width, config.mlp_width),
    }
    for index in range(config.n_layer):
        for name, shape in layers.items():
            yield f"h.{index}.{name}.weight", shape
            yield f"h.{index}.{name}.bias", shape[:1]
    yield "ln_f.weight", (width,)
    yield "ln_f.bias", (width,)


async def read_config(files: Readable) -> GPT2Config:
    source = await files.require("config.json")
    return from_transformers(source.name, await source.read_json())


async def find_weights(files: Readable, config: GPT2Config) -> dict[str, Entry]:
    """Read only the headers, and check that they hold just the weights that `config` describes."""
    stored = {name.removeprefix(_PREFIX): entry for name, entry in (await _entries(files)).items()}
    misfit = f"the weights of {files.name} do not fit its config.json"
    found = {}
    for name, shape in module_shapes(config):
        shape = shape[::-1] if name.endswith(_TRANSPOSED) else shape
        if (entry := stored.pop(name, None)) is None:
            raise FormatError(f"{misfit}: {name} is missing")
        if entry.shape != shape:
            raise FormatError(f"{misfit}: {name} has shape {entry.shape}, not {shape}")
        if not dtype_of(entry.code).is_floating_point:
            raise FormatError(f"{misfit}: {name} has type {entry.code}, not a floating-point one")
        found[name] = entry
    for name in stored:
        if not _UNUSED.fullmatch(name):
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


def stored_views(model: GPT2) -> dict[str, Tensor]:
    """Return views of the model's weights in the shapes that a file has, without adapters."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return {
        name: weights[name].t() if name.endswith(_TRANSPOSED) else weights[name]
        for name, _ in module_shapes(model.config)
    }


async def load_parameters(
    targets: Mapping[str, Tensor], entries: Mapping[str, Entry], progress: Progress
) -> None:
    total = sum(entry.size for entry in entries.values())
    done = 0
    for name, target in targets.items():
        await entries[name].read_into(target)
        done += entries[name].size
        progress("Loading weights", done, total)


async def write_model(model: GPT2, files: Writable, progress: Progress | None = None) -> None:
    """Write model.safetensors and config.json. The model does not change."""
    # Adapters on a float16 base are merged in float32, or small updates would round away.
    dtype = max((weight.dtype for weight in model.parameters()), key=lambda kind: kind.itemsize)
    modules = dict(model.named_modules())
    tensors = {}
    for name, view in stored_views(model).items():
        owner = modules[name.rpartition(".")[0]]
        adapted = isinstance(owner, LoRALinear) and name.endswith(".weight")
        compute = partial(_merged, owner) if adapted else partial(view.to, dtype)
        tensors[_PREFIX + name] = Computed(tuple(view.shape), dtype, compute)
    async with files.create(_WEIGHTS) as write:
        await write_tensors(write, tensors, {"format": "pt"}, progress)
    await files.write("config.json", json.dumps(to_transformers(model.config), indent=2).encode())


def _merged(layer: Any) -> Tensor:
    merged: Tensor = layer.merged_weight()
    return merged.t()

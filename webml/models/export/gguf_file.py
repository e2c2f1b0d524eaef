"""Writes a model as one GGUF file, for llama.cpp."""

from __future__ import annotations

import math
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import webml
from webml._files.folders import PIECE_BYTES, Progress, Writable
from webml._files.site_files import install_from_site
from webml.models.base import ModelBase
from webml.models.export.gguf_families import Family, describe_family
from webml.models.export.gguf_tokenizer import describe_tokenizer
from webml.models.tokenizer import Tokenizer
from webml.models.weight_files import plain_weights
from webml.serialization.tensor_file import Array, Computed, Entry

GGUF_TYPES = {"gguf": "F16", "gguf-q8_0": "Q8_0"}
"""The type of the matrices in each format."""


async def write_gguf(
    model: ModelBase,
    tokenizer: Tokenizer,
    files: Writable,
    name: str,
    format: str,
    progress: Progress,
    unread: Mapping[str, Entry] | None,
) -> None:
    """Write the file `name`, with any LoRA merged in. `unread` is as for `plain_weights`."""
    install_from_site("yaml")
    install_from_site("gguf")
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(None, config.model_type)
    family = describe_family(writer, config)
    describe_tokenizer(writer, model, tokenizer)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{GGUF_TYPES[format]}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)

    layout = model.weight_layout
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.layers)
    weights = plain_weights(model, unread)
    kinds = {}
    for extra, values in family.tensors.items():
        writer.add_tensor_info(extra, values.shape, values.dtype, values.nbytes)
    for stored, weight in weights.items():
        key = names.get_name(layout.stored_name(stored), try_suffixes=(".weight", ".bias"))
        if key is None:
            raise ValueError(f"GGUF has no place for the weight {stored}")
        shape = weight.shape[:: -1 if layout.is_transposed(stored) else 1]
        kinds[stored] = kind = gguf.GGMLQuantizationType[_type_of(key, shape, GGUF_TYPES[format])]
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(key, shape, np.dtype(np.float32), size, kind)

    total = sum(tensor.nbytes for tensor in writer.tensors[0].values())
    done = sum(values.nbytes for values in family.tensors.values())
    async with files.create(name) as write:
        for data in (_header(writer), *(values.tobytes() for values in family.tensors.values())):
            await write(data + bytes(-len(data) % writer.data_alignment))
        for stored, weight in weights.items():
            size = 0
            async for piece in _pieces(stored, weight, layout.is_transposed(stored), family):
                await write(data := gguf.quantize(piece, kinds[stored]).tobytes())
                size += len(data)
                progress("Saving", done + size, total)
            await write(bytes(-size % writer.data_alignment))
            done += size


def _type_of(key: str, shape: tuple[int, ...], wanted: str) -> str:
    # llama.cpp adds these to activations, or multiplies by them, which it does only in float32.
    if len(shape) == 1 or key.startswith("position_embd"):
        return "F32"
    return wanted if shape[1] % 32 == 0 else "F16"  # A row of Q8_0 is whole blocks.


def _header(writer: Any) -> bytes:
    """Return all that stands before the tensors. The library writes only to a file on a disk."""
    with tempfile.TemporaryDirectory() as folder:
        writer.write_header_to_file(path := Path(folder) / "header")
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        return path.read_bytes()


async def _pieces(
    name: str, weight: Computed, is_transposed: bool, family: Family
) -> AsyncIterator[Array]:
    """Yield a weight's float32 rows, a few at a time, in the order that llama.cpp expects."""
    values = await weight.compute()
    values = values.t() if is_transposed else values
    if name.rpartition(".")[0].endswith(family.rotated):
        halves = values.unflatten(0, (-1, 2, family.head_width // 2))
        values = halves.transpose(1, 2).flatten(0, 2)
    for piece in values.split(max(1, PIECE_BYTES // (4 * math.prod(values.shape[1:])))):
        yield await piece.to(webml.float32).read()

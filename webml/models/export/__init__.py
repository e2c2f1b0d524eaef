"""Writes a model for other programs: transformers, peft, llama.cpp and Ollama."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from webml._files.archive import Export
from webml._files.folders import Progress
from webml._files.progress import resolve_progress
from webml.models.base import ModelBase
from webml.models.export.adapter import write_adapter
from webml.models.export.gguf_file import GGUF_TYPES, write_gguf
from webml.models.export.gguf_tokenizer import stop_tokens
from webml.models.export.modelfile import modelfile
from webml.models.tokenizer import Tokenizer, write_tokenizer
from webml.models.weight_files import write_model
from webml.serialization.tensor_file import Entry

FORMATS = ("transformers", "peft", *GGUF_TYPES)
Destination = str | os.PathLike[str] | None


async def export_model(
    model: ModelBase,
    tokenizer: Tokenizer,
    destination: Destination = None,
    format: str = "transformers",
    *,
    base_name: str | None = None,
    progress: Progress | None = None,
    _unread: Mapping[str, Entry] | None = None,
) -> Any:
    """Write a model and its tokenizer, a tensor at a time.

    `format` is "transformers", with any LoRA merged in; "peft", for the adapters alone; or "gguf"
    or "gguf-q8_0", for llama.cpp and Ollama in 16 or 8 bits. A PEFT adapter records `base_name` as
    the model that it adapts.

    `destination` is a folder, a path that ends in .zip, or for GGUF one that ends in .gguf. In a
    tab, None returns a zip Blob.
    """
    if format not in FORMATS:
        raise ValueError(f"the format must be one of {', '.join(FORMATS)}, got {format!r}")
    weights, recipe = "model.gguf", "Modelfile"
    if destination is not None and (path := Path(destination)).suffix.lower() == ".gguf":
        if format not in GGUF_TYPES:
            raise ValueError(f"{path.name} names a GGUF file, but the format is {format}")
        destination, weights, recipe = path.parent, path.name, f"{path.stem}.Modelfile"
    report = resolve_progress(progress)
    export = Export(destination)
    async with export.open() as files:
        if format in GGUF_TYPES:
            await write_gguf(model, tokenizer, files, weights, format, report, _unread)
            text = modelfile(tokenizer, weights, stop_tokens(model, tokenizer))
            await files.write(recipe, text.encode())
        else:
            if format == "peft":
                await write_adapter(model, files, base_name, report)
            else:
                await write_model(model, files, report, _unread)
            await write_tokenizer(tokenizer, files)
    return export.blob

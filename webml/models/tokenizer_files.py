"""Reads and writes tokenizers in Hugging Face's layout."""

from __future__ import annotations

import json

from webml._files.archive import Location
from webml._files.folders import CHAT_TEMPLATE, Progress
from webml._files.progress import resolve_progress
from webml._files.waiting import block
from webml.models.hub import open_model
from webml.models.tokenizer import Tokenizer, read_tokenizer, write_tokenizer
from webml.models.tokenizer_folder import PACKED, PIPELINE

__all__ = ["read_tokenizer", "write_tokenizer"]


def load_tokenizer(
    name_or_folder: Location, *, revision: str | None = None, progress: Progress | bool = True
) -> Tokenizer:
    """Load the tokenizer of a hub model, a folder or an exported zip.

    `revision` is a branch, a tag or a commit on the hub.
    """
    loading = load_tokenizer_async(name_or_folder, revision=revision, progress=progress)
    return block(loading, "await load_tokenizer_async(...)")


async def load_tokenizer_async(
    name_or_folder: Location, *, revision: str | None = None, progress: Progress | bool = True
) -> Tokenizer:
    """`load_tokenizer` for browsers without JSPI. It also takes JavaScript Files."""
    files = await open_model(name_or_folder, resolve_progress(progress), revision)
    return await read_tokenizer(files)


def tokenizer_json(tokenizer: Tokenizer) -> bytes:
    """Return one tokenizer.json from which `read_tokenizer` gets all the tokenizer's files back."""
    files = tokenizer._files()
    packed = dict(tokenizer._stored)
    if CHAT_TEMPLATE in files:  # It may have been set since the tokenizer was read.
        packed = (packed or tokenizer._new_files()) | {CHAT_TEMPLATE: files[CHAT_TEMPLATE].decode()}
    if not packed:
        return files[PIPELINE]
    pipeline = json.loads(files[PIPELINE])
    pipeline["model"][PACKED] = packed
    return json.dumps(pipeline, ensure_ascii=False).encode()

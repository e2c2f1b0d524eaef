"""Reads and writes tokenizers in Hugging Face's layout."""

from __future__ import annotations

from webml._files.archive import Location
from webml._files.folders import Progress, Readable, Writable
from webml._files.progress import resolve_progress
from webml._files.waiting import block
from webml.models.hub import open_model
from webml.models.tokenizer import Tokenizer, build_tokenizer
from webml.models.vocabulary import read_vocabulary


def load_tokenizer(name_or_folder: Location, *, progress: Progress | bool = True) -> Tokenizer:
    """Load the `GPT2Tokenizer` or `CharTokenizer` of a hub model, a folder or an exported zip."""
    loading = load_tokenizer_async(name_or_folder, progress=progress)
    return block(loading, "await load_tokenizer_async(...)")


async def load_tokenizer_async(
    name_or_folder: Location, *, progress: Progress | bool = True
) -> Tokenizer:
    """`load_tokenizer` for browsers without JSPI. It also takes JavaScript Files."""
    return await read_tokenizer(await open_model(name_or_folder, resolve_progress(progress)))


async def read_tokenizer(files: Readable) -> Tokenizer:
    return await read_vocabulary(files, build_tokenizer)


def tokenizer_json(tokenizer: Tokenizer) -> bytes:
    """Return the content of tokenizer.json, which is all that `read_tokenizer` needs."""
    return tokenizer._files()["tokenizer.json"]


async def write_tokenizer(tokenizer: Tokenizer, files: Writable) -> None:
    for name, data in tokenizer._files().items():
        await files.write(name, data)

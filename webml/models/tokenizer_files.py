"""Reads and writes tokenizers in Hugging Face's layout."""

from __future__ import annotations

from typing import Any

from webml._files.archive import Location
from webml._files.errors import FormatError, refuse_impostor
from webml._files.folders import Progress, Readable, Writable
from webml._files.hub import open_model
from webml._files.progress import resolve_progress
from webml._files.waiting import block
from webml.models.bpe import END_OF_TEXT, GPT2Tokenizer
from webml.models.tokenizer import CharTokenizer, Tokenizer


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
    name, source = await files.first("tokenizer.json", "vocab.json")
    content = await source.read_json()
    try:
        if name == "tokenizer.json":
            return _from_pipeline(content)
        return await _from_vocabulary(files, content)
    except FormatError:
        raise
    except KeyError as error:
        raise FormatError(f"{source.name} is not a usable tokenizer: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise FormatError(f"{source.name} is not a usable tokenizer: {error}") from None


async def write_tokenizer(tokenizer: Tokenizer, files: Writable) -> None:
    for name, data in tokenizer._files().items():
        await files.write(name, data)


async def _from_vocabulary(files: Readable, vocabulary: dict[str, int]) -> Tokenizer:
    source = await files.require("merges.txt")
    data = await source.read_all()
    refuse_impostor(source.name, data[:64])
    lines = data.decode("utf-8-sig").splitlines()
    # Only the first line can be a comment: some merges start with "#" too.
    merges = [_pair(line) for line in lines[lines[0].startswith("#version") :] if line]
    extra = await files.open("added_tokens.json")
    added = {} if extra is None else await extra.read_json()
    return GPT2Tokenizer(vocabulary | added, merges, [END_OF_TEXT, *added])


def _pair(merge: str | list[str]) -> tuple[str, str]:
    left, right = merge.split(" ") if isinstance(merge, str) else merge
    return left, right


def _from_pipeline(pipeline: dict[str, Any]) -> Tokenizer:
    model = pipeline["model"]
    splitter = pipeline.get("pre_tokenizer")
    added = pipeline.get("added_tokens") or []
    if model.get("type", "BPE") != "BPE":
        raise ValueError(f"it is of type {model['type']}, and only BPE is supported")
    options = ("continuing_subword_prefix", "end_of_word_suffix", "dropout", "ignore_merges")
    unsupported = [option for option in options if model.get(option)]
    unsupported += ["a normalizer"] if pipeline.get("normalizer") else []
    unsupported += [
        f"{option} on {token['content']}"
        for token in added
        for option in ("lstrip", "rstrip", "single_word")
        if token.get(option)
    ]
    if unsupported:
        raise ValueError(f"it uses {unsupported[0]}, which is not supported")

    vocabulary = model["vocab"]
    if splitter is None and not model["merges"] and not added:
        alphabet = sorted(vocabulary, key=vocabulary.get)
        if any(len(name) != 1 or vocabulary[name] != at for at, name in enumerate(alphabet)):
            raise ValueError("its tokens are not single characters numbered from 0")
        return CharTokenizer._from_alphabet(alphabet)
    splitter = splitter or {}
    if (
        splitter.get("type") != "ByteLevel"
        or splitter.get("add_prefix_space")
        or not splitter.get("use_regex", True)
    ):
        raise ValueError("it does not split text into words as GPT-2 does")
    special = {token["content"]: token["id"] for token in added}
    return GPT2Tokenizer(vocabulary | special, map(_pair, model["merges"]), special)

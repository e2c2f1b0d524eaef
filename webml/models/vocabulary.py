"""Reads what a tokenizer's files in Hugging Face's layout describe, as plain data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from webml._files.errors import FormatError, refuse_impostor
from webml._files.folders import Readable

END_OF_TEXT = "<|endoftext|>"

Built = TypeVar("Built")


class Alphabet(NamedTuple):
    """A vocabulary of single characters, in the order of their ids."""

    characters: list[str]


class BytePairs(NamedTuple):
    """A vocabulary of bytes and of the pairs that they merge into."""

    ids: dict[str, int]
    merges: list[tuple[str, str]]
    special_tokens: list[str]


Vocabulary = Alphabet | BytePairs


async def read_vocabulary(files: Readable, build: Callable[[Vocabulary], Built]) -> Built:
    """Return `build(vocabulary)`. Whatever is wrong with it, the error names the file."""
    name, source = await files.first("tokenizer.json", "vocab.json")
    content = await source.read_json()
    try:
        if name == "tokenizer.json":
            return build(_from_pipeline(content))
        return build(await _from_vocabulary(files, content))
    except FormatError:
        raise
    except KeyError as error:
        raise FormatError(f"{source.name} is not a usable tokenizer: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise FormatError(f"{source.name} is not a usable tokenizer: {error}") from None


async def _from_vocabulary(files: Readable, vocabulary: dict[str, int]) -> Vocabulary:
    source = await files.require("merges.txt")
    data = await source.read_all()
    refuse_impostor(source.name, data[:64])
    lines = data.decode("utf-8-sig").splitlines()
    # Only the first line can be a comment: some merges start with "#" too.
    merges = [_pair(line) for line in lines[lines[0].startswith("#version") :] if line]
    extra = await files.open("added_tokens.json")
    added = {} if extra is None else await extra.read_json()
    return BytePairs(vocabulary | added, merges, [END_OF_TEXT, *added])


def _pair(merge: str | list[str]) -> tuple[str, str]:
    left, right = merge.split(" ") if isinstance(merge, str) else merge
    return left, right


def _from_pipeline(pipeline: dict[str, Any]) -> Vocabulary:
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
        return Alphabet(alphabet)
    splitter = splitter or {}
    if (
        splitter.get("type") != "ByteLevel"
        or splitter.get("add_prefix_space")
        or not splitter.get("use_regex", True)
    ):
        raise ValueError("it does not split text into words as GPT-2 does")
    special = {token["content"]: token["id"] for token in added}
    return BytePairs(vocabulary | special, list(map(_pair, model["merges"])), list(special))

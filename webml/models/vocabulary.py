"""Reads what a tokenizer's files in Hugging Face's layout describe, as plain data."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from webml._files.errors import is_count
from webml.models.added_tokens import AddedToken
from webml.models.tokenizer_folder import (
    END_OF_TEXT,
    GPT2_CLASS,
    GPT2_ROLES,
    MERGES,
    OPTIONS,
    PIPELINE,
    PIPELINE_CLASS,
    VOCABULARY,
    TokenizerFolder,
)

NORMALIZERS: dict[str, Callable[[str], str]] = {
    "NFC": partial(unicodedata.normalize, "NFC"),
    "NFD": partial(unicodedata.normalize, "NFD"),
    "NFKC": partial(unicodedata.normalize, "NFKC"),
    "NFKD": partial(unicodedata.normalize, "NFKD"),
    # The tokenizers library lowers each character by itself, so it never makes a final sigma.
    "Lowercase": lambda text: text.replace("Σ", "σ").lower(),
}
_UNSUPPORTED_IN_A_MODEL = (
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "dropout",
    "ignore_merges",
)
_CLEANING = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"

# Vocabularies spell each byte as a visible character: itself if it is one, or one from U+0100 up.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = sorted(set(range(256)).difference(_VISIBLE))
SPELLING = [chr(0x100 + _HIDDEN.index(b) if b in _HIDDEN else b) for b in range(256)]
_UNSPELL = {0x100 + index: byte for index, byte in enumerate(_HIDDEN)}


def unspell(name: str) -> bytes:
    """Return the bytes of a token in a byte-level vocabulary."""
    try:
        return name.translate(_UNSPELL).encode("latin-1")
    except UnicodeEncodeError:  # A token that was put in by hand, as it is written.
        return name.encode()


class Alphabet(NamedTuple):
    """A vocabulary of single characters, in the order of their ids."""

    characters: list[str]


class BytePairs(NamedTuple):
    """A vocabulary of bytes and of the pairs that they merge into, and the rules around it."""

    ids: dict[str, int]
    merges: list[tuple[str, str]]
    added: dict[int, AddedToken]
    bos_id: int | None = None
    eos_id: int | None = None
    prefix: tuple[int, ...] = ()
    """The ids that go before every text."""
    suffix: tuple[int, ...] = ()
    normalizers: tuple[str, ...] = ()
    add_prefix_space: bool = False
    split_special_tokens: bool = False
    unknown_id: int | None = None
    """What stands for a byte that the vocabulary lacks. Without it, the byte is left out."""
    fuse_unknown: bool = False


class Pipeline(NamedTuple):
    """A tokenizer.json for the `tokenizers` library to follow, and what the other files add."""

    text: str
    is_byte_level: bool
    """Whether tokens spell bytes. If not, they spell characters, and a space as "▁"."""
    missing_bytes: frozenset[int]
    added: list[AddedToken]
    bos_token: str | None
    eos_token: str | None
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    split_special_tokens: bool


Vocabulary = Alphabet | BytePairs | Pipeline


def describe(folder: TokenizerFolder) -> Vocabulary:
    """Return what transformers would make of the files, and raise ValueError if unsupported.

    If the files do not name their class, it is added to their options. They then mean the same
    beside any config.json, or without one.
    """
    options = folder.options
    if options.get("fast_tokenizer_files"):
        raise ValueError(f"its {OPTIONS} sets fast_tokenizer_files, which is not supported")
    if options.get("clean_up_tokenization_spaces") and options.get(_CLEANING):
        raise ValueError(f"its {OPTIONS} sets {_CLEANING}, which is not supported")
    vocabulary = _from_pipeline(folder) if PIPELINE in folder.texts else _from_vocabulary(folder)
    if not options.get("tokenizer_class"):
        folder.change_options(**_missing_options(folder, vocabulary))
    return vocabulary


def _missing_options(folder: TokenizerFolder, vocabulary: Vocabulary) -> dict[str, Any]:
    if isinstance(vocabulary, Alphabet | Pipeline):
        return {"tokenizer_class": PIPELINE_CLASS}
    if folder.tokenizer_class is not None:
        return {"tokenizer_class": folder.tokenizer_class}
    is_plain = not vocabulary.normalizers and vocabulary.unknown_id is None
    end = END_OF_TEXT if END_OF_TEXT in _names(vocabulary.added) else None
    return {
        "tokenizer_class": GPT2_CLASS if is_plain and not folder.roles else PIPELINE_CLASS,
        "add_prefix_space": vocabulary.add_prefix_space,
        **{role: end for role in GPT2_ROLES if role not in folder.options},
    }


def _names(added: dict[int, AddedToken]) -> dict[str, int]:
    return {token.content: number for number, token in added.items()}


def _from_vocabulary(folder: TokenizerFolder) -> BytePairs:
    if folder.tokenizer_class != GPT2_CLASS:
        raise ValueError(f"its tokenizer_class needs a {PIPELINE}")
    # Some merges start with "#" too, so not every such line is a comment.
    lines = folder.texts[MERGES].splitlines()
    merges = [line for line in lines if line and not line.startswith("#version")]
    pairs = _byte_pairs(folder, folder.content(VOCABULARY), merges)

    def if_wanted(option: str, token: int | None) -> tuple[int, ...]:
        return (token,) if folder.options.get(option) and token is not None else ()

    # These two options count only here. A tokenizer.json has its post-processor instead.
    return pairs._replace(
        prefix=if_wanted("add_bos_token", pairs.bos_id),
        suffix=if_wanted("add_eos_token", pairs.eos_id),
    )


def _byte_pairs(folder: TokenizerFolder, ids: dict[str, int], merges: list[Any]) -> BytePairs:
    # An added token that the vocabulary lacks gets the next id, whichever one its file claims.
    added: dict[int, AddedToken] = {}
    count = len(ids)
    for token in folder.added_tokens():
        if token.content in ids:
            added[ids[token.content]] = token
        elif token.content:
            added[count] = token
            count += 1
    roles = {role: token.content for role, token in folder.roles.items()}
    if folder.tokenizer_class is None:
        roles = dict.fromkeys(GPT2_ROLES, END_OF_TEXT) | roles
    numbers = _names(added)
    return BytePairs(
        ids,
        list(map(merge_pair, merges)),
        added,
        bos_id=numbers.get(roles.get("bos_token", "")),
        eos_id=numbers.get(roles.get("eos_token", "")),
        add_prefix_space=bool(folder.options.get("add_prefix_space")),
        split_special_tokens=bool(folder.options.get("split_special_tokens")),
    )


def merge_pair(merge: str | list[str]) -> tuple[str, str]:
    parts = merge.split(" ") if isinstance(merge, str) else merge
    if len(parts) != 2:
        raise ValueError(f"its merge {merge!r} is not a pair")
    return parts[0], parts[1]


def _from_pipeline(folder: TokenizerFolder) -> Vocabulary:
    pipeline = folder.content(PIPELINE)
    model = pipeline["model"]
    if model.get("type", "BPE") != "BPE":
        raise ValueError(f"it is of type {model['type']}, and only BPE is supported")
    if (for_library := _for_library(folder)) is not None:
        return for_library
    for option in _UNSUPPORTED_IN_A_MODEL:
        if model.get(option):
            raise ValueError(f"it uses {option}, which is not supported")
    ids = model["vocab"]
    splitters = pipeline_steps(pipeline.get("pre_tokenizer"), "pretokenizers")
    if not splitters and not model["merges"]:
        return _alphabet(folder)
    kinds = [step["type"] for step in splitters]
    if kinds != ["ByteLevel"] or not splitters[0].get("use_regex", True):
        found = "has use_regex off" if kinds == ["ByteLevel"] else f"is {' and '.join(kinds)}"
        found = found if kinds else "is missing"
        raise ValueError(f"its pre_tokenizer {found}, so it does not split text as GPT-2 does")

    prefix, suffix = _frame(pipeline.get("post_processor"))
    pairs = _byte_pairs(folder, ids, model["merges"])._replace(prefix=prefix, suffix=suffix)
    for option, ids_added in (("add_bos_token", prefix), ("add_eos_token", suffix)):
        if folder.options.get(option) and not ids_added:
            warnings.warn(
                f"the {option} in {OPTIONS} is not applied, since transformers follows only the "
                f"post_processor of {folder.name}; set the option in transformers and save again",
                stacklevel=1,
            )
    normalizers = tuple(
        step["type"] for step in pipeline_steps(pipeline.get("normalizer"), "normalizers")
    )
    add_prefix_space = bool(splitters[0].get("add_prefix_space"))
    if folder.tokenizer_class == GPT2_CLASS:
        if normalizers:
            _warn_of_unused(folder, "normalizer")
        if add_prefix_space and not pairs.add_prefix_space:
            _warn_of_unused(folder, "add_prefix_space")
        return pairs

    for kind in normalizers:
        if kind not in NORMALIZERS:
            raise ValueError(f"it uses the normalizer {kind}, which is not supported")
    for step in pipeline_steps(pipeline.get("decoder"), "decoders"):
        if step["type"] != "ByteLevel":
            raise ValueError(f"it uses the decoder {step['type']}, which is not supported")
    if model.get("byte_fallback") and "<0x00>" in ids:
        raise ValueError("it uses byte_fallback, which is not supported")
    return pairs._replace(
        normalizers=normalizers,
        add_prefix_space=add_prefix_space,
        unknown_id=ids.get(model.get("unk_token")),
        fuse_unknown=bool(model.get("fuse_unk")),
    )


def _for_library(folder: TokenizerFolder) -> Pipeline | None:
    """Describe the tokenizers of newer models, which split a text by rules of their own."""
    pipeline = folder.content(PIPELINE)
    model = pipeline["model"]
    splitters = [
        step["type"] for step in pipeline_steps(pipeline.get("pre_tokenizer"), "pretokenizers")
    ]
    decoders = [step["type"] for step in pipeline_steps(pipeline.get("decoder"), "decoders")]
    is_byte_level = "ByteLevel" in splitters and decoders == ["ByteLevel"]
    has_own_rules = len(splitters) > 1 or model.get("ignore_merges")
    if not (has_own_rules if is_byte_level else "ByteFallback" in decoders):
        return None
    may_lack_bytes = is_byte_level and model.get("unk_token") is None
    missing = (byte for byte, name in enumerate(SPELLING) if name not in model["vocab"])
    roles = {role: token.content for role, token in folder.roles.items()}
    return Pipeline(
        folder.texts[PIPELINE],
        is_byte_level,
        frozenset(missing if may_lack_bytes else ()),
        [token for token in folder.added_tokens() if token.content],
        roles.get("bos_token"),
        roles.get("eos_token"),
        *_frame(pipeline.get("post_processor")),
        split_special_tokens=bool(folder.options.get("split_special_tokens")),
    )


def _warn_of_unused(folder: TokenizerFolder, part: str) -> None:
    warnings.warn(
        f"the {part} in {folder.name} is not applied, since transformers does not apply it in a "
        f"{GPT2_CLASS}; to have it applied, set tokenizer_class to {PIPELINE_CLASS} in {OPTIONS}",
        stacklevel=1,
    )


def _alphabet(folder: TokenizerFolder) -> Alphabet:
    pipeline = folder.content(PIPELINE)
    ids = pipeline["model"]["vocab"]
    alphabet = sorted(ids, key=ids.get)
    if any(len(name) != 1 or ids[name] != at for at, name in enumerate(alphabet)):
        raise ValueError("its tokens are not single characters numbered from 0")
    # The tokens that only GPT-2's class would bring are none of an alphabet's.
    added = [token.content for token in folder.added_tokens() if token.content != END_OF_TEXT]
    parts = {
        "a normalizer": pipeline.get("normalizer"),
        "a post_processor": any(_frame(pipeline.get("post_processor"))),
        "added tokens": pipeline.get("added_tokens") or set(added).difference(ids),
    }
    for name, is_used in parts.items():
        if is_used:
            raise ValueError(f"it has {name}, which a tokenizer of characters does not support")
    return Alphabet(alphabet)


def pipeline_steps(part: dict[str, Any] | None, members: str) -> list[dict[str, Any]]:
    """Return the steps of a part of a pipeline, which may be none, one, or nested sequences."""
    if not part:
        return []
    if part["type"] != "Sequence":
        return [part]
    return [step for member in part[members] for step in pipeline_steps(member, members)]


def _frame(post_processor: dict[str, Any] | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the ids that a post-processor puts before a text, and those that it puts after."""
    ids: list[int | None] = [None]  # None stands for the text.
    for step in pipeline_steps(post_processor, "processors"):
        if step["type"] == "TemplateProcessing":
            inner, ids = ids, []
            for item in step["single"]:
                name = item.get("SpecialToken", {}).get("id")
                ids += inner if name is None else step["special_tokens"][name]["ids"]
        elif step["type"] in ("RobertaProcessing", "BertProcessing"):
            ids = [step["cls"][1], *ids, step["sep"][1]]
        elif step["type"] != "ByteLevel":  # That one changes only offsets.
            raise ValueError(f"it uses the post_processor {step['type']}, which is not supported")
    numbers = tuple(token for token in ids if token is not None)
    if len(numbers) != len(ids) - 1 or not all(map(is_count, numbers)):
        raise ValueError("its post_processor does not just put tokens around the text")
    return numbers[: ids.index(None)], numbers[ids.index(None) :]

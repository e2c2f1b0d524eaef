"""Puts a tokenizer into a GGUF file."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from webml.models.base import ModelBase
from webml.models.conversation import end_tokens
from webml.models.tokenizer import Tokenizer
from webml.models.tokenizer_folder import PIPELINE
from webml.models.vocabulary import SPELLING, merge_pair, pipeline_steps

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp does not read how a text is split, but knows each way by a name.
_SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"),): "llama-bpe",
    (_WORDS.replace("DIGITS", r"\p{N}"),): "qwen2",
}


def stop_tokens(model: ModelBase, tokenizer: Tokenizer) -> list[int]:
    """Return the tokens that end a text or a reply. Those of a reply come last."""
    if tokenizer.chat_template is not None:
        return end_tokens(model, tokenizer)
    return [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]


def describe_tokenizer(writer: Any, model: ModelBase, tokenizer: Tokenizer) -> None:
    """Give a `gguf.GGUFWriter` a token for each of the model's rows, and the template."""
    from gguf import TokenType

    # This is the pipeline that webml follows, which a stored file's other options may overrule.
    pipeline = json.loads(tokenizer._new_files()[PIPELINE])
    writer.add_tokenizer_model("gpt2")  # Its name for every byte-level BPE.
    writer.add_tokenizer_pre(_splitter(pipeline))
    _check_normalizers(json.loads(tokenizer._files()[PIPELINE]))
    ordinary = set(pipeline["model"]["vocab"].values())
    ordinary -= {token["id"] for token in pipeline.get("added_tokens") or ()}
    tokens = []
    for number in range(model.config.vocab_size):
        data = tokenizer._spell(number)
        if number in tokenizer._special:
            tokens.append((data.decode(), TokenType.CONTROL))
        elif number in ordinary:
            tokens.append(("".join(SPELLING[byte] for byte in data), TokenType.NORMAL))
        elif data:
            tokens.append((data.decode(), TokenType.USER_DEFINED))
        else:
            tokens.append((f"[PAD{number}]", TokenType.UNUSED))
    writer.add_token_list([name for name, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([" ".join(merge_pair(each)) for each in pipeline["model"]["merges"]])

    if len(tokenizer._prefix) > 1 or tokenizer._suffix not in ((), (tokenizer.eos_token_id,)):
        _refuse("puts other tokens around a text than one at its start and its end token")
    writer.add_bos_token_id(tokenizer.start_id)
    writer.add_add_bos_token(bool(tokenizer._prefix))
    writer.add_add_eos_token(bool(tokenizer._suffix))
    if ends := stop_tokens(model, tokenizer):
        named = tokenizer.eos_token_id  # llama.cpp gives this one to the template.
        writer.add_eos_token_id(ends[-1] if named is None else named)
        writer.add_eot_token_id(ends[-1])
    if tokenizer.chat_template is not None:
        writer.add_chat_template(tokenizer.chat_template)


def _splitter(pipeline: dict[str, Any]) -> str:
    steps = pipeline_steps(pipeline.get("pre_tokenizer"), "pretokenizers")
    if not any(step["type"] == "ByteLevel" for step in steps):
        _refuse("is not a byte-level BPE, such as one of characters or of SentencePiece")
    name = _SPLITTERS.get(tuple(rule for step in steps if (rule := _rule(step))))
    if name is None or bool(pipeline["model"].get("ignore_merges")) != (name == "llama-bpe"):
        _refuse("has another pre_tokenizer than those of GPT-2, SmolLM2, Llama 3 and Qwen")
    return name


def _check_normalizers(pipeline: dict[str, Any]) -> None:
    for step in pipeline_steps(pipeline.get("normalizer"), "normalizers"):
        if step["type"] != "NFC":  # llama.cpp does without Qwen's, which changes almost no text.
            _refuse(f"has the normalizer {step['type']}")


def _rule(step: dict[str, Any]) -> str | None:
    """Return what a step of a pre-tokenizer does, or None if it splits nothing."""
    match step:
        case {"add_prefix_space": True} | {"individual_digits": False}:
            return "unknown"
        case {"type": "ByteLevel", "use_regex": False}:
            return None
        case {"pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return pattern
    return str(step["type"])


def _refuse(reason: str) -> NoReturn:
    raise ValueError(
        f"GGUF export does not cover a tokenizer that {reason}; use the format transformers"
    )

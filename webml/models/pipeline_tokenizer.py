"""Tokenizers that follow all of a tokenizer.json, through Hugging Face's `tokenizers` library."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webml.models.bpe import text_blocks
from webml.models.tokenizer import Tokenizer, build_tokenizer
from webml.models.tokenizer_folder import PIPELINE
from webml.models.vocabulary import Pipeline, unspell

# Newer rules for words join a line break to the punctuation before it, but none to a letter.
_LETTER_AT_END = re.compile(r"[^\W\d_][ \n]")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class PipelineTokenizer(Tokenizer):
    """The tokenizer of SmolLM2, Llama or Qwen. Get one from `load_tokenizer`."""

    def __init__(self, rules: Pipeline) -> None:
        import tokenizers  # In a tab, this is webml's substitute.

        self._rules = rules
        try:
            library = self._library = tokenizers.Tokenizer.from_str(rules.text)
        except Exception as error:  # The library raises no narrower class.
            raise ValueError(str(error)) from None
        library.no_padding()
        library.no_truncation()
        library.add_tokens([tokenizers.AddedToken(**token._asdict()) for token in rules.added])
        library.encode_special_tokens = rules.split_special_tokens
        ids = library.get_vocab()
        added = {ids[token.content]: token for token in rules.added}
        self._special = {at: token for at, token in added.items() if token.special}
        self._prefix, self._suffix = rules.prefix, rules.suffix

        self._bytes = [b""] * (max(ids.values()) + 1)
        for name, number in ids.items():
            self._bytes[number] = name.encode() if number in added else self._unspell(name)
        if max((*rules.prefix, *rules.suffix), default=0) >= self.vocab_size:
            raise ValueError("its post_processor adds a token that is outside the vocabulary")
        bos_token_id, self.eos_token_id = (
            None if name is None else ids.get(name) for name in (rules.bos_token, rules.eos_token)
        )
        starts = (*rules.prefix, bos_token_id, self.eos_token_id, 0)
        self.start_id = next(token for token in starts if token is not None)

    def _unspell(self, name: str) -> bytes:
        if self._rules.is_byte_level:
            return unspell(name)
        byte = _BYTE.fullmatch(name)
        return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()

    @property
    def _core_size(self) -> int:
        size: int = self._library.get_vocab_size(with_added_tokens=False)
        return size

    def encode_blocks(self, text: str) -> Iterator[NDArray[Any]]:
        self._warn_of_unknown(text)
        yield np.array(self._prefix, np.int32)
        # The other kind marks the start of a text, and so cannot take one in parts.
        for block in text_blocks(text, _LETTER_AT_END) if self._rules.is_byte_level else [text]:
            yield np.array(self._ids_of(block), np.int32)
        yield np.array(self._suffix, np.int32)

    def _ids_of(self, text: str) -> list[int]:
        text.encode()  # The library's own error for half a surrogate pair does not say so.
        ids: list[int] = self._library.encode(text, add_special_tokens=False).ids
        return ids

    def _encode_as_text(self, text: str) -> list[int]:
        self._library.encode_special_tokens = True
        try:
            return self._ids_of(text)
        finally:
            self._library.encode_special_tokens = self._rules.split_special_tokens

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        if self._rules.is_byte_level:
            return super().decode(ids, skip_special_tokens)
        ids = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        text: str = self._library.decode(ids, skip_special_tokens)
        return text

    def unknown_characters(self, text: str) -> list[str]:
        missing = self._rules.missing_bytes
        characters = set(text) if missing else ()
        return sorted(c for c in characters if missing & set(c.encode("utf-8", "surrogatepass")))

    def _new_files(self) -> dict[str, str]:
        return {PIPELINE: self._rules.text}


@build_tokenizer.register
def _from_pipeline(vocabulary: Pipeline) -> Tokenizer:
    return PipelineTokenizer(vocabulary)

"""The step that turns tokens back into text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

from ._patterns import Pattern
from ._step import Chain, SpaceMarker, Step
from ._text import BYTE_CHARACTERS, Text

_BYTES = {character: byte for byte, character in BYTE_CHARACTERS.items()}
_BYTE_TOKEN = re.compile("<0x[0-9A-Fa-f]{2}>")
_UNREADABLE = "\ufffd"
_CLEANED = {
    **{f" {sign}": sign for sign in ".?!,"},
    " ' ": "'",
    " do not": " don't",
    **{f" {ending}": ending for ending in ("n't", "'m", "'s", "'ve", "'re")},
}


def _cleaned(token: str) -> str:
    for old, new in _CLEANED.items():
        token = token.replace(old, new)
    return token


class Decoder(Step):
    def _apply(self, tokens: list[str]) -> list[str]:
        raise NotImplementedError

    def decode(self, tokens: list[str]) -> str:
        return "".join(self._apply(tokens))


@dataclass
class ByteLevel(Decoder):
    # The file has these, and they mean nothing to a decoder.
    add_prefix_space: bool = True
    trim_offsets: bool = True
    use_regex: bool = True

    def _apply(self, tokens: list[str]) -> list[str]:
        data = b"".join(
            bytes(_BYTES[each] for each in token) if _BYTES.keys() >= set(token) else token.encode()
            for token in tokens
        )
        return [data.decode(errors="replace")]


@dataclass
class ByteFallback(Decoder):
    def _apply(self, tokens: list[str]) -> list[str]:
        result: list[str] = []
        for is_bytes, run in groupby(tokens, lambda token: bool(_BYTE_TOKEN.fullmatch(token))):
            part = list(run)
            result += self._read_bytes(bytes(int(t[3:5], 16) for t in part)) if is_bytes else part
        return result

    @staticmethod
    def _read_bytes(data: bytes) -> list[str]:
        try:
            return [data.decode()]
        except UnicodeDecodeError:
            return [_UNREADABLE] * len(data)


@dataclass
class WordPiece(Decoder):
    prefix: str = "##"
    cleanup: bool = True

    def _apply(self, tokens: list[str]) -> list[str]:
        spaced = tokens[:1] + [
            token.removeprefix(self.prefix) if token.startswith(self.prefix) else f" {token}"
            for token in tokens[1:]
        ]
        return [_cleaned(token) for token in spaced] if self.cleanup else spaced


@dataclass
class Metaspace(SpaceMarker, Decoder):
    def _apply(self, tokens: list[str]) -> list[str]:
        return [
            token.replace(self.replacement, " " if index or self.prepend_scheme == "never" else "")
            for index, token in enumerate(tokens)
        ]


@dataclass
class BPEDecoder(Decoder):
    suffix: str = "</w>"

    def _apply(self, tokens: list[str]) -> list[str]:
        return [
            token.replace(self.suffix, " " if number < len(tokens) else "")
            for number, token in enumerate(tokens, 1)
        ]


@dataclass
class CTC(Decoder):
    pad_token: str = "<pad>"
    word_delimiter_token: str = "|"
    cleanup: bool = True

    def _apply(self, tokens: list[str]) -> list[str]:
        tokens = [token.replace(self.pad_token, "") for token, _ in groupby(tokens)]
        if self.cleanup:
            tokens = [_cleaned(token).replace(self.word_delimiter_token, " ") for token in tokens]
        return list(filter(None, tokens))


@dataclass
class Replace(Decoder):
    pattern: Pattern
    content: str

    def _apply(self, tokens: list[str]) -> list[str]:
        return [Text.of(token).replaced(self.pattern, self.content).string for token in tokens]


@dataclass
class Fuse(Decoder):
    def _apply(self, tokens: list[str]) -> list[str]:
        return ["".join(tokens)]


@dataclass
class Strip(Decoder):
    content: str = " "
    left: int = 0
    right: int = 0
    _keys: ClassVar = {"left": "start", "right": "stop"}

    def _apply(self, tokens: list[str]) -> list[str]:
        content = re.escape(self.content)
        ends = re.compile(rf"\A{content}{{,{self.left}}}|{content}{{,{self.right}}}\Z")
        return [ends.sub("", token) for token in tokens]


@dataclass
class Sequence(Chain, Decoder):
    decoders: list[Decoder]

    def _apply(self, tokens: list[str]) -> list[str]:
        for decoder in self.decoders:
            tokens = decoder._apply(tokens)
        return tokens


class DecodeStream:
    """Gives the text that each new id adds, once that ends with a whole character."""

    def __init__(self, ids: Iterable[int] | None = None, skip_special_tokens: bool = False) -> None:
        self._skips_special_tokens = skip_special_tokens
        # A token's text can depend on those before it, so the last that were given out are kept.
        self._given = list(ids or ())
        self._held: list[int] = []

    def step(self, tokenizer: Any, id: int | list[int]) -> str | None:
        before: str = tokenizer.decode(self._given, self._skips_special_tokens)
        if before.endswith(_UNREADABLE):
            before, self._given, self._held = "", [], self._given + self._held
        self._held += id if isinstance(id, list) else [id]
        text: str = tokenizer.decode(self._given + self._held, self._skips_special_tokens)
        if len(text) <= len(before) or text.endswith(_UNREADABLE):
            return None
        if not text.startswith(before):
            raise ValueError(f"DecodeStream: id {id} changes {before!r}, which was given out")
        self._given, self._held = self._held, []
        return text.removeprefix(before)

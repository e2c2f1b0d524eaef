"""Tokens that are found in a text as a whole, before the rest of it is split into words."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

_WORD_CATEGORIES = ("L", "M", "Nd", "Nl", "Pc")


class AddedToken(NamedTuple):
    """A special token or an added word, with the options that tokenizer.json gives it."""

    content: str
    special: bool = True
    normalized: bool = False
    """Whether it is looked for after the text is normalized, and not before."""
    lstrip: bool = False
    """Whether it swallows the white space on its left."""
    rstrip: bool = False
    single_word: bool = False
    """Whether it counts only where no letter or digit touches it."""

    @classmethod
    def from_json(cls, value: str | dict[str, Any], special: bool | None = None) -> Self:
        """Read a token, which a file may give as its bare text if it is special."""
        if isinstance(value, str):
            return cls(value)
        if not isinstance(value, dict) or not isinstance(value.get("content"), str):
            raise ValueError(f"{value!r} does not describe a token")
        special = bool(value.get("special")) if special is None else special
        edges = (bool(value.get(name)) for name in ("lstrip", "rstrip", "single_word"))
        return cls(value["content"], special, bool(value.get("normalized", not special)), *edges)


class TokenFinder:
    """Cuts a text at added tokens. `tokens` maps the text to look for to its id and options."""

    def __init__(self, tokens: Mapping[str, tuple[int, AddedToken]]) -> None:
        self._tokens = tokens
        longest_first = sorted(tokens, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def split(self, text: str, skip_special: bool = False) -> Iterator[str | int]:
        """Yield the ids of the tokens, and the stretches of text between them."""
        done = 0
        for match in self._pattern.finditer(text) if self._tokens else ():
            number, token = self._tokens[match.group()]
            start, stop = match.span()
            if token.special and skip_special:
                continue
            if token.single_word and (_is_word(text, start - 1) or _is_word(text, stop)):
                continue
            while token.lstrip and start > done and _is_space(text[start - 1]):
                start -= 1
            while token.rstrip and stop < len(text) and _is_space(text[stop]):
                stop += 1
            if done < start:
                yield text[done:start]
            yield number
            done = stop
        if done < len(text):
            yield text[done:]


def _is_word(text: str, place: int) -> bool:
    if not 0 <= place < len(text):
        return False
    is_joiner = text[place] in "\u200c\u200d"
    return is_joiner or unicodedata.category(text[place]).startswith(_WORD_CATEGORIES)


def _is_space(character: str) -> bool:
    # Python counts these four separators as white space, and Unicode does not.
    return character.isspace() and character not in "\x1c\x1d\x1e\x1f"

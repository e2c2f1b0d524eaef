"""Tokens that are found in a text before the model sees it."""

import re
from collections.abc import Iterable, Iterator, Mapping

from ._patterns import Regex, find
from ._step import Json
from ._text import WHITESPACE, Text

_WORD_CHARACTER = Regex(r"[\w\u200c\u200d]")


class AddedToken:
    def __init__(
        self,
        content: str | None = None,
        *,
        single_word: bool = False,
        lstrip: bool = False,
        rstrip: bool = False,
        normalized: bool | None = None,
        special: bool = False,
        **bookkeeping: object,  # transformers passes on the `__type` and `id` of its files.
    ) -> None:
        if unknown := bookkeeping.keys() - {"__type", "id"}:
            raise TypeError(f"AddedToken: there is no option {sorted(unknown)[0]!r}")
        if not isinstance(content, str | None):
            raise TypeError(f"AddedToken: expected a string, got {type(content).__name__}")
        self.content = content or ""
        self.single_word, self.lstrip, self.rstrip = single_word, lstrip, rstrip
        self.special = special
        self._normalized = normalized

    @property
    def normalized(self) -> bool:
        return not self.special if self._normalized is None else self._normalized

    def __getstate__(self) -> Json:
        names = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: Json) -> None:
        AddedToken.__init__(self, **state)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AddedToken) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(self.content)

    def __str__(self) -> str:
        return self.content

    def __repr__(self) -> str:
        return (
            f'AddedToken("{self.content}", rstrip={self.rstrip}, lstrip={self.lstrip}, '
            f"single_word={self.single_word}, normalized={self.normalized}, special={self.special})"
        )


class Finder:
    """Finds tokens, given by how they are written, each with its id. The longest match wins."""

    def __init__(self, tokens: Mapping[str, tuple[int, AddedToken]]) -> None:
        self._tokens = tokens
        spellings: Iterable[str] = sorted(filter(None, tokens), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    def split(self, text: Text, skips_special: bool) -> Iterator[tuple[Text, int | None]]:
        """Yield the tokens with their ids, and the text between them with None."""
        string, done = text.string, 0
        for match in self._pattern.finditer(string):
            id, token = self._tokens[match[0]]
            start, end = match.span()
            if token.special and skips_special:
                continue
            neighbours = string[max(start - 1, 0) : start] + string[end : end + 1]
            if token.single_word and find(_WORD_CHARACTER, [neighbours])[0]:
                continue
            if token.lstrip:
                start = done + len(string[done:start].rstrip(WHITESPACE))
            while token.rstrip and end < len(string) and string[end] in WHITESPACE:
                end += 1
            if done < start:
                yield text.part(done, start), None
            if start < end:
                yield text.part(start, end), id
            done = end
        if done < len(string):
            yield text.part(done, len(string)), None

"""Finds strings, and regular expressions in the real package's syntax, which is Oniguruma's."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from . import _javascript
from ._unsupported import refuse

Span = tuple[int, int]

_CHARACTER = r"\[(?:\\.|[^\]\\])*\]|\\[pPx]\{[^}]*\}|\\x..|\\u....|\\.|[^()|]"
_PART = re.compile(rf"\(\?>|\)[?*+]\+|\(\?|({_CHARACTER})(?:([?*+])\+)?", re.DOTALL)
_NEVER_ASSIGNED = "\uffff"


class Regex:
    """A regular expression, where a step would otherwise take a string literally."""

    def __init__(self, pattern: str) -> None:
        self.source = pattern

    def __repr__(self) -> str:
        return f"Regex({self.source!r})"


Pattern = str | Regex | re.Pattern[str]


def find(pattern: Pattern, texts: Sequence[str]) -> list[list[Span]]:
    """Return the matches in each of the texts."""
    if isinstance(pattern, Regex):
        found = _matcher(pattern.source)([_as_of_pythons_unicode(text) for text in texts])
        return [_without_empty_neighbours(spans) for spans in found]
    if not pattern:
        return [[] for _ in texts]
    expression = re.compile(re.escape(pattern)) if isinstance(pattern, str) else pattern
    return [[match.span() for match in expression.finditer(text)] for text in texts]


@functools.lru_cache(maxsize=64)
def _matcher(source: str) -> _javascript.Batched:
    return _javascript.prepare("matches", _PART.sub(_without_possession, source))


def _without_possession(part: re.Match[str]) -> str:
    """Spell out a repeat that gives nothing back, which the library would make an ordinary one."""
    character, repeat = part.groups()
    if part[0] in ("(?>", "\\G") or part[0].startswith(")"):
        refuse(f"`{part[0]}` in the regular expression {part.string!r}")
    if repeat == "?":
        return f"(?:{character}|(?!{character}))"
    return f"{character}{repeat}(?!{character})" if repeat else part[0]


def _as_of_pythons_unicode(text: str) -> str:
    """A browser may know newer letters than the real package, which knows those of the tab."""
    if text.isascii():
        return text
    newer = [ord(each) for each in set(text) if unicodedata.category(each) == "Cn"]
    return text.translate(dict.fromkeys(newer, _NEVER_ASSIGNED)) if newer else text


def _without_empty_neighbours(spans: list[Span]) -> list[Span]:
    """Oniguruma finds no empty match right after another match."""
    ends = [-1, *(end for _, end in spans)]
    return [(start, end) for (start, end), last in zip(spans, ends, strict=False) if end != last]

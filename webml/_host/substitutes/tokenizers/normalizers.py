"""The first step, which cleans a text."""

import functools
import re
from dataclasses import dataclass
from typing import ClassVar

from . import _classes, _javascript
from ._patterns import Pattern
from ._step import Chain, Step
from ._text import WHITESPACE, Edit, Text

_CONTROL = re.compile(f"[{_classes.CONTROLS}]")
_MARK = re.compile(f"[{_classes.MARKS}]")
_NONSPACING_MARK = re.compile(f"[{_classes.NONSPACING_MARKS}]")
_CHINESE = re.compile(f"[{_classes.CHINESE}]")
_NMT_CONTROL = re.compile("[\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f]")
_NMT_SPACE = re.compile("[\t\n\f\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd]")
# A letter and its marks are looked up together if they have at most this many bytes.
_LONGEST_GRAPHEME = 5


class Normalizer(Step):
    def _apply(self, text: Text) -> Text:
        raise NotImplementedError

    def normalize_str(self, sequence: str) -> str:
        return self._apply(Text.of(sequence)).string


@dataclass
class BertNormalizer(Normalizer):
    clean_text: bool = True
    handle_chinese_chars: bool = True
    strip_accents: bool | None = None
    lowercase: bool = True

    def _apply(self, text: Text) -> Text:
        if self.clean_text:
            text = text.without(_CONTROL).mapped(lambda each: " " if each in WHITESPACE else each)
        if self.handle_chinese_chars:
            text = text.mapped(lambda each: f" {each} " if _CHINESE.match(each) else each)
        if self.lowercase if self.strip_accents is None else self.strip_accents:
            text = text.in_form("NFD").without(_NONSPACING_MARK)
        return text.mapped(str.lower) if self.lowercase else text


@dataclass
class _NormalForm(Normalizer):
    def _apply(self, text: Text) -> Text:
        return text.in_form(type(self).__name__)


class NFC(_NormalForm): ...


class NFD(_NormalForm): ...


class NFKC(_NormalForm): ...


class NFKD(_NormalForm): ...


@dataclass
class Lowercase(Normalizer):
    def _apply(self, text: Text) -> Text:
        return text.mapped(str.lower)


@dataclass
class StripAccents(Normalizer):
    def _apply(self, text: Text) -> Text:
        return text.without(_MARK)


@dataclass
class Strip(Normalizer):
    left: bool = True
    right: bool = True
    _keys: ClassVar = {"left": "strip_left", "right": "strip_right"}

    def _apply(self, text: Text) -> Text:
        length = len(text.string)
        start = length - len(text.string.lstrip(WHITESPACE)) if self.left else 0
        return text.part(start, len(text.string.rstrip(WHITESPACE)) if self.right else length)


@dataclass
class Prepend(Normalizer):
    prepend: str = "▁"

    def _apply(self, text: Text) -> Text:
        return text.with_prefix(self.prepend)


@dataclass
class Replace(Normalizer):
    pattern: Pattern
    content: str

    def _apply(self, text: Text) -> Text:
        return text.replaced(self.pattern, self.content)


@dataclass
class Nmt(Normalizer):
    def _apply(self, text: Text) -> Text:
        return text.without(_NMT_CONTROL).mapped(lambda each: _NMT_SPACE.sub(" ", each))


@dataclass
class ByteLevel(Normalizer):
    def _apply(self, text: Text) -> Text:
        return text.as_bytes()


@dataclass(repr=False)
class Precompiled(Normalizer):
    """SentencePiece's table of replacements: a double-array trie, and then the strings."""

    precompiled_charsmap: bytes

    def _apply(self, text: Text) -> Text:
        is_plain = text.string.isascii() and "\r" not in text.string
        edits: list[Edit] = []
        for grapheme in text.string if is_plain else _graphemes()([text.string])[0]:
            is_whole = len(grapheme.encode()) <= _LONGEST_GRAPHEME
            is_whole = is_whole and _look_up(self.precompiled_charsmap, grapheme) is not None
            for old in [grapheme] if is_whole else grapheme:
                new = _look_up(self.precompiled_charsmap, old)
                new = old if new is None else new
                edits += ((each, int(index < len(old))) for index, each in enumerate(new))
                if len(new) < len(old) and edits:
                    edits[-1] = edits[-1][0], edits[-1][1] + len(old) - len(new)
        return text.edited(edits)


@functools.cache
def _graphemes() -> _javascript.Batched:
    return _javascript.prepare("graphemes")


@functools.lru_cache(maxsize=1 << 14)
def _look_up(table: bytes, key: str) -> str | None:
    """Return the replacement of the shortest beginning of `key` that has one."""

    def unit_at(position: int) -> int:
        return int.from_bytes(table[4 + 4 * position : 8 + 4 * position], "little")

    def offset_of(unit: int) -> int:
        return (unit >> 10) << (8 if unit & 0x200 else 0)

    position = offset_of(unit_at(0))
    for byte in key.encode().partition(b"\0")[0]:
        unit = unit_at(position := position ^ byte)
        if unit & 0x800000FF != byte:
            break
        position ^= offset_of(unit)
        if unit & 0x100:
            start = 4 + int.from_bytes(table[:4], "little") + (unit_at(position) & 0x7FFFFFFF)
            return table[start : table.index(b"\0", start)].decode()
    return None


@dataclass
class Sequence(Chain, Normalizer):
    normalizers: list[Normalizer]

    def _apply(self, text: Text) -> Text:
        for normalizer in self.normalizers:
            text = normalizer._apply(text)
        return text

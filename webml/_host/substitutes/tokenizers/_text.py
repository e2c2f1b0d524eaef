"""Text that remembers where each of its characters came from, which is how tokens get offsets."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from . import _classes
from ._patterns import Pattern, Span, find

WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)

_VISIBLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_CHARACTERS = {byte: chr(byte) for byte in _VISIBLE_BYTES} | {
    byte: chr(0x100 + index) for index, byte in enumerate(sorted({*range(256)} - {*_VISIBLE_BYTES}))
}
"""The visible character by which a byte-level vocabulary writes each byte."""

Edit = tuple[str, int]
"""A character of a new text, and how many of the old text's it takes the place of."""

_NORMALIZABLE = re.compile(f"[{_classes.NORMALIZABLE}]")


class Text(NamedTuple):
    """A string, and for each of its characters a span of the text that the user gave."""

    string: str
    spans: list[Span]

    @classmethod
    def of(cls, string: str) -> Self:
        if not isinstance(string, str):
            raise TypeError(f"expected a string to tokenize, got {type(string).__name__}")
        string.encode()  # Half of a surrogate pair is no character.
        return cls(string, list(zip(range(len(string)), range(1, len(string) + 1), strict=True)))

    def origin(self, start: int = 0, end: int = 0) -> Span:
        """Return where a part, by default all, is in the user's text."""
        return self.spans[start][0], self.spans[end - 1][1]

    def part(self, start: int, end: int) -> "Text":
        return Text(self.string[start:end], self.spans[start:end])

    def mapped(self, change: Callable[[str], str]) -> "Text":
        """Put any number of characters in the place of each one."""
        changes = {each: change(each) for each in set(self.string)}
        string = self.string.translate(str.maketrans(changes))
        if all(len(new) == 1 for new in changes.values()):
            return Text(string, self.spans)
        pairs = zip(self.string, self.spans, strict=True)
        return Text(string, [span for old, span in pairs for _ in changes[old]])

    def without(self, characters: re.Pattern[str]) -> "Text":
        return self.mapped(lambda each: "" if characters.match(each) else each)

    def with_prefix(self, prefix: str) -> "Text":
        if not self.string:
            return self
        return Text(prefix + self.string, self.spans[:1] * len(prefix) + self.spans)

    def as_bytes(self) -> "Text":
        if self.string.isascii():
            return Text(self.string.translate(BYTE_CHARACTERS), self.spans)
        return self.mapped(lambda each: each.encode().decode("latin-1").translate(BYTE_CHARACTERS))

    def replaced(self, pattern: Pattern, content: str) -> "Text":
        if not self.string:
            return self
        strings: list[str] = []
        spans: list[Span] = []
        done = 0
        for start, end in find(pattern, [self.string])[0]:
            last = self.spans[end - 1] if end else (self.spans[0][0],) * 2
            strings += self.string[done:start], content
            spans += self.spans[done:start] + [last] * len(content)
            done = end
        return Text("".join(strings) + self.string[done:], spans + self.spans[done:])

    def edited(self, edits: Sequence[Edit]) -> "Text":
        """An inserted character gets the span of the one before it."""
        spans, position = [], 0
        for _, count in edits:
            spans.append(self.spans[position if count else max(position - 1, 0)])
            position += count
        return Text("".join(character for character, _ in edits), spans)

    def in_form(self, form: str) -> "Text":
        """Return one of Unicode's normal forms, such as "NFKC"."""
        if self.string.isascii():
            return self
        edits = _decomposed(self.string, "K" in form)
        return self.edited(_composed(edits) if form.endswith("C") else edits)


def _combining_class(character: str) -> int:
    return unicodedata.combining(character) if _NORMALIZABLE.match(character) else 0


def _decomposed(string: str, is_compatible: bool) -> list[Edit]:
    edits: list[Edit] = []
    for character in string:
        parts = character
        if _NORMALIZABLE.match(character):
            parts = unicodedata.normalize("NFKD" if is_compatible else "NFD", character)
        edits += ((part, int(index == 0)) for index, part in enumerate(parts))
    # The marks after each letter are put in the order of their classes.
    keys, letter = [], 0
    for part, _ in edits:
        rank = _combining_class(part)
        letter += rank == 0
        keys.append((letter, rank))
    return [edits[index] for index in sorted(range(len(edits)), key=keys.__getitem__)]


def _composed(edits: Iterable[Edit]) -> list[Edit]:
    result: list[Edit] = []
    letter = None
    for character, count in edits:
        rank = _combining_class(character)
        if letter is not None and (
            letter == len(result) - 1 or _combining_class(result[-1][0]) < rank
        ):
            base, taken = result[letter]
            joined = unicodedata.normalize("NFC", base + character)
            if len(joined) == 1 and _NORMALIZABLE.match(joined):
                result[letter] = joined, taken + count
                continue
        if rank == 0:
            letter = len(result)
        result.append((character, count))
    return result

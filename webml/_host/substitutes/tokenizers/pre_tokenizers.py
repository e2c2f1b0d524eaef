"""The second step, which cuts a text into words."""

import re
from dataclasses import dataclass

from . import _classes
from ._patterns import Pattern, Regex, Span, find
from ._step import Chain, SpaceMarker, Step, check_choice
from ._text import BYTE_CHARACTERS, WHITESPACE, Text
from ._unsupported import refused_class

_SPACE = re.compile(f"[{WHITESPACE}]")
_PUNCTUATION = re.compile(f"[{_classes.PUNCTUATION}]")
_DIGIT = re.compile(f"[{_classes.DIGITS}]")
_WORD_OR_SIGNS = Regex(r"[\w\u200c\u200d]+|[^\w\u200c\u200d\s]+")
_GPT2_WORD = Regex(r"'(?:[sdmt]|ll|re|ve)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+")
# For each behavior, whether two neighbours are joined, given whether each is a delimiter.
_JOINED: dict[str, set[tuple[bool, bool]]] = {
    "removed": set(),
    "isolated": set(),
    "merged_with_previous": {(False, True)},
    "merged_with_next": {(True, False)},
    "contiguous": {(False, False), (True, True)},
}


def _split(texts: list[Text], pattern: Pattern, behavior: str, invert: bool = False) -> list[Text]:
    found = find(pattern, [text.string for text in texts])
    return [
        text.part(start, end)
        for text, matches in zip(texts, found, strict=True)
        for start, end in _divide(len(text.string), matches, behavior, invert)
        if start < end
    ]


def _divide(length: int, matches: list[Span], behavior: str, invert: bool) -> list[Span]:
    runs, done = [], 0
    for start, end in matches:
        if done < start:
            runs.append((done, start, invert))
        runs.append((start, end, not invert))
        done = end
    if done < length:
        runs.append((done, length, invert))

    parts: list[Span] = []
    was_delimiter = False
    for start, end, is_delimiter in runs:
        if parts and (was_delimiter, is_delimiter) in _JOINED[behavior]:
            parts[-1] = parts[-1][0], end
        elif not (is_delimiter and behavior == "removed"):
            parts.append((start, end))
        was_delimiter = is_delimiter
    return parts


class PreTokenizer(Step):
    def _apply(self, texts: list[Text]) -> list[Text]:
        raise NotImplementedError

    def pre_tokenize_str(self, sequence: str) -> list[tuple[str, Span]]:
        words = self._apply([Text.of(sequence)]) if sequence else []
        return [(word.string, word.origin()) for word in words]


@dataclass
class BertPreTokenizer(PreTokenizer):
    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(_split(texts, _SPACE, "removed"), _PUNCTUATION, "isolated")


@dataclass
class ByteLevel(PreTokenizer):
    add_prefix_space: bool = True
    trim_offsets: bool = True
    use_regex: bool = True

    @staticmethod
    def alphabet() -> list[str]:
        return list(BYTE_CHARACTERS.values())

    def _apply(self, texts: list[Text]) -> list[Text]:
        if self.add_prefix_space:
            texts = [text if text.string[0] == " " else text.with_prefix(" ") for text in texts]
        if self.use_regex:
            texts = _split(texts, _GPT2_WORD, "isolated")
        return [text.as_bytes() for text in texts]


@dataclass
class Metaspace(SpaceMarker, PreTokenizer):
    def _apply(self, texts: list[Text]) -> list[Text]:
        texts = [self._marked(text) for text in texts]
        return _split(texts, self.replacement, "merged_with_next") if self.split else texts

    def _marked(self, text: Text) -> Text:
        text = Text(text.string.replace(" ", self.replacement), text.spans)
        is_first = self.prepend_scheme == "first" and text.origin()[0] == 0
        if (is_first or self.prepend_scheme == "always") and text.string[0] != self.replacement:
            return text.with_prefix(self.replacement)
        return text


@dataclass
class Split(PreTokenizer):
    pattern: Pattern
    behavior: str
    invert: bool = False

    def __post_init__(self) -> None:
        check_choice("behavior", self.behavior, _JOINED)

    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(texts, self.pattern, self.behavior, self.invert)


@dataclass
class Punctuation(PreTokenizer):
    behavior: str = "isolated"

    def __post_init__(self) -> None:
        check_choice("behavior", self.behavior, _JOINED)

    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(texts, _PUNCTUATION, self.behavior)


@dataclass
class Digits(PreTokenizer):
    individual_digits: bool = False

    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(texts, _DIGIT, "isolated" if self.individual_digits else "contiguous")


@dataclass
class CharDelimiterSplit(PreTokenizer):
    delimiter: str

    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(texts, self.delimiter, "removed")


@dataclass
class FixedLength(PreTokenizer):
    length: int = 5

    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(texts, re.compile(f"(?s).{{1,{self.length}}}"), "isolated")


@dataclass
class Whitespace(PreTokenizer):
    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(texts, _WORD_OR_SIGNS, "removed", invert=True)


@dataclass
class WhitespaceSplit(PreTokenizer):
    def _apply(self, texts: list[Text]) -> list[Text]:
        return _split(texts, _SPACE, "removed")


@dataclass
class Sequence(Chain, PreTokenizer):
    pretokenizers: list[PreTokenizer]

    def _apply(self, texts: list[Text]) -> list[Text]:
        for pre_tokenizer in self.pretokenizers:
            texts = pre_tokenizer._apply(texts)
        return texts


UnicodeScripts = refused_class("UnicodeScripts")

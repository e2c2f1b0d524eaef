"""The last step, which adds special tokens, joins a pair, and takes spaces out of offsets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from ._encoding import Encoding, Row
from ._step import Chain, Json, Step
from ._text import BYTE_CHARACTERS, WHITESPACE

_SPACES = WHITESPACE + BYTE_CHARACTERS[ord(" ")]
_PIECE = re.compile(r"(?:\$(?P<sequence>[AaBb]|\d*)|(?P<token>[^$:][^:]*))(?::(?P<type>\d+))?")


class PostProcessor(Step):
    def _apply(self, encodings: list[Encoding], add_special_tokens: bool) -> list[Encoding]:
        raise NotImplementedError

    def process(
        self, encoding: Encoding, pair: Encoding | None = None, add_special_tokens: bool = True
    ) -> Encoding:
        encodings = [encoding] if pair is None else [encoding, pair]
        numbered = [_numbered(each, number) for number, each in enumerate(encodings)]
        return Encoding._joined(self._apply(numbered, add_special_tokens), len(encodings))

    def num_special_tokens_to_add(self, is_pair: bool) -> int:
        return len(self.process(Encoding(), Encoding() if is_pair else None))


def _numbered(encoding: Encoding, number: int) -> Encoding:
    if all(row.sequence == number for row in encoding._rows[:1]):
        return encoding
    numbered = encoding._changed(lambda rows: (row._replace(sequence=number) for row in rows))
    return _typed(numbered, number)


def _typed(encoding: Encoding, type_id: int) -> Encoding:
    """As in the real package, what overflowed keeps its type."""
    rows = (r if r.type_id == type_id else r._replace(type_id=type_id) for r in encoding._rows)
    return Encoding(rows, encoding.overflowing)


def _special(token: tuple[str, int], type_id: int) -> Row:
    return Row(token[1], token[0], type_id)


def _between(before: list[Row], encoding: Encoding, after: Row) -> Encoding:
    return encoding._changed(lambda rows: [*before, *rows, after])


def _trimmed(encoding: Encoding, add_prefix_space: bool) -> Encoding:
    def trim(rows: list[Row]) -> Iterator[Row]:
        for index, row in enumerate(rows):
            start, end = row.offsets
            leading = len(row.token) - len(row.token.lstrip(_SPACES))
            trailing = len(row.token) - len(row.token.rstrip(_SPACES))
            is_added = add_prefix_space and leading == 1 and 0 in (index, start)
            start = start if is_added else min(start + leading, end)
            end = max(end - trailing, start) if trailing <= end else end
            yield row._replace(offsets=(start, end))

    return encoding._changed(trim)


@dataclass
class ByteLevel(PostProcessor):
    add_prefix_space: Any = None
    trim_offsets: Any = None
    use_regex: Any = None

    def __post_init__(self) -> None:
        vars(self).update({name: True for name, value in vars(self).items() if value is None})

    def _apply(self, encodings: list[Encoding], add_special_tokens: bool) -> list[Encoding]:
        if not self.trim_offsets:
            return encodings
        return [_trimmed(each, self.add_prefix_space) for each in encodings]


@dataclass
class BertProcessing(PostProcessor):
    sep: tuple[str, int]
    cls: tuple[str, int]

    def _apply(self, encodings: list[Encoding], add_special_tokens: bool) -> list[Encoding]:
        if not add_special_tokens:
            return encodings
        first = _between([_special(self.cls, 0)], encodings[0], _special(self.sep, 0))
        return [first, *(_between([], each, _special(self.sep, 1)) for each in encodings[1:])]


@dataclass
class RobertaProcessing(PostProcessor):
    sep: tuple[str, int]
    cls: tuple[str, int]
    trim_offsets: bool = True
    add_prefix_space: bool = True

    def _apply(self, encodings: list[Encoding], add_special_tokens: bool) -> list[Encoding]:
        if self.trim_offsets:
            encodings = [_trimmed(each, self.add_prefix_space) for each in encodings]
        if not add_special_tokens:
            return [_typed(each, 0) for each in encodings]
        encodings = [
            each._changed(lambda rows: (row._replace(type_id=0) for row in rows))
            for each in encodings
        ]
        start, end = _special(self.cls, 0), _special(self.sep, 0)
        first = _between([start], encodings[0], end)
        return [first, *(_between([end], each, end) for each in encodings[1:])]


@dataclass
class TemplateProcessing(PostProcessor):
    """Once it is made, its fields have the form that they have in `tokenizer.json`."""

    single: Any = None
    pair: Any = None
    special_tokens: Any = None

    def __post_init__(self) -> None:
        self.single = _pieces("$A" if self.single is None else self.single)
        self.pair = _pieces("$A $B:1" if self.pair is None else self.pair)
        tokens = map(_special_tokens, self.special_tokens or ())
        self.special_tokens = {token["id"]: token for token in tokens}
        if {each["Sequence"]["id"] for each in self.pair if "Sequence" in each} != {"A", "B"}:
            raise ValueError("TemplateProcessing: `pair` must have both $A and $B")
        named = [each.get("SpecialToken") for each in self.single + self.pair]
        if missing := {each["id"] for each in named if each} - self.special_tokens.keys():
            raise ValueError(f"TemplateProcessing: `special_tokens` lacks {sorted(missing)}")

    @classmethod
    def _from_json(cls, fields: Json) -> Self:
        return cls(fields["single"], fields["pair"], fields["special_tokens"].values())

    def _apply(self, encodings: list[Encoding], add_special_tokens: bool) -> list[Encoding]:
        parts = []
        for piece in self.single if len(encodings) == 1 else self.pair:
            ((kind, fields),) = piece.items()
            if kind == "Sequence":
                parts.append(_typed(encodings["AB".index(fields["id"])], fields["type_id"]))
            elif add_special_tokens:
                special = self.special_tokens[fields["id"]]
                tokens = zip(special["tokens"], special["ids"], strict=True)
                parts.append(Encoding(_special(token, fields["type_id"]) for token in tokens))
        return parts


def _pieces(template: str | list[Any]) -> list[Json]:
    pieces = template.split(" ") if isinstance(template, str) else template
    return [_piece(each) if isinstance(each, str) else each for each in pieces]


def _piece(text: str) -> Json:
    if (match := _PIECE.fullmatch(text)) is None:
        raise ValueError(f"TemplateProcessing: {text!r} is neither a sequence nor a token")
    sequence = match["sequence"] or ""
    type_id = int(match["type"] or (sequence if sequence.isdigit() else 0))
    if match["token"]:
        return {"SpecialToken": {"id": match["token"], "type_id": type_id}}
    return {"Sequence": {"id": "B" if sequence.upper() == "B" else "A", "type_id": type_id}}


def _special_tokens(given: Any) -> Json:
    match given:
        case {"id": str(), "ids": _, "tokens": _}:
            return dict(given)
        case (str(token), int(id)) | (int(id), str(token)):
            return {"id": token, "ids": [id], "tokens": [token]}
    raise TypeError(f"TemplateProcessing: expected a token and its id, got {given!r}")


@dataclass
class Sequence(Chain, PostProcessor):
    processors: list[PostProcessor]

    def _apply(self, encodings: list[Encoding], add_special_tokens: bool) -> list[Encoding]:
        for processor in self.processors:
            encodings = processor._apply(encodings, add_special_tokens)
        return encodings

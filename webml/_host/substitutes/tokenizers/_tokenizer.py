"""Runs the steps in their order, and reads and writes `tokenizer.json`."""

import copy
import json
import operator
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

from . import processors
from ._added import AddedToken, Finder
from ._encoding import Encoding, Row
from ._lengths import Padding, Truncation
from ._step import Json, Step
from ._text import Text
from ._unsupported import refuse
from .decoders import Decoder
from .models import Model, Token
from .normalizers import Normalizer
from .pre_tokenizers import PreTokenizer

_STEPS: dict[str, type[Step]] = {
    "normalizer": Normalizer,
    "pre_tokenizer": PreTokenizer,
    "post_processor": processors.PostProcessor,
    "decoder": Decoder,
    "model": Model,
}
_VERSION = "1.0"


class Tokenizer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.normalizer: Normalizer | None = None
        self.pre_tokenizer: PreTokenizer | None = None
        self.post_processor: processors.PostProcessor | None = None
        self.decoder: Decoder | None = None
        self.encode_special_tokens = False
        self._truncation: Truncation | None = None
        self._padding: Padding | None = None
        self._added: dict[int, AddedToken] = {}
        self._added_ids: dict[str, int] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STEPS and not isinstance(value, _STEPS[name] | None):
            raise TypeError(f"{name} must be a {_STEPS[name].__name__}, got {type(value).__name__}")
        if name == "normalizer":
            self._forget_spellings()
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_str, (self.to_str(),)

    @classmethod
    def from_str(cls, json: str) -> Self:
        return cls.from_buffer(json.encode())

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_buffer(Path(path).read_bytes())

    @classmethod
    def from_pretrained(
        cls, identifier: str, revision: str = "main", token: str | None = None
    ) -> Self:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(identifier, "tokenizer.json", revision=revision, token=token)
        return cls.from_file(path)

    @classmethod
    def from_buffer(cls, buffer: bytes) -> Self:
        fields = json.loads(buffer, parse_float=_read_score)
        if not isinstance(fields, dict) or "model" not in fields:
            raise ValueError("this is not a tokenizer.json: it has no model")
        if fields.get("version", _VERSION) != _VERSION:
            refuse(f"version {fields['version']} of tokenizer.json")
        steps: Json = {key: _STEPS[key]._read(fields[key]) for key in _STEPS if fields.get(key)}
        tokenizer = cls(steps["model"])
        vars(tokenizer).update(steps)
        if fields.get("truncation"):
            tokenizer._truncation = Truncation.from_json(fields["truncation"])
        if fields.get("padding"):
            tokenizer._padding = Padding.from_json(fields["padding"])
        tokenizer.add_tokens([AddedToken(**each) for each in fields.get("added_tokens", ())])
        return tokenizer

    def to_str(self, pretty: bool = False) -> str:
        added = sorted(self._added.items())
        steps = {name: getattr(self, name) for name in _STEPS}
        fields = {
            "version": _VERSION,
            "truncation": self._truncation and self._truncation.to_json(),
            "padding": self._padding and self._padding.to_json(),
            "added_tokens": [{"id": id, **token.__getstate__()} for id, token in added],
            **{name: None if step is None else step._to_json() for name, step in steps.items()},
        }
        layout: Json = {"indent": 2} if pretty else {"separators": (",", ":")}
        return json.dumps(fields, ensure_ascii=False, **layout)

    def save(self, path: str | os.PathLike[str], pretty: bool = True) -> None:
        Path(path).write_text(self.to_str(pretty), "utf-8")

    def train(self, *arguments: Any, **keywords: Any) -> NoReturn:
        refuse("training")

    train_from_iterator = train

    def token_to_id(self, token: str) -> int | None:
        return self._added_ids.get(token, self.model.token_to_id(token))

    def id_to_token(self, id: int) -> str | None:
        if (id := operator.index(id)) < 0:
            raise OverflowError(f"{id} is no token's id, since it is negative")
        return self._spellings.get(id, self.model.id_to_token(id))

    def get_vocab(self, with_added_tokens: bool = True) -> dict[str, int]:
        return self.model._ids | (self._added_ids if with_added_tokens else {})

    def get_vocab_size(self, with_added_tokens: bool = True) -> int:
        if not with_added_tokens:
            return len(self.model.vocab)
        return len(self.model._ids) + sum(each not in self.model._ids for each in self._added_ids)

    def get_added_tokens_decoder(self) -> dict[int, AddedToken]:
        return {id: copy.copy(token) for id, token in sorted(self._added.items())}

    def add_tokens(self, tokens: list[str | AddedToken]) -> int:
        """Return how many of the tokens were new, or had other settings."""
        count, free = 0, max([len(self.model.vocab) - 1, *self._added]) + 1
        for token in map(copy.copy, _as_added(tokens)):
            id = self.token_to_id(token.content)
            if token.content and (id is None or self._added.get(id) != token):
                id, free = (free, free + 1) if id is None else (id, free)
                self._added[id], self._added_ids[token.content] = token, id
                count += 1
        self._forget_spellings()
        return count

    def add_special_tokens(self, tokens: list[str | AddedToken]) -> int:
        added = _as_added(tokens)
        for token in added:
            token.special = True
        return self.add_tokens([*added])

    @cached_property
    def _spellings(self) -> dict[int, str]:
        """How each added token is written in the text in which it is looked for."""
        normalize = str if self.normalizer is None else self.normalizer.normalize_str
        return {
            id: normalize(token.content) if token.normalized else token.content
            for id, token in self._added.items()
        }

    @cached_property
    def _finders(self) -> list[Finder]:
        """The finders for a text as it was given, and for the normalized one."""
        groups: list[dict[str, tuple[int, AddedToken]]] = [{}, {}]
        for id, token in self._added.items():
            groups[token.normalized].setdefault(self._spellings[id], (id, token))
        return [Finder(group) for group in groups]

    def _forget_spellings(self) -> None:
        for name in ("_spellings", "_finders"):
            vars(self).pop(name, None)

    @property
    def truncation(self) -> Json | None:
        return dict(vars(self._truncation)) if self._truncation else None

    @property
    def padding(self) -> Json | None:
        return dict(vars(self._padding)) if self._padding else None

    def enable_truncation(self, max_length: int, **settings: Any) -> None:
        self._truncation = Truncation(max_length, **settings)

    def enable_padding(self, **settings: Any) -> None:
        self._padding = Padding(**settings)

    def no_truncation(self) -> None:
        self._truncation = None

    def no_padding(self) -> None:
        self._padding = None

    @property
    def _processor(self) -> processors.PostProcessor:
        return self.post_processor or processors.Sequence([])

    def num_special_tokens_to_add(self, is_pair: bool) -> int:
        return self._processor.num_special_tokens_to_add(is_pair)

    def encode(
        self,
        sequence: Any,
        pair: Any = None,
        is_pretokenized: bool = False,
        add_special_tokens: bool = True,
    ) -> Encoding:
        first = self._encode_one(sequence, 0, is_pretokenized)
        second = None if pair is None else self._encode_one(pair, 1, is_pretokenized)
        return self.post_process(first, second, add_special_tokens)

    def encode_batch(
        self, input: Iterable[Any], is_pretokenized: bool = False, add_special_tokens: bool = True
    ) -> list[Encoding]:
        pairs = [_as_pair(each, is_pretokenized) for each in _as_list(input)]
        encodings = [self.encode(*pair, is_pretokenized, add_special_tokens) for pair in pairs]
        if self._padding:
            self._padding.apply(encodings)
        return encodings

    encode_batch_fast = encode_batch

    def post_process(
        self, encoding: Encoding, pair: Encoding | None = None, add_special_tokens: bool = True
    ) -> Encoding:
        if self._truncation:
            added = self.num_special_tokens_to_add(pair is not None) if add_special_tokens else 0
            encoding, pair = copy.copy(encoding), copy.copy(pair)
            self._truncation.apply([encoding] if pair is None else [encoding, pair], added)
        encoding = self._processor.process(encoding, pair, add_special_tokens)
        if self._padding:
            self._padding.apply([encoding])
        return encoding

    def _encode_one(self, sequence: Any, number: int, is_pretokenized: bool) -> Encoding:
        rows: list[Row] = []
        for given, string in enumerate(_as_list(sequence) if is_pretokenized else [sequence]):
            for found, (word, tokens) in enumerate(self._words(Text.of(string))):
                index, spans = given if is_pretokenized else found, _spans_of_bytes(word)
                rows += (
                    Row(id, value, number, (spans[start][0], spans[end - 1][1]), index, number)
                    for id, value, (start, end) in tokens
                )
        return Encoding(rows)

    def _words(self, text: Text) -> Iterator[tuple[Text, list[Token]]]:
        for part, id in self._around_added_tokens(text):
            if id is not None:
                yield part, [Token(id, part.string, (0, len(part.string.encode())))]
                continue
            words = [part] if self.pre_tokenizer is None else self.pre_tokenizer._apply([part])
            tokens = self.model._tokenize_all([word.string for word in words])
            yield from zip(words, tokens, strict=True)

    def _around_added_tokens(self, text: Text) -> Iterator[tuple[Text, int | None]]:
        as_given, as_normalized = self._finders
        for part, id in as_given.split(text, self.encode_special_tokens):
            if id is not None:
                yield part, id
                continue
            normalized = part if self.normalizer is None else self.normalizer._apply(part)
            yield from as_normalized.split(normalized, self.encode_special_tokens)

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = True) -> str:
        special = {each.content for each in self._added.values() if each.special}
        skipped = special if skip_special_tokens else set()
        tokens = [t for t in map(self.id_to_token, ids) if t is not None and t not in skipped]
        return " ".join(tokens) if self.decoder is None else self.decoder.decode(tokens)

    def decode_batch(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = True
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]


def _read_score(text: str) -> float:
    """Round twice, as the real package does. A score's last bit decides ties, as in "......."."""
    digits, _, exponent = text.lower().partition("e")
    whole, _, fraction = digits.partition(".")
    number, power = float(whole + fraction), int(exponent or 0) - len(fraction)
    return number * float(f"1e{power}") if power >= 0 else number / float(f"1e{-power}")


def _spans_of_bytes(word: Text) -> list[tuple[int, int]]:
    if word.string.isascii():
        return word.spans
    pairs = zip(word.string, word.spans, strict=True)
    return [span for character, span in pairs for _ in character.encode()]


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise TypeError(f"expected a list, got {type(items).__name__}")
    return list(items)


def _as_added(tokens: Any) -> list[AddedToken]:
    return [each if isinstance(each, AddedToken) else AddedToken(each) for each in _as_list(tokens)]


def _as_pair(entry: Any, is_pretokenized: bool) -> tuple[Any, Any]:
    parts = _as_list(entry) if is_pretokenized or not isinstance(entry, str) else []
    if len(parts) == 2 and not (is_pretokenized and isinstance(parts[0], str)):
        return parts[0], parts[1]
    return entry, None

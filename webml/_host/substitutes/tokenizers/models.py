"""The third step, which cuts each word into tokens."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from . import _javascript
from ._patterns import Span
from ._step import Json, Step
from ._text import WHITESPACE
from ._unsupported import refuse

_CACHED_WORDS = 50_000
_LONGEST_CACHED_WORD = 256


class Token(NamedTuple):
    """Its offsets count the bytes of its word."""

    id: int
    value: str
    offsets: Span

    def as_tuple(self) -> tuple[int, str, Span]:
        return self.id, self.value, self.offsets


class Model(Step):
    vocab: Any

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, "__dict__", self.__getstate__() | {name: value})

    def __getstate__(self) -> Json:
        """Return the settings, without all that has been worked out from them."""
        return {key: each for key, each in vars(self).items() if key in self.__dataclass_fields__}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.vocab)} tokens)"

    @classmethod
    def _read(cls, fields: Json) -> Self:
        if "type" not in fields:  # Older files leave it out.
            signs = {"merges": "BPE", "unk_id": "Unigram", "max_input_chars_per_word": "WordPiece"}
            fields = fields | {"type": next((signs[k] for k in signs if k in fields), "WordLevel")}
        return super()._read(fields)

    @cached_property
    def _ids(self) -> dict[str, int]:
        ids: dict[str, int] = self.vocab
        return ids

    @cached_property
    def _tokens(self) -> dict[int, str]:
        return {id: token for token, id in self._ids.items()}

    @cached_property
    def _cache(self) -> dict[str, list[Token]]:
        return {}

    def token_to_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def id_to_token(self, id: int) -> str | None:
        return self._tokens.get(id)

    def tokenize(self, sequence: str) -> list[Token]:
        return list(self._tokenize_all([sequence])[0]) if sequence else []

    def get_trainer(self) -> NoReturn:
        refuse("training")

    def save(self, folder: str, prefix: str | None = None) -> list[str]:
        paths = []
        for name, text in self._files().items():
            paths.append(os.path.join(folder, f"{prefix}-{name}" if prefix else name))
            Path(paths[-1]).write_text(text, "utf-8")
        return paths

    def _files(self) -> dict[str, str]:
        return {"vocab.json": json.dumps(self.vocab, ensure_ascii=False, separators=(",", ":"))}

    def _tokenize_all(self, words: Sequence[str]) -> list[list[Token]]:
        cache = self._cache
        if len(cache) > _CACHED_WORDS:
            cache.clear()
        new = list(set(words) - cache.keys())
        found = dict(zip(new, self._search(new), strict=True))
        cache.update(each for each in found.items() if len(each[0]) <= _LONGEST_CACHED_WORD)
        return [found[word] if word in found else cache[word] for word in words]

    def _search(self, words: list[str]) -> Iterable[list[Token]]:
        raise NotImplementedError

    def _in_a_row(self, pieces: Iterable[tuple[str, int]]) -> list[Token]:
        """Return the tokens of one word, given each with the number of bytes that it stands for."""
        tokens, start = [], 0
        for value, size in pieces:
            if value not in self._ids:
                raise ValueError(f"{type(self).__name__}: the vocabulary lacks the token {value!r}")
            tokens.append(Token(self._ids[value], value, (start, start + size)))
            start += size
        return tokens

    def _byte_tokens(self, text: str) -> list[str]:
        """Return a token for each byte of a text, or none if the vocabulary lacks any."""
        tokens = [f"<0x{byte:02X}>" for byte in text.encode()]
        return tokens if all(token in self._ids for token in tokens) else []


def _read_lines(path: str) -> list[str]:
    text = Path(path).read_bytes().decode().replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _size(text: str) -> int:
    return len(text.encode())


@dataclass(repr=False, eq=False)
class BPE(Model):
    vocab: Any = None
    merges: Any = None
    _: KW_ONLY
    cache_capacity: InitVar[int | None] = None  # It cannot change a result.
    dropout: float | None = None
    unk_token: str | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    fuse_unk: bool = False
    byte_fallback: bool = False
    ignore_merges: bool = False

    def __post_init__(self, cache_capacity: int | None) -> None:
        if (self.vocab is None) != (self.merges is None):
            raise ValueError("BPE: give both `vocab` and `merges`, or neither")
        if isinstance(self.vocab, str):
            self.vocab, self.merges = self.read_file(self.vocab, self.merges)
        self.vocab = dict(self.vocab or {})
        self.merges = [m.split(" ") if isinstance(m, str) else m for m in self.merges or ()]
        self.fuse_unk = bool(self.fuse_unk)

    @staticmethod
    def read_file(vocab: str, merges: str) -> tuple[dict[str, int], list[tuple[str, ...]]]:
        lines = [line for line in _read_lines(merges) if not line.startswith("#version")]
        return WordLevel.read_file(vocab), [tuple(line.split(" ")) for line in lines]

    @classmethod
    def from_file(cls, vocab: str, merges: str, **settings: Any) -> Self:
        return cls(*cls.read_file(vocab, merges), **settings)

    def _files(self) -> dict[str, str]:
        lines = "".join(f"{left} {right}\n" for left, right in self.merges)
        return super()._files() | {"merges.txt": "#version: 0.2\n" + lines}

    @cached_property
    def _merge(self) -> _javascript.Batched:
        for setting in ("dropout", "continuing_subword_prefix"):
            if getattr(self, setting):
                refuse(f"BPE with a `{setting}`")
        return _javascript.prepare("bytePairs", self.merges)

    def _search(self, words: list[str]) -> Iterator[list[Token]]:
        starts = [self._symbols(word) for word in words]
        merged = self._merge([[symbol for symbol, _ in symbols] for symbols in starts])
        for symbols, tokens in zip(starts, merged, strict=True):
            remaining, pieces = iter(symbols), []
            for token in tokens:
                length = total = 0
                while length < len(token):
                    symbol, size = next(remaining)
                    length, total = length + len(symbol), total + size
                pieces.append((token, total))
            yield self._in_a_row(pieces)

    def _symbols(self, word: str) -> list[tuple[str, int]]:
        """Return what merging starts from, each symbol with the bytes that it stands for."""
        if self.ignore_merges and word in self._ids:
            return [(word, _size(word))]
        symbols: list[tuple[str, int]] = []
        # As in the real package, an unknown token is held back until a known character follows.
        unknown: list[tuple[str, int]] = []
        for number, character in enumerate(word, 1):
            symbol = character + (self.end_of_word_suffix or "") * (number == len(word))
            if symbol in self._ids:
                symbols += [*unknown, (symbol, _size(character))]
                unknown = []
            elif self.byte_fallback and (tokens := self._byte_tokens(symbol)):
                symbols += ((token, 1) for token in tokens)
            elif self.unk_token is not None:
                before = unknown.pop()[1] if self.fuse_unk and unknown else 0
                symbols += unknown
                unknown = [(self.unk_token, before + _size(character))]
        return symbols + unknown


@dataclass(repr=False, eq=False)
class WordPiece(Model):
    vocab: Any = None
    _: KW_ONLY
    unk_token: str = "[UNK]"
    continuing_subword_prefix: str = "##"
    max_input_chars_per_word: int = 100

    def __post_init__(self) -> None:
        is_path = isinstance(self.vocab, str)
        self.vocab = self.read_file(self.vocab) if is_path else dict(self.vocab or {})

    @staticmethod
    def read_file(vocab: str) -> dict[str, int]:
        return {line.rstrip(WHITESPACE): id for id, line in enumerate(_read_lines(vocab))}

    @classmethod
    def from_file(cls, vocab: str, **settings: Any) -> Self:
        return cls(cls.read_file(vocab), **settings)

    def _files(self) -> dict[str, str]:
        return {"vocab.txt": "".join(f"{token}\n" for _, token in sorted(self._tokens.items()))}

    @cached_property
    def _cut(self) -> _javascript.Batched:
        return _javascript.prepare("wordPieces", self._to_json())

    def _search(self, words: list[str]) -> Iterator[list[Token]]:
        prefix = _size(self.continuing_subword_prefix)
        for word, (first, *others) in zip(words, self._cut(words), strict=True):
            pieces = [(token, _size(token) - prefix) for token in others]
            yield self._in_a_row([(first, _size(first if others else word)), *pieces])


@dataclass(repr=False, eq=False)
class WordLevel(Model):
    vocab: Any = None
    unk_token: Any = None

    def __post_init__(self) -> None:
        is_path = isinstance(self.vocab, str)
        self.vocab = self.read_file(self.vocab) if is_path else dict(self.vocab or {})
        self.unk_token = "<unk>" if self.unk_token is None else self.unk_token

    @staticmethod
    def read_file(vocab: str) -> dict[str, int]:
        return dict(json.loads(Path(vocab).read_bytes()))

    @classmethod
    def from_file(cls, vocab: str, unk_token: str | None = None) -> Self:
        return cls(cls.read_file(vocab), unk_token)

    def _search(self, words: list[str]) -> Iterator[list[Token]]:
        for word in words:
            yield self._in_a_row([(word if word in self._ids else self.unk_token, _size(word))])


@dataclass(repr=False, eq=False)
class Unigram(Model):
    vocab: Any = None
    unk_id: int | None = None
    byte_fallback: bool = False
    alpha: float | None = None
    nbest_size: int | None = None

    def __post_init__(self) -> None:
        if self.vocab is None:
            self.vocab, self.unk_id = [("<unk>", 0.0)], 0
        self.vocab, self.byte_fallback = list(self.vocab), bool(self.byte_fallback)
        if self.unk_id is not None and not 0 <= self.unk_id < len(self.vocab):
            raise ValueError(f"Unigram: unk_id {self.unk_id} is not in the vocabulary")

    def _to_json(self) -> Json:
        stored = ("type", "unk_id", "vocab", "byte_fallback")
        return {key: value for key, value in super()._to_json().items() if key in stored}

    def _files(self) -> dict[str, str]:
        return {"unigram.json": json.dumps(self._to_json(), ensure_ascii=False, indent=2)}

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: id for id, token in self._tokens.items()}

    @cached_property
    def _tokens(self) -> dict[int, str]:
        return {id: token for id, (token, _) in enumerate(self.vocab)}

    @cached_property
    def _cut(self) -> _javascript.Batched:
        if self.alpha:
            refuse("Unigram with an `alpha`")
        return _javascript.prepare("unigrams", self._to_json())

    def _search(self, words: list[str]) -> Iterator[list[Token]]:
        for word, found in zip(words, self._cut(words), strict=True):
            tokens: list[Token] = []
            position = start = 0
            for length in self._with_unknowns_joined(found):
                piece = word[position : (position := position + length)]
                span = start, (start := start + _size(piece))
                tokens += (Token(id, value, span) for id, value in self._spell(piece))
            yield tokens

    def _with_unknowns_joined(self, found: list[tuple[int | None, int]]) -> Iterator[int]:
        for is_unknown, run in groupby(found, lambda each: each[0] == self.unk_id):
            lengths = [length for _, length in run]
            yield from [sum(lengths)] if is_unknown else lengths

    def _spell(self, piece: str) -> list[tuple[int, str]]:
        if piece in self._ids:
            return [(self._ids[piece], piece)]
        if self.unk_id is None:
            raise ValueError(f"Unigram: {piece!r} is unknown, and there is no `unk_id`")
        tokens = self._byte_tokens(piece) if self.byte_fallback else []
        return [(self._ids[token], token) for token in tokens] or [(self.unk_id, piece)]

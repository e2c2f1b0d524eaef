"""GPT-2's byte-level byte-pair encoding."""

from __future__ import annotations

import heapq
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webml.models.added_tokens import AddedToken, TokenFinder
from webml.models.tokenizer import (
    BLOCK_CHARACTERS,
    Tokenizer,
    build_tokenizer,
    tokenizer_files,
)
from webml.models.tokenizer_folder import END_OF_TEXT, GPT2_CLASS, GPT2_ROLES, MERGES, VOCABULARY
from webml.models.vocabulary import NORMALIZERS, SPELLING, BytePairs, unspell

# GPT-2's rule for words, over ASCII. Other characters are first replaced by one of their class.
_WORD = re.compile(
    r"'(?:[sdmt]|ll|re|ve)| ?[A-Za-z]+| ?[0-9]+| ?[^\sA-Za-z0-9]+|\s+(?!\S)|\s+", re.ASCII
)
_WORD_END = re.compile(r"\S[ \n]")
_LONGEST_WORD = 2**20
_CACHED_WORDS = 2**17
_CACHED_LENGTH = 64

_MISSING = -2
"""In place of the id of a byte that the vocabulary lacks."""


class _Classes(dict[int, str]):
    """A table for `str.translate` that maps a character to an ASCII one of the same class."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if code >= 0x80:
            kind = "Z" if code == 0x85 else unicodedata.category(character)[0]
            # "a" ends no contraction, and a tab, unlike a space, joins no following word.
            character = {"L": "a", "N": "0", "Z": "\t"}.get(kind, "!")
        self[code] = character
        return character


def _words(text: str) -> list[str]:
    if text.isascii():
        return _WORD.findall(text)
    matches = _WORD.finditer(text.translate(_Classes()))
    return [text[match.start() : match.end()] for match in matches]


def text_blocks(text: str, word_end: re.Pattern[str] = _WORD_END) -> Iterator[str]:
    """Cut a long text where no token can cross: after the first character of a `word_end`."""
    start = 0
    while start < len(text):
        least = start + BLOCK_CHARACTERS
        boundary = word_end.search(text, least, least + _LONGEST_WORD)
        stop = least + _LONGEST_WORD if boundary is None else boundary.start() + 1
        yield text[start:stop]
        start = stop


class GPT2Tokenizer(Tokenizer):
    """The tokenizer of GPT-2, which starts from a text's bytes. Make one with `from_pretrained`.

    `vocabulary` and `merges` are as in vocab.json and merges.txt. Each of `special_tokens` is one
    token wherever it stands in a text.
    """

    def __init__(
        self,
        vocabulary: Mapping[str, int],
        merges: Iterable[tuple[str, str]],
        special_tokens: Iterable[str] = (END_OF_TEXT,),
    ) -> None:
        added = {
            vocabulary[name]: AddedToken(name) for name in special_tokens if name in vocabulary
        }
        end = vocabulary.get(END_OF_TEXT)
        end = end if end in added else None
        self._set_rules(BytePairs(dict(vocabulary), list(merges), added, bos_id=end, eos_id=end))

    def _set_rules(self, rules: BytePairs) -> None:
        self._rules = rules
        ids = rules.ids
        if sorted(ids.values()) != list(range(len(ids))):
            raise ValueError("the token ids are not 0, 1, 2 and so on")
        spelled = {number: unspell(name) for name, number in ids.items()}
        spelled |= {number: self._text_of(token).encode() for number, token in rules.added.items()}
        self._bytes = [spelled[number] for number in range(len(spelled))]
        self._byte_ids = [ids.get(character, _MISSING) for character in SPELLING]
        self._has_every_byte = _MISSING not in self._byte_ids
        self._merged = [ids[left + right] for left, right in rules.merges]
        self._ranks = {
            (ids[left], ids[right]): rank for rank, (left, right) in enumerate(rules.merges)
        }
        self._cache: dict[str, list[int]] = {}
        self._raw_finder = self._finder(normalized=False)
        self._normalized_finder = self._finder(normalized=True)
        self._special = {at: token for at, token in rules.added.items() if token.special}
        self._prefix, self._suffix = rules.prefix, rules.suffix
        if max((*rules.prefix, *rules.suffix), default=0) >= self.vocab_size:
            raise ValueError("its post_processor adds a token that is outside the vocabulary")
        self.eos_token_id = rules.eos_id
        self.start_id = self._choose_start()

    def _text_of(self, token: AddedToken) -> str:
        return self._normalize(token.content) if token.normalized else token.content

    def _finder(self, normalized: bool) -> TokenFinder:
        tokens = {
            self._text_of(token): (number, token)
            for number, token in self._rules.added.items()
            if token.normalized == normalized
        }
        return TokenFinder(tokens)

    def _choose_start(self) -> int:
        rules = self._rules
        for token in (*rules.prefix[:1], rules.bos_id, rules.eos_id):
            if token is None:
                continue
            # GPT-2's class appends this token where it is missing, and no model has seen it there.
            if token < self._core_size or self._bytes[token] != END_OF_TEXT.encode():
                return token
        return max(self._byte_ids[ord("\n")], 0)

    @property
    def _core_size(self) -> int:
        return len(self._rules.ids)

    def _normalize(self, text: str) -> str:
        for name in self._rules.normalizers:
            text = NORMALIZERS[name](text)
        return text

    def _split(self, text: str, skip_special: bool = False) -> Iterator[str | int]:
        """Yield the ids of added tokens, and the normalized text between them."""
        skip_special = skip_special or self._rules.split_special_tokens
        for part in self._raw_finder.split(text, skip_special):
            if isinstance(part, str):
                yield from self._normalized_finder.split(self._normalize(part), skip_special)
            else:
                yield part

    def encode_blocks(self, text: str) -> Iterator[NDArray[Any]]:
        self._warn_of_unknown(text)
        if self._prefix:
            yield np.array(self._prefix, np.int32)
        yield from self._encode_parts(self._split(text))
        if self._suffix:
            yield np.array(self._suffix, np.int32)

    def _encode_parts(self, parts: Iterable[str | int]) -> Iterator[NDArray[Any]]:
        for part in parts:
            if isinstance(part, int):
                yield np.array([part], np.int32)
            else:
                needs_space = self._rules.add_prefix_space and not part.startswith(" ")
                yield from map(self._encode_plain, text_blocks(" " + part if needs_space else part))

    def _encode_as_text(self, text: str) -> list[int]:
        blocks = self._encode_parts(self._split(text, skip_special=True))
        return [token for block in blocks for token in block.tolist()]

    def unknown_characters(self, text: str) -> list[str]:
        if self._has_every_byte or self._rules.unknown_id is not None:
            return []
        characters = set().union(*(part for part in self._split(text) if isinstance(part, str)))
        return sorted(each for each in characters if _MISSING in self._ids_of_bytes(each))

    def _ids_of_bytes(self, text: str) -> list[int]:
        return [self._byte_ids[byte] for byte in text.encode("utf-8", "surrogatepass")]

    def _replace_missing(self, tokens: list[int]) -> list[int]:
        unknown = self._rules.unknown_id
        replaced = []
        for previous, token in pairwise([0, *tokens]):
            if token != _MISSING:
                replaced.append(token)
            elif unknown is not None and not (self._rules.fuse_unknown and previous == _MISSING):
                replaced.append(unknown)
        return replaced

    def _encode_plain(self, text: str) -> NDArray[Any]:
        if len(self._cache) > _CACHED_WORDS:
            self._cache.clear()
        cache = self._cache
        ids: list[int] = []
        for word in _words(text):
            known = cache.get(word)
            if known is None:
                known = self._merge(word)
                if len(word) <= _CACHED_LENGTH:
                    cache[word] = known
            ids += known
        return np.array(ids, np.int32)

    def _merge(self, word: str) -> list[int]:
        """Apply the best merge, leftmost first, until none is left. A heap keeps this n log n."""
        ranks = self._ranks
        tokens = self._ids_of_bytes(word)
        if not self._has_every_byte:
            tokens = self._replace_missing(tokens)
        count = len(tokens)
        # A candidate is one integer, rank * count + place, which compares faster than a pair.
        heap = [
            ranks[pair] * count + at for at, pair in enumerate(pairwise(tokens)) if pair in ranks
        ]
        heapq.heapify(heap)
        tokens.append(-1)  # Stands before the first token and after the last; so does a gap.
        after = list(range(1, count + 2))
        before = list(range(-1, count))
        while heap:
            rank, left = divmod(heapq.heappop(heap), count)
            right = after[left]
            if ranks.get((tokens[left], tokens[right])) != rank:
                continue  # An earlier merge took one of the two.
            tokens[left], tokens[right] = self._merged[rank], -1
            after[left] = after[right]
            before[after[left]] = left
            for first, second in ((before[left], left), (left, after[left])):
                if (found := ranks.get((tokens[first], tokens[second]))) is not None:
                    heapq.heappush(heap, found * count + first)
        return [token for token in tokens if token >= 0]

    def _new_files(self) -> dict[str, str]:
        # Only a tokenizer.json gives normalizers or an unknown token, and that file is then kept.
        rules = self._rules
        byte_level = {
            "type": "ByteLevel",
            "add_prefix_space": rules.add_prefix_space,
            "trim_offsets": True,
        }
        merges = [" ".join(pair) for pair in rules.merges]
        pipeline = {
            "added_tokens": [{"id": at, **token._asdict()} for at, token in rules.added.items()],
            "pre_tokenizer": byte_level,
            "post_processor": self._post_processor(),
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": rules.ids, "merges": merges},
        }
        roles = dict.fromkeys(GPT2_ROLES, None if rules.eos_id is None else END_OF_TEXT)
        return {
            **tokenizer_files(pipeline, {"tokenizer_class": GPT2_CLASS, **roles}),
            VOCABULARY: json.dumps(rules.ids, ensure_ascii=False),
            MERGES: "\n".join(["#version: 0.2", *merges, ""]),
        }

    def _post_processor(self) -> dict[str, Any] | None:
        names = {token: self.decode([token]) for token in (*self._prefix, *self._suffix)}
        if not names:
            return None

        def framed(sequence: str, type_id: int) -> list[dict[str, Any]]:
            before, after = (
                [{"SpecialToken": {"id": names[token], "type_id": type_id}} for token in side]
                for side in (self._prefix, self._suffix)
            )
            return [*before, {"Sequence": {"id": sequence, "type_id": type_id}}, *after]

        return {
            "type": "TemplateProcessing",
            "single": framed("A", 0),
            "pair": framed("A", 0) + framed("B", 1),
            "special_tokens": {
                name: {"id": name, "ids": [token], "tokens": [name]}
                for token, name in names.items()
            },
        }


@build_tokenizer.register
def _from_byte_pairs(vocabulary: BytePairs) -> Tokenizer:
    tokenizer = GPT2Tokenizer.__new__(GPT2Tokenizer)  # Its constructor takes only plain rules.
    tokenizer._set_rules(vocabulary)
    return tokenizer

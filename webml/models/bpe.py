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

from webml.models.tokenizer import BLOCK_CHARACTERS, Tokenizer, build_tokenizer, tokenizer_files
from webml.models.vocabulary import END_OF_TEXT, BytePairs

# GPT-2's rule for words, over ASCII. Other characters are first replaced by one of their class.
_WORD = re.compile(
    r"'(?:[sdmt]|ll|re|ve)| ?[A-Za-z]+| ?[0-9]+| ?[^\sA-Za-z0-9]+|\s+(?!\S)|\s+", re.ASCII
)
_WORD_END = re.compile(r"\S[ \n]")
_LONGEST_WORD = 2**20
_CACHED_WORDS = 2**17
_CACHED_LENGTH = 64

# Vocabularies spell each byte as a visible character: itself if it is one, or one from U+0100 up.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = sorted(set(range(256)).difference(_VISIBLE))
_SPELLING = [chr(0x100 + _HIDDEN.index(b) if b in _HIDDEN else b) for b in range(256)]
_UNSPELL = {0x100 + index: byte for index, byte in enumerate(_HIDDEN)}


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


def _blocks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        least = start + BLOCK_CHARACTERS
        boundary = _WORD_END.search(text, least, least + _LONGEST_WORD)
        stop = least + _LONGEST_WORD if boundary is None else boundary.start() + 1
        yield text[start:stop]
        start = stop


class GPT2Tokenizer(Tokenizer):
    """The tokenizer of GPT-2, which encodes any text. Make one with `from_pretrained`.

    `vocabulary` and `merges` are as in vocab.json and merges.txt. Each of `special_tokens` is one
    token wherever it stands in a text.
    """

    def __init__(
        self,
        vocabulary: Mapping[str, int],
        merges: Iterable[tuple[str, str]],
        special_tokens: Iterable[str] = (END_OF_TEXT,),
    ) -> None:
        self._vocabulary = dict(vocabulary)
        self._merges = list(merges)
        self._special = {name: vocabulary[name] for name in special_tokens if name in vocabulary}
        if sorted(vocabulary.values()) != list(range(len(vocabulary))):
            raise ValueError("the token ids are not 0, 1, 2 and so on")
        self._bytes = [
            name.encode() if name in self._special else name.translate(_UNSPELL).encode("latin-1")
            for name in sorted(vocabulary, key=vocabulary.__getitem__)
        ]
        self._byte_ids = [vocabulary[character] for character in _SPELLING]
        self._merged = [vocabulary[left + right] for left, right in self._merges]
        self._ranks = {
            (vocabulary[left], vocabulary[right]): rank
            for rank, (left, right) in enumerate(self._merges)
        }
        self._cache: dict[str, list[int]] = {}
        self.eos_token_id = self._special.get(END_OF_TEXT)
        self.start_id = self._special.get(END_OF_TEXT, self._byte_ids[ord("\n")])

    def encode_blocks(self, text: str) -> Iterator[NDArray[Any]]:
        start = 0
        if self._special:
            longest_first = sorted(self._special, key=len, reverse=True)
            for match in re.finditer("|".join(map(re.escape, longest_first)), text):
                yield from map(self._encode_plain, _blocks(text[start : match.start()]))
                yield np.array([self._special[match.group()]], np.int32)
                start = match.end()
        yield from map(self._encode_plain, _blocks(text[start:]))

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
        tokens = [self._byte_ids[byte] for byte in word.encode("utf-8", "surrogatepass")]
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

    def _files(self) -> dict[str, bytes]:
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        merges = [" ".join(pair) for pair in self._merges]
        pipeline = {
            "added_tokens": [
                {"id": token, "content": name, "special": True, **plain}
                for name, token in self._special.items()
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": self._vocabulary, "merges": merges},
        }
        end = None if self.eos_token_id is None else END_OF_TEXT
        roles = dict.fromkeys(("bos_token", "eos_token", "unk_token"), end)
        return {
            **tokenizer_files(pipeline, {"tokenizer_class": "GPT2Tokenizer", **roles}),
            "vocab.json": json.dumps(self._vocabulary, ensure_ascii=False).encode(),
            "merges.txt": "\n".join(["#version: 0.2", *merges, ""]).encode(),
        }


@build_tokenizer.register
def _from_byte_pairs(vocabulary: BytePairs) -> Tokenizer:
    return GPT2Tokenizer(*vocabulary)

"""Conversations as tokens, padded into batches."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import webml
from webml import Tensor
from webml.models import Tokenizer
from webml.training.text import Kind

_IGNORED = -100
_SHORTEST_BATCH = 32


class Sequences(NamedTuple):
    """Conversations laid end to end, as a run stores them."""

    tokens: NDArray[Any]
    counted: NDArray[Any]
    """For each token, whether the loss counts it."""
    lengths: NDArray[Any]
    """For each sequence, its number of tokens."""
    held_out: NDArray[Any]
    """For each sequence, whether it validates instead of training."""

    def is_consistent(self, context: int) -> bool:
        return bool(
            all(array.ndim == 1 for array in self)
            and self.counted.dtype == self.held_out.dtype == bool
            and self.lengths.dtype.kind == "u"
            and len(self.tokens) == len(self.counted) == self.lengths.sum()
            and len(self.lengths) == len(self.held_out)
            and not self.held_out.all()
            and 2 <= self.lengths.min() <= self.lengths.max() <= context + 1
        )


class ConversationData:
    """Conversations as tokens, of which only the assistant's count. See `encode_conversations`.

    Steps go through all the conversations that train, in a new order each time. `notices` says how
    many were too long.
    """

    _INTERNAL = ("sequences", "kind", "mean_length", "example", "summary")

    def __init__(
        self, sequences: Sequences, context: int, seed: int = 0, notices: Sequence[str] = ()
    ) -> None:
        self.sequences = sequences
        self.tokens = sequences.tokens
        self.context = context
        self.seed = seed
        self.notices = list(notices)
        self.kind: Kind = "documents" if sequences.counted.all() else "conversations"
        self._starts = np.concatenate([[0], np.cumsum(sequences.lengths, dtype=np.int64)])
        self._training = np.flatnonzero(~sequences.held_out)
        held_out = np.flatnonzero(sequences.held_out)
        self._validation = held_out if len(held_out) else self._training
        self.mean_length = float(sequences.lengths[self._training].mean())
        self._order: tuple[int, NDArray[Any]] | None = None

    def batch(self, step: int, size: int, device: Any = None) -> tuple[Tensor, Tensor]:
        """Return the ids and the targets of a step. A target that does not count is -100."""
        first = step * size
        places = (divmod(place, len(self._training)) for place in range(first, first + size))
        return self._padded([self._order_in(epoch)[index] for epoch, index in places], device)

    def _order_in(self, epoch: int) -> NDArray[Any]:
        if self._order is None or self._order[0] != epoch:
            # Python keeps random() the same across versions and platforms, but not shuffle().
            draw = random.Random(f"{self.seed} {epoch}").random
            keys = [draw() for _ in self._training]
            self._order = epoch, self._training[np.argsort(keys, kind="stable")]
        return self._order[1]

    def weigh(self, targets: Tensor) -> Tensor:
        """Return how many of the targets count."""
        return (targets != _IGNORED).sum()

    def validation_batches(
        self, size: int, max_tokens: int, device: Any = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the conversations that are held out, or an even spread of them.

        If none is held out, they are those that train.
        """
        available = len(self._validation)
        total = int(self.sequences.lengths[self._validation].sum())
        count = max(1, min(available, available * max_tokens // total))
        chosen = [self._validation[index * available // count] for index in range(count)]
        chosen.sort(key=self.sequences.lengths.__getitem__)  # This wastes the least on padding.
        for first in range(0, count, size):
            yield self._padded(chosen[first : first + size], device)

    def _sequence(self, index: int) -> tuple[NDArray[Any], NDArray[Any]]:
        span = slice(self._starts[index], self._starts[index + 1])
        return self.tokens[span], self.sequences.counted[span]

    def _padded(self, indices: list[int], device: Any) -> tuple[Tensor, Tensor]:
        # Each length is captured on its own, so there are only a few: the powers of two.
        needed = max(int(self.sequences.lengths[indices].max()) - 1, _SHORTEST_BATCH)
        length = min(1 << (needed - 1).bit_length(), self.context)
        # Padding comes last, where no earlier token attends to it.
        ids = np.zeros((len(indices), length), np.int64)
        targets = np.full_like(ids, _IGNORED)
        for row, index in enumerate(indices):
            tokens, counted = self._sequence(index)
            ids[row, : len(tokens) - 1] = tokens[:-1]
            np.copyto(targets[row, : len(tokens) - 1], tokens[1:], where=counted[1:])
        first, second = webml.from_numpy(ids), webml.from_numpy(targets)
        return (first, second) if device is None else (first.to(device), second.to(device))

    def example(self, tokenizer: Tokenizer) -> list[tuple[str, bool]]:
        """Return the first sequence that trains as pieces of text, and whether each counts."""
        tokens, counted = self._sequence(self._training[0])
        pieces = zip(tokenizer.pieces(tokens.tolist()), counted.tolist(), strict=True)
        return [
            ("".join(text for text, _ in group), counts)
            for counts, group in groupby(pieces, key=lambda piece: piece[1])
        ]

    def summary(self, steps: int, batch_size: int) -> str:
        """Say how much trains, and how often a run goes through it."""
        training = len(self._training)
        held_out = len(self.sequences.lengths) - training
        name = "Conversations" if self.kind == "conversations" else "Sequences"
        epochs = steps * batch_size / training
        digits = 0 if epochs >= 10 else 2
        return (
            f"{name}: {training:,} to train on and {held_out:,} to validate, of up to "
            f"{self.sequences.lengths.max():,} tokens. Epochs: {epochs:,.{digits}f}."
        )

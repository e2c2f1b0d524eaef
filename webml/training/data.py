"""A text as tokens, cut into batches."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import webml
from webml import Tensor
from webml._files.folders import Progress
from webml.models import Tokenizer
from webml.training.errors import TextError

PAUSE_SECONDS = 0.05


def compact(ids: NDArray[Any], tokenizer: Tokenizer) -> NDArray[Any]:
    return ids.astype(np.min_scalar_type(tokenizer.vocab_size - 1))


async def tokenize(text: str, tokenizer: Tokenizer, progress: Progress) -> NDArray[Any]:
    """Encode a text of any length into the narrowest array, without freezing a page."""
    blocks = [compact(np.zeros(0), tokenizer)]
    done = 0
    total = len(text.encode("utf-8", "surrogatepass"))
    lengths = np.array([len(tokenizer.token_bytes(token)) for token in range(tokenizer.vocab_size)])
    paused = time.monotonic()
    for ids in tokenizer.encode_blocks(text):
        blocks.append(compact(ids, tokenizer))
        done += int(lengths[ids].sum())
        progress("Tokenizing", done, total)
        if time.monotonic() - paused > PAUSE_SECONDS:
            await asyncio.sleep(0)
            paused = time.monotonic()
    return np.concatenate(blocks)


class TextData:
    """Token ids, of which the first nine tenths train and the rest validate.

    A step's batch depends only on `seed` and the step, so the step is the whole data position.
    """

    def __init__(self, tokens: Any, context: int, seed: int = 0) -> None:
        self.tokens: NDArray[Any] = np.asarray(tokens)
        self.context = context
        self.seed = seed
        split = len(self.tokens) * 9 // 10
        self._training = self.tokens[:split]
        self._validation = self.tokens[split:]
        if split <= context or len(self._validation) < 2:
            needed = max(-(-(context + 1) * 10 // 9), 11)
            raise TextError(
                f"the text is too short: it has {len(self.tokens):,} tokens, and a context of "
                f"{context:,} needs at least {needed:,}; use a longer text or a shorter context"
            )

    def batch(self, step: int, size: int, device: Any = None) -> tuple[Tensor, Tensor]:
        """Return the ids and the targets of a step, each of shape (size, context)."""
        # Python keeps random() the same across versions and platforms; NumPy does not.
        draw = random.Random(f"{self.seed} {step}").random
        starts = [int(draw() * (len(self._training) - self.context)) for _ in range(size)]
        return _windows(self._training, starts, self.context, device)

    def weigh(self, targets: Tensor) -> int:
        """Return how much these sequences count in a mean loss. Those of a text all count as 1."""
        return len(targets)

    def validation_batches(
        self, size: int, max_tokens: int, device: Any = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the same windows every time: all of the validation part, or an even spread."""
        length = min(self.context, len(self._validation) - 1)
        available = (len(self._validation) - 1) // length
        count = max(1, min(available, max_tokens // length))
        starts = [index * available // count * length for index in range(count)]
        for first in range(0, count, size):
            yield _windows(self._validation, starts[first : first + size], length, device)


def _windows(
    tokens: NDArray[Any], starts: list[int], length: int, device: Any
) -> tuple[Tensor, Tensor]:
    places = np.add.outer(starts, np.arange(length))
    ids, targets = (webml.from_numpy(tokens[places + shift].astype(np.int64)) for shift in (0, 1))
    return (ids, targets) if device is None else (ids.to(device), targets.to(device))

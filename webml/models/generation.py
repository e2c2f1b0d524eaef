"""Drives a decoder: slides its window, and reads tokens back while later ones are computed."""

from __future__ import annotations

import asyncio
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterator, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import webml
from webml import Tensor
from webml._files.errors import is_count
from webml._files.waiting import iterate
from webml.models.base import ModelBase
from webml.models.chat_encoding import shared_length
from webml.models.decoder import Decoder, Sampling
from webml.models.weight_files import generation_setting

# Tokens come back in groups that take about this long: seldom enough that reading costs nothing,
# and often enough to look like a stream and to stop at once.
_GROUP_SECONDS = 0.05
_LARGEST_GROUP = 32

# A cache starts with room for this many tokens, and doubles. Each new size is captured anew.
_FIRST_CAPACITY = 512
_KEPT_CACHE_BYTES = 256 * 2**20

EndTokens = int | Sequence[int] | None


class Keeper:
    """Has a decoder for one sequence, whose streams compute only what its cache lacks."""


class _Idle(NamedTuple):
    """A decoder between calls, and what it was made for."""

    key: object
    decoder: Decoder
    cached: list[int]
    """The tokens in its cache."""
    versions: list[int]
    """How often each weight had been changed when they were computed."""


# Each model keeps its last decoder, so that the next call replays from the first token on.
_idle: weakref.WeakKeyDictionary[ModelBase | Keeper, _Idle] = weakref.WeakKeyDictionary()


class TokenStream:
    """New tokens as they are made. Each item is a list with one id for each sequence.

    Use `for`, or `async for`, which needs no JSPI. Leaving the loop ends the generation.
    """

    _INTERNAL = ("reused",)

    def __init__(
        self,
        model: ModelBase,
        ids: Tensor,
        count: int,
        sampling: Sampling,
        seed: int | None,
        window_stride: int,
        eos_token_id: EndTokens = None,
        _keeper: Keeper | None = None,
    ) -> None:
        if not isinstance(ids, Tensor) or ids.dtype not in (webml.int64, webml.int32):
            raise TypeError("generate: ids must be an integer tensor, as from webml.tensor([ids])")
        if ids.dim() != 2 or ids.numel() == 0:
            raise ValueError(
                f"generate: expected ids of shape (batch, time) with at least one token, got "
                f"{tuple(ids.shape)}; stream_text can start from an empty prompt"
            )
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"generate: max_new_tokens must be 0 or more, got {count!r}")
        if not 1 <= window_stride <= model.config.context:
            raise ValueError(
                f"generate: window_stride must be from 1 to the context, "
                f"{model.config.context}, got {window_stride!r}"
            )
        if seed is None:
            greedy = sampling.structure(model.config.vocab_size).is_greedy
            seed = 0 if greedy else int(webml.randint(2**24, (), device="cpu"))
        self._model = model
        self._prompt = ids.to(webml.int64, copy=True)
        self._count = count
        self._sampling = sampling
        self._seed = seed
        self._stride = window_stride
        self._ends = _end_tokens(eos_token_id)
        self._keeper = _keeper
        self.reused = 0
        """How many tokens of the prompt were in the cache already."""

    def __iter__(self) -> Iterator[list[int]]:
        return iterate(self.__aiter__(), "async for")

    async def __aiter__(self) -> AsyncGenerator[list[int], None]:
        async with aclosing(self._groups()) as groups:
            async for group in groups:
                for ids in group.T.tolist():
                    yield ids

    async def collect(self) -> Tensor:
        """Return the prompts followed by all new ids, on the device of the prompts."""
        new = [webml.from_numpy(group) async for group in self._groups()]
        if not new:
            return self._prompt.clone()
        return webml.cat([self._prompt, webml.cat(new, dim=1).to(self._prompt.device)], dim=1)

    async def _groups(self) -> AsyncGenerator[NDArray[Any], None]:
        """Yield new ids as (batch, steps), until every sequence has had an end token."""
        pad = generation_setting(self._model.config, "pad_token_id")
        has_ended = np.zeros((len(self._prompt), 1), bool)
        async with aclosing(self._decode()) as groups:
            async for group in groups:
                if self._ends:
                    is_end = np.hstack([has_ended, np.isin(group, self._ends)])
                    is_over = np.logical_or.accumulate(is_end, axis=1)
                    is_padding, has_ended = is_over[:, :-1], is_over[:, -1:]
                    group = np.where(is_padding, pad if is_count(pad) else self._ends[0], group)
                    group = group[:, ~is_padding.all(0)]
                yield group
                if has_ended.all():
                    return

    async def _decode(self) -> AsyncGenerator[NDArray[Any], None]:
        if self._count == 0:
            return
        model = self._model
        keeper = self._keeper or model
        weights = [*model.parameters(), *model.buffers()]
        key = len(self._prompt), [(weight.device, weight.data_ptr()) for weight in weights]
        versions = [weight._version for weight in weights]
        # The decoder is taken, not borrowed, so that two streams of one model cannot share it.
        idle = _idle.pop(keeper, None)
        if idle is None or idle.key != key:
            del idle  # Free one cache before making the next.
            idle = _Idle(key, Decoder(model, len(self._prompt)), [], versions)
        decoder = idle.decoder
        tokens: list[int] = (await self._prompt[0].read()).tolist() if self._keeper else []
        self.reused = shared_length(idle.cached, tokens[:-1]) if idle.versions == versions else 0
        async with aclosing(self._read_ahead(decoder)) as groups:
            async for group in groups:
                tokens += group[0].tolist()
                try:
                    yield group
                except GeneratorExit:
                    break
        if self._keeper or self._cache_bytes(decoder.capacity) <= _KEPT_CACHE_BYTES:
            has_slid = len(self._prompt[0]) + self._count > model.config.context + 1
            cached = tokens[:-1] if self._keeper and not has_slid else []
            _idle[keeper] = _Idle(key, decoder, cached, versions)

    def _cache_bytes(self, capacity: int) -> int:
        floats = len(self._prompt) * capacity * self._model.config.cache_floats
        return floats * self._model.head_weight.element_size()

    def _make_room(self, decoder: Decoder, tokens: int) -> None:
        if tokens <= decoder.capacity:
            return
        doubled = max(_FIRST_CAPACITY, 1 << (tokens - 1).bit_length())
        capacity = min(doubled, self._model.config.context)
        if not self._keeper and self._cache_bytes(capacity) > _KEPT_CACHE_BYTES:
            capacity = min(capacity, self._prompt.shape[1] + self._count)  # For this call alone.
        decoder.grow(capacity)

    async def _read_ahead(self, decoder: Decoder) -> AsyncGenerator[NDArray[Any], None]:
        context = self._model.config.context
        prompt = self._prompt.to(self._model.device)
        decoder.reset(self._sampling, self._seed, prompt)
        prompt = prompt[:, -context:]
        self._make_room(decoder, prompt.shape[1])
        decoder.prefill(prompt, self.reused)
        length = prompt.shape[1] + 1
        pending: deque[Awaitable[NDArray[Any]]] = deque()
        pending.append(decoder.tokens[:, length - 1 : length].read())
        remaining = self._count - 1
        # Small groups leave a GPU waiting, but waste little if an end token comes soon.
        size = 1 if self._ends or prompt.is_cpu else decoder.group_size
        while pending:
            began = time.perf_counter()
            if steps := min(size, remaining):
                first = length
                if length > context:
                    first = length = context + 1 - self._stride
                    decoder.prefill(decoder.tokens[:, -length:].clone())
                    length += 1
                while length <= context and length - first < steps:
                    self._make_room(decoder, length)
                    count = min(first + steps, decoder.capacity + 1) - length
                    decoder.advance(count)
                    length += count
                remaining -= length - first
                pending.append(decoder.tokens[:, first:length].read())
            group = await pending.popleft()
            quick = time.perf_counter() - began < _GROUP_SECONDS
            if steps == size or not quick:
                size = min(2 * size, _LARGEST_GROUP) if quick else max(size // 2, 1)
                decoder.group_size = size
            yield group
            await asyncio.sleep(0)  # On the CPU nothing else lets a page's messages in.


def _end_tokens(eos_token_id: EndTokens) -> list[int]:
    ends = [] if eos_token_id is None else np.ravel(eos_token_id).tolist()
    if not all(map(is_count, ends)):
        raise ValueError(f"generate: eos_token_id must be an id or a list of ids, got {ends!r}")
    return ends

"""Drives a decoder: slides its window, and reads tokens back while later ones are computed."""

from __future__ import annotations

import asyncio
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import aclosing
from itertools import chain
from typing import Any

from numpy.typing import NDArray

import webml
from webml import Tensor
from webml._files.waiting import iterate
from webml.models.base import ModelBase
from webml.models.decoder import Decoder, Sampling

# Tokens come back in groups that take about this long: seldom enough that reading costs nothing,
# and often enough to look like a stream and to stop at once.
_GROUP_SECONDS = 0.05
_LARGEST_GROUP = 32

# Each model keeps its last decoder, so that the next call replays from the first token on.
_KEPT_CACHE_BYTES = 256 * 2**20
_idle: weakref.WeakKeyDictionary[ModelBase, tuple[object, Decoder]] = weakref.WeakKeyDictionary()


class TokenStream:
    """New tokens as they are made. Each item is a list with one id for each sequence.

    Use `for`, or `async for`, which needs no JSPI. Leaving the loop ends the generation.
    """

    def __init__(
        self,
        model: ModelBase,
        ids: Tensor,
        count: int,
        sampling: Sampling,
        seed: int | None,
        window_stride: int,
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
            greedy = sampling.structure(model.config.vocab_size)[0]
            seed = 0 if greedy else int(webml.randint(2**24, (), device="cpu"))
        self._model = model
        self._prompt = ids.to(webml.int64, copy=True)
        self._count = count
        self._sampling = sampling
        self._seed = seed
        self._stride = window_stride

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
        if self._count == 0:
            return
        model = self._model
        config = model.config
        batch, length = self._prompt.shape
        slot_bytes = batch * config.cache_floats * model.head_weight.element_size()
        capacity = config.context
        if capacity * slot_bytes > _KEPT_CACHE_BYTES:  # Then room for this call alone will do.
            capacity = min(capacity, length + self._count)
        weights = chain(model.parameters(), model.buffers())
        key = (
            batch,
            capacity,
            self._sampling.structure(config.vocab_size),
            [(weight.device, weight.data_ptr()) for weight in weights],
        )
        # The decoder is taken, not borrowed, so that two streams of one model cannot share it.
        kept_key, decoder = _idle.pop(model, (None, None))
        if decoder is None or kept_key != key:
            del decoder  # Free one cache before making the next.
            decoder = Decoder(model, batch, capacity, self._sampling)
        decoder.reset(self._sampling, self._seed)
        async with aclosing(self._read_ahead(decoder)) as groups:
            async for group in groups:
                try:
                    yield group
                except GeneratorExit:
                    break
        if capacity * slot_bytes <= _KEPT_CACHE_BYTES:
            _idle[model] = key, decoder

    async def _read_ahead(self, decoder: Decoder) -> AsyncGenerator[NDArray[Any], None]:
        context = self._model.config.context
        prompt = self._prompt[:, -context:].to(self._model.device)
        decoder.prefill(prompt)
        length = prompt.shape[1] + 1
        pending: deque[Awaitable[NDArray[Any]]] = deque()
        pending.append(decoder.tokens[:, length - 1 : length].read())
        remaining = self._count - 1
        size = 1
        while pending:
            began = time.perf_counter()
            if remaining:
                steps = min(size, remaining)
                first = length
                if length > context:
                    first = length = context + 1 - self._stride
                    decoder.prefill(decoder.tokens[:, -length:].clone())
                    length += 1
                while length <= context and length - first < steps:
                    decoder.step()
                    length += 1
                remaining -= length - first
                pending.append(decoder.tokens[:, first:length].read())
            group = await pending.popleft()
            quick = time.perf_counter() - began < _GROUP_SECONDS
            size = min(2 * size, _LARGEST_GROUP) if quick else max(size // 2, 1)
            yield group
            await asyncio.sleep(0)  # On the CPU nothing else lets a page's messages in.

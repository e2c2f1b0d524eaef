"""The state of generation, all of it on the device, and the step that adds one token."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import webml
from webml import Tensor
from webml.models.attention import KeyValueCache
from webml.models.base import ModelBase
from webml.models.seeding import seed_portably

# Dividing float32 logits by less than this overflows, and the choice is the greedy one anyway.
_GREEDY_TEMPERATURE = 1e-20


@dataclass(frozen=True)
class Sampling:
    """How a token is chosen from logits."""

    temperature: float
    top_k: int | None
    top_p: float | None
    tokens: int | None = None
    """How many ids may be chosen. A vocabulary is often padded past its tokenizer's, for speed."""

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, got {self.temperature!r}")
        if self.top_k is not None and (not isinstance(self.top_k, int) or self.top_k < 1):
            raise ValueError(f"top_k must be a positive integer or None, got {self.top_k!r}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, or None, got {self.top_p!r}")

    def structure(self, vocab_size: int) -> tuple[bool, int, int, bool]:
        """Return what decides a step's instructions: greedy, ids, candidates, top-p or not."""
        tokens = min(self.tokens or vocab_size, vocab_size)
        if self.temperature < _GREEDY_TEMPERATURE or self.top_k == 1:
            return True, tokens, 1, False
        return False, tokens, min(self.top_k or tokens, tokens), self.top_p not in (None, 1)


class Decoder:
    """Extends a batch of sequences by one token a step, with no input and no read-back.

    `tokens` is the window. It has one slot more than the cache, for the token that a full
    cache predicts.
    """

    def __init__(self, model: ModelBase, batch: int, capacity: int, sampling: Sampling) -> None:
        device = model.device
        self._model = weakref.proxy(model)  # The model keeps its decoder, not the reverse.
        structure = sampling.structure(model.config.vocab_size)
        self._greedy, self._allowed, self._candidates, self._nucleus = structure
        self._cache = KeyValueCache(capacity, device, model.head_weight.dtype)
        self._slots = webml.arange(capacity, device=device)
        self._position = webml.zeros(1, dtype=webml.int64, device=device)
        self._token = webml.zeros(batch, 1, dtype=webml.int64, device=device)
        self._temperature = webml.ones(1, device=device)
        self._top_p = webml.ones(1, device=device)
        self._generator = webml.Generator(device=device)
        self.tokens = webml.zeros(batch, capacity + 1, dtype=webml.int64, device=device)

        itself = weakref.proxy(self)  # Without a cycle, the memory goes when the decoder does.
        self.step: Callable[[], None] = webml.capture(lambda: itself._step())
        """Add the token that follows the newest."""

    def reset(self, sampling: Sampling, seed: int) -> None:
        self._cache.clear()
        self._temperature.fill_(sampling.temperature)
        self._top_p.fill_(sampling.top_p or 1)
        seed_portably(seed, self._generator)

    def prefill(self, prompt: Tensor) -> None:
        """Start the window with `prompt`, and add the token that follows it."""
        length = prompt.shape[1]
        with webml.no_grad():
            self.tokens[:, :length] = prompt
            self._position.fill_(length - 1)
            self._cache.positions = self._slots[:length]
            self._cache.mask = None
            self._append(self._model.features(prompt, self._cache))
            self._cache.positions = self._position

    def _step(self) -> None:
        with webml.no_grad():
            self._cache.mask = (self._slots <= self._position).view(1, 1, 1, -1)
            features = self._model.features(self._token, self._cache)
            self._cache.mask = None
            self._append(features)

    def _append(self, features: Tensor) -> None:
        token = self._choose(self._model.head(features[:, -1])[:, : self._allowed].float())
        self._token.copy_(token)
        self._position += 1
        self.tokens.index_copy_(1, self._position, token)

    def _choose(self, logits: Tensor) -> Tensor:
        if self._greedy:
            return logits.argmax(-1, keepdim=True)
        ids = None
        if self._candidates < logits.shape[-1]:
            logits, ids = logits.topk(self._candidates)
        elif self._nucleus:
            logits, ids = logits.sort(descending=True)
        logits = logits / self._temperature
        if self._nucleus:
            probabilities = logits.softmax(-1)
            likelier = probabilities.cumsum(-1) - probabilities
            logits = logits.masked_fill(likelier >= self._top_p, -math.inf)
        # The largest logit after adding Gumbel noise is a draw from their softmax.
        uniform = webml.rand(logits.shape, generator=self._generator, device=logits.device)
        exponential = -uniform.clamp(min=1e-10).log()
        # A GPU's logarithm may be 0, or have the wrong sign, just below 1.
        choice = (logits - exponential.clamp(min=1e-7).log()).argmax(-1, keepdim=True)
        return choice if ids is None else ids.gather(-1, choice)

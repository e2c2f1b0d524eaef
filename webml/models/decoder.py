"""The state of generation, all of it on the device, and the step that adds one token."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import webml
import webml.nn.functional as F
from webml import Tensor
from webml.models.attention import KeyValueCache
from webml.models.base import ModelBase
from webml.models.seeding import seed_portably

# Dividing float32 logits by less than this overflows, and the choice is the greedy one anyway.
_GREEDY_TEMPERATURE = 1e-20
# A longer prompt is computed in parts, which bounds the memory of its activations and its mask.
_PROMPT_PART = 1024


class Structure(NamedTuple):
    is_greedy: bool
    allowed: int
    candidates: int
    has_nucleus: bool
    penalizes: bool


@dataclass(frozen=True)
class Sampling:
    """How a token is chosen from logits."""

    temperature: float
    top_k: int | None
    top_p: float | None
    tokens: int | None = None
    """How many ids may be chosen. A vocabulary is often padded past its tokenizer's, for speed."""
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, got {self.temperature!r}")
        if self.top_k is not None and (not isinstance(self.top_k, int) or self.top_k < 1):
            raise ValueError(f"top_k must be a positive integer or None, got {self.top_k!r}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, or None, got {self.top_p!r}")
        if not 0 < self.repetition_penalty < math.inf:
            raise ValueError(f"repetition_penalty must be above 0, got {self.repetition_penalty!r}")

    def structure(self, vocab_size: int) -> Structure:
        """Return what decides a step's instructions."""
        penalizes = self.repetition_penalty != 1
        tokens = min(self.tokens or vocab_size, vocab_size)
        if self.temperature < _GREEDY_TEMPERATURE or self.top_k == 1:
            return Structure(True, tokens, 1, False, penalizes)
        candidates = min(self.top_k or tokens, tokens)
        return Structure(False, tokens, candidates, self.top_p not in (None, 1), penalizes)


class Decoder:
    """Extends a batch of sequences by one token a step, with no input and no read-back.

    `tokens` is the window. It has one slot more than the cache, for the token that a full
    cache predicts.
    """

    def __init__(self, model: ModelBase, batch: int) -> None:
        device = model.device
        self._model = weakref.proxy(model)  # The model keeps its decoder, not the reverse.
        self._structure = Structure(True, 0, 0, False, False)
        self.capacity = 0
        self.group_size = 1
        """How many steps its last stream had come to take between two reads."""
        self._cache = KeyValueCache(0, device, model.head_weight.dtype)
        self._position = webml.zeros(1, dtype=webml.int64, device=device)
        self._token = webml.zeros(batch, 1, dtype=webml.int64, device=device)
        self._temperature = webml.ones(1, device=device)
        self._top_p = webml.ones(1, device=device)
        self._penalty = webml.ones(1, device=device)
        self._generator = webml.Generator(device=device)
        self.tokens = webml.zeros(batch, 1, dtype=webml.int64, device=device)

    def _capture(self) -> None:
        itself = weakref.proxy(self)  # Without a cycle, the memory goes when the decoder does.
        self._captured_step = webml.capture(lambda: itself._step())

    def advance(self, count: int) -> None:
        """Add the `count` tokens that follow the newest."""
        self._captured_step._repeat(count)

    def grow(self, capacity: int) -> None:
        """Make the window and the cache longer, and keep what they hold."""
        self._capture()  # The old step would hold on to the old cache.
        self._cache.grow(capacity)
        self.tokens = F.pad(self.tokens, (0, capacity - self.capacity))
        self._slots = webml.arange(capacity, device=self.tokens.device)
        self.capacity = capacity

    def reset(self, sampling: Sampling, seed: int, prompt: Tensor) -> None:
        """Get ready to continue all of `prompt`, of which the window may get only the end."""
        vocab_size = self._model.config.vocab_size
        if (structure := sampling.structure(vocab_size)) != self._structure:
            self._structure = structure
            self._capture()
            shape = len(prompt), vocab_size if structure.penalizes else 0
            self._has_occurred = prompt.new_empty(shape, dtype=webml.float32)
        if structure.penalizes:
            self._has_occurred.zero_().scatter_(1, prompt, 1)
        self._temperature.fill_(sampling.temperature)
        self._top_p.fill_(sampling.top_p or 1)
        self._penalty.fill_(sampling.repetition_penalty)
        seed_portably(seed, self._generator)

    def prefill(self, prompt: Tensor, cached: int = 0) -> None:
        """Start the window with `prompt`, and add the token that follows it.

        The first `cached` tokens, which must be fewer than all, are in the cache already.
        """
        length = prompt.shape[1]
        cache = self._cache
        with webml.no_grad():
            if not cached:
                cache.clear()
            self.tokens[:, :length] = prompt
            self._position.fill_(length - 1)
            for start in range(cached, length, _PROMPT_PART):
                stop = min(start + _PROMPT_PART, length)
                cache.positions = self._slots[start:stop]
                cache.mask = self._slots[:stop] <= cache.positions.unsqueeze(1) if start else None
                features = self._model.features(prompt[:, start:stop], cache)
            cache.positions, cache.mask = self._position, None
            self._append(features)

    def _step(self) -> None:
        with webml.no_grad():
            self._cache.mask = (self._slots <= self._position).view(1, 1, 1, -1)
            features = self._model.features(self._token, self._cache)
            self._cache.mask = None
            self._append(features)

    def _append(self, features: Tensor) -> None:
        logits = self._model.head(features[:, -1]).float()
        if self._structure.penalizes:
            lowered = webml.where(logits < 0, logits * self._penalty, logits / self._penalty)
            logits = webml.where(self._has_occurred > 0, lowered, logits)
        token = self._choose(logits[:, : self._structure.allowed])
        if self._structure.penalizes:
            self._has_occurred.scatter_(1, token, 1)
        self._token.copy_(token)
        self._position += 1
        self.tokens.index_copy_(1, self._position, token)

    def _choose(self, logits: Tensor) -> Tensor:
        is_greedy, _, candidates, has_nucleus, _ = self._structure
        if is_greedy:
            return logits.argmax(-1, keepdim=True)
        ids = None
        if candidates < logits.shape[-1]:
            logits, ids = logits.topk(candidates)
        elif has_nucleus:
            logits, ids = logits.sort(descending=True)
        logits = logits / self._temperature
        if has_nucleus:
            probabilities = logits.softmax(-1)
            likelier = probabilities.cumsum(-1) - probabilities
            logits = logits.masked_fill(likelier >= self._top_p, -math.inf)
        # The largest logit after adding Gumbel noise is a draw from their softmax.
        uniform = webml.rand(logits.shape, generator=self._generator, device=logits.device)
        exponential = -uniform.clamp(min=1e-10).log()
        # A GPU's logarithm may be 0, or have the wrong sign, just below 1.
        choice = (logits - exponential.clamp(min=1e-7).log()).argmax(-1, keepdim=True)
        return choice if ids is None else ids.gather(-1, choice)

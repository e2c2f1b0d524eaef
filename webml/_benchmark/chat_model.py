"""Talking to a chat model and fine-tuning it, with random weights in the shape of a real one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webml._benchmark import inputs
from webml._benchmark.framework import Framework
from webml._benchmark.inputs import Noise
from webml._benchmark.workloads import Generation, Step
from webml.models import LlamaConfig

_RANK = 8
_LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class LlamaDecoding(Generation):
    """Generation by a Llama."""

    model: LlamaConfig
    count: int

    def build(self, framework: Framework) -> Any:
        return framework.llama(self.model)

    def prompt(self) -> NDArray[np.int64]:
        return inputs.integers(8, self.model.vocab_size)


@dataclass(frozen=True)
class Adapting(Step):
    """Forward, backward, clipping and AdamW for LoRA's adapters on every linear layer of a Llama.

    `frugal` is for the least memory: a base in 8 bits, micro-batches of one sequence, and
    activation checkpointing.
    """

    model: LlamaConfig
    batch: int
    length: int
    frugal: bool = False

    def prepare(self, framework: Framework) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        model = framework.llama(self.model, "int8" if self.frugal else None)
        adapters = framework.add_adapters(model, _RANK, checkpointing=self.frugal)
        # B is not zero, as it is in a new adapter, so that A counts from the first step on.
        for name, pair in adapters.items():
            for letter, matrix in zip("AB", pair, strict=True):
                matrix.copy_(framework.make(Noise(f"{name} {letter}", tuple(matrix.shape), 0.02)))
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = framework.adamw(weights, _LEARNING_RATE)
        size = 1 if self.frugal else self.batch

        def accumulate(ids: Any, targets: Any) -> Any:
            loss = framework.loss(model, ids, targets) * (size / self.batch)
            loss.backward()
            return loss.detach()

        def step(ids: Any, targets: Any) -> Any:
            first, *others = map(accumulate, ids.split(size), targets.split(size))
            framework.library.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            return sum(others, first)

        tokens = inputs.integers(self.batch * self.length + 1, self.model.vocab_size)
        batch = (part.reshape(self.batch, -1) for part in (tokens[:-1], tokens[1:]))
        return step, tuple(map(framework.upload, batch))

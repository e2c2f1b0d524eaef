"""Random inputs that are the same for every framework, in a tab and on the desktop.

Each tensor is a stretch of one repeating sequence, so that making gigabytes costs a few copies, and
any element is known without making the rest.
"""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webml.models import GPT2Config, LlamaConfig
from webml.models.families import FAMILIES, outline

# A prime, so that no two rows of a matrix start at the same place.
PERIOD = 1_000_003


@functools.cache
def sequence() -> NDArray[np.float32]:
    """Return one period of standard normal values."""
    # Unlike Generator, RandomState gives the same values in every version of NumPy.
    return np.random.RandomState(0).standard_normal(PERIOD).astype(np.float32)


def integers(count: int, limit: int, seed: int = 0) -> NDArray[np.int64]:
    """Return `count` values from 0 up to `limit`."""
    generator = np.random.RandomState(1 + seed)
    return generator.randint(limit, size=count, dtype=np.int32).astype(np.int64)


@dataclass(frozen=True)
class Noise:
    """A tensor of normal values, which its name decides."""

    name: str
    shape: tuple[int, ...]
    deviation: float = 1.0

    @property
    def offset(self) -> int:
        """Where in the sequence the tensor starts."""
        return zlib.crc32(self.name.encode()) % PERIOD

    def at(self, indices: NDArray[Any]) -> NDArray[np.float32]:
        """Return the elements at flat, row-major indices."""
        values: NDArray[np.float32] = sequence()[(indices.astype(np.int64) + self.offset) % PERIOD]
        return values * np.float32(self.deviation)

    def period(self) -> NDArray[np.float32]:
        """Return the elements that the rest of the tensor repeats."""
        return np.roll(sequence(), -self.offset) * np.float32(self.deviation)

    def array(self) -> NDArray[np.float32]:
        """Return the whole tensor on the host."""
        return np.resize(self.period(), self.shape)


@dataclass(frozen=True)
class GPT:
    """The sizes of a model with GPT-2's architecture."""

    layers: int
    heads: int
    width: int
    context: int
    vocabulary: int

    @property
    def config(self) -> GPT2Config:
        return GPT2Config(self.vocabulary, self.context, self.width, self.layers, self.heads)

    def matrices(self, position_deviation: float = 0.02) -> list[Noise]:
        """Return the random weights, named and shaped as in transformers: (in, out)."""
        model = outline(self.config)
        matrices = []
        for name, shape in model.shapes():
            if is_linear(name):
                matrices.append(Noise(name, shape[::-1], 0.02))
            elif len(shape) == 2:  # The table of tokens, which is the head, or that of positions.
                deviation = 0.02 if name == model.head_name else position_deviation
                matrices.append(Noise(name, shape, deviation))
        return matrices


def is_linear(name: str) -> bool:
    """Whether a GPT's parameter is the matrix of a linear layer."""
    return FAMILIES[GPT2Config.model_type].weight_layout.is_transposed(name)


def llama_matrices(config: LlamaConfig) -> list[Noise]:
    """Return a Llama's random matrices, named as in transformers but without `model.` in front."""
    matrices = []
    for name, shape, _, _ in outline(config).stored_weights():
        if len(shape) == 2:
            # Attention averages over tokens. At full strength, the model would repeat one.
            strength = 0.3 if "o_proj" in name else 1
            matrices.append(Noise(name, shape, strength * shape[1] ** -0.5))
    return matrices


TINY = GPT(layers=4, heads=4, width=128, context=64, vocabulary=65)
BABY = GPT(layers=6, heads=6, width=384, context=256, vocabulary=65)
GPT2 = GPT(layers=12, heads=12, width=768, context=1024, vocabulary=50257)
# For software adapters, which are ten thousand times slower than a large GPU.
TOY = GPT(layers=1, heads=2, width=32, context=16, vocabulary=67)

SMOLLM2 = LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    max_position_embeddings=8192,
    rms_norm_eps=1e-5,
    rope_theta=100000.0,
    tie_word_embeddings=True,
)
TOY_LLAMA = SMOLLM2.replace(
    vocab_size=67,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=1,
    max_position_embeddings=32,
)

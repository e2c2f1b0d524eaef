"""Everything that decides a run, and the presets."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import webml
from webml._files.waiting import in_browser
from webml.core.dtype import DType
from webml.models import GPT2Config

_POSITIVE_INTEGERS = ("n_layer", "n_head", "n_embd", "context", "steps", "batch_size")
_COUNTS = (
    *("warmup_steps", "lora_rank", "seed"),
    *("validate_every", "validation_tokens", "sample_every", "sample_tokens"),
)
_FRACTIONS = ("dropout", "beta1", "beta2")
_AMOUNTS = (
    *("learning_rate", "final_learning_rate_ratio", "weight_decay", "clip_norm"),
    "checkpoint_seconds",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A model and a recipe. The defaults are the `tiny` preset; docs/training.md has the table."""

    init: str | None = None
    """The pretrained model to start from, which then decides the shape and the tokenizer."""
    n_layer: int = 4
    n_head: int = 4
    n_embd: int = 128
    tokenizer: str = "char"
    context: int = 64
    dropout: float = 0.0

    steps: int = 2000
    batch_size: int = 12
    micro_batch_size: int | None = None
    """How many sequences are in memory at once. Apart from dropout's draws, no result changes."""
    learning_rate: float = 1e-3
    final_learning_rate_ratio: float = 0.1
    warmup_steps: int = 100
    beta1: float = 0.9
    beta2: float = 0.99
    weight_decay: float = 0.1
    clip_norm: float = 1.0
    lora_rank: int = 0
    activation_checkpointing: bool = False
    precision: str = "float32"
    """With "float16", mixed precision. It also halves the weights that LoRA leaves frozen."""
    seed: int = 0

    validate_every: int = 250
    validation_tokens: int = 131072
    sample_every: int = 250
    sample_tokens: int = 200
    sample_prompt: str = ""
    checkpoint_seconds: float = 30.0

    def __post_init__(self) -> None:
        for name in _POSITIVE_INTEGERS:
            self._require(name, int, 1, math.inf, "a positive integer")
        for name in _COUNTS:
            self._require(name, int, 0, 2**63, "a whole number from 0 up")
        for name in _FRACTIONS:
            self._require(name, int | float, 0, 1, "at least 0 and below 1")
        for name in _AMOUNTS:
            self._require(name, int | float, 0, math.inf, "a finite number from 0 up")
        if self.micro_batch_size is not None:
            self._require("micro_batch_size", int, 1, math.inf, "a positive integer or None")
        for name, kind in (("init", str | None), ("sample_prompt", str)):
            if not isinstance(getattr(self, name), kind):
                raise ValueError(f"{name} must be a string, got {getattr(self, name)!r}")
        if not isinstance(self.activation_checkpointing, bool):
            raise ValueError("activation_checkpointing must be True or False")
        if self.tokenizer not in ("char", "bpe"):
            raise ValueError(f"tokenizer must be 'char' or 'bpe', got {self.tokenizer!r}")
        if self.precision not in ("float32", "float16"):
            raise ValueError(f"precision must be 'float32' or 'float16', got {self.precision!r}")
        if self.n_embd % self.n_head:
            raise ValueError(f"n_embd ({self.n_embd}) must be a multiple of n_head ({self.n_head})")

    def _require(self, name: str, kind: Any, least: float, limit: float, wanted: str) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= value < limit:
            raise ValueError(f"{name} must be {wanted}, got {value!r}")

    def replace(self, **changes: Any) -> Settings:
        """Return a copy with some settings changed."""
        return self.from_dict(self.to_dict() | changes)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as plain data."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Settings:
        """The inverse of `to_dict`. Settings that are left out keep their defaults."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in names:
                raise ValueError(f"there is no setting {name!r}; there are {', '.join(names)}")
        return cls(**values)

    def learning_rate_at(self, step: int) -> float:
        """Return the rate for a step, counted from 0: a linear warm-up, then half a cosine."""
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        done = min(1.0, (step - self.warmup_steps) / max(1, self.steps - self.warmup_steps))
        floor = self.final_learning_rate_ratio
        return self.learning_rate * (floor + (1 - floor) * (1 + math.cos(math.pi * done)) / 2)

    def seed_at(self, step: int) -> int:
        """Return the seed of a step's dropout. It is the whole random state of a run."""
        return (self.seed * 1_000_003 + step + 1) % 2**63

    @property
    def weight_dtype(self) -> DType:
        """The type of the model's own weights. Whatever trains stays float32."""
        return webml.float16 if self.precision == "float16" and self.lora_rank else webml.float32

    def model_config(self, vocab_size: int) -> GPT2Config:
        """Return the shape of a model that starts from scratch."""
        return GPT2Config(
            vocab_size, self.context, self.n_embd, self.n_layer, self.n_head, self.dropout
        )

    def fitted_to(self, config: GPT2Config) -> Settings:
        """Return the settings with a pretrained model's shape, and a context that it can take."""
        return self.replace(
            n_layer=config.n_layer,
            n_head=config.n_head,
            n_embd=config.n_embd,
            context=min(self.context, config.n_positions),
        )


_FINETUNE = Settings(
    init="gpt2",
    n_layer=12,
    n_head=12,
    n_embd=768,
    tokenizer="bpe",
    context=512,
    steps=200,
    batch_size=4,
    micro_batch_size=1,
    learning_rate=1e-4,
    warmup_steps=10,
    weight_decay=0.01,
    validate_every=25,
    validation_tokens=8192,
    sample_every=25,
    sample_tokens=60,
    checkpoint_seconds=300.0,
)

PRESETS: Mapping[str, Settings] = MappingProxyType(
    {
        "micro": Settings(
            n_layer=1,
            n_head=2,
            n_embd=32,
            context=32,
            steps=500,
            batch_size=8,
            learning_rate=5e-3,
            warmup_steps=10,
            beta1=0.8,
            beta2=0.95,
            validate_every=50,
            validation_tokens=1024,
            sample_every=100,
            sample_tokens=80,
            checkpoint_seconds=10.0,
        ),
        "tiny": Settings(),
        "baby": Settings(
            n_layer=6,
            n_head=6,
            n_embd=384,
            context=256,
            dropout=0.2,
            steps=5000,
            batch_size=64,
            checkpoint_seconds=60.0,
        ),
        "gpt2": Settings(
            n_layer=12,
            n_head=12,
            n_embd=768,
            tokenizer="bpe",
            context=1024,
            steps=5000,
            batch_size=4,
            learning_rate=6e-4,
            beta2=0.95,
            validation_tokens=32768,
            sample_tokens=60,
            checkpoint_seconds=300.0,
        ),
        "finetune": _FINETUNE,
        "lora": _FINETUNE.replace(lora_rank=8, learning_rate=5e-4, activation_checkpointing=True),
    }
)
"""The settings that have a name."""


def _has_real_gpu() -> bool:
    return webml.webgpu.is_available() and not webml.webgpu.info()["is_software"]


def default_device() -> str:
    """Return "webgpu" or "cpu", whichever should train faster here.

    On the desktop NumPy beats a software adapter. In a tab it has no BLAS, and any adapter is used.
    """
    usable = webml.webgpu.is_available() if in_browser() else _has_real_gpu()
    return "webgpu" if usable else "cpu"


def _is_fast(device: Any) -> bool:
    return webml.device(device).type == "webgpu" and _has_real_gpu()


def default_preset(device: Any) -> str:
    """Return the name of the preset that trains from scratch in minutes on `device`."""
    return "tiny" if _is_fast(device) else "micro"


def default_settings(device: Any, init: str | None = None, lora: bool = False) -> Settings:
    """Return settings that suit `device`, from scratch or from the model `init`."""
    if init is None:
        if lora:
            raise ValueError("LoRA adapts a pretrained model; name one to start from")
        return PRESETS[default_preset(device)]
    settings = PRESETS["lora" if lora else "finetune"].replace(init=init)
    if _is_fast(device):
        return settings
    return settings.replace(
        context=64, batch_size=1, steps=50, validation_tokens=256, sample_tokens=20
    )

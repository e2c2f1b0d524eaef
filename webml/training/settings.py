"""Everything that decides a run. A new setting is one more field of `Settings`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import webml
from webml.training.description import AMOUNT, COUNT, FRACTION, POSITIVE, describe, setting
from webml.training.errors import SettingError

if TYPE_CHECKING:
    from webml.models.base import ModelConfig


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A model and a recipe. The defaults are the `tiny` preset; docs/training.md has the table."""

    # fmt: off
    init: str | None = setting(
        None, "Start from", "Origin",
        "The pretrained model to start from: a name on the hub, such as distilgpt2, or a folder. "
        "It decides the shape and the tokenizer.",
    )
    n_layer: int = setting(
        4, "Layers", "Shape",
        "The number of transformer blocks.",
        limits=POSITIVE, only="scratch",
    )
    n_head: int = setting(
        4, "Heads", "Shape",
        "The number of attention heads in a block. It must divide the width.",
        limits=POSITIVE, only="scratch",
    )
    n_embd: int = setting(
        128, "Width", "Shape",
        "The width: the length of the vector that stands for a token.",
        limits=POSITIVE, only="scratch",
    )
    tokenizer: str = setting(
        "char", "Tokenizer", "Shape",
        "Whether a token is one character, or one of GPT-2's word pieces.",
        choices={"char": "Characters", "bpe": "GPT-2's BPE"}, only="scratch",
    )
    context: int = setting(
        64, "Context", "Shape",
        "The number of tokens in a sequence.",
        limits=POSITIVE,
    )
    dropout: float = setting(
        0.0, "Dropout", "Shape",
        "The share of activations that each step drops at random.",
        limits=FRACTION,
    )

    steps: int = setting(
        2000, "Steps", "Basic",
        "The step at which the run and its schedule end.",
        limits=POSITIVE,
    )
    batch_size: int = setting(
        12, "Batch size", "Memory",
        "The number of sequences in a step.",
        limits=POSITIVE,
    )
    micro_batch_size: int | None = setting(
        None, "Micro-batch", "Memory",
        "How many sequences are in memory at once. Their gradients are added up, so a step still "
        "learns from the whole batch.",
        limits=POSITIVE, placeholder="Whole batch",
    )
    learning_rate: float = setting(
        1e-3, "Learning rate", "Optimizer",
        "The highest rate, which is reached at the end of the warm-up.",
        limits=AMOUNT,
    )
    final_learning_rate_ratio: float = setting(
        0.1, "Final rate ratio", "Optimizer",
        "After the warm-up, the rate falls along half a cosine to this share of the highest.",
        limits=AMOUNT,
    )
    warmup_steps: int = setting(
        100, "Warm-up steps", "Optimizer",
        "The number of steps over which the rate rises in a straight line.",
        limits=COUNT,
    )
    beta1: float = setting(
        0.9, "Beta 1", "Optimizer",
        "How slowly the optimizer, AdamW, forgets earlier gradients.",
        limits=FRACTION,
    )
    beta2: float = setting(
        0.99, "Beta 2", "Optimizer",
        "How slowly AdamW forgets the squares of earlier gradients.",
        limits=FRACTION,
    )
    weight_decay: float = setting(
        0.1, "Weight decay", "Optimizer",
        "How strongly matrices are pulled to zero. Biases and norms are not.",
        limits=AMOUNT,
    )
    clip_norm: float = setting(
        1.0, "Gradient clip", "Optimizer",
        "A gradient with a larger norm is scaled down to this. 0 turns it off.",
        limits=AMOUNT,
    )
    lora_rank: int = setting(
        0, "LoRA rank", "Shape",
        "Above 0, the model is frozen and only adapters of this rank train.",
        limits=COUNT, only="lora",
    )
    quantize: str | None = setting(
        None, "Frozen weights", "Memory",
        "With LoRA, keeps the frozen weights in 8 or 4 bits. 8 bits take about a quarter of the "
        "memory and cost almost nothing. 4 bits make a small model clearly worse.",
        choices={"int8": "8 bits", "int4": "4 bits, less accurate"}, placeholder="Not quantized",
        only="lora",
    )
    activation_checkpointing: bool = setting(
        False, "Activation checkpointing", "Memory",
        "Computes each block again in the backward pass, which takes less memory and a third more "
        "time.",
    )
    precision: str = setting(
        "float32", "Precision", "Basic",
        "Mixed float16 takes less memory, and is faster on tensor cores. Weights that train stay "
        "float32, and those that LoRA freezes are halved.",
        choices={"float32": "float32", "float16": "float16, mixed"},
    )
    seed: int = setting(
        0, "Seed", "Optimizer",
        "Decides the first weights, the batches, dropout and the samples.",
        limits=COUNT,
    )

    validate_every: int = setting(
        250, "Validate every", "Monitoring",
        "The number of steps between validations. 0 is never, and then all conversations train.",
        limits=COUNT,
    )
    validation_tokens: int = setting(
        131072, "Validation tokens", "Monitoring",
        "A validation reads about this many tokens at most, spread evenly over what is held out: "
        "the last tenth of a text, or one conversation in twenty.",
        limits=COUNT,
    )
    sample_every: int = setting(
        250, "Sample every", "Monitoring",
        "The number of steps between samples. 0 is never.",
        limits=COUNT,
    )
    sample_tokens: int = setting(
        200, "Sample tokens", "Monitoring",
        "The number of tokens in a sample.",
        limits=COUNT,
    )
    sample_prompt: str = setting(
        "", "Prompt", "Basic",
        "The text that every sample goes on from, or with conversations the message that they "
        "reply to. If it is empty, it is the text's first word or the file's first question.",
        placeholder="For the samples",
    )
    checkpoint_seconds: float = setting(
        30.0, "Seconds between saves", "Monitoring",
        "The time between checkpoints. There is also one at the start, at a stop and at the end.",
        limits=AMOUNT,
    )
    # fmt: on

    def __post_init__(self) -> None:
        for description in describe(type(self)):  # type: ignore[arg-type]
            description.check(getattr(self, description.name))
        if self.quantize is not None and not self.lora_rank:
            raise SettingError("quantize", "needs LoRA, since quantized weights cannot be trained")
        if self.n_embd % self.n_head:
            problem = f"({self.n_embd}) must be a multiple of {{}} ({self.n_head})"
            raise SettingError("n_embd", problem, "n_head")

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
    def weight_dtype(self) -> webml.dtype:
        """The type of the model's own weights. Whatever trains stays float32."""
        return webml.float16 if self.precision == "float16" and self.lora_rank else webml.float32

    def model_config(self, vocab_size: int) -> ModelConfig:
        """Return the shape of a model that starts from scratch."""
        # This alone says of which family such a model is.
        from webml.models import GPT2Config

        return GPT2Config(
            vocab_size, self.context, self.n_embd, self.n_layer, self.n_head, self.dropout
        )

    def fitted_to(self, config: ModelConfig) -> Settings:
        """Return the settings with a pretrained model's shape, and a context that it can take."""
        return self.replace(
            n_layer=config.layers,
            n_head=config.heads,
            n_embd=config.width,
            context=min(self.context, config.context),
        )

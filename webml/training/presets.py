"""The settings that have a name, and which of them suit a device."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import webml
from webml._files.waiting import in_browser
from webml.training.settings import Settings

BPE_TOKENIZER = "gpt2"
"""The model whose tokenizer a run from scratch borrows for `tokenizer="bpe"`."""
VOCABULARY_SIZES = {"char": 128, "bpe": 50257}
"""For estimates. That of characters is a guess, since it depends on the text."""

# A template's own words can take 40 tokens, so a conversation needs about this much.
_LEAST_CHAT_CONTEXT = 256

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
        # A small model has to see a new fact a few dozen times, and adapters take a high rate.
        "chat": _FINETUNE.replace(
            init="HuggingFaceTB/SmolLM2-135M-Instruct",
            n_layer=30,
            n_head=9,
            n_embd=576,
            steps=400,
            batch_size=8,
            micro_batch_size=None,
            learning_rate=1e-3,
            warmup_steps=20,
            lora_rank=16,
            activation_checkpointing=True,
            validate_every=50,
            sample_every=50,
        ),
    }
)
"""The settings that have a name."""

SIZES = {
    "micro": ("Micro", "Quick even without a GPU."),
    "tiny": ("Tiny", "Learns words and layout. Suits any GPU."),
    "baby": ("Baby", "Learns a style from about a megabyte of text. Needs a good GPU."),
    "gpt2": ("GPT-2", "GPT-2's own shape and tokenizer. Needs a large GPU and much text."),
}
"""The label and the hint with which the page offers each preset that starts from scratch."""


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


def default_settings(
    device: Any, init: str | None = None, lora: bool = False, *, conversations: bool = False
) -> Settings:
    """Return settings that suit `device`, from scratch or from the model `init`.

    They are for a text, unless `conversations` is set.
    """
    if init is None:
        if lora:
            raise ValueError("LoRA adapts a pretrained model; name one to start from")
        settings = PRESETS[default_preset(device)]
    elif not conversations:
        settings = PRESETS["lora" if lora else "finetune"]
    elif lora:
        settings = PRESETS["chat"]
    else:
        settings = PRESETS["chat"].replace(lora_rank=0, learning_rate=_FINETUNE.learning_rate)
    if init is not None and not _is_fast(device):
        settings = settings.replace(
            context=64, batch_size=1, steps=50, validation_tokens=256, sample_tokens=20
        )
    settings = settings.replace(init=init)
    return for_conversations(settings) if conversations else settings


def for_conversations(settings: Settings) -> Settings:
    """Return a preset's settings with a context in which a question and its reply have room."""
    return settings.replace(context=max(settings.context, _LEAST_CHAT_CONTEXT))

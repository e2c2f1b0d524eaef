"""What every model family inherits: its loss, generation, loading and saving."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Self

import webml
import webml.nn.functional as F
from webml import Tensor
from webml._files.archive import Location
from webml._files.folders import LocalFolder, Progress, Readable
from webml._files.progress import resolve_progress
from webml._files.waiting import block
from webml.models.base import ModelBase
from webml.models.decoder import Sampling
from webml.models.generation import TokenStream
from webml.models.hub import open_model
from webml.models.quantization import check_quantize, unset_model
from webml.models.weight_files import (
    CONFIG_FILE,
    find_weights,
    load_weights,
    with_generation_config,
    write_model,
)


class LanguageModel(ModelBase):
    """A model of any family that predicts the next token, such as `GPT2`.

    `config` is its shape. Set `activation_checkpointing` to keep only each block's input and
    compute the rest again in the backward pass.
    """

    def forward(self, ids: Tensor) -> Tensor:
        """Return the logits of the next token at each position: (batch, time, vocab_size)."""
        return self.head(self.features(ids))

    def loss(self, ids: Tensor, targets: Tensor) -> Tensor:
        """Return the mean cross-entropy, where `targets[b, t]` follows `ids[b, t]`.

        Targets of -100 are ignored. The logits are made a chunk of tokens at a time and never kept.
        """
        if targets.shape != ids.shape:
            raise ValueError(
                f"{type(self).__name__}.loss: ids have shape {tuple(ids.shape)} but targets "
                f"{tuple(targets.shape)}"
            )
        features = self.features(ids).flatten(0, 1)
        weight = self.head_weight
        if isinstance(weight, Tensor):
            return F.linear_cross_entropy(features, weight, targets.flatten())
        if self.training and webml.is_grad_enabled() and not features.requires_grad:
            raise RuntimeError(
                f"{type(self).__name__}.loss: quantized weights cannot be trained; call add_lora "
                "first, or load the model without quantize"
            )
        return weight.cross_entropy(features, targets.flatten())

    def generate(
        self,
        ids: Tensor,
        max_new_tokens: int = 20,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        *,
        repetition_penalty: float = 1.0,
        eos_token_id: int | Sequence[int] | None = None,
        seed: int | None = None,
        window_stride: int = 1,
    ) -> Tensor:
        """Return the prompts `ids`, of shape (batch, time), followed by `max_new_tokens` new ids.

        Logits are divided by `temperature`, and 0 is greedy. `top_k` keeps the likeliest tokens,
        and `top_p` then keeps the fewest whose probabilities reach it. Without a `seed`, one is
        drawn from the global generator. Dropout is off, whatever the mode.

        A `repetition_penalty` above 1 lowers the logit of each token that has occurred. With
        `eos_token_id`, which may be a list, generation stops once every sequence has had such a
        token. Those that end sooner are filled with the model's `pad_token_id`, or that end token.

        Past the context, the window slides by `window_stride` tokens and is computed afresh. With
        1 every token sees a full context; half the context is many times faster.
        """
        sampling = Sampling(temperature, top_k, top_p, repetition_penalty=repetition_penalty)
        stream = TokenStream(self, ids, max_new_tokens, sampling, seed, window_stride, eos_token_id)
        return block(stream.collect(), "await model.stream(...).collect()")

    def stream(
        self,
        ids: Tensor,
        max_new_tokens: int = 20,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        *,
        repetition_penalty: float = 1.0,
        eos_token_id: int | Sequence[int] | None = None,
        seed: int | None = None,
        window_stride: int = 1,
    ) -> TokenStream:
        """`generate`, as a stream of new ids for `for` or `async for`."""
        sampling = Sampling(temperature, top_k, top_p, repetition_penalty=repetition_penalty)
        return TokenStream(self, ids, max_new_tokens, sampling, seed, window_stride, eos_token_id)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        device: Any = None,
        *,
        dtype: Any = None,
        quantize: str | None = None,
        dropout: float | None = None,
        revision: str | None = None,
        progress: Progress | bool = True,
    ) -> Self:
        """Load a model from the hub, a folder or an exported zip, in eval mode.

        Weights go to `device` a piece at a time, and become float32 unless `dtype` is given.
        `quantize` is "int8" or "int4", for frozen weights of that size. `dropout` replaces the
        model's own rates. `revision` is a branch, a tag or a commit on the hub. `progress` is
        whether to show a bar, or a function of a label, the bytes done and their total.
        """
        loading = cls.from_pretrained_async(
            name_or_folder,
            device,
            dtype=dtype,
            quantize=quantize,
            dropout=dropout,
            revision=revision,
            progress=progress,
        )
        return block(loading, f"await {cls.__name__}.from_pretrained_async(...)")

    @classmethod
    async def from_pretrained_async(
        cls,
        name_or_folder: Location | Readable,
        device: Any = None,
        *,
        dtype: Any = None,
        quantize: str | None = None,
        dropout: float | None = None,
        revision: str | None = None,
        progress: Progress | bool = True,
    ) -> Self:
        """`from_pretrained` for browsers without JSPI. It also takes JavaScript Files."""
        check_quantize(quantize)
        report = resolve_progress(progress)
        files = await open_model(name_or_folder, report, revision)
        source = await files.require(CONFIG_FILE)
        config = cls.config_class.from_json(source.name, await source.read_json())
        if dropout is not None:
            config = config.replace(dropout=dropout)
        config, entries = await find_weights(files, cls, config)
        config = await with_generation_config(config, files)
        model = unset_model(cls, config, quantize, device=device, dtype=dtype)
        await load_weights(model, entries, report)
        return model.eval()

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the model for transformers, with any LoRA merged in.

        A model that was loaded keeps its config.json's other keys, and its generation_config.json.
        Quantized weights are written as the floats that they stand for.
        """
        block(self.save_pretrained_async(folder), "await model.save_pretrained_async(...)")

    async def save_pretrained_async(self, folder: str | os.PathLike[str]) -> None:
        """`save_pretrained` for browsers without JSPI."""
        await write_model(self, LocalFolder(folder))

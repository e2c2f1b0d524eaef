"""GPT-2: a decoder-only transformer with learned positions and a head tied to its embedding."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import Any

import webml
import webml.nn.functional as F
from webml import Tensor, nn
from webml._files.archive import Location
from webml._files.folders import LocalFolder, Progress
from webml._files.hub import open_model
from webml._files.progress import resolve_progress
from webml._files.waiting import block
from webml.models import weights
from webml.models.config import GPT2Config
from webml.models.decoder import KeyValueCache, Sampling
from webml.models.generation import TokenStream
from webml.utils.checkpoint import checkpoint


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Do nothing: GPT2 draws or loads all its weights itself."""


class _Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        """Do nothing: GPT2 draws or loads all its weights itself."""


class Attention(nn.Module):
    """Causal self-attention with several heads."""

    def __init__(self, config: GPT2Config, **factory: Any) -> None:
        super().__init__()
        self.n_head = config.n_head
        self.c_attn: nn.Linear = _Linear(config.n_embd, 3 * config.n_embd, **factory)
        self.c_proj: nn.Linear = _Linear(config.n_embd, config.n_embd, **factory)

    def project(self, x: Tensor) -> Tensor:
        """Return queries, keys and values as one tensor (batch, time, 3, heads, head width)."""
        batch, time, width = x.shape
        projected: Tensor = self.c_attn(x)
        return projected.view(batch, time, 3, self.n_head, width // self.n_head)

    def forward(self, x: Tensor, dropout: float, cache: KeyValueCache | None = None) -> Tensor:
        projected = self.project(x)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind(0)
        mask = None
        if cache is not None:
            stored = cache.store(self, projected[:, :, 1:])
            if (mask := cache.mask) is not None:
                key, value = stored
        mixed = F.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, dropout_p=dropout, is_causal=mask is None
        )
        output: Tensor = self.c_proj(mixed.transpose(1, 2).reshape(x.shape))
        return output


class MLP(nn.Module):
    def __init__(self, config: GPT2Config, **factory: Any) -> None:
        super().__init__()
        self.c_fc: nn.Linear = _Linear(config.n_embd, config.mlp_width, **factory)
        self.c_proj: nn.Linear = _Linear(config.mlp_width, config.n_embd, **factory)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))
        return output


class Block(nn.Module):
    def __init__(self, config: GPT2Config, **factory: Any) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, **factory)
        self.attn = Attention(config, **factory)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, **factory)
        self.mlp = MLP(config, **factory)

    def forward(self, x: Tensor, dropout: float, cache: KeyValueCache | None = None) -> Tensor:
        x = x + _drop(self.attn(self.ln_1(x), dropout, cache), dropout)
        return x + _drop(self.mlp(self.ln_2(x)), dropout)


def _drop(x: Tensor, probability: float) -> Tensor:
    return F.dropout(x, probability) if probability else x


class GPT2(nn.Module):
    """The GPT-2 language model.

    Parameters have Hugging Face's names (`wte`, `wpe`, `h.0.attn.c_attn`, `ln_f`), and linear
    weights have `nn.Linear`'s shape, (out, in). With `initialize=False` they are left unset, for a
    caller that is about to load them.

    Set `activation_checkpointing` to keep only each block's input and compute the rest again in
    the backward pass.
    """

    def __init__(
        self, config: GPT2Config, *, device: Any = None, dtype: Any = None, initialize: bool = True
    ) -> None:
        super().__init__()
        factory = {"device": device, "dtype": dtype}
        self.config = config
        self.activation_checkpointing = False
        self.wte: nn.Embedding = _Embedding(config.vocab_size, config.n_embd, **factory)
        self.wpe: nn.Embedding = _Embedding(config.n_positions, config.n_embd, **factory)
        self.h = nn.ModuleList(Block(config, **factory) for _ in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, **factory)
        if initialize:
            self._initialize()

    def _initialize(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif name.endswith("c_proj.weight"):
                # Each block adds to the residual stream twice, and its variance should not grow.
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * self.config.n_layer))
            elif parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    @property
    def device(self) -> webml.device:
        """Where the weights are."""
        return self.wte.weight.device

    def embed(self, ids: Tensor, positions: Tensor | None = None) -> Tensor:
        """Return the input of the first block, for ids of shape (batch, time)."""
        if ids.dim() != 2 or not 0 < ids.shape[1] <= self.config.n_positions:
            raise ValueError(
                f"GPT2: expected ids of shape (batch, time) with time from 1 to "
                f"{self.config.n_positions}, got {tuple(ids.shape)}"
            )
        where = self.wpe.weight[: ids.shape[1]] if positions is None else self.wpe(positions)
        embedded: Tensor = self.wte(ids) + where
        return embedded

    def features(self, ids: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        """Return what the head sees, of shape (batch, time, n_embd)."""
        dropout = self.config.dropout if self.training and cache is None else 0.0
        recompute = self.activation_checkpointing and webml.is_grad_enabled()
        x = _drop(self.embed(ids, None if cache is None else cache.positions), dropout)
        for layer in self.h:
            if recompute:
                x = checkpoint(layer, x, dropout, use_reentrant=False)
            else:
                x = layer(x, dropout, cache)
        normalized: Tensor = self.ln_f(x)
        return normalized

    def head(self, features: Tensor) -> Tensor:
        """Return the logits for features."""
        return F.linear(features, self.wte.weight)

    def forward(self, ids: Tensor) -> Tensor:
        """Return the logits of the next token at each position: (batch, time, vocab_size)."""
        return self.head(self.features(ids))

    def loss(self, ids: Tensor, targets: Tensor) -> Tensor:
        """Return the mean cross-entropy, where `targets[b, t]` follows `ids[b, t]`.

        Targets of -100 are ignored. The logits are made a chunk of tokens at a time and never kept.
        """
        if targets.shape != ids.shape:
            raise ValueError(
                f"GPT2.loss: ids have shape {tuple(ids.shape)} but targets {tuple(targets.shape)}"
            )
        features = self.features(ids).flatten(0, 1)
        return F.linear_cross_entropy(features, self.wte.weight, targets.flatten())

    def generate(
        self,
        ids: Tensor,
        max_new_tokens: int = 20,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        *,
        seed: int | None = None,
        window_stride: int = 1,
    ) -> Tensor:
        """Return the prompts `ids`, of shape (batch, time), followed by `max_new_tokens` new ids.

        Logits are divided by `temperature`, and 0 is greedy. `top_k` keeps the likeliest tokens,
        and `top_p` then keeps the fewest whose probabilities reach it. Without a `seed`, one is
        drawn from the global generator. Dropout is off, whatever the mode.

        Past the context, the window slides by `window_stride` tokens and is computed afresh. With
        1 every token sees a full context; half the context is many times faster.
        """
        sampling = Sampling(temperature, top_k, top_p)
        stream = TokenStream(self, ids, max_new_tokens, sampling, seed, window_stride)
        return block(stream.collect(), "await model.stream(...).collect()")

    def stream(
        self,
        ids: Tensor,
        max_new_tokens: int = 20,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        *,
        seed: int | None = None,
        window_stride: int = 1,
    ) -> TokenStream:
        """`generate`, as a stream of new ids for `for` or `async for`."""
        sampling = Sampling(temperature, top_k, top_p)
        return TokenStream(self, ids, max_new_tokens, sampling, seed, window_stride)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        device: Any = None,
        *,
        dtype: Any = None,
        dropout: float | None = None,
        progress: Progress | bool = True,
    ) -> GPT2:
        """Load a model from the hub, a folder or an exported zip, in eval mode.

        Weights go to `device` a piece at a time, and become float32 unless `dtype` is given.
        `dropout` replaces the model's own rate. `progress` is whether to show a bar, or a function
        of a label, the bytes done and their total.
        """
        loading = cls.from_pretrained_async(
            name_or_folder, device, dtype=dtype, dropout=dropout, progress=progress
        )
        return block(loading, "await GPT2.from_pretrained_async(...)")

    @classmethod
    async def from_pretrained_async(
        cls,
        name_or_folder: Location,
        device: Any = None,
        *,
        dtype: Any = None,
        dropout: float | None = None,
        progress: Progress | bool = True,
    ) -> GPT2:
        """`from_pretrained` for browsers without JSPI. It also takes JavaScript Files."""
        report = resolve_progress(progress)
        files = await open_model(name_or_folder, report)
        config = await weights.read_config(files)
        if dropout is not None:
            config = dataclasses.replace(config, dropout=dropout)
        entries = await weights.find_weights(files, config)
        model = cls(config, device=device, dtype=dtype, initialize=False)
        await weights.load_parameters(weights.stored_views(model), entries, report)
        return model.eval()

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write config.json and model.safetensors for transformers, with any LoRA merged in."""
        block(self.save_pretrained_async(folder), "await model.save_pretrained_async(...)")

    async def save_pretrained_async(self, folder: str | os.PathLike[str]) -> None:
        """`save_pretrained` for browsers without JSPI."""
        await weights.write_model(self, LocalFolder(folder))

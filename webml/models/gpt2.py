"""GPT-2: a decoder-only transformer with learned positions."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import webml.nn.functional as F
from webml import Tensor, nn
from webml._files.errors import is_count
from webml.models.attention import Cache, Heads, attend
from webml.models.base import ModelConfig, WeightLayout
from webml.models.language_model import LanguageModel
from webml.models.layers import ACTIVATIONS, Embedding, LayerNorm, Linear, repeat_block

# Options of transformers that change the arithmetic, and the one value that this model implements.
_FIXED = {"add_cross_attention": False, "is_causal": True}
_SIZES = ("vocab_size", "n_positions", "n_embd", "n_layer", "n_head")
_SWITCHES = ("scale_attn_weights", "scale_attn_by_inverse_layer_idx", "tie_word_embeddings")
_STORED = (*_SIZES, "n_inner", "layer_norm_epsilon", "activation_function", *_SWITCHES)
_OTHER_RATES = ("embd_pdrop", "attn_pdrop")
_DEFAULT_RATE = 0.1

# Floats for each token of a training step, in units of the model's width.
_SAVED_BY_A_BLOCK = 16
_SAVED_BY_DROPOUT = 1
_IN_USE_BY_BACKWARD = 12


@dataclass(frozen=True)
class GPT2Config(ModelConfig):
    """The shape of a GPT-2. The defaults are those of the model with 124 million parameters.

    `n_positions` is the context in tokens, `n_embd` the width, and `n_inner` the width inside the
    MLP, which is `4 * n_embd` if it is None. `eos_token_id` only passes to and from config.json.
    The options after it mean what they do in transformers. `embd_pdrop` and `attn_pdrop` are the
    dropout rates of the embeddings and of attention, and follow `dropout` if they are None.
    """

    model_type = "gpt2"
    _aliases: ClassVar[Mapping[str, str]] = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    dropout: float = 0.0
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int | None = None
    _: KW_ONLY
    activation_function: str = "gelu_new"
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    embd_pdrop: float | None = None
    attn_pdrop: float | None = None

    def __post_init__(self) -> None:
        for name in (*_SIZES, *(() if self.n_inner is None else ("n_inner",))):
            value = getattr(self, name)
            if not is_count(value) or value == 0:
                raise ValueError(f"{name} must be a positive integer, got {value!r}")
        if self.n_embd % self.n_head:
            raise ValueError(f"n_embd ({self.n_embd}) must be a multiple of n_head ({self.n_head})")
        for name, rate in {"dropout": self.dropout, **self._other_rates()}.items():
            if not 0 <= rate < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, got {rate!r}")
        for name in _SWITCHES:
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false, got {getattr(self, name)!r}")
        if self.activation_function not in ACTIVATIONS:
            raise ValueError(
                f"activation_function {self.activation_function!r} is not supported; "
                f"there are {', '.join(ACTIVATIONS)}"
            )
        if not self.layer_norm_epsilon > 0:
            raise ValueError(f"layer_norm_epsilon must be above 0, got {self.layer_norm_epsilon!r}")

    def _other_rates(self) -> dict[str, float]:
        rates = {name: getattr(self, name) for name in _OTHER_RATES}
        return {name: self.dropout if rate is None else rate for name, rate in rates.items()}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. A new `dropout` replaces all three rates."""
        if "dropout" in changes:
            changes = dict.fromkeys(_OTHER_RATES) | changes
        return super().replace(**changes)

    @property
    def mlp_width(self) -> int:
        """The width inside the MLP."""
        return self.n_inner or 4 * self.n_embd

    @property
    def context(self) -> int:
        return self.n_positions

    @property
    def layers(self) -> int:
        return self.n_layer

    @property
    def heads(self) -> int:
        return self.n_head

    @property
    def width(self) -> int:
        return self.n_embd

    def activation_floats(self, *, checkpointing: bool) -> int:
        block = _SAVED_BY_A_BLOCK + (_SAVED_BY_DROPOUT if self.dropout else 0)
        saved = self.n_layer + block if checkpointing else self.n_layer * block
        return self.n_embd * (saved + _IN_USE_BY_BACKWARD)

    def _to_fields(self) -> dict[str, Any]:
        return {
            "model_type": self.model_type,
            "architectures": ["GPT2LMHeadModel"],
            **{name: getattr(self, name) for name in _STORED},
            "resid_pdrop": self.dropout,
            **self._other_rates(),
            **({} if self._stored else {"bos_token_id": self.eos_token_id}),
            "eos_token_id": self.eos_token_id,
        }

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        for option, value in _FIXED.items():
            if fields.get(option) not in (None, value):
                raise ValueError(f"it sets {option} to {fields[option]!r}, which is not supported")
        end = fields.get("eos_token_id")
        dropout = fields.get("resid_pdrop", _DEFAULT_RATE)
        rates = {name: fields.get(name, _DEFAULT_RATE) for name in _OTHER_RATES}
        return cls(
            **{name: fields[name] for name in _STORED if name in fields},
            **{name: rate for name, rate in rates.items() if rate != dropout},
            dropout=dropout,
            eos_token_id=end if is_count(end) else None,
        )

    def _query_scale(self, layer: int) -> float:
        """The factor on a block's scores, beyond attention's usual 1 / sqrt(head width)."""
        scale = 1.0 if self.scale_attn_weights else math.sqrt(self.n_embd // self.n_head)
        return scale / (layer + 1) if self.scale_attn_by_inverse_layer_idx else scale


class Attention(nn.Module):
    """Causal self-attention with several heads."""

    def __init__(self, config: GPT2Config, **factory: Any) -> None:
        super().__init__()
        self.n_head = config.n_head
        self.query_scale = 1.0
        self.c_attn: nn.Linear = Linear(config.n_embd, 3 * config.n_embd, **factory)
        self.c_proj: nn.Linear = Linear(config.n_embd, config.n_embd, **factory)

    def forward(self, x: Tensor, dropout: float, cache: Cache | None = None) -> Tensor:
        batch, time, width = x.shape
        projected = self.c_attn(x).view(batch, time, 3, self.n_head, width // self.n_head)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind(0)
        if self.query_scale != 1:
            query = query * self.query_scale
        mixed = attend(self, Heads(query, key, value, projected[:, :, 1:]), cache, dropout)
        output: Tensor = self.c_proj(mixed)
        return output


class MLP(nn.Module):
    def __init__(self, config: GPT2Config, **factory: Any) -> None:
        super().__init__()
        self.activation_function = config.activation_function
        self.c_fc: nn.Linear = Linear(config.n_embd, config.mlp_width, **factory)
        self.c_proj: nn.Linear = Linear(config.mlp_width, config.n_embd, **factory)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.c_proj(ACTIVATIONS[self.activation_function](self.c_fc(x)))
        return output


class Block(nn.Module):
    def __init__(self, config: GPT2Config, **factory: Any) -> None:
        super().__init__()
        self.ln_1 = LayerNorm(config.n_embd, config.layer_norm_epsilon, **factory)
        self.attn = Attention(config, **factory)
        self.ln_2 = LayerNorm(config.n_embd, config.layer_norm_epsilon, **factory)
        self.mlp = MLP(config, **factory)

    def forward(
        self, x: Tensor, dropout: float, cache: Cache | None = None, attn_pdrop: float | None = None
    ) -> Tensor:
        mixed = self.attn(self.ln_1(x), dropout if attn_pdrop is None else attn_pdrop, cache)
        x = x + _drop(mixed, dropout)
        return x + _drop(self.mlp(self.ln_2(x)), dropout)


def _drop(x: Tensor, probability: float) -> Tensor:
    return F.dropout(x, probability) if probability else x


class GPT2(LanguageModel):
    """The GPT-2 language model.

    Parameters have Hugging Face's names (`wte`, `wpe`, `h.0.attn.c_attn`, `ln_f`), and linear
    weights have `nn.Linear`'s shape, (out, in). With `initialize=False` they are left unset, for a
    caller that is about to load them. The head is `wte`, or if it is not tied, `lm_head`.
    """

    config: GPT2Config
    config_class = GPT2Config
    weight_layout = WeightLayout(
        prefix="transformer.",
        transposed=("c_attn.weight", "c_proj.weight", "c_fc.weight"),
        # Attention masks, and the head of another task.
        unused=re.compile(r"h\.\d+\.attn\.(masked_)?bias|multiple_choice_head\..*"),
        tied=("lm_head.weight", "wte.weight"),
    )

    def _add_layers(self, **factory: Any) -> None:
        config = self.config
        self.wte: nn.Embedding = Embedding(config.vocab_size, config.n_embd, **factory)
        self.wpe: nn.Embedding = Embedding(config.n_positions, config.n_embd, **factory)
        self.h = repeat_block(Block, config, **factory)
        for layer, block in enumerate(self.h):
            block.attn.query_scale = config._query_scale(layer)
        self.ln_f = LayerNorm(config.n_embd, config.layer_norm_epsilon, **factory)
        if not config.tie_word_embeddings:
            self.lm_head: nn.Embedding = Embedding(config.vocab_size, config.n_embd, **factory)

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
    def decoder_blocks(self) -> nn.ModuleList:
        return self.h

    @property
    def head_weight(self) -> Tensor:
        return (self.wte if self.config.tie_word_embeddings else self.lm_head).weight

    def embed(self, ids: Tensor, positions: Tensor | None = None) -> Tensor:
        """Return the input of the first block, for ids of shape (batch, time)."""
        self._check_ids(ids)
        where = self.wpe.weight[: ids.shape[1]] if positions is None else self.wpe(positions)
        embedded: Tensor = self.wte(ids) + where
        return embedded

    def features(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Return what the head sees, of shape (batch, time, n_embd)."""
        x = self.embed(ids, None if cache is None else cache.positions)
        x = _drop(x, self._dropout_rate(cache, self.config.embd_pdrop))
        attn_pdrop = self._dropout_rate(cache, self.config.attn_pdrop)
        x = self._run_blocks(x, self._dropout_rate(cache), cache, attn_pdrop)
        normalized: Tensor = self.ln_f(x)
        return normalized

"""Llama and its relatives, such as SmolLM2, Qwen2 and Qwen3.

They have RMSNorm, rotary positions, grouped heads and a gated MLP.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import webml
from webml import Tensor, nn
from webml._files.errors import is_count
from webml.models.attention import Cache, Heads, attend
from webml.models.base import ModelConfig, WeightLayout
from webml.models.language_model import LanguageModel
from webml.models.layers import (
    ACTIVATIONS,
    NOWHERE,
    Embedding,
    JoinedLinear,
    Linear,
    RMSNorm,
    repeat_block,
)
from webml.models.rotary import Rotations, check_scaling, frequencies, rotate

# Options of transformers that change the arithmetic, and the one value that this model implements.
_FIXED = {
    "is_causal": True,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
}
_FIRST_CONTEXT = "original_max_position_embeddings"
_SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "max_position_embeddings",
)
_OPTIONAL_SIZES = ("num_key_value_heads", "head_dim")
_SWITCHES = ("tie_word_embeddings", "attention_bias", "mlp_bias")
_POSITIVE = ("rms_norm_eps", "rope_theta")
_STORED = (*_SIZES, *_OPTIONAL_SIZES, *_SWITCHES, *_POSITIVE, "hidden_act", "pad_token_id")


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(ModelConfig):
    """The shape of a Llama. The fields and their defaults are those of transformers.

    `dropout` is its `attention_dropout`. `rope_scaling` has a `rope_type` of "llama3" or "linear",
    and that type's numbers. `eos_token_id` only passes to and from config.json.
    """

    model_type = "llama"
    _architecture: ClassVar[str] = "LlamaForCausalLM"
    # The fields that transformers lacks for this type, and which so keep their defaults.
    _absent: ClassVar[tuple[str, ...]] = ()
    _has_output_bias: ClassVar[bool] = True
    _normalizes_heads: ClassVar[bool] = False

    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_scaling: dict[str, Any] | None = field(default=None, hash=False)
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    dropout: float = 0.0
    pad_token_id: int | None = None
    eos_token_id: int | None = None

    def __post_init__(self) -> None:
        for name in (*_SIZES, *_OPTIONAL_SIZES):
            value = getattr(self, name)
            if not (is_count(value) and value) and (name in _SIZES or value is not None):
                raise ValueError(f"{name} must be a positive integer, got {value!r}")
        for name in _SWITCHES:
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false, got {getattr(self, name)!r}")
        for name in _POSITIVE:
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise ValueError(f"{name} must be above 0, got {value!r}")
        for each in fields(self):
            if each.name in self._absent and getattr(self, each.name) != each.default:
                raise ValueError(f"{each.name} is always {each.default} in {self.model_type}")
        if self.heads % self._key_heads:
            raise ValueError(
                f"num_attention_heads ({self.heads}) must be a multiple of num_key_value_heads "
                f"({self._key_heads})"
            )
        if self._head_width % 2 or not self._head_width:
            raise ValueError(f"head_dim must be even for rotary positions, got {self._head_width}")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, got {self.dropout!r}")
        if self.pad_token_id is not None and not abs(self.pad_token_id) < self.vocab_size:
            raise ValueError(f"pad_token_id ({self.pad_token_id}) is outside the vocabulary")
        if self.hidden_act not in ACTIVATIONS:
            raise ValueError(
                f"hidden_act {self.hidden_act!r} is not supported; there are "
                f"{', '.join(ACTIVATIONS)}"
            )
        if self.rope_scaling is not None:
            check_scaling(self.rope_scaling)

    @property
    def context(self) -> int:
        return self.max_position_embeddings

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def heads(self) -> int:
        return self.num_attention_heads

    @property
    def width(self) -> int:
        return self.hidden_size

    @property
    def key_width(self) -> int:
        return self._key_heads * self._head_width

    @property
    def _key_heads(self) -> int:
        return self.num_key_value_heads or self.heads

    @property
    def _head_width(self) -> int:
        return self.head_dim or self.width // self.heads

    def activation_floats(self, *, checkpointing: bool) -> int:
        heads = self.heads * self._head_width + self.key_width
        block = 4 * self.width + (3 if self._normalizes_heads else 2) * heads
        block += 4 * self.intermediate_size
        saved = self.layers * self.width + block if checkpointing else self.layers * block
        return saved + block  # The backward pass has about one more block's worth in use.

    def _to_fields(self) -> dict[str, Any]:
        rotary = (self.rope_scaling or {"rope_type": "default"}) | {"rope_theta": self.rope_theta}
        return {
            "model_type": self.model_type,
            "architectures": [self._architecture],
            **{name: getattr(self, name) for name in _STORED if name not in self._absent},
            "head_dim": self._head_width,
            "attention_dropout": self.dropout,
            "eos_token_id": self.eos_token_id,
            # Versions of transformers before the fifth read the first, and later ones the second.
            "rope_scaling": self.rope_scaling,
            "rope_parameters": rotary,
        }

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        rotary = dict(fields.get("rope_scaling") or fields.get("rope_parameters") or {})
        fields = fields | {
            name: rotary.pop(name)
            for name in ("rope_theta", "partial_rotary_factor")
            if name in rotary
        }
        rotary.setdefault("rope_type", rotary.pop("type", "default"))
        if rotary["rope_type"] == "llama3":
            context = fields.get("max_position_embeddings", cls.max_position_embeddings)
            rotary[_FIRST_CONTEXT] = fields.get(_FIRST_CONTEXT, rotary.get(_FIRST_CONTEXT, context))
        for option, value in _FIXED.items():
            if fields.get(option) not in (None, value):
                raise ValueError(f"it sets {option} to {fields[option]!r}, which is not supported")
        cls._refuse_sliding_windows(fields)
        end = fields.get("eos_token_id")
        return cls(
            **{key: fields[key] for key in _STORED if key in fields and key not in cls._absent},
            rope_scaling=None if rotary["rope_type"] == "default" else rotary,
            dropout=fields.get("attention_dropout") or 0.0,
            eos_token_id=end if is_count(end) else None,
        )

    @classmethod
    def _refuse_sliding_windows(cls, fields: dict[str, Any]) -> None:
        if kinds := fields.get("layer_types"):
            if others := set(kinds) - {"full_attention"}:
                raise ValueError(f"its layer_types have {others.pop()!r}, which is not supported")
        elif fields.get("use_sliding_window") and fields.get("sliding_window", True):
            # Only the layers from this one on would slide. The default is transformers'.
            first = fields.get("max_window_layers", 28)
            if first < fields.get("num_hidden_layers", cls.num_hidden_layers):
                raise ValueError("it sets use_sliding_window to True, which is not supported")


@dataclass(frozen=True, kw_only=True)
class _QwenConfig(LlamaConfig):
    vocab_size: int = 151936
    intermediate_size: int = 22016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32768


@dataclass(frozen=True, kw_only=True)
class Qwen2Config(_QwenConfig):
    """The shape of a Qwen2, whose queries, keys and values have biases."""

    model_type = "qwen2"
    _architecture = "Qwen2ForCausalLM"
    _absent = ("attention_bias", "mlp_bias")
    _has_output_bias = False

    attention_bias: bool = True


@dataclass(frozen=True, kw_only=True)
class Qwen3Config(_QwenConfig):
    """The shape of a Qwen3, which normalizes each head of its queries and keys."""

    model_type = "qwen3"
    _architecture = "Qwen3ForCausalLM"
    _absent = ("mlp_bias",)
    _normalizes_heads = True

    head_dim: int | None = 128


class Attention(nn.Module):
    """Causal self-attention with rotary positions, in which groups of heads share their keys."""

    def __init__(self, config: LlamaConfig, **factory: Any) -> None:
        super().__init__()
        self.counts = (config.heads, config._key_heads, config._key_heads)
        self.normalizes_heads = config._normalizes_heads
        inner, bias = config.heads * config._head_width, config.attention_bias
        parts = {"q_proj": inner, "k_proj": config.key_width, "v_proj": config.key_width}
        self.qkv_proj: nn.Linear = JoinedLinear(config.width, parts, bias, **factory)
        bias = bias and config._has_output_bias
        self.o_proj: nn.Linear = Linear(inner, config.width, bias, **factory)
        if self.normalizes_heads:
            self.q_norm = RMSNorm(config._head_width, config.rms_norm_eps, **factory)
            self.k_norm = RMSNorm(config._head_width, config.rms_norm_eps, **factory)

    def forward(self, x: Tensor, rotations: Tensor, dropout: float, cache: Cache | None) -> Tensor:
        heads = self.qkv_proj(x).unflatten(2, (sum(self.counts), -1))
        if self.normalizes_heads:
            query, key, value = heads.split(self.counts, 2)
            normalized = self.q_norm(query).to(value.dtype), self.k_norm(key).to(value.dtype)
            heads = webml.cat([*normalized, value], 2)
        heads = rotate(heads, rotations)
        query, key, value = (part.transpose(1, 2) for part in heads.split(self.counts, 2))
        joined = heads[:, :, self.counts[0] :].unflatten(2, (2, -1))
        output: Tensor = self.o_proj(attend(self, Heads(query, key, value, joined), cache, dropout))
        return output


class MLP(nn.Module):
    def __init__(self, config: LlamaConfig, **factory: Any) -> None:
        super().__init__()
        self.hidden_act = config.hidden_act
        inner, bias = config.intermediate_size, config.mlp_bias
        parts = {"gate_proj": inner, "up_proj": inner}
        self.gate_up_proj: nn.Linear = JoinedLinear(config.width, parts, bias, **factory)
        self.down_proj: nn.Linear = Linear(inner, config.width, bias, **factory)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).chunk(2, -1)
        output: Tensor = self.down_proj(ACTIVATIONS[self.hidden_act](gate) * up)
        return output


class Block(nn.Module):
    def __init__(self, config: LlamaConfig, **factory: Any) -> None:
        super().__init__()
        self.input_layernorm = RMSNorm(config.width, config.rms_norm_eps, **factory)
        self.self_attn = Attention(config, **factory)
        self.post_attention_layernorm = RMSNorm(config.width, config.rms_norm_eps, **factory)
        self.mlp = MLP(config, **factory)

    def forward(self, x: Tensor, rotations: Tensor, dropout: float, cache: Cache | None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotations, dropout, cache)
        output: Tensor = x + self.mlp(self.post_attention_layernorm(x))
        return output


class Llama(LanguageModel):
    """The language model of Llama 2 and 3, and of SmolLM2.

    Parameters have Hugging Face's names, without `model.` in front. For speed, `qkv_proj` holds the
    rows of `q_proj`, `k_proj` and `v_proj`, and `gate_up_proj` those of `gate_proj` and `up_proj`.
    Files have them apart. In half precision, the sum that passes between blocks stays in float32.
    """

    config: LlamaConfig
    config_class: ClassVar[type[LlamaConfig]] = LlamaConfig
    weight_layout = WeightLayout(
        prefix="model.",
        unused=re.compile(r"(layers\.\d+\.self_attn\.)?rotary_emb\.inv_freq"),
        tied=("lm_head.weight", "embed_tokens.weight"),
    )

    def _add_layers(self, **factory: Any) -> None:
        config = self.config
        shape = config.vocab_size, config.width
        self.embed_tokens: nn.Embedding = Embedding(*shape, config.pad_token_id, **factory)
        self.layers = repeat_block(Block, config, **factory)
        self.norm = RMSNorm(config.width, config.rms_norm_eps, **factory)
        if not config.tie_word_embeddings:
            self.lm_head: nn.Embedding = Embedding(*shape, **factory)
        if factory["device"] is not NOWHERE:
            rates = frequencies(config._head_width, config.rope_theta, config.rope_scaling)
            turned = config.heads + config._key_heads
            self.rotations = Rotations(rates, turned, turned + config._key_heads, factory["device"])

    def _initialize(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    @property
    def decoder_blocks(self) -> nn.ModuleList:
        return self.layers

    @property
    def head_weight(self) -> Tensor:
        return (self.embed_tokens if self.config.tie_word_embeddings else self.lm_head).weight

    def features(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Return what the head sees, of shape (batch, time, hidden_size)."""
        self._check_ids(ids)
        x = self.embed_tokens(ids)
        places = webml.arange(ids.shape[1], device=x.device) if cache is None else cache.positions
        # The sum reaches tens of thousands, where half precision would lose what a block adds.
        x = x.to(webml.promote_types(x.dtype, webml.float32))
        x = self._run_blocks(x, self.rotations(places), self._dropout_rate(cache), cache)
        normalized: Tensor = self.norm(x)
        return normalized


class Qwen2(Llama):
    """The language model of Qwen2 and Qwen2.5."""

    config_class = Qwen2Config


class Qwen3(Llama):
    """The language model of Qwen3."""

    config_class = Qwen3Config

"""What llama.cpp has to know of each model family that it can run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from webml.models.base import ModelConfig
from webml.models.gpt2 import GPT2Config
from webml.models.layers import ACTIVATIONS
from webml.models.llama import LlamaConfig
from webml.models.rotary import frequencies
from webml.serialization.tensor_file import Array


class Family(NamedTuple):
    """How a family's tensors in GGUF differ from its weights."""

    tensors: Mapping[str, Array] = {}
    """Those that GGUF has besides."""
    rotated: tuple[str, ...] = ()
    """The layers in which llama.cpp turns neighbouring features, and not the halves of a head."""
    head_width: int = 0


def describe_family(writer: Any, config: ModelConfig) -> Family:
    """Give a `gguf.GGUFWriter` the model's shape, or refuse what llama.cpp would get wrong."""
    if config.model_type not in _FAMILIES:
        raise ValueError(
            f"GGUF export does not cover models of type {config.model_type!r}; it covers "
            f"{', '.join(_FAMILIES)}"
        )
    writer.add_block_count(config.layers)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_head_count(config.heads)
    return _FAMILIES[config.model_type](writer, config)


def _require(config: ModelConfig, **are_supported: bool) -> None:
    for option, is_supported in are_supported.items():
        if not is_supported:
            raise ValueError(
                f"GGUF export does not cover a {config.model_type} model whose {option} is "
                f"{getattr(config, option)!r}; use the format transformers"
            )


def _gpt2(writer: Any, config: GPT2Config) -> Family:
    _require(
        config,
        activation_function=ACTIVATIONS[config.activation_function] is ACTIVATIONS["gelu_new"],
        scale_attn_weights=config.scale_attn_weights,
        scale_attn_by_inverse_layer_idx=not config.scale_attn_by_inverse_layer_idx,
    )
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    return Family()


def _llama(writer: Any, config: LlamaConfig) -> Family:
    head_width, scaling = config._head_width, config.rope_scaling
    kind = scaling and scaling["rope_type"]
    _require(
        config,
        hidden_act=ACTIVATIONS[config.hidden_act] is ACTIVATIONS["silu"],
        rope_scaling=kind in (None, "linear") or (kind, config.model_type) == ("llama3", "llama"),
        head_dim=config.model_type != "qwen2" or head_width * config.heads == config.width,
        attention_bias=config.model_type != "qwen3" or not config.attention_bias,
    )
    writer.add_vocab_size(config.vocab_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config._key_heads)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(config.rope_theta)
    tensors = {}
    if scaling and kind == "linear":
        import gguf

        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(scaling["factor"])
    elif scaling:
        plain, scaled = (frequencies(head_width, config.rope_theta, x) for x in (None, scaling))
        tensors["rope_freqs.weight"] = (plain / scaled).astype(np.float32)
    return Family(tensors, ("q_proj", "k_proj") if config.model_type == "llama" else (), head_width)


_FAMILIES: dict[str, Callable[[Any, Any], Family]] = {
    "gpt2": _gpt2,
    "llama": _llama,
    "qwen2": _llama,
    "qwen3": _llama,
}

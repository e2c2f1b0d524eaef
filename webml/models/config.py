"""The sizes of a GPT-2, and their form in Hugging Face's config.json."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from webml._files.errors import FormatError, is_count

# Options of transformers that change the arithmetic, and the values that this model implements.
_FIXED: dict[str, tuple[object, ...]] = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
    "tie_word_embeddings": (True,),
}
_SIZES = ("vocab_size", "n_positions", "n_embd", "n_layer", "n_head")


@dataclass(frozen=True)
class GPT2Config:
    """The shape of a GPT-2. The defaults are those of the model with 124 million parameters.

    `n_positions` is the context in tokens, `n_embd` the width, and `n_inner` the width inside the
    MLP, which is `4 * n_embd` if it is None. `eos_token_id` only passes to and from config.json.
    """

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    dropout: float = 0.0
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int | None = None

    def __post_init__(self) -> None:
        for name in (*_SIZES, *(() if self.n_inner is None else ("n_inner",))):
            value = getattr(self, name)
            if not is_count(value) or value == 0:
                raise ValueError(f"{name} must be a positive integer, got {value!r}")
        if self.n_embd % self.n_head:
            raise ValueError(f"n_embd ({self.n_embd}) must be a multiple of n_head ({self.n_head})")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, got {self.dropout!r}")
        if not self.layer_norm_epsilon > 0:
            raise ValueError(f"layer_norm_epsilon must be above 0, got {self.layer_norm_epsilon!r}")

    @property
    def mlp_width(self) -> int:
        """The width inside the MLP."""
        return self.n_inner or 4 * self.n_embd


def to_transformers(config: GPT2Config) -> dict[str, Any]:
    """Return the content of config.json."""
    return {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        **{name: getattr(config, name) for name in (*_SIZES, "n_inner", "layer_norm_epsilon")},
        **{name: values[0] for name, values in _FIXED.items()},
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), config.dropout),
        **dict.fromkeys(("bos_token_id", "eos_token_id"), config.eos_token_id),
    }


def from_transformers(name: str, fields: dict[str, Any]) -> GPT2Config:
    """Read the content of the config.json called `name`, and refuse what is not a plain GPT-2."""
    if (kind := fields.get("model_type")) != "gpt2":
        raise FormatError(f"{name} describes a model of type {kind!r}; only 'gpt2' is supported")
    for option, values in _FIXED.items():
        if fields.get(option, values[0]) not in values:
            raise FormatError(f"{name} sets {option} to {fields[option]!r}, which is not supported")
    if fields.get("quantization_config"):
        raise FormatError(f"{name} describes a quantized model, which is not supported")
    known = {
        key: fields[key] for key in (*_SIZES, "n_inner", "layer_norm_epsilon") if key in fields
    }
    end = fields.get("eos_token_id")
    try:
        return GPT2Config(
            **known,
            dropout=fields.get("resid_pdrop", 0.1),
            eos_token_id=end if is_count(end) else None,
        )
    except (TypeError, ValueError) as error:
        raise FormatError(f"{name} is not usable: {error}") from None

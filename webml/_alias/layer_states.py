"""A layer's attributes as PyTorch's own classes expect to find them in a file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from webml import nn
from webml.nn.functional._convolution import resolve_padding

State = dict[str, Any]


def _module(layer: Any) -> State:
    return {"_is_full_backward_hook": True if layer._backward_hooks else None}


def _convolution(layer: Any) -> State:
    before, after = resolve_padding(layer.padding, layer.kernel_size, layer.stride, layer.dilation)
    sides = [side for pair in zip(before[::-1], after[::-1], strict=True) for side in pair]
    return {
        "transposed": layer.transposed,
        "output_padding": (0,) * len(layer.kernel_size),
        "_reversed_padding_repeated_twice": tuple(sides),
    }


def _recurrent(layer: Any) -> State:
    kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * layer.bias]
    kinds += ["weight_hr"] * bool(layer.proj_size)
    suffixes = [each for number in range(layer.num_layers) for each in layer._suffixes(number)]
    groups = [[kind + suffix for kind in kinds] for suffix in suffixes]
    names = [name for group in groups for name in group]
    return {
        "mode": layer.mode,
        "_all_weights": groups,
        "_flat_weights_names": names,
        "_flat_weights": [getattr(layer, name, None) for name in names],
    }


# By the name of a class or of a base. Where PyTorch has a quicker path, these say that it has none.
_DERIVED: dict[str, Callable[[Any], State]] = {
    "Module": _module,
    "_ConvNd": _convolution,
    "RNNBase": _recurrent,
    "MultiheadAttention": lambda layer: {"_qkv_same_embed_dim": layer.in_proj_weight is not None},
    "TransformerEncoderLayer": lambda layer: {"activation_relu_or_gelu": 0},
    "TransformerEncoder": lambda layer: dict.fromkeys(
        ("enable_nested_tensor", "use_nested_tensor", "mask_check"), False
    ),
    "ReLU6": lambda layer: {"min_val": 0.0, "max_val": 6.0},
    **{f"ZeroPad{rank}d": lambda layer: {"value": 0.0} for rank in (1, 2, 3)},
    "ParameterList": lambda layer: {"_size": len(layer)},
    "ParameterDict": lambda layer: {"_keys": dict.fromkeys(layer.keys())},
}
# What a program can change after a file gave it a value.
_ALWAYS_DERIVED = ("_size", "_keys", "_flat_weights", "_is_full_backward_hook")


def for_pytorch(layer: nn.Module, state: State) -> State:
    """Return what `layer.__getstate__` gave, with all that PyTorch's class of that name needs."""
    # Here a member is also an attribute. There that copy would hide it once it had been replaced.
    members = {*layer._parameters, *layer._buffers, *layer._modules}
    result = {name: value for name, value in state.items() if name not in members}
    for kind in type(layer).__mro__:
        if kind.__name__ in _DERIVED and kind.__module__.startswith(("webml.", "torch.")):
            for name, value in _DERIVED[kind.__name__](layer).items():
                if name not in result or name in _ALWAYS_DERIVED:
                    result[name] = value
    return result

"""Builds a model whose matrices take 8 or 4 bits a weight, without ever making the float one."""

from __future__ import annotations

from typing import Any, TypeVar

import webml
from webml import nn
from webml.models.base import ModelBase, ModelConfig
from webml.models.layers import hollow_matrices, is_hollow
from webml.nn._quantized import QuantizedEmbedding, QuantizedLinear

Model = TypeVar("Model", bound=ModelBase)

_BITS = {"int8": 8, "int4": 4}


def check_quantize(quantize: str | None) -> None:
    """Raise ValueError unless `quantize` is a value of that option."""
    if quantize not in (None, *_BITS):
        raise ValueError(f'quantize must be None, "int8" or "int4", got {quantize!r}')


def layer_bits(model: ModelBase, quantize: str | None) -> dict[str, int]:
    """Return the bits of each layer of a float model that `quantize` replaces, by its path.

    The token embedding, the head, and each block's first linear layer, which makes attention's
    queries, keys and values, always get 8. They lose far more than the others in 4.
    """
    if quantize is None:
        return {}
    tables = model.weight_layout.tied or ()
    firsts = [
        next((each for each in block.modules() if isinstance(each, nn.Linear)), None)
        for block in model.decoder_blocks
    ]
    bits = {}
    for path, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            bits[path] = 8 if layer in firsts else _BITS[quantize]
        elif isinstance(layer, nn.Embedding) and (
            layer.weight is model.head_weight or f"{path}.weight" in tables
        ):
            bits[path] = 8
    return bits


def hollow_model(
    kind: type[Model], config: ModelConfig, quantize: str | None, **factory: Any
) -> Model:
    """Return a model whose matrices have no memory yet. If it is quantized, it is all frozen."""
    with hollow_matrices():
        model = kind(config, initialize=False, **factory)
    for path, bits in layer_bits(model, quantize).items():
        layer = model.get_submodule(path)
        if isinstance(layer, nn.Embedding):
            model.set_submodule(path, QuantizedEmbedding(layer, bits))
        else:
            assert isinstance(layer, nn.Linear)
            model.set_submodule(path, quantized := QuantizedLinear(layer, bits))
            quantized.parts = getattr(layer, "parts", {})
    return model if quantize is None else model.requires_grad_(False)


def unset_model(
    kind: type[Model], config: ModelConfig, quantize: str | None, **factory: Any
) -> Model:
    """Return a model whose weights are about to be loaded."""
    if quantize is None:
        return kind(config, initialize=False, **factory)
    model = hollow_model(kind, config, quantize, **factory)
    for weight in filter(is_hollow, model.parameters()):
        weight.data = webml.empty(weight.shape, dtype=weight.dtype, device=weight.device)
    return model

"""Layers whose weights are frozen in 8 or 4 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import webml
from webml import Tensor
from webml.core.backend import Array
from webml.core.packing import blocks_in, pack
from webml.nn.modules.linear import Embedding, Linear
from webml.nn.modules.module import Module
from webml.nn.parameter import Parameter
from webml.ops.packed import PackedMatrix

__all__ = [
    "PackedMatrix",
    "Quantized",
    "QuantizedEmbedding",
    "QuantizedLinear",
    "as_floats",
    "packed_shapes",
]


def packed_shapes(rows: int, columns: int, bits: int) -> dict[str, tuple[int, int]]:
    """Return the names and shapes of the int32 parameters that stand for a weight."""
    return {"codes": (rows, blocks_in(columns) * bits), "scales": (rows, blocks_in(columns))}


def as_floats(weight: Tensor | PackedMatrix) -> Tensor:
    """Return a layer's weight as a tensor, whether it is quantized or not."""
    return weight if isinstance(weight, Tensor) else weight.dequantize()


class Quantized(Module):
    """A layer with `codes` and `scales` in the place of its weight.

    At first these repeat one word, and so take no memory. Replace their data before filling them.
    """

    codes: Parameter
    scales: Parameter

    def __init__(self, like: Tensor, bits: int) -> None:
        Module.__init__(self)
        self.bits = bits
        rows, self._columns = like.shape
        self._dtype = like.dtype
        for name, shape in packed_shapes(rows, self._columns, bits).items():
            words = webml.empty((), dtype=webml.int32, device=like.device).expand(shape)
            self.register_parameter(name, Parameter(words, requires_grad=False))

    @property
    def weight(self) -> PackedMatrix:
        return PackedMatrix(self.codes, self.scales, self._columns, self._dtype)

    def set_rows(self, first: int, weights: Array) -> None:
        """Quantize some rows of the weight, from the row `first` on."""
        rows = slice(first, first + len(weights))
        for target, words in zip((self.codes, self.scales), pack(weights, self.bits), strict=True):
            target.detach()[rows].copy_(webml.from_numpy(words).to(target.device))

    def reset_parameters(self) -> None:
        raise NotImplementedError("reset_parameters: a quantized weight cannot be drawn anew")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._dtype = fn(webml.empty(0, dtype=self._dtype, device=self.codes.device)).dtype
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        return f"shape={self.weight.shape}, bits={self.bits}"


class QuantizedLinear(Quantized, Linear):  # type: ignore[misc]
    """Takes the place of the linear layer `like`, and shares its bias."""

    def __init__(self, like: Linear, bits: int) -> None:
        super().__init__(like.weight, bits)
        self.in_features, self.out_features = like.in_features, like.out_features
        self.register_parameter("bias", like.bias)

    def forward(self, input: Tensor) -> Tensor:
        return self.weight.linear(input, self.bias)


class QuantizedEmbedding(Quantized, Embedding):  # type: ignore[misc]
    """Takes the place of the plain embedding `like`."""

    def __init__(self, like: Embedding, bits: int) -> None:
        super().__init__(like.weight, bits)
        self.num_embeddings, self.embedding_dim = like.weight.shape

    def forward(self, input: Tensor) -> Tensor:
        return self.weight.look_up(input)

"""The names and shapes of a model's parameters, known before it is built."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from webml import nn
from webml.models.base import ModelBase, ModelConfig
from webml.models.layers import NOWHERE, joined_rows
from webml.models.lora import adapter_shapes
from webml.models.quantization import layer_bits
from webml.nn._quantized import packed_shapes

Shape = tuple[int, ...]


class StoredWeight(NamedTuple):
    """A tensor of a model's files, which is all the rows of a parameter or some of them."""

    name: str
    shape: Shape
    parameter: str
    rows: slice


class Outline:
    """The parameters that a model of `config` would have, with adapters if `lora_rank` is set.

    They are read from the family's own layers, built without memory and with one block for all.
    So an outline is quick and small whatever sizes the configuration claims.
    """

    def __init__(
        self,
        kind: type[ModelBase],
        config: ModelConfig,
        lora_rank: int = 0,
        quantize: str | None = None,
    ) -> None:
        # A user's subclass may have another constructor, and layers that no file has.
        family = next(each for each in kind.__mro__ if "config_class" in vars(each))
        model = family(config, device=NOWHERE, initialize=False)
        self._layers = config.layers
        self._shapes = {name: tuple(weight.shape) for name, weight in model.named_parameters()}
        self.head_name = next(
            name for name, weight in model.named_parameters() if weight is model.head_weight
        )
        self._adapters: dict[str, Shape] = {}
        self._joined: dict[str, dict[str, slice]] = {}
        for path, module in model.named_modules():
            if parts := joined_rows(module):
                self._joined[path.rpartition(".")[2]] = parts
            if module is model.decoder_blocks:
                self._blocks = path
            if lora_rank and isinstance(module, nn.Linear):
                for name, shape in adapter_shapes(module, lora_rank).items():
                    self._adapters[f"{path}.{name}"] = shape

        adapters = self._count(self._adapters)
        self.parameters = self._count(self._shapes) + adapters
        """How many numbers all the parameters hold."""
        self.trainable_parameters = adapters or self.parameters
        """How many of them train: those of the adapters if there are any, and otherwise all."""
        self.head_parameters = math.prod(self._shapes[self.head_name])
        """How many of them are in the head."""

        packed: dict[str, Shape] = {}
        for path, bits in layer_bits(model, quantize).items():
            rows, columns = self._shapes.pop(f"{path}.weight")
            for name, shape in packed_shapes(rows, columns, bits).items():
                packed[f"{path}.{name}"] = shape
        self.frozen_floats = self._count(self._shapes) if lora_rank else 0
        """How many of those that do not train are floats."""
        self.packed_bytes = 4 * self._count(packed)
        """The size of those that are quantized."""
        self._shapes |= packed

    def shapes(self) -> Iterator[tuple[str, Shape]]:
        """Yield each parameter's name and shape, in the model's order, and then the adapters'.

        An unchecked configuration may claim a billion blocks, so stop at the first misfit.
        """
        for shapes in (self._shapes, self._adapters):
            for is_in_block, group in groupby(shapes, self._is_in_block):
                names = list(group)
                for index in range(self._layers if is_in_block else 1):
                    for name in names:
                        yield (self._in_block(name, index) if is_in_block else name), shapes[name]

    def stored_weights(self) -> Iterator[StoredWeight]:
        """As `shapes`, but with joined layers taken apart, as files have them."""
        for name, shape in self.shapes():
            *parents, layer, member = ["", *name.split(".")]
            if layer not in self._joined:
                yield StoredWeight(name, shape, name, slice(None))
            for part, rows in self._joined.get(layer, {}).items():
                stored = ".".join([*parents[1:], part, member])
                yield StoredWeight(stored, (rows.stop - rows.start, *shape[1:]), name, rows)

    def _is_in_block(self, name: str) -> bool:
        return name.startswith(f"{self._blocks}.0.")

    def _in_block(self, name: str, index: int) -> str:
        return name.replace(f"{self._blocks}.0.", f"{self._blocks}.{index}.", 1)

    def _count(self, shapes: dict[str, Shape]) -> int:
        return sum(
            math.prod(shape) * (self._layers if self._is_in_block(name) else 1)
            for name, shape in shapes.items()
        )

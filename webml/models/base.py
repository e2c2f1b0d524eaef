"""What a model family provides, and all that the rest of webml may ask of a model.

A family is one file with a `ModelConfig` and a `LanguageModel`, which is a `ModelBase` that can
also generate, load and save. It has one row in the table in families.py.
"""

from __future__ import annotations

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import webml
import webml.nn.functional as F
from webml import Tensor, nn
from webml._files.errors import FormatError
from webml.models.attention import Cache
from webml.nn._quantized import PackedMatrix
from webml.utils.checkpoint import checkpoint


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Carried:
    """The config.json that a model was loaded from, whose other keys are saved with it again."""

    _stored: dict[str, Any] | None = dataclasses.field(default=None, compare=False, repr=False)


class ModelConfig(_Carried, ABC):
    """The shape of a model. A family's is a frozen dataclass with these fields and its own."""

    # Other parts of webml use these, but they are not API, and the reference leaves them out.
    _INTERNAL = ("key_width", "cache_floats", "activation_floats", "to_json", "from_json")

    model_type: ClassVar[str]
    """The family's name in config.json."""

    _aliases: ClassVar[Mapping[str, str]] = {}
    """Other keys under which transformers takes a field, and which win over the field's own."""

    vocab_size: int
    dropout: float
    eos_token_id: int | None

    @property
    @abstractmethod
    def context(self) -> int:
        """The most tokens that the model sees at once."""

    @property
    @abstractmethod
    def layers(self) -> int:
        """The number of blocks."""

    @property
    @abstractmethod
    def heads(self) -> int:
        """The number of attention heads in a block."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The length of the vector that stands for a token between blocks."""

    @property
    def key_width(self) -> int:
        """The length of a token's keys in one block. Grouped heads make it less than the width."""
        return self.width

    @property
    def cache_floats(self) -> int:
        """How many numbers generation keeps for each token of a sequence."""
        return 2 * self.layers * self.key_width

    @abstractmethod
    def activation_floats(self, *, checkpointing: bool) -> int:
        """Estimate how many numbers a training step holds for each token, logits apart."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, such as `dropout` or `eos_token_id`."""
        return dataclasses.replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        """Return the content of config.json: as it was read, but for the fields that changed."""
        fields = self._to_fields()
        if self._stored is None:
            return fields
        original = self._from_fields(self._stored)._to_fields()
        return self._stored | {
            key: value
            for key, value in fields.items()
            # The weights are saved as a language model's, whichever class they came from.
            if value != original.get(key, value) or key == "architectures"
        }

    @abstractmethod
    def _to_fields(self) -> dict[str, Any]:
        """Return a config.json that transformers reads as this configuration."""

    @classmethod
    def from_json(cls, name: str, fields: dict[str, Any]) -> Self:
        """The inverse of `to_json`. `FormatError` says what is wrong with the file `name`."""
        if (kind := fields.get("model_type")) != cls.model_type:
            raise FormatError(
                f"{name} describes a model of type {kind!r}, not {cls.model_type!r}; "
                "webml.models.load_model opens every supported type"
            )
        if fields.get("quantization_config"):
            raise FormatError(f"{name} describes a quantized model, which is not supported")
        if fields.get("transformers_weights"):
            raise FormatError(f"{name} sets transformers_weights, which is not supported")
        fields = dict(fields)
        for alias, key in cls._aliases.items():
            if alias in fields:
                fields[key] = fields.pop(alias)
        try:
            return cls._from_fields(fields).replace(_stored=fields)
        except (TypeError, ValueError) as error:
            raise FormatError(f"{name} is not usable: {error}") from None

    @classmethod
    @abstractmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        """Read a config.json of this family, and raise ValueError for what is not implemented."""


@dataclasses.dataclass(frozen=True)
class WeightLayout:
    """How the weights in a family's files differ from its parameters."""

    prefix: str = ""
    """What is written before each name but that of the head in `tied`. Files may leave it out."""
    transposed: tuple[str, ...] = ()
    """The endings of the names of matrices that are stored as (in, out)."""
    unused: re.Pattern[str] | None = None
    """The names that a file may have and that the model does without."""
    tied: tuple[str, str] | None = None
    """The head and the embedding, which are one if the configuration has `tie_word_embeddings`."""

    def stored_name(self, name: str) -> str:
        is_head = self.tied is not None and name == self.tied[0]
        return name if is_head else self.prefix + name

    def is_transposed(self, name: str) -> bool:
        return name.endswith(self.transposed)

    def is_unused(self, name: str) -> bool:
        return self.unused is not None and self.unused.fullmatch(name) is not None


class ModelBase(nn.Module, ABC):
    """A model that predicts the next token, in two parts: `features`, and a linear `head`."""

    _INTERNAL = ("config_class", "weight_layout", "decoder_blocks", "head_weight")

    config_class: ClassVar[type[ModelConfig]]
    weight_layout: ClassVar[WeightLayout] = WeightLayout()
    # A trainer's rate, which stands in for those of the configuration and is not saved.
    _training_dropout: float | None = None

    def __init__(
        self, config: ModelConfig, *, device: Any = None, dtype: Any = None, initialize: bool = True
    ) -> None:
        super().__init__()
        self.config = config
        self.activation_checkpointing = False
        self._add_layers(device=device, dtype=dtype)
        if initialize:
            self._initialize()

    @abstractmethod
    def _add_layers(self, **factory: Any) -> None:
        """Make the layers, from layers.py so that the model can also be built without memory."""

    @abstractmethod
    def _initialize(self) -> None:
        """Draw the initial weights."""

    @property
    @abstractmethod
    def decoder_blocks(self) -> nn.ModuleList:
        """The blocks, in the order in which they run."""

    @property
    @abstractmethod
    def head_weight(self) -> Tensor | PackedMatrix:
        """The matrix (vocab_size, width) that turns features into logits.

        It is used directly, which would bypass an adapter. So a head that is not tied to the
        embedding is an `Embedding` of its own, and not a `Linear`.
        """

    @abstractmethod
    def features(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Return what the head sees for ids of shape (batch, time): (batch, time, width).

        With a `cache`, the ids are at `cache.positions`, and there is no dropout.
        """

    @property
    def device(self) -> webml.device:
        """Where the weights are."""
        return self.head_weight.device

    def head(self, features: Tensor) -> Tensor:
        """Return the logits for features."""
        weight = self.head_weight
        return F.linear(features, weight) if isinstance(weight, Tensor) else weight.linear(features)

    def _check_ids(self, ids: Tensor) -> None:
        if ids.dim() != 2 or not 0 < ids.shape[1] <= self.config.context:
            raise ValueError(
                f"{type(self).__name__}: expected ids of shape (batch, time) with time from 1 to "
                f"{self.config.context}, got {tuple(ids.shape)}"
            )

    def _dropout_rate(self, cache: Cache | None, rate: float | None = None) -> float:
        """Return `rate`, or without it the model's own, unless dropout is off."""
        if not self.training or cache is not None:
            return 0.0
        if self._training_dropout is not None:
            return self._training_dropout
        return self.config.dropout if rate is None else rate

    def _run_blocks(self, x: Tensor, *arguments: Any) -> Tensor:
        """Pass `x` through each block, as `block(x, *arguments)`."""
        recompute = self.activation_checkpointing and webml.is_grad_enabled()
        for block in self.decoder_blocks:
            if recompute:
                x = checkpoint(block, x, *arguments, use_reentrant=False)
            else:
                x = block(x, *arguments)
        return x


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn off dropout and gradients. Other tasks may use the model, so never await inside."""
    was_training = model.training
    model.eval()
    try:
        with webml.no_grad():
            yield
    finally:
        model.train(was_training)

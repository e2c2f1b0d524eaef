"""Low-rank adaptation: train two thin matrices beside each frozen linear layer."""

from __future__ import annotations

import copy
import math
from itertools import chain

import webml
import webml.nn.functional as F
from webml import Tensor, nn
from webml.models.layers import joined_rows
from webml.nn._quantized import as_floats


def adapter_shapes(base: nn.Linear, rank: int) -> dict[str, tuple[int, int]]:
    """Return the names and shapes of the parameters that an adapter adds to `base`."""
    count = len(joined_rows(base)) or 1
    return {"lora_a": (count * rank, base.in_features), "lora_b": (base.out_features, rank)}


class LoRALinear(nn.Linear):
    """`y = base(x) + (alpha / rank) x Aᵀ Bᵀ`, where `base` is any kind of linear layer.

    The tensors of `base`, such as `weight` and `bias`, are shared and keep their names. `lora_a` is
    (rank, in) and `lora_b` is (out, rank). B starts at zero, so the layer starts as `base`. Both
    are float32, whatever the precision of `base`. Hooks on `base` are not called.

    A layer that joins several, such as Llama's `qkv_proj`, gets an adapter for each of them. Their
    matrices lie below each other in `lora_a` and in `lora_b`.
    """

    _base: nn.Linear
    _part_mask: Tensor

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        if isinstance(base, LoRALinear):
            raise ValueError("LoRALinear: the base layer already has an adapter")
        nn.Module.__init__(self)
        self.in_features = base.in_features
        self.out_features = base.out_features
        self.scale = alpha / rank
        self._adopt(base)
        shapes = adapter_shapes(base, rank)
        bound = 1 / math.sqrt(self.in_features)
        device = next(chain(base.parameters(), base.buffers())).device
        down = webml.empty(shapes["lora_a"], device=device).uniform_(-bound, bound)
        self.lora_a = nn.Parameter(down)
        self.lora_b = nn.Parameter(webml.zeros(shapes["lora_b"], device=device))
        self.parts: dict[str, int] = getattr(base, "parts", {})
        if self.parts:
            mask = webml.block_diag(*(webml.ones(size, 1) for size in self.parts.values()))
            self.register_buffer("_part_mask", mask.bool().to(device), persistent=False)

    def _adopt(self, base: nn.Linear) -> None:
        # It is a copy, so that the caller's layer never changes. And it is not a child, which would
        # put its own name into every stored key.
        object.__setattr__(self, "_base", copy.copy(base))
        self._shared = ("training", *base._parameters, *base._buffers, *base._modules)
        self._parameters.update(base._parameters)
        self._buffers.update(base._buffers)
        self._modules.update(base._modules)
        self._non_persistent_buffers_set.update(base._non_persistent_buffers_set)

    def _current_base(self) -> nn.Linear:
        """Return the base, with any member that was replaced here, as `to` replaces buffers."""
        base = self._base
        for name in self._shared:
            if getattr(base, name) is not (member := getattr(self, name)):
                delattr(base, name)  # A parameter may have given way to a plain tensor.
                setattr(base, name, member)
        return base

    def _up(self) -> Tensor:
        """Return B. Each part of a joined layer has its own columns, and zeros in the others'."""
        if not self.parts:
            return self.lora_b
        return (self.lora_b.unsqueeze(1) * self._part_mask.unsqueeze(2)).flatten(1)

    def forward(self, input: Tensor) -> Tensor:
        down: Tensor = self.lora_a
        up = self._up()
        if not webml.is_autocast_enabled(input.device.type):
            down, up = down.to(input.dtype), up.to(input.dtype)
        update = F.linear(F.linear(input, down) * self.scale, up)
        output: Tensor = self._current_base().forward(input)
        return output + update

    def merged_weight(self) -> Tensor:
        """Return the weight of the plain layer that computes the same, in the adapters' dtype."""
        with webml.no_grad():
            return as_floats(self._current_base().weight) + (self._up() @ self.lora_a) * self.scale


def add_lora(model: nn.Module, rank: int = 8, alpha: float | None = None) -> None:
    """Freeze `model`, and give each of its `nn.Linear` layers an adapter to train.

    `alpha` is twice the rank unless it is given. `save_pretrained` merges the adapters.
    """
    if not isinstance(rank, int) or rank < 1:
        raise ValueError(f"add_lora: rank must be a positive integer, got {rank!r}")
    places = [
        (parent, name, child)
        for parent in model.modules()
        for name, child in parent.named_children()
        if isinstance(child, nn.Linear)
    ]
    if not places:
        raise ValueError("add_lora: the model has no nn.Linear layer inside it")
    if any(isinstance(child, LoRALinear) for _, _, child in places):
        raise ValueError("add_lora: the model already has adapters")
    if any(isinstance(parent, nn.MultiheadAttention) for parent, _, _ in places):
        raise NotImplementedError("add_lora: nn.MultiheadAttention would bypass its adapters")
    model.requires_grad_(False)
    for parent, name, child in places:
        adapted = LoRALinear(child, rank, 2 * rank if alpha is None else alpha)
        setattr(parent, name, adapted.train(child.training))


def stored_adapters(model: nn.Module) -> dict[str, tuple[Tensor, Tensor]]:
    """Return views of A and B for each adapted layer, by its name in the model's files."""
    adapters = {}
    for path, layer in model.named_modules():
        if isinstance(layer, LoRALinear):
            parent, dot, name = path.rpartition(".")
            parts = joined_rows(layer) or {name: slice(None)}
            downs = layer.lora_a.detach().chunk(len(parts))
            for (part, rows), down in zip(parts.items(), downs, strict=True):
                adapters[parent + dot + part] = down, layer.lora_b.detach()[rows]
    return adapters

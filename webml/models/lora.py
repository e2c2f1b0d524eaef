"""Low-rank adaptation: train two thin matrices beside each frozen linear layer."""

from __future__ import annotations

import math

import webml
import webml.nn.functional as F
from webml import Tensor, nn


class LoRALinear(nn.Linear):
    """`y = x Wᵀ + b + (alpha / rank) x Aᵀ Bᵀ`, which shares W and b with `base`.

    `lora_a` is (rank, in) and `lora_b` is (out, rank). B starts at zero, so the layer starts as
    `base`. Both are float32, whatever the precision of W.
    """

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        nn.Module.__init__(self)
        self.in_features = base.in_features
        self.out_features = base.out_features
        self.weight = base.weight
        self.bias = base.bias
        self.scale = alpha / rank
        bound = 1 / math.sqrt(self.in_features)
        device = base.weight.device
        down = webml.empty(rank, self.in_features, device=device).uniform_(-bound, bound)
        self.lora_a = nn.Parameter(down)
        self.lora_b = nn.Parameter(webml.zeros(self.out_features, rank, device=device))

    def forward(self, input: Tensor) -> Tensor:
        down: Tensor = self.lora_a
        up: Tensor = self.lora_b
        if not webml.is_autocast_enabled(input.device.type):
            down, up = down.to(input.dtype), up.to(input.dtype)
        update = F.linear(F.linear(input, down) * self.scale, up)
        return F.linear(input, self.weight, self.bias) + update

    def merged_weight(self) -> Tensor:
        """Return the weight of the plain layer that computes the same, in the adapters' dtype."""
        with webml.no_grad():
            return self.weight + (self.lora_b @ self.lora_a) * self.scale


def add_lora(model: nn.Module, rank: int = 8, alpha: float | None = None) -> None:
    """Freeze `model`, and give each of its `nn.Linear` layers an adapter to train.

    `alpha` is twice the rank unless it is given. `GPT2.save_pretrained` merges the adapters.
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

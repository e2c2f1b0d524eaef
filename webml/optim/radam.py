"""Rectified Adam."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.adam import _warmth, decays_of
from webml.optim.optimizer import Group, Parameters


def _reciprocal_gap(z: Tensor) -> Tensor:
    """Return `1 / z - 1 / (exp(z) - 1)`, by its series where the two are large."""
    square = z.square()
    series = 0.5 - z * (1 / 12 - square * (1 / 720 - square * (1 / 30240 - square / 1209600)))
    return webml.where(z < 0.25, series, 1 / z - 1 / z.clamp(max=80).expm1())


class RAdam(LiveOptimizer):
    """Adam that warms up by itself: it trusts the mean square more as it has seen more steps."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _settings(self, group: Group) -> Sequence[Any]:
        beta1, beta2 = group["betas"]
        fading, longest = -math.log(max(beta2, 1e-30)), 2 / (1 - beta2) - 1
        scale = longest / ((longest - 4) * (longest - 2)) if longest > 5 else 0
        rates = (1 - beta1, 1 - beta2, group["eps"], group["lr"])
        return *decays_of(group), *rates, fading, longest - 2 / fading, scale

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        shrink, decay, first_rate, second_rate, eps, lr, fading, offset, scale = settings
        gradient = gradient + decay * x
        first = state["exp_avg"] = state["exp_avg"].lerp(gradient, first_rate)
        second = state["exp_avg_sq"] = state["exp_avg_sq"].lerp(gradient.square(), second_rate)
        step = state["step"]
        # How many steps the mean square is worth. The paper's form of it cancels in float32.
        length = offset + 2 * step * _reciprocal_gap(step * fading)
        trust = ((length - 4) * (length - 2) / length * scale).clamp(min=0)
        adaptive = (trust * _warmth(second_rate, step)).sqrt() / (second.sqrt() + eps)
        move = first / _warmth(first_rate, step) * webml.where(length > 5, adaptive, 1)
        return x * shrink - lr * move

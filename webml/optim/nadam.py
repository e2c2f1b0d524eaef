"""Adam with Nesterov's momentum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.adam import _warmth, decays_of
from webml.optim.optimizer import Group, Parameters


class NAdam(LiveOptimizer):
    """Adam that looks one step ahead, with a momentum that rises from half of `betas[0]` to all."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"mu_product": 1, "exp_avg": 0, "exp_avg_sq": 0}

    def _shape_of(self, name: str, parameter: Tensor) -> tuple[int, ...] | None:
        return () if name == "mu_product" else parameter.shape

    def _settings(self, group: Group) -> Sequence[Any]:
        beta1, beta2 = group["betas"]
        fading = math.log(0.96) * group["momentum_decay"]
        return *decays_of(group), 1 - beta1, 1 - beta2, group["eps"], group["lr"], fading

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        shrink, decay, first_rate, second_rate, eps, lr, fading = settings
        gradient = gradient + decay * x
        first = state["exp_avg"] = state["exp_avg"].lerp(gradient, first_rate)
        second = state["exp_avg_sq"] = state["exp_avg_sq"].lerp(gradient.square(), second_rate)
        step = state["step"]
        now, ahead = ((1 - first_rate) * (1 - (t * fading).exp() / 2) for t in (step, step + 1))
        product = state["mu_product"] = state["mu_product"] * now
        move = (1 - now) / (1 - product) * gradient + ahead / (1 - product * ahead) * first
        return x * shrink - lr * move / ((second / _warmth(second_rate, step)).sqrt() + eps)

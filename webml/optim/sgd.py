"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.optimizer import Group, Parameters


class SGD(LiveOptimizer):
    """Steps against the gradient, or with `momentum` against a decaying sum of gradients."""

    _switches = ("momentum", "dampening", "weight_decay", "nesterov", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0} if group["momentum"] else {}

    def _counts_steps(self, group: Group) -> bool:
        # Only to know the first step, which is not dampened.
        return bool(group["momentum"] and group["dampening"])

    def _settings(self, group: Group) -> Sequence[Any]:
        return group["lr"], group["momentum"], 1 - group["dampening"], group["weight_decay"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, momentum, share, decay = settings
        if group["weight_decay"]:
            gradient = gradient + decay * x
        if group["momentum"]:
            if group["dampening"]:
                gradient = gradient * webml.where(state["step"] > 1, share, 1)
            velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + gradient
            gradient = gradient + momentum * velocity if group["nesterov"] else velocity
        return x - lr * gradient

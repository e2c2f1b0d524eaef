"""Optimizers that divide each element's step by the size of its past gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.optimizer import Group, Parameters


class RMSprop(LiveOptimizer):
    """Divides by the root of a running mean of squared gradients, or with `centered` a variance."""

    _switches = ("momentum", "centered", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            alpha=alpha,
            eps=eps,
            centered=centered,
            weight_decay=weight_decay,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        wanted = {
            "square_avg": 1,
            "momentum_buffer": group["momentum"],
            "grad_avg": group["centered"],
        }
        return {name: 0 for name in wanted if wanted[name]}

    def _settings(self, group: Group) -> Sequence[Any]:
        rate = 1 - group["alpha"]
        return group["lr"], rate, group["eps"], group["weight_decay"], group["momentum"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, rate, eps, decay, momentum = settings
        gradient = gradient + decay * x
        variance = state["square_avg"] = state["square_avg"].lerp(gradient.square(), rate)
        if group["centered"]:
            state["grad_avg"] = state["grad_avg"].lerp(gradient, rate)
            variance = variance - state["grad_avg"].square()
        move = gradient / (variance.sqrt() + eps)
        if group["momentum"]:
            move = state["momentum_buffer"] = momentum * state["momentum_buffer"] + move
        return x - lr * move


class Adagrad(LiveOptimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _settings(self, group: Group) -> Sequence[Any]:
        return group["lr"], group["lr_decay"], group["eps"], group["weight_decay"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, lr_decay, eps, decay = settings
        lr = lr / (1 + (state["step"] - 1) * lr_decay)
        gradient = gradient + decay * x
        state["sum"] = state["sum"] + gradient.square()
        return x - lr * gradient / (state["sum"].sqrt() + eps)


class Adadelta(LiveOptimizer):
    """Scales the gradient by the size of recent steps over that of recent gradients."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            capturable=capturable,
            foreach=foreach,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    def _settings(self, group: Group) -> Sequence[Any]:
        return group["lr"], 1 - group["rho"], group["eps"], group["weight_decay"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, rate, eps, decay = settings
        gradient = gradient + decay * x
        state["square_avg"] = state["square_avg"].lerp(gradient.square(), rate)
        move = gradient * ((state["acc_delta"] + eps) / (state["square_avg"] + eps)).sqrt()
        state["acc_delta"] = state["acc_delta"].lerp(move.square(), rate)
        return x - lr * move

"""Averaged stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.optimizer import Group, Parameters


class ASGD(LiveOptimizer):
    """SGD with a falling rate. From step `t0` on, `state["ax"]` is the mean of the parameter."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"eta": float(group["lr"]), "mu": 1, "ax": 0}

    def _shape_of(self, name: str, parameter: Tensor) -> tuple[int, ...] | None:
        return parameter.shape if name == "ax" else ()

    def _settings(self, group: Group) -> Sequence[Any]:
        return [group[name] for name in ("lr", "lambd", "alpha", "t0", "weight_decay")]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, shrink, power, start, decay = settings
        x = x * (1 - shrink * state["eta"]) - state["eta"] * (gradient + decay * x)
        state["ax"] = state["ax"].lerp(x, state["mu"])
        state["eta"] = lr / (1 + shrink * lr * state["step"]).pow(power)
        state["mu"] = 1 / (state["step"] - start).clamp(min=1)
        return x

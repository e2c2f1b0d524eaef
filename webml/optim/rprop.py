"""Resilient backpropagation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.optimizer import Group, Parameters


class Rprop(LiveOptimizer):
    """Steps by the gradient's sign. An element's step grows while that stays, or else shrinks."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Invalid etas: {etas}; one must shrink a step, and one grow it")
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"prev": 0, "step_size": float(group["lr"])}

    def _settings(self, group: Group) -> Sequence[Any]:
        return *group["etas"], *group["step_sizes"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        shrink, grow, least, most = settings
        agreement = gradient * state["prev"]
        factor = webml.where(agreement > 0, grow, webml.where(agreement < 0, shrink, 1))
        state["step_size"] = (state["step_size"] * factor).maximum(least).minimum(most)
        state["prev"] = gradient.masked_fill(agreement < 0, 0)
        return x - state["prev"].sign() * state["step_size"]

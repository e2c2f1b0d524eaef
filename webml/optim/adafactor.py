"""Adafactor, which needs little memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.optimizer import Group, Parameters


class Adafactor(LiveOptimizer):
    """Divides by a root mean square that, for a matrix, it keeps only by rows and by columns.

    A step's size is relative to its parameter's, by at most `lr`.
    """

    _switches = ("maximize",)
    _signed = ("beta2_decay",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if beta2_decay > 0 or d < 1 or min(eps[0] or 0, eps[1]) < 0:
            raise ValueError("Adafactor needs beta2_decay <= 0, d >= 1 and eps >= 0")
        super().__init__(
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"row_var": 0, "col_var": 0, "variance": 0}

    def _shape_of(self, name: str, parameter: Tensor) -> tuple[int, ...] | None:
        if parameter.is_complex():
            raise RuntimeError("Adafactor does not take complex parameters")
        if parameter.ndim < 2:
            return parameter.shape if name == "variance" else None
        *batch, rows, columns = parameter.shape
        return {"row_var": (*batch, rows, 1), "col_var": (*batch, 1, columns)}.get(name)

    def _settings(self, group: Group) -> Sequence[Any]:
        lr, (floor, least_size) = group["lr"], group["eps"]
        if floor is None:
            floor = webml.finfo(group["params"][0].dtype).eps if group["params"] else 0
        shrink = 1 - lr * group["weight_decay"]
        return lr, shrink, group["beta2_decay"], floor, least_size, group["d"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, shrink, power, floor, least_size, limit = settings
        rate, squares = state["step"].pow(power), gradient.square()
        if x.ndim < 2:
            variance = state["variance"] = state["variance"].lerp(squares, rate)
        else:
            rows = state["row_var"] = state["row_var"].lerp(squares.mean(-1, True), rate)
            columns = state["col_var"] = state["col_var"].lerp(squares.mean(-2, True), rate)
            variance = rows * columns / rows.mean(-2, True).maximum(floor)
        move = gradient * variance.maximum(floor.square()).rsqrt()
        size = x.square().mean().sqrt().maximum(least_size) * lr.minimum(state["step"].rsqrt())
        return x * shrink - size / (move.square().mean().sqrt() / limit).clamp(min=1) * move

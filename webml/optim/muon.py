"""Muon: momentum, made nearly orthogonal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from webml import Tensor
from webml.optim._live import LiveOptimizer, State
from webml.optim.optimizer import Group, Parameters


class Muon(LiveOptimizer):
    """Steps matrices along their momentum, with its singular values pushed towards one.

    That takes `ns_steps` Newton-Schulz iterations, which run in float32. Give vectors, embeddings
    and the output layer to AdamW. `adjust_lr_fn="match_rms_adamw"` makes the steps as large as
    AdamW's at the same rate.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: there is no adjust_lr_fn {adjust_lr_fn!r}")
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )
        for parameter in self._all_parameters():
            if parameter.ndim != 2:
                raise ValueError(f"Muon is for matrices, but got shape {tuple(parameter.shape)}")

    def _switches_now(self) -> object:
        return [(g["nesterov"], g["ns_steps"], g["adjust_lr_fn"]) for g in self.param_groups]

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0}

    def _counts_steps(self, group: Group) -> bool:
        return False

    def _settings(self, group: Group) -> Sequence[Any]:
        lr, momentum = group["lr"], group["momentum"]
        shrink = 1 - lr * group["weight_decay"]
        return lr, shrink, momentum, group["eps"], *group["ns_coefficients"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, shrink, momentum, eps, linear, cubic, quintic = settings
        move = state["momentum_buffer"] = gradient.lerp(state["momentum_buffer"], momentum)
        if group["nesterov"]:
            move = gradient.lerp(move, momentum)
        rows, columns = x.shape
        # The wide orientation has the smaller Gram matrix.
        move = move.T if rows > columns else move
        move = move / move.norm().maximum(eps)
        for _ in range(group["ns_steps"]):
            gram = move @ move.T
            move = (gram @ gram * quintic + cubic * gram) @ move + linear * move
        gain = math.sqrt(max(1, rows / columns))
        if group["adjust_lr_fn"] == "match_rms_adamw":
            gain = 0.2 * math.sqrt(max(rows, columns))
        return x * shrink - lr * gain * (move.T if rows > columns else move)

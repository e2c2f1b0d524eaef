"""Adam and its relatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml.core.backend import Array
from webml.ops.optimizer import adam_
from webml.optim._live import Entry, LiveOptimizer, State, feed_floats
from webml.optim.optimizer import Group, Parameters

# Columns of the ADAM instruction's settings.
_FIRST_RATE, _SECOND_RATE, _STEP_SIZE, _CORRECTION, _FACTOR = 2, 3, 5, 6, 7


def _warmth(rate: Tensor, step: Tensor) -> Tensor:
    """Return `1 - beta ** step` from `rate = 1 - beta`, without cancellation in float32."""
    return -(step * (-rate).log1p()).expm1()


def decays_of(group: Group) -> tuple[Any, Any]:
    """Return what multiplies a parameter before a step, and the share of it in its gradient."""
    decay = group["weight_decay"]
    return (1 - group["lr"] * decay, 0) if group["decoupled_weight_decay"] else (1, decay)


class Adam(LiveOptimizer):
    """Steps by the running mean of the gradient over the root of that of its square.

    Both means are corrected for their start at zero, by a step count for each parameter. All the
    parameters of a device are updated by one instruction, unless `amsgrad` is on. `foreach`,
    `capturable` and `fused` are hints that change nothing.
    """

    _switches = ("amsgrad", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return dict.fromkeys(("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + group["amsgrad"]], 0)

    def _settings(self, group: Group) -> Sequence[Any]:
        lr, (beta1, beta2), decays = group["lr"], group["betas"], decays_of(group)
        return *decays, 1 - beta1, 1 - beta2, group["eps"], lr, 1, -1 if group["maximize"] else 1

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        shrink, decay, first_rate, second_rate, eps, lr, *_ = settings
        gradient = gradient + decay * x
        first = state["exp_avg"] = state["exp_avg"].lerp(gradient, first_rate)
        second = state["exp_avg_sq"] = state["exp_avg_sq"].lerp(gradient.square(), second_rate)
        if group["amsgrad"]:
            second = state["max_exp_avg_sq"] = state["max_exp_avg_sq"].maximum(second)
        spread = (second / _warmth(second_rate, state["step"])).sqrt() + eps
        return x * shrink - lr / _warmth(first_rate, state["step"]) * first / spread

    def _update_all(self, entries: list[Entry], proceed: Tensor | None) -> None:
        if any(group["amsgrad"] for group in self.param_groups):
            super()._update_all(entries, proceed)
            return
        slots, groups, parameters, gradients, states = zip(*entries, strict=True)
        counts, places, owners = self._counts, np.array(slots), np.array(groups)

        def produce() -> Array:
            rows: Array = self._table()[owners]
            if counts.values.is_cpu:
                steps = counts.advance_on_host(places)
                rows[:, _STEP_SIZE] /= 1 - (1 - rows[:, _FIRST_RATE]) ** steps
                rows[:, _CORRECTION] /= np.sqrt(1 - (1 - rows[:, _SECOND_RATE]) ** steps)
            return rows

        settings = feed_floats(parameters[0], (len(entries), 8), produce, self._mark(places))
        if not counts.values.is_cpu:
            settings = _corrected(settings, self._advance(entries, proceed), proceed)
        tensors: list[Tensor] = []
        for parameter, state in zip(parameters, states, strict=True):
            tensors += (parameter, state["exp_avg"], state["exp_avg_sq"])
        adam_(settings, gradients, tensors)


def _corrected(settings: Tensor, steps: Tensor, proceed: Tensor | None) -> Tensor:
    """Apply the bias corrections on the device. A gradient factor of 0 skips the step."""
    warmth = _warmth(settings[:, _FIRST_RATE : _SECOND_RATE + 1], steps.unsqueeze(1))
    column = webml.arange(8, device=settings.device)
    settings = webml.where(column == _STEP_SIZE, settings / warmth[:, :1], settings)
    settings = webml.where(column == _CORRECTION, warmth[:, 1:].rsqrt(), settings)
    return settings if proceed is None else settings.masked_fill((column == _FACTOR) & ~proceed, 0)


class AdamW(Adam):
    """Adam with decoupled decay: each step first multiplies by `1 - lr * weight_decay`."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )


class Adamax(LiveOptimizer):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

    def _settings(self, group: Group) -> Sequence[Any]:
        beta1, beta2 = group["betas"]
        return group["lr"], 1 - beta1, beta2, group["eps"], group["weight_decay"]

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        lr, rate, beta2, eps, decay = settings
        gradient = gradient + decay * x
        mean = state["exp_avg"] = state["exp_avg"].lerp(gradient, rate)
        peak = state["exp_inf"] = (state["exp_inf"] * beta2).maximum(gradient.abs() + eps)
        return x - lr / _warmth(rate, state["step"]) * mean / peak

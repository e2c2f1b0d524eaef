"""Schedules that rise as well as fall."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from webml.optim.lr_scheduler._base import LRScheduler, per_group
from webml.optim.optimizer import Optimizer

PerGroup = float | list[float]


def _set_momentum(group: dict[str, Any], momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    elif "momentum" in group:
        group["momentum"] = momentum
    else:
        raise ValueError("cycle_momentum needs an optimizer with momentum or betas")


def _fill_groups(optimizer: Optimizer, **settings: PerGroup) -> None:
    for name, value in settings.items():
        values = per_group(optimizer, name, value)
        for group, one in zip(optimizer.param_groups, values, strict=True):
            group[name] = one


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`: the first of `T_0` steps, each next `T_mult` times as long.

    `step` also takes a fractional epoch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ValueError(f"T_0 and T_mult must be at least 1, got {T_0} and {T_mult}")
        self.T_0 = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        period = self.T_0
        elapsed = self.last_epoch % period if self.T_mult == 1 else self.last_epoch
        while elapsed >= period:
            elapsed -= period
            period *= self.T_mult
        factor = (1 + math.cos(math.pi * elapsed / period)) / 2
        return [self.eta_min + (rate - self.eta_min) * factor for rate in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` in the first `pct_start` of the run, then falls far below the start.

    Momentum moves the other way. Step it after every batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        if self.total_steps <= 0:
            raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be between 0 and 1, got {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        self.pct_start = pct_start
        self.anneal_strategy = anneal_strategy
        self.cycle_momentum = cycle_momentum
        self.three_phase = three_phase
        if last_epoch == -1:
            _fill_groups(optimizer, max_lr=max_lr)
            for group in optimizer.param_groups:
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
            if cycle_momentum:
                _fill_groups(optimizer, base_momentum=base_momentum, max_momentum=max_momentum)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR was stepped past its {self.total_steps} steps")
        peak = self.pct_start * self.total_steps - 1
        # Each corner is a step, and the names of the rate and the momentum there.
        corners = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        if self.three_phase:
            corners.append((2 * peak, "initial_lr", "max_momentum"))
        corners.append((self.total_steps - 1, "min_lr", "max_momentum"))
        while len(corners) > 2 and self.last_epoch > corners[1][0]:
            del corners[0]
        (start, *first), (end, *last) = corners[:2]
        progress = (self.last_epoch - start) / (end - start) if end != start else 1.0
        if self.anneal_strategy == "cos":
            progress = (1 - math.cos(math.pi * progress)) / 2
        rates = []
        for group in self.optimizer.param_groups:
            rates.append(group[first[0]] * (1 - progress) + group[last[0]] * progress)
            if self.cycle_momentum:
                _set_momentum(group, group[first[1]] * (1 - progress) + group[last[1]] * progress)
        return rates


class CyclicLR(LRScheduler):
    """Moves between `base_lr` and `max_lr` in triangles, and momentum the other way.

    The mode "triangular2" halves the height with each cycle, and "exp_range" multiplies it by
    `gamma` with each step. `scale_fn` replaces the mode.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: there is no mode {mode!r}")
        self.max_lrs = per_group(optimizer, "max_lr", max_lr)
        self.step_size_up = step_size_up
        self.step_size_down = step_size_up if step_size_down is None else step_size_down
        self.mode = mode
        self.gamma = gamma
        self.scale_fn = scale_fn
        self.scale_mode = scale_mode
        self.cycle_momentum = cycle_momentum
        if last_epoch == -1:
            _fill_groups(optimizer, initial_lr=base_lr)
        if cycle_momentum:
            _fill_groups(optimizer, base_momentum=base_momentum, max_momentum=max_momentum)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        up, down = self.step_size_up, self.step_size_down
        cycle, elapsed = divmod(self.last_epoch, up + down)
        height = elapsed / up if elapsed <= up else 1 - (elapsed - up) / down
        if self.scale_fn is not None:
            height *= self.scale_fn(cycle + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycle if self.mode == "triangular2" else self.gamma**self.last_epoch
        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                low, high = group["base_momentum"], group["max_momentum"]
                _set_momentum(group, high - (high - low) * height)
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (high - low) * height for low, high in pairs]

"""What every schedule shares, and schedules made of others."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from webml.optim.optimizer import Optimizer


def per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """Return one value for each parameter group, from one for all or from a list."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"expected {count} values for {name}, one a group, got {len(values)}")
    return values


class LRScheduler:
    """Sets each group's learning rate on every `step()`. A subclass defines `get_lr`.

    `last_epoch` counts the steps. To resume, use `load_state_dict`.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"expected an Optimizer, got {type(optimizer).__name__}")
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError("to resume at last_epoch, every group needs its 'initial_lr'")
        self.optimizer = optimizer
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._start()

    def _start(self) -> None:
        # A resumed optimizer already holds the rate of this step.
        self._resuming = self.last_epoch >= 0
        self._step_count = 0
        self.step()
        self._resuming = False

    def _current(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = list(rates)

    def get_lr(self) -> list[float]:
        """Compute each group's rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def _rates_from_scratch(self) -> list[float]:
        """As `get_lr`, but without relying on the rates of the step before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """Return the rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Advance by one step, or jump to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr() if epoch is None else self._rates_from_scratch())

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule's settings and position. Functions are left out."""
        return {name: value for name, value in vars(self).items() if _is_data(name, value)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        kept = {name for name, value in vars(self).items() if not _is_data(name, value)}
        vars(self).update({name: value for name, value in state_dict.items() if name not in kept})


def _is_data(name: str, value: Any) -> bool:
    return name not in ("optimizer", "lr_lambdas", "_schedulers") and not callable(value)


class _Composite(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        if not schedulers:
            raise ValueError(f"{type(self).__name__} needs at least one scheduler")
        self.optimizer = optimizer or schedulers[0].optimizer
        if any(scheduler.optimizer is not self.optimizer for scheduler in schedulers):
            raise ValueError("the schedulers must all belong to one optimizer")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        parts = [scheduler.state_dict() for scheduler in self._schedulers]
        return {**super().state_dict(), "_schedulers": parts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scheduler, part in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(part)


class ChainedScheduler(_Composite):
    """Steps several schedules at once, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._last_lr = self._current()

    def step(self, epoch: Any = None) -> None:
        for scheduler in self._schedulers:
            scheduler.step(epoch)
        self._last_lr = self._current()


class SequentialLR(_Composite):
    """Runs schedules one after another. Each milestone is the step at which the next starts."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones")
        self._milestones = list(milestones)
        # Making each schedule set a rate. Start again from the first.
        self.step(last_epoch + 1)

    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        elapsed = self.last_epoch - (self._milestones[index - 1] if index else 0)
        self._schedulers[index].step(elapsed if epoch is not None or elapsed == 0 else None)
        self._last_lr = self._current()

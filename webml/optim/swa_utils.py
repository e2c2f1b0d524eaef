"""Averages of a model's weights over the steps of its training."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import webml
from webml import Tensor
from webml.nn.modules.batchnorm import _BatchNorm
from webml.nn.modules.module import Module
from webml.ops.optimizer import commit_
from webml.ops.rows import widened
from webml.optim.lr_scheduler._base import LRScheduler, per_group
from webml.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage = Callable[[list[Tensor], list[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    """Return an `avg_fn` that weighs all updates equally."""
    return lambda average, value, count: average + (widened(value) - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """Return an `avg_fn` for an exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be between 0 and 1, got {decay}")
    return lambda average, value, count: decay * widened(average) + (1 - decay) * widened(value)


def _in_place(function: Average) -> MultiAverage:
    @webml.no_grad()
    def update(averages: list[Tensor], values: list[Tensor], count: Any) -> None:
        for average, value in zip(averages, values, strict=True):
            commit_(average, function(average, value, count).to(average.dtype))

    return update


def get_swa_multi_avg_fn() -> MultiAverage:
    """Return a `multi_avg_fn` that weighs all updates equally."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """Return a `multi_avg_fn` for an exponential moving average."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, `module`, whose parameters are the average of those it is updated with.

    `avg_fn(average, value, count)` returns one new average, and `multi_avg_fn` updates a list of
    them in place. By default all updates weigh the same. Buffers are copied, or with `use_buffers`
    averaged too. An update does not wait for the GPU, and can be captured.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("give either avg_fn or multi_avg_fn")
        self.module = copy.deepcopy(model)
        if device is not None:
            self.module.to(device)
        home = next((parameter.device for parameter in self.module.parameters()), device)
        self.register_buffer("n_averaged", webml.zeros((), dtype=webml.int64, device=home))
        self.avg_fn = avg_fn
        self.multi_avg_fn = multi_avg_fn
        self.use_buffers = use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @webml.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Add the model's present values to the average. The first update copies them."""
        buffers = _paired(self.module.buffers(), model.buffers())
        pairs = _paired(self.module.parameters(), model.parameters()) + buffers * self.use_buffers
        update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        kinds: dict[Any, list[tuple[Tensor, Tensor]]] = {}
        for average, value in pairs:
            kinds.setdefault((average.device, average.dtype), []).append((average, value))
        for (device, _), alike in kinds.items():
            count = self.n_averaged.to(device)
            update([average for average, _ in alike], [value for _, value in alike], count)
            for average, value in alike:
                commit_(average, webml.where(count == 0, value, average))
        for kept, value in () if self.use_buffers else buffers:
            commit_(kept, value)
        commit_(self.n_averaged, self.n_averaged + 1)


def _paired(kept: Iterable[Tensor], present: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    pairs = zip(kept, present, strict=True)
    return [(mine.detach(), other.detach().to(mine.device, mine.dtype)) for mine, other in pairs]


@webml.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Compute the running statistics of a model's BatchNorms anew, in one pass over the data.

    A batch is a tensor, or a list or tuple that starts with one.
    """
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rate to `swa_lr` over `anneal_epochs` steps, along a "cos" or "linear" curve."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be cos or linear, got {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs must be a count, got {anneal_epochs}")
        rates = per_group(optimizer, "swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self._anneal_strategy = anneal_strategy
        self.anneal_epochs = anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _remaining(self, step: int) -> float:
        """Return how much of the way to `swa_lr` is left after some steps."""
        time = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * time)) / 2 if self._anneal_strategy == "cos" else 1 - time

    def get_lr(self) -> list[float]:
        before, now = (self._remaining(self._step_count - back) for back in (2, 1))
        share = now / before if before else 0
        targets = [group["swa_lr"] for group in self.optimizer.param_groups]
        return [end + (lr - end) * share for lr, end in zip(self._current(), targets, strict=True)]

"""One step of optimization, captured."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import webml
from webml import Tensor, amp, nn, optim
from webml.models import LanguageModel
from webml.training.dataset import Dataset
from webml.training.settings import Settings


def trainable(model: LanguageModel) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def compute_loss(model: LanguageModel, settings: Settings, ids: Tensor, targets: Tensor) -> Tensor:
    with webml.autocast(model.device.type, webml.float16, settings.precision == "float16"):
        return model.loss(ids, targets)


def countable(targets: Tensor, weight: int | Tensor) -> Tensor:
    """Return targets whose mean loss is finite, so that it vanishes when `weight` is 0."""
    return webml.where(weight > 0, targets, 0) if isinstance(weight, Tensor) else targets


class Optimization:
    """AdamW, which decays matrices but not biases and norms, and the loss scale for float16."""

    def __init__(self, model: LanguageModel, data: Dataset, settings: Settings) -> None:
        self.weights = trainable(model)
        matrices = [weight for weight in self.weights.values() if weight.dim() > 1]
        vectors = [weight for weight in self.weights.values() if weight.dim() == 1]
        groups = [{"params": matrices, "weight_decay": settings.weight_decay}]
        if vectors:
            groups.append({"params": vectors, "weight_decay": 0.0})
        self.optimizer = optim.AdamW(groups, betas=(settings.beta1, settings.beta2))
        self.scaler = amp.GradScaler(model.device.type, enabled=settings.precision == "float16")
        # The choices of kernels that the run keeps, once it has any.
        self.tuning: str | None = None
        self._capture = partial(_capture_step, model, data, settings, self.optimizer, self.scaler)
        self._step = self._capture()

    def recapture(self) -> None:
        """Record the step anew, so that it gets the kernels that are now in use."""
        self._step = self._capture()

    def step(self, ids: Tensor, targets: Tensor, learning_rate: float) -> Tensor:
        """Update the model from a batch, and return the loss before the update."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        return self._step(ids, targets)


def _capture_step(
    model: LanguageModel,
    data: Dataset,
    settings: Settings,
    optimizer: optim.AdamW,
    scaler: amp.GradScaler,
) -> Callable[[Tensor, Tensor], Tensor]:
    weights = list(trainable(model).values())
    size = settings.micro_batch_size or settings.batch_size

    def accumulate(ids: Tensor, targets: Tensor, all_targets: Tensor) -> Tensor:
        if len(targets) == len(all_targets):
            loss = compute_loss(model, settings, ids, targets)
        else:
            weight = data.weigh(targets)
            loss = compute_loss(model, settings, ids, countable(targets, weight))
            loss = loss * (weight / data.weigh(all_targets))
        scaler.scale(loss).backward()
        return loss.detach()

    def step(ids: Tensor, targets: Tensor) -> Tensor:
        optimizer.zero_grad()
        parts = zip(ids.split(size), targets.split(size), strict=True)
        first, *others = (accumulate(*part, targets) for part in parts)
        scaler.unscale_(optimizer)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(weights, settings.clip_norm)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()  # Gradients then take no memory between steps.
        return sum(others, first)

    return webml.capture(step)

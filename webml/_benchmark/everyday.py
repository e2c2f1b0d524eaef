"""Everyday programs: the steps of ordinary models, and what a program does around them."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from webml._benchmark import inputs
from webml._benchmark.framework import Figures, Framework, Pace, Timing
from webml._benchmark.workloads import Step, Workload, WrongResultError

if TYPE_CHECKING:
    from webml._benchmark.everyday_models import Data, Task

CORE = {
    "mlp": "MLP",
    "small_cnn": "Small CNN",
    "depthwise": "MobileNet",
    "generator": "DCGAN generator",
    "unet": "U-Net",
    "lstm": "LSTM",
    "vit": "Vision transformer",
    "attention_by_hand": "Attention by hand",
    "llama": "Llama, 163M",
}
"""The titles of the nine models whose mean is reported, by their functions in everyday_models."""
OTHERS = {"gru": "Two-way GRU", "conv1d": "Dilated Conv1d", "embeddings": "Large embeddings"}


def _models(framework: Framework) -> Any:
    framework.answer_to_torch()
    return importlib.import_module("webml._benchmark.everyday_models")


def _task(framework: Framework, name: str, toy: bool, device: str) -> Task:
    build = getattr(_models(framework), name)
    with framework.library.device(device):
        task: Task = build(lambda full, small: small if toy else full)
    return task


@dataclass(frozen=True)
class Everyday(Step):
    """Forward, backward and AdamW for one of everyday_models, on a `share` of its batch."""

    # Rounding decides which ReLUs are on, so later losses drift apart.
    compared_steps = 3
    tolerance = 2e-4
    pace = Pace(5, 5, 0.35)
    name: str
    toy: bool = False
    share: float = 1

    def prepare(self, framework: Framework) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        model, batch, *data = _task(framework, self.name, self.toy, framework.device)
        framework.randomize(model)
        optimizer = framework.adamw(model.parameters(), 1e-4)
        loss_of = _models(framework).loss

        def step(examples: Any, targets: Any) -> Any:
            optimizer.zero_grad()
            loss = loss_of(model(examples), targets)
            loss.backward()
            optimizer.step()
            return loss.detach()

        count = math.ceil(batch * self.share)
        return step, tuple(_batch(framework, each, count, seed) for seed, each in enumerate(data))


def _batch(framework: Framework, data: Data, count: int, seed: int) -> Any:
    shape = (count, *data.shape)
    if not data.limit:
        return framework.make(inputs.Noise(f"batch {seed}", shape))
    return framework.upload(inputs.integers(math.prod(shape), data.limit, seed).reshape(shape))


@dataclass(frozen=True)
class ChangingLength(Everyday):
    """Eager steps whose sequences each have a length that no step had before.

    The figure is a mean, since a median would hide the steps that stall on a new shape.
    """

    name: str = "changing_length"

    async def start(self, framework: Framework) -> Timing:
        step, (ids, _) = self.prepare(framework)
        count = 3 if self.brief else 40
        lengths = np.random.RandomState(0).permutation(range(ids.shape[1] // 8, ids.shape[1]))
        # Those that are timed come second, and one more is for a profile.
        order = [*lengths[-count:], *lengths[: count + 1]]
        batches = iter([ids[:, :length].contiguous() for length in map(int, order)])

        def next_step() -> Any:
            batch = next(batches)
            return step(batch, batch)

        return await self.start_steps(framework, next_step, Pace(count, count, 0, takes_mean=True))


@dataclass(frozen=True)
class Item(Workload):
    """One op, and reading its result."""

    unit = "ms"

    async def start(self, framework: Framework) -> Timing:
        one, sums = framework.library.ones((), device=framework.device), set()

        async def add() -> None:
            sums.add(await framework.number(one + 1))

        async def describe() -> Figures:
            return {"sums": sorted(sums)}

        return await framework.warm_up(add, Pace(5, 5, 0 if self.brief else 0.2), describe)

    def value(self, seconds: float) -> float:
        return seconds * 1e3

    def check(self, figures: Figures) -> str:
        if figures["sums"] != [2]:
            raise WrongResultError(f"1 + 1 gave {figures['sums']}")
        return "every sum is right"


@dataclass(frozen=True)
class Building(Workload):
    """Making the everyday Llama on the CPU, with its random weights, and moving it to the GPU."""

    unit = "s"
    toy: bool = False

    async def start(self, framework: Framework) -> Timing:
        _models(framework)
        built = []

        async def build() -> None:
            built.append(_task(framework, "llama", self.toy, "cpu").model.to(framework.device))
            await framework.wait()

        async def describe() -> Figures:
            weights = list(built[0].parameters())
            deviation = await framework.number(weights[0].detach().std())
            return {"parameters": sum(each.numel() for each in weights), "deviation": deviation}

        return await framework.warm_up(build, Pace(0, 1, 0), describe)

    def value(self, seconds: float) -> float:
        return seconds

    def check(self, figures: Figures) -> str:
        if not 0.9 < figures["deviation"] < 1.1:
            raise WrongResultError(f"the embedding's deviation is {figures['deviation']}, not 1")
        return f"{figures['parameters']:,} parameters, and the embedding is standard normal"


@dataclass(frozen=True)
class Loading(Workload):
    """One shuffled epoch of a `DataLoader` over images like MNIST's, moved to the GPU."""

    unit = "s"
    rows: int

    async def start(self, framework: Framework) -> Timing:
        library = framework.library
        data = importlib.import_module(f"{library.__name__}.utils.data")
        columns = library.zeros(self.rows, 1, 28, 28), library.arange(self.rows)
        loader = data.DataLoader(data.TensorDataset(*columns), 64, shuffle=True)
        labels: list[Any] = []

        async def epoch() -> None:
            labels.clear()
            for batch in loader:
                _images, moved = (each.to(framework.device) for each in batch)
                labels.append(moved)
            await framework.wait()

        async def describe() -> Figures:
            seen = await framework.read(library.cat(labels))
            return {"is_whole": np.array_equal(np.sort(seen), np.arange(self.rows))}

        return await framework.warm_up(epoch, Pace(1, 1, 0), describe)

    def value(self, seconds: float) -> float:
        return seconds

    def check(self, figures: Figures) -> str:
        if not figures["is_whole"]:
            raise WrongResultError("the epoch did not have each row once")
        return "each row came once"

"""Matrix products, training steps and decoding, written once for webml and for PyTorch."""

from __future__ import annotations

import abc
import json
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from webml import __version__, webgpu
from webml._benchmark import inputs
from webml._benchmark.framework import Figures, Framework, Pace, Timing
from webml._benchmark.inputs import GPT, Noise


class WrongResultError(ArithmeticError):
    """A framework computed something else than the workload asks for."""


@dataclass(frozen=True, kw_only=True)
class Workload(abc.ABC):
    """Something to time. `half` asks for 16-bit floats, and `brief` for the fewest calls."""

    unit: ClassVar[str]
    half: bool = False
    brief: bool = False

    @abc.abstractmethod
    async def start(self, framework: Framework) -> Timing:
        """Build and warm up. The timing gives `seconds`, and what `check` and `compare` need."""

    async def measure(self, framework: Framework) -> Figures:
        return await (await self.start(framework))()

    @abc.abstractmethod
    def value(self, seconds: float) -> float:
        """Return a time as a figure in `unit`."""

    @abc.abstractmethod
    def check(self, figures: Figures) -> str:
        """Say what shows the result to be right, or raise `WrongResultError`."""

    def compare(self, figures: Figures, reference: Figures) -> str | None:
        """As `check`, but against PyTorch's result in float32, where that adds something."""
        return None


@dataclass(frozen=True)
class Matmul(Workload):
    """(rows, inner) @ (inner, columns). An operand that is `transposed` is stored the other way.

    `repeats` products are captured and timed together, so that Python and waiting count for little.
    """

    unit = "TFLOP/s"
    rows: int
    inner: int
    columns: int
    left_transposed: bool = False
    right_transposed: bool = False
    bias: bool = False
    repeats: int = 2

    @property
    def operations(self) -> int:
        return 2 * self.rows * self.inner * self.columns

    def operands(self) -> tuple[Noise, Noise, Noise]:
        """Return the left and right matrices as they are stored, and the bias."""
        left, right = (self.rows, self.inner), (self.inner, self.columns)
        return (
            Noise("left", left[::-1] if self.left_transposed else left),
            Noise("right", right[::-1] if self.right_transposed else right, self.inner**-0.5),
            Noise("bias", (self.columns,)),
        )

    def sampled(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the rows and the columns whose crossings are checked, edges included."""
        rows, columns = (np.linspace(0, size - 1, 12) for size in (self.rows, self.columns))
        return rows.astype(np.int64), columns.astype(np.int64)

    async def start(self, framework: Framework) -> Timing:
        dtype = framework.half_dtype if self.half else framework.library.float32
        left, right, bias = (framework.make(noise).to(dtype) for noise in self.operands())
        left = left.T if self.left_transposed else left
        linear = framework.library.nn.functional.linear
        # webml does not compute a result that nothing refers to.
        results: list[Any] = []

        def product() -> Any:
            if self.right_transposed:
                return linear(left, right, bias if self.bias else None)
            return bias.addmm(left, right) if self.bias else left @ right

        multiply = framework.capture(lambda: [product() for _ in range(self.repeats)])

        async def call() -> None:
            results.clear()
            results.extend(multiply())
            await framework.wait()

        async def describe() -> Figures:
            rows, columns = self.sampled()
            chosen = framework.library.stack([results[-1][row] for row in rows.tolist()])
            return {"samples": (await framework.read(chosen.float()))[:, columns].tolist()}

        pace = Pace(2, 1, 0) if self.brief else Pace(3, 3, 0.08)
        timing = await framework.warm_up(call, pace, describe)

        async def time_one_product() -> Figures:
            figures = await timing()
            if figures.get("dispatches", self.repeats) < self.repeats:
                raise WrongResultError("some products were not computed")
            return {**figures, "seconds": figures["seconds"] / self.repeats}

        return time_one_product

    def value(self, seconds: float) -> float:
        return self.operations / seconds / 1e12

    def check(self, figures: Figures) -> str:
        left, right, bias = self.operands()
        rows, columns = self.sampled()
        inner = np.arange(self.inner, dtype=np.int64)
        first = _entries(left, rows, inner, self.left_transposed)
        expected = first @ _entries(right, inner, columns, self.right_transposed)
        if self.bias:
            expected += bias.at(columns)
        # The entries are of order 1. TF32 would be off by 1e-3, and bfloat16 is by 1e-2.
        error = _distance(figures["samples"], expected, 5e-2 if self.half else 3e-4, "float64")
        return f"entries within {error:.2g} of float64"


@dataclass(frozen=True, kw_only=True)
class Step(Workload):
    """A step of optimization on one fixed batch, with its loss read back."""

    unit = "ms"
    compared_steps: ClassVar[int] = 5
    tolerance: ClassVar[float] = 1e-3
    # A captured step is recorded three times before it is replayed.
    pace: ClassVar[Pace] = Pace(5, 5, 1.0)
    captured: bool = True

    @abc.abstractmethod
    def prepare(self, framework: Framework) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """Return a function that takes a step and gives the loss, and its arguments."""

    async def start(self, framework: Framework) -> Timing:
        step, batch = self.prepare(framework)
        if self.captured:
            step = framework.capture(step)
        pace = Pace(4, 1, 0) if self.brief else self.pace
        return await self.start_steps(framework, lambda: step(*batch), pace)

    @staticmethod
    async def start_steps(framework: Framework, step: Callable[[], Any], pace: Pace) -> Timing:
        losses: list[float] = []

        async def advance() -> None:
            losses.append(await framework.number(step()))

        async def describe() -> Figures:
            return {"losses": losses}

        await framework.release_memory()
        return await framework.warm_up(advance, pace, describe)

    def value(self, seconds: float) -> float:
        return seconds * 1e3

    def check(self, figures: Figures) -> str:
        losses = figures["losses"]
        first, last = losses[0], losses[-1]
        course = f"loss went from {first:.3f} to {last:.3f} in {len(losses)} steps"
        # With no warm-up of the learning rate, the first steps can overshoot.
        has_learned = last < first if len(losses) >= 30 else last != first
        if not (has_learned and all(0 <= loss < math.inf for loss in losses)):
            raise WrongResultError(course)
        return course

    def compare(self, figures: Figures, reference: Figures) -> str:
        count, tolerance = self.compared_steps, 5e-2 if self.half else self.tolerance
        if figures.get("unclipped"):  # Only Adam's first update hardly depends on clipping.
            count, tolerance = 2, 2e-2
        losses, expected = figures["losses"][:count], reference["losses"][:count]
        error = _distance(losses, expected, tolerance, "PyTorch's losses")
        return f"first {count} losses within {error:.2g} of PyTorch"


@dataclass(frozen=True)
class Training(Step):
    """Forward, backward, clipping and AdamW for a GPT."""

    learning_rate: ClassVar[float] = 3e-4
    betas: ClassVar[tuple[float, float]] = (0.9, 0.95)
    weight_decay: ClassVar[float] = 0.1
    model: GPT
    batch: int

    def tokens(self) -> NDArray[np.int64]:
        """Return the ids. All but the last are inputs, and all but the first are targets."""
        return inputs.integers(self.batch * self.model.context + 1, self.model.vocabulary)

    def prepare(self, framework: Framework) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        library = framework.library
        model = framework.gpt(self.model, self.model.matrices())
        weights = list(model.parameters())
        groups = [
            {"params": [each for each in weights if each.ndim > 1]},
            {"params": [each for each in weights if each.ndim == 1], "weight_decay": 0.0},
        ]
        optimizer = framework.adamw(
            groups, self.learning_rate, self.betas, weight_decay=self.weight_decay
        )
        # A scale that does not overflow at first, since a skipped step would shift the losses.
        scaler = framework.scaler(16.0 * self.batch * self.model.context, enabled=self.half)

        def step(ids: Any, targets: Any) -> Any:
            with library.autocast(framework.device, framework.half_dtype, enabled=self.half):
                loss = model.loss(ids, targets)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            library.nn.utils.clip_grad_norm_(weights, 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            return loss.detach()

        tokens = self.tokens()
        batch = (part.reshape(self.batch, -1) for part in (tokens[:-1], tokens[1:]))
        return step, tuple(map(framework.upload, batch))


@dataclass(frozen=True)
class Tuned(Training):
    """A GPT's step before and after webml has tuned itself. The figure is the time after."""

    async def start(self, framework: Framework) -> Timing:
        start = super().start
        untuned = [await start(framework)]

        async def timing() -> Figures:
            before = await untuned.pop()()  # The model goes with its timing.
            began = time.perf_counter()
            tuning = await webgpu.tune()
            tuning_seconds = time.perf_counter() - began
            try:
                after = await (await start(framework))()
            finally:
                webgpu.set_autotune(False)
            return after | {
                "untuned_seconds": before["seconds"],
                "tuning_seconds": tuning_seconds,
                "tuning": json.loads(tuning)["choices"],
            }

        return timing


class Generation(Workload):
    """Greedy generation of `count` tokens after a short prompt, for one sequence."""

    unit = "tokens/s"
    count: int

    @abc.abstractmethod
    def build(self, framework: Framework) -> Any:
        """Return the model, for the framework's `generate` and `logits`."""

    @abc.abstractmethod
    def prompt(self) -> NDArray[np.int64]:
        """Return the ids that it goes on from."""

    async def start(self, framework: Framework) -> Timing:
        model = self.build(framework)
        prompt = framework.upload(self.prompt()[None])
        ids: Any = None

        async def generate() -> None:
            nonlocal ids
            ids = await framework.generate(model, prompt, self.count)
            await framework.wait()

        async def describe() -> Figures:
            tokens = (await framework.read(ids))[0, -self.count :]
            with framework.library.no_grad():
                logits = framework.logits(model, ids[:, :-1])[0, -self.count :]
            logits = await framework.read(logits)
            chosen = logits[np.arange(self.count), tokens]
            return {"tokens": tokens.tolist(), "shortfall": float((logits.max(-1) - chosen).max())}

        await framework.release_memory()
        pace = Pace(1, 1, 0) if self.brief else Pace(1, 3, 0.5)
        return await framework.warm_up(generate, pace, describe)

    def value(self, seconds: float) -> float:
        return self.count / seconds

    def check(self, figures: Figures) -> str:
        if len(figures["tokens"]) != self.count:
            raise WrongResultError(f"got {len(figures['tokens'])} tokens of {self.count}")
        if "shortfall" not in figures:
            return f"{self.count} tokens"
        _distance(figures["shortfall"], 0, 1e-3, "the largest logit of a pass without the cache")
        return "tokens agree with a pass without the cache"

    def compare(self, figures: Figures, reference: Figures) -> str:
        pairs = zip(figures["tokens"], reference["tokens"], strict=True)
        for index, (token, expected) in enumerate(pairs):
            if token != expected:
                raise WrongResultError(f"token {index} is {token}, but {expected} in PyTorch")
        return "same tokens as PyTorch"


@dataclass(frozen=True)
class Decoding(Generation):
    """Generation by a GPT."""

    model: GPT
    count: int

    def matrices(self) -> list[Noise]:
        """Return the weights. With faint positions, a random model would repeat one token."""
        return self.model.matrices(position_deviation=0.5)

    def build(self, framework: Framework) -> Any:
        return framework.generator(self.model, self.matrices())

    def prompt(self) -> NDArray[np.int64]:
        return inputs.integers(8, self.model.vocabulary)


def _entries(
    matrix: Noise, rows: NDArray[np.int64], columns: NDArray[np.int64], transposed: bool
) -> NDArray[np.float64]:
    row_stride, column_stride = (1, matrix.shape[1]) if transposed else (matrix.shape[1], 1)
    return matrix.at(rows[:, None] * row_stride + columns * column_stride).astype(np.float64)


def _distance(actual: Any, expected: Any, tolerance: float, source: str) -> float:
    error = float(np.abs(np.asarray(actual, np.float64) - expected).max())
    if not error <= tolerance:  # NaN fails too.
        raise WrongResultError(f"off by {error:.1e} from {source}; {tolerance:.0e} is allowed")
    return error


_started: list[Timing] = []


async def start_webml(workload: Workload, **options: bool) -> None:
    """Warm a workload up on WebGPU, with the built-in tuning. `options` are a Framework's."""
    webgpu.set_autotune(False)
    await webgpu.init()
    async with _resetting_on_errors():
        _started[:] = [await workload.start(Framework(**options))]


async def finish_webml() -> Figures:
    """Time the workload that was started, and leave the device empty and usable for the next."""
    async with _resetting_on_errors():
        figures = await _started.pop()()
    await Framework().release_memory()
    return figures


@asynccontextmanager
async def _resetting_on_errors() -> AsyncIterator[None]:
    try:
        yield
    except Exception:
        await webgpu.reset()
        raise


async def describe_webml() -> str:
    """Name the version of webml and the adapter."""
    await webgpu.init()
    info = webgpu.info()
    traits = ["software"] if info["is_software"] else []
    traits += [name for name in info["features"] if "f16" in name or "matrix" in name]
    return ", ".join([f"webml {__version__} on {info['name']}", *traits])

"""What a workload needs from a framework, and webml's way of providing it."""

from __future__ import annotations

import gc
import math
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

import webml
from webml import amp, webgpu
from webml._benchmark.inputs import GPT, PERIOD, Noise, is_linear, llama_matrices
from webml.models import Llama, LlamaConfig, add_lora
from webml.models.families import build_model, outline
from webml.models.lora import stored_adapters
from webml.models.quantization import unset_model
from webml.models.weight_files import stored_views

Figures = dict[str, Any]
Timing = Callable[[], Awaitable[Figures]]
"""What is left of a measurement once it is warm. It needs the GPU to itself."""

_WAKING_SECONDS = 0.5


@dataclass(frozen=True)
class Pace:
    """After `warm_up` calls, time at least `least` more, and go on for at least `seconds`."""

    warm_up: int
    least: int
    seconds: float
    takes_mean: bool = False


class Framework:
    """webml on WebGPU. PyTorch's is a subclass.

    With `blocks`, numbers are read as most programs read them. Without it, nothing needs JSPI.
    """

    library: Any = webml
    device = "webgpu"

    def __init__(self, *, profile: bool = False, blocks: bool = False) -> None:
        self._profile = profile
        self._blocks = blocks

    def answer_to_torch(self) -> None:
        """Make `import torch` give this framework."""
        if self.library is webml:
            webml.alias_torch()

    async def wait(self) -> None:
        await webgpu.wait()

    async def read(self, tensor: Any) -> NDArray[Any]:
        values: NDArray[Any] = await tensor.read()
        return values

    async def number(self, tensor: Any) -> float:
        return float(tensor.item() if self._blocks else await self.read(tensor))

    def upload(self, values: NDArray[Any]) -> Any:
        return self.library.from_numpy(values).to(self.device)

    def make(self, noise: Noise) -> Any:
        """Return the tensor on the device. Only one period of it crosses from the host."""
        count = math.prod(noise.shape)
        period = self.upload(noise.period()[:count])
        tensor = self.library.empty(count, device=self.device)
        for start in range(0, count, PERIOD):
            tensor[start : start + PERIOD] = period[: count - start]
        return tensor.view(noise.shape)

    def load(self, model: Any, matrices: list[Noise], *, transposed: bool = True) -> None:
        """Give a GPT its weights. With `transposed`, its linear layers hold them as (out, in)."""
        parameters = dict(model.named_parameters())
        with self.library.no_grad():
            for noise in matrices:
                matrix = self.make(noise)
                if transposed and is_linear(noise.name):
                    matrix = matrix.T
                parameters.pop(noise.name).copy_(matrix)
            for name, vector in parameters.items():
                vector.fill_(0 if name.endswith("bias") else 1)

    def randomize(self, model: Any) -> None:
        """Give any model weights that only their names and shapes decide."""
        with self.library.no_grad():
            for name, weight in model.named_parameters():
                shape = tuple(weight.shape)
                if weight.ndim > 1:
                    weight.copy_(self.make(Noise(name, shape, 0.5 * math.prod(shape[1:]) ** -0.5)))
                else:
                    weight.copy_(self.make(Noise(name, shape, 0.02)) + 0.5)

    def adamw(self, *arguments: Any, **options: Any) -> Any:
        return self.library.optim.AdamW(*arguments, **options, fused=True)

    def gpt(self, sizes: GPT, matrices: list[Noise]) -> Any:
        """Return a model that has `loss(ids, targets)`."""
        model = build_model(sizes.config, self.device, initialize=False)
        self.load(model, matrices)
        return model

    def generator(self, sizes: GPT, matrices: list[Noise]) -> Any:
        """Return a model for `generate` and `logits`."""
        return self.gpt(sizes, matrices).eval()

    def llama(self, config: LlamaConfig, quantize: str | None = None) -> Any:
        """Return a model for `generate`, `logits` and `add_adapters`."""
        model = unset_model(Llama, config, quantize, device=self.device)
        matrices = {noise.name: noise for noise in llama_matrices(config)}
        views = stored_views(model)
        for name, _, parameter, rows in outline(config).stored_weights():
            if name not in views:
                layer: Any = model.get_submodule(parameter.removesuffix(".weight"))
                layer.set_rows(rows.start or 0, matrices[name].array())
            elif name in matrices:
                views[name].copy_(self.make(matrices[name]))
        return model.eval()

    def add_adapters(
        self, model: Any, rank: int, *, checkpointing: bool
    ) -> dict[str, tuple[Any, Any]]:
        """Get a Llama ready for LoRA, and return both matrices of each layer's adapter."""
        add_lora(model.train(), rank)
        model.activation_checkpointing = checkpointing
        return stored_adapters(model)

    def loss(self, model: Any, ids: Any, targets: Any) -> Any:
        """Return the mean cross-entropy of a Llama."""
        return model.loss(ids, targets)

    async def generate(self, model: Any, prompt: Any, count: int) -> Any:
        return await model.stream(prompt, count, temperature=0).collect()

    def logits(self, model: Any, ids: Any) -> Any:
        return model(ids)

    @property
    def half_dtype(self) -> Any:
        return self.library.float16

    def scaler(self, scale: float, *, enabled: bool) -> Any:
        return amp.GradScaler(init_scale=scale, enabled=enabled)

    def capture(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return webml.capture(step)

    async def release_memory(self) -> None:
        """Give back all that is not in use, and start the peak again."""
        gc.collect()
        await self.wait()
        webgpu.empty_cache()
        await self.wait()
        webgpu.reset_peak_stats()

    def peak_bytes(self) -> int | None:
        return webgpu.stats()["peak_bytes"]

    def counters(self) -> dict[str, int]:
        stats = webgpu.stats()
        return {name: stats[name] for name in ("dispatches", "bridge_calls", "pipelines")}

    async def warm_up(
        self, call: Callable[[], Awaitable[object]], pace: Pace, describe: Timing
    ) -> Timing:
        """Return what gives the time of `call`, the counters of one call, and what `describe` adds.

        `call` must end by waiting for the GPU or by reading a result. What is left to do after a
        loss has been read counts for the next call, and the last call waits for its own rest too.
        """

        async def timed(call: Callable[[], Awaitable[object]]) -> float:
            began = time.perf_counter()
            await call()
            return time.perf_counter() - began

        await self.wait()
        warm_up = [await timed(call) for _ in range(pace.warm_up)]

        async def timing() -> Figures:
            # A GPU slows down while kernels compile or others have their turn, and recovers slowly.
            waking = 0.0
            while waking < min(pace.seconds, _WAKING_SECONDS):
                waking += await timed(call)
            before = self.counters()
            times: list[float] = []
            while len(times) < pace.least or sum(times) < pace.seconds:
                times.append(await timed(call))
            counted = {name: count - before[name] for name, count in self.counters().items()}
            times[-1] += await timed(self.wait)
            figures: Figures = {
                "seconds": (statistics.mean if pace.takes_mean else statistics.median)(times),
                "first_seconds": [*warm_up, *times][0],
                "timed_calls": len(times),
                "peak_bytes": self.peak_bytes(),
                **{name: count / len(times) for name, count in counted.items()},
            }
            if self._profile:
                async with webml.profile() as profile:
                    await call()
                figures["profile"] = profile.table()
            return figures | await describe()

        return timing

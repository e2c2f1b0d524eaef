"""Who is measured, on which workloads, and how each is started."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import catalog, peers
from webml._benchmark.chat_model import Adapting
from webml._benchmark.everyday import Everyday
from webml._benchmark.framework import Figures, Timing
from webml._benchmark.workloads import (
    Generation,
    Matmul,
    Step,
    Training,
    Tuned,
    Workload,
    describe_webml,
    finish_webml,
    start_webml,
)
from webml.cli import browser
from webml.cli.tab import Tab

TITLES = {
    "chromium": "webml, Chromium",
    "unknown": "webml, make unknown",
    "wgpu": "webml, wgpu",
    "pytorch": "PyTorch",
    "pytorch-graph": "PyTorch, CUDA graph",
    "pytorch-compiled": "PyTorch, compiled",
    "pytorch-bf16": "PyTorch, bfloat16",
    "jax-js": "jax-js",
    "tfjs": "TensorFlow.js",
}
WEBML = ("chromium", "unknown", "wgpu")
PEERS = ("jax-js", "tfjs")
REFERENCE = "pytorch"
GRAPH = "pytorch-graph"
COMPILED = "pytorch-compiled"

_DAWN_FEATURES = "--enable-dawn-features="
_HALF_FEATURE = "vulkan_enable_f16_on_nvidia"

_HIDE_THE_MAKE = 'Object.defineProperty(GPUAdapterInfo.prototype, "vendor", { value: "unknown" });'


class Started(NamedTuple):
    """A contender's software and hardware. `finish` times the workload that `start` warmed up."""

    description: str
    start: Callable[[Workload], object]
    finish: Callable[[], Figures]


def adapt(contender: str, name: str, workload: Workload) -> Workload | None:
    """Return the workload as a contender runs it, or None if it takes no part in that row."""
    if isinstance(workload, Tuned):
        # Only a tab has storage that the user will not miss.
        if contender in ("chromium", "unknown"):
            return workload
        plain = Training(workload.model, workload.batch, brief=workload.brief, captured=False)
        return plain if contender == REFERENCE else None
    if contender in WEBML:
        return None if contender == "unknown" else workload
    # At other sizes the peers would need hundreds of GiB, and compiling takes a minute for each.
    is_main = name in catalog.groups()["main"]
    if isinstance(workload, Generation) and contender in (GRAPH, COMPILED):
        return workload
    is_replayed = getattr(workload, "captured", False)
    if contender == GRAPH:
        return workload if is_replayed and (is_main or isinstance(workload, Everyday)) else None
    if isinstance(workload, Step):
        workload = replace(workload, captured=False)
    if contender == COMPILED:
        return workload if name == "gpt2" else None
    if contender == REFERENCE:
        return replace(workload, half=False)
    if contender == "pytorch-bf16":
        is_square = (
            isinstance(workload, Matmul) and workload.rows == workload.inner == workload.columns
        )
        return replace(workload, half=True) if is_square or isinstance(workload, Training) else None
    return workload if is_main else None


@dataclass(frozen=True)
class Session:
    """One start of a contender. With `half`, Chromium gets the flag that float16 needs."""

    contender: str
    half: bool = False
    profile: bool = False

    @contextlib.contextmanager
    def start(self, workloads: Sequence[Workload]) -> Iterator[Started]:
        """Start the contender for these workloads."""
        options = {"profile": self.profile, "blocks": True}
        if self.contender == "wgpu":
            yield Started(
                asyncio.run(describe_webml()),
                lambda each: asyncio.run(start_webml(each, **options)),
                lambda: asyncio.run(finish_webml()),
            )
        elif self.contender in WEBML:
            launch = self.launch_options()
            prelude = _HIDE_THE_MAKE if self.contender == "unknown" else ""
            with Tab(
                read=[Path(__file__).parents[1]], prelude=prelude, launch_options=launch
            ) as tab:
                yield Started(
                    f"{tab.call(describe_webml)}; {_describe_browser(tab, launch)}",
                    lambda each: tab.call(start_webml, each, **options),
                    lambda: tab.call(finish_webml),
                )
        elif self.contender in PEERS:
            with peers.start(self.contender, self.launch_options()) as (description, measure):
                waiting: list[Workload] = []
                yield Started(description, waiting.append, lambda: measure(waiting.pop()))
        else:
            yield self._start_pytorch(workloads)

    def _start_pytorch(self, workloads: Sequence[Workload]) -> Started:
        from benchmarks.pytorch import PyTorch
        from benchmarks.pytorch_best import Replaying

        if self.contender in (GRAPH, COMPILED):
            pytorch: PyTorch = Replaying(compiles=self.contender == COMPILED)
        else:
            pytorch = PyTorch(
                decodes=any(isinstance(each, Generation) for each in workloads),
                adapts=any(isinstance(each, Adapting) for each in workloads),
            )
        timings: list[Timing] = []

        def start(workload: Workload) -> None:
            timings.append(asyncio.run(workload.start(pytorch)))

        def finish() -> Figures:
            try:
                return asyncio.run(timings.pop()())
            finally:
                asyncio.run(pytorch.release_memory())

        return Started(pytorch.describe(), start, finish)

    def launch_options(self) -> dict[str, Any]:
        """Return Playwright's options, with the float16 flag if and only if `half` is set."""
        options = browser.launch_options()
        flags = [flag for flag in options["args"] if not flag.startswith(_DAWN_FEATURES)]
        # Chromium heeds only the last of these flags, so they are merged.
        features = {
            feature
            for flag in options["args"]
            if flag.startswith(_DAWN_FEATURES)
            for feature in flag.removeprefix(_DAWN_FEATURES).split(",")
        }
        features = features | {_HALF_FEATURE} if self.half else features - {_HALF_FEATURE}
        if features:
            flags.append(_DAWN_FEATURES + ",".join(sorted(features)))
        if self.profile:  # Without it, timestamps are rounded to 0.1 ms.
            flags.append("--enable-webgpu-developer-features")
        return {**options, "args": list(dict.fromkeys(flags))}


def _describe_browser(tab: Tab, options: dict[str, Any]) -> str:
    version = tab.evaluate(r"navigator.userAgent.match(/Chrome\/(\d+)/)?.[1]")
    return f"Chromium {version} with `{' '.join(options['args'])}`"

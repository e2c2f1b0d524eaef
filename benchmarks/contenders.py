"""Who is measured, on which workloads, and how each is started."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import peers
from webml._benchmark.framework import Figures
from webml._benchmark.workloads import (
    Decoding,
    Matmul,
    Step,
    Training,
    Workload,
    describe_webml,
    measure_webml,
)
from webml.cli import browser
from webml.cli.tab import Tab

TITLES = {
    "chromium": "webml, Chromium",
    "wgpu": "webml, wgpu",
    "pytorch": "PyTorch",
    "pytorch-bf16": "PyTorch, bfloat16",
    "jax-js": "jax-js",
    "tfjs": "TensorFlow.js",
}
WEBML = ("chromium", "wgpu")
PEERS = ("jax-js", "tfjs")
REFERENCE = "pytorch"

_DAWN_FEATURES = "--enable-dawn-features="
_HALF_FEATURE = "vulkan_enable_f16_on_nvidia"

Started = tuple[str, Callable[[Workload], Figures]]


def adapt(contender: str, workload: Workload) -> Workload | None:
    """Return the workload as a contender runs it, or None if it takes no part in that row."""
    if contender in WEBML:
        return workload
    if isinstance(workload, Step):
        workload = replace(workload, captured=False)
    if contender == REFERENCE:
        return replace(workload, half=False)
    is_square = isinstance(workload, Matmul) and workload.rows == workload.inner == workload.columns
    if contender == "pytorch-bf16":
        return replace(workload, half=True) if is_square or isinstance(workload, Training) else None
    is_ported = is_square or isinstance(workload, Training | Decoding)
    return workload if is_ported and not workload.half else None


@dataclass(frozen=True)
class Session:
    """One start of a contender. With `half`, Chromium gets the flag that float16 needs."""

    contender: str
    half: bool = False
    profile: bool = False

    @contextlib.contextmanager
    def start(self, workloads: Sequence[Workload]) -> Iterator[Started]:
        """Give a description of the software and hardware, and a function that measures."""
        if self.contender == "chromium":
            options = self.launch_options()
            with Tab(read=[Path(__file__).parents[1]], launch_options=options) as tab:
                description = f"{tab.call(describe_webml)}; {_describe_browser(tab, options)}"
                yield description, lambda each: tab.call(measure_webml, each, profile=self.profile)
        elif self.contender == "wgpu":
            description = asyncio.run(describe_webml())
            yield description, lambda each: asyncio.run(measure_webml(each, profile=self.profile))
        elif self.contender in PEERS:
            with peers.start(self.contender, self.launch_options()) as started:
                yield started
        else:
            from benchmarks.pytorch import PyTorch

            pytorch = PyTorch(decodes=any(isinstance(each, Decoding) for each in workloads))

            def measure(workload: Workload) -> Figures:
                try:
                    return asyncio.run(workload.measure(pytorch))
                finally:
                    asyncio.run(pytorch.release_memory())

            yield pytorch.describe(), measure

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

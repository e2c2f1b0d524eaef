"""Runs the workloads on jax-js and TensorFlow.js, whose ports are the JavaScript in this folder."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from webml._benchmark import inputs
from webml._benchmark.framework import Figures
from webml._benchmark.inputs import Noise
from webml._benchmark.workloads import Decoding, Matmul, Training, Workload
from webml.cli import browser, cache, site
from webml.cli.server import Server

_FOLDER = Path(__file__).parent
_PACKAGES = {"jax-js": "@jax-js/jax", "tfjs": "@tensorflow/tfjs"}
_RUN_IN_WORKER = """([script, job]) => new Promise((resolve) => {
    const worker = new Worker(script, { type: "module" });
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => resolve({ error: message ?? `${script} did not load` });
    worker.postMessage(JSON.parse(job));
})"""


class PeerError(Exception):
    """A peer threw, or WebGPU reported an error while it ran."""


def bundles() -> Path:
    """Return the folder of the bundled libraries, which is built once, in `WEBML_CACHE`."""
    return cache.npm_bundles(_FOLDER / "vendor", "peers", "jax-js and TensorFlow.js")


@contextlib.contextmanager
def start(
    peer: str, launch_options: dict[str, Any]
) -> Iterator[tuple[str, Callable[[Workload], Figures]]]:
    """Give the peer's name and version, and a function that measures a workload on it."""
    from playwright.sync_api import sync_playwright

    files: site.Files = {
        "index.html": b"<!doctype html><title>Benchmark</title>",
        "sequence.bin": inputs.sequence().tobytes(),
        **{path.name: path for path in _FOLDER.glob("*.js")},
        **{f"vendor/{path.name}": path for path in bundles().iterdir()},
    }
    versions = json.loads((_FOLDER / "vendor/package.json").read_bytes())["dependencies"]
    with Server(files) as server, sync_playwright() as playwright:

        def run(job: dict[str, Any]) -> Figures:
            # A browser for each job, since nothing else gives back all the GPU memory.
            with contextlib.closing(browser.launch(playwright, launch_options)) as chromium:
                page = chromium.new_page()
                page.goto(server.url)
                figures: Figures = page.evaluate(_RUN_IN_WORKER, [f"{peer}.js", json.dumps(job)])
            if "error" in figures:
                raise PeerError(figures["error"])
            return figures

        adapter = run({"kind": "describe"})["adapter"]
        package = _PACKAGES[peer]
        yield f"{package} {versions[package]} on {adapter}", lambda each: run(_job(each))


def _job(workload: Workload) -> dict[str, Any]:
    if isinstance(workload, Matmul):
        rows, columns = workload.sampled()
        return {
            "kind": "matmul",
            "matrices": _describe(list(workload.operands()[:2])),
            "repeats": workload.repeats,
            "rows": rows.tolist(),
            "columns": columns.tolist(),
        }
    if isinstance(workload, Training):
        return {
            "kind": "train",
            **dataclasses.asdict(workload.model),
            "matrices": _describe(workload.model.matrices()),
            "batch": workload.batch,
            "tokens": workload.tokens().tolist(),
            "learningRate": workload.learning_rate,
            "betas": workload.betas,
            "weightDecay": workload.weight_decay,
        }
    assert isinstance(workload, Decoding)
    return {
        "kind": "decode",
        **dataclasses.asdict(workload.model),
        "matrices": _describe(workload.matrices()),
        "prompt": workload.prompt().tolist(),
        "count": workload.count,
    }


def _describe(matrices: list[Noise]) -> dict[str, Any]:
    return {each.name: {**dataclasses.asdict(each), "offset": each.offset} for each in matrices}

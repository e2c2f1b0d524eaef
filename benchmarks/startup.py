"""Time from navigation to webml's first GPU result, beside stock Pyodide importing NumPy.

Both run in a worker, in a new browser, from the same loopback server, and in turns.
"""

import argparse
import statistics

from playwright.sync_api import sync_playwright

from webml.cli import browser, cache, site, wheel
from webml.cli.server import Server

WEBML = """
import { Python } from "./js_bridge/host.js";
const source = "import webml; (webml.ones(4, device='webgpu') * 2).sum().item()";
if ((await new Python().run(source)) === 8) globalThis.finished = performance.now();
"""
STOCK = """
const worker = new Worker("stock/worker.js", { type: "module" });
worker.onmessage = () => (globalThis.finished = performance.now());
"""
STOCK_WORKER = """
import { loadPyodide } from "./pyodide.mjs";
const pyodide = await loadPyodide({ packages: [new URL("NUMPY", import.meta.url).href] });
pyodide.runPython("import numpy");
postMessage("done");
"""


def make_site():
    stock = cache.stock_runtime()
    numpy = next(stock.glob("numpy-*.whl")).name
    return {
        **site.runtime_files(),
        **{f"stock/{path.name}": path for path in stock.iterdir()},
        "stock/worker.js": STOCK_WORKER.replace("NUMPY", numpy).encode(),
        "webml.html": f'<!doctype html><script type="module">{WEBML}</script>'.encode(),
        "stock.html": f'<!doctype html><script type="module">{STOCK}</script>'.encode(),
    }


def measure(playwright, url):
    with browser.launch(playwright, browser.launch_options()) as chromium:
        page = chromium.new_page()
        page.goto(url)
        finished = page.wait_for_function("globalThis.finished", polling=100, timeout=120_000)
        return finished.json_value() / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats

    seconds = {"stock": [], "webml": []}
    with Server(make_site()) as server, sync_playwright() as playwright:
        for _ in range(repeats):
            for name, times in seconds.items():
                times.append(measure(playwright, f"{server.url}{name}.html"))

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, times in seconds.items():
        print(f"{name}: {medians[name]:.2f} s (from {min(times):.2f} to {max(times):.2f})")
    print(f"ratio: {medians['webml'] / medians['stock']:.2f}")
    print(f"wheel: {len(wheel.build()) / 1000:.0f} kB")


if __name__ == "__main__":
    main()

"""Time to import transformers and to load DistilGPT2, in a tab and on the desktop.

A cold tab has an empty browser storage, and a warm one is the same page after a reload. The wheels
and the weights come from this machine's caches, which a first run that is not timed fills.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from webml.cli import browser, site
from webml.cli.server import Server

STAGES = {
    "import transformers": "import transformers",
    "first model": """
name = "distilbert/distilgpt2"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name, device_map=device)
tokenizer("Hello").input_ids[0] + model.lm_head.weight[0, 0].item()
""",
}
PAGE = b"""<!doctype html><script type="module">
import { Python } from "./js_bridge/host.js";
globalThis.python = new Python();
</script>"""
DESKTOP = """
import json, sys, time
device, seconds = None, []  # The CPU. To name it, transformers would need accelerate.
for source in sys.argv[1:]:
    before = time.process_time(), time.perf_counter()
    exec(source)
    seconds.append([time.process_time() - before[0], time.perf_counter() - before[1]])
print(json.dumps(seconds))
"""
PRELUDES = {"desktop, webml": "import webml; webml.alias_torch()", "desktop, PyTorch": ""}


def cpu_seconds():
    """Return the CPU time of this process, which is the server, and of the browser's."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def in_tab(page, url):
    def run(source):
        before = cpu_seconds(), time.perf_counter()
        page.evaluate("(source) => python.run(source)", source)
        return cpu_seconds() - before[0], time.perf_counter() - before[1]

    page.goto(url)
    run("device = 'cuda'")
    return [run(source) for source in STAGES.values()]


def on_desktop(prelude):
    command = [sys.executable, "-c", DESKTOP, prelude, *STAGES.values()]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[1:]


def measure(playwright, url):
    with browser.launch(playwright, browser.launch_options()) as chromium:
        page = chromium.new_page()
        results = {name: in_tab(page, url) for name in ("tab, cold", "tab, warm")}
    return results | {name: on_desktop(prelude) for name, prelude in PRELUDES.items()}


def stand_in():
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from transformers_tab import hosts_with_regex

    return hosts_with_regex()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--stand-in",
        action="store_true",
        help="give the tab Python's re for regex, where Pyodide's distribution cannot be reached",
    )
    arguments = parser.parse_args()

    seconds = defaultdict(list)
    with ExitStack() as stack:
        if arguments.stand_in:
            stack.enter_context(stand_in())
        server = stack.enter_context(Server({**site.runtime_files(), "index.html": PAGE}))
        playwright = stack.enter_context(sync_playwright())
        _, *runs = (measure(playwright, server.url) for _ in range(arguments.repeats + 1))
    for run in runs:
        for place, times in run.items():
            for stage, pair in zip(STAGES, times, strict=True):
                seconds[place, stage].append(pair)
    for (place, stage), pairs in seconds.items():
        cpu, wall = map(statistics.median, zip(*pairs, strict=True))
        print(f"{place}: {stage}: {cpu:.1f} s of CPU, {wall:.1f} s by the clock")


if __name__ == "__main__":
    main()

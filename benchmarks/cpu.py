"""Time the CPU's work in a tab, for this checkout and for others beside it.

Each checkout has a tab in a process of its own. They take turns, and each figure is a minimum, so
that a busy machine affects them alike and as little as it can.
"""

import argparse
import contextlib
import functools
import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def numpy_product(torch):
    matrix = torch.randn(512, 512).numpy()
    other = matrix.copy()
    return lambda: matrix @ other


def product(torch):
    matrix, other = torch.randn(2, 512, 512)
    return lambda: matrix @ other


def tiny_step(torch):
    from webml._benchmark.framework import Framework
    from webml._benchmark.inputs import TINY
    from webml._benchmark.workloads import Training

    class OnTheCPU(Framework):
        device = "cpu"

    step, batch = Training(TINY, 12).prepare(OnTheCPU())
    return lambda: step(*batch).item()


def loader_epoch(torch):
    tensors = torch.zeros(60_000, 1, 28, 28), torch.zeros(60_000, dtype=torch.int64)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), 64, shuffle=True)
    return lambda: sum(len(labels) for _, labels in loader)


def build(torch):
    """160 million parameters."""
    nn = torch.nn
    return lambda: nn.Sequential(
        nn.Embedding(50_000, 1024), *(nn.Linear(1024, 4096) for _ in range(26))
    )


def build_and_move(torch):
    make = build(torch)
    return lambda: make().cuda()[-1].bias.sum().item()


WORKLOADS = {
    each.__name__: each
    for each in (numpy_product, product, tiny_step, loader_epoch, build, build_and_move)
}


@functools.lru_cache(maxsize=1)
def prepared(name):
    import webml

    webml.alias_torch()
    return WORKLOADS[name](importlib.import_module("torch"))


def measure(name):
    work = prepared(name)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def serve():
    """Answer each name on the standard input with its time in a tab."""
    from webml.cli.tab import Tab

    # The tab has to import this file, which it cannot do as __main__.
    module = importlib.import_module(Path(__file__).stem)
    with Tab(read=[HERE]) as tab:
        for name in sys.stdin:
            print(tab.call(module.measure, name.strip()), flush=True)


def start(checkout):
    environment = {**os.environ, "PYTHONPATH": str(checkout.resolve())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, __file__, "--serve"], env=environment, text=True, **pipes
    )


def ask(process, name):
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--against", type=Path, action="append", default=[], metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    if arguments.serve:
        serve()
        return
    checkouts = [HERE.parent, *arguments.against]
    print("ms".ljust(16), *(f"{checkout.resolve().name:>12}" for checkout in checkouts))
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(start(checkout)) for checkout in checkouts]
        for name in arguments.names or WORKLOADS:
            rounds = [[ask(each, name) for each in processes] for _ in range(arguments.rounds)]
            least = map(min, zip(*rounds, strict=True))
            print(name.ljust(16), *(f"{seconds * 1e3:12.1f}" for seconds in least), flush=True)


if __name__ == "__main__":
    main()

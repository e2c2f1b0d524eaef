"""Measure webml beside PyTorch, jax-js and TensorFlow.js, and check every result.

All contenders get the same random weights and data. The exit status is 1 if any of them fails or
computes a wrong result; the others are still measured.
"""

import argparse
import contextlib
import textwrap
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks import catalog, peers
from benchmarks.catalog import Workloads
from benchmarks.contenders import PEERS, REFERENCE, TITLES, WEBML, Session, adapt
from benchmarks.report import Report
from benchmarks.worker import Worker, WorkerError
from webml._benchmark.framework import Figures
from webml._benchmark.workloads import Workload
from webml.cli import cache
from webml.cli.errors import CommandError


def _parser() -> argparse.ArgumentParser:
    listing = [
        textwrap.fill(
            " ".join(members),
            initial_indent=f"  {group:<9}",
            subsequent_indent=" " * 11,
            break_on_hyphens=False,
        )
        for group, members in catalog.groups().items()
    ]
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["groups and their workloads:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        default=["main", "layers"],
        help="names, groups, patterns such as 'head-*', or all (default: main layers)",
    )
    add(
        "--on",
        default=",".join(TITLES),
        metavar="CONTENDERS",
        help=f"some of {','.join(TITLES)} (default: all)",
    )
    add("--profile", action="store_true", help="print the time of each of webml's kernels")
    add("--smoke", action="store_true", help="a smoke test at toy sizes; its figures mean nothing")
    add("--timeout", type=float, default=90, help="seconds for one measurement (default: 90)")
    add(
        "--out",
        type=Path,
        default=Path("out/benchmarks"),
        help="the folder for results.json and results.md (default: out/benchmarks)",
    )
    add("--fetch", action="store_true", help="only fill WEBML_CACHE, for a host with no network")
    return parser


def _plan(
    workloads: Workloads, contenders: list[str], *, profile: bool
) -> dict[Session, Workloads]:
    """Return what each session measures. PyTorch goes first, as the rest are compared with it."""
    plan: dict[Session, Workloads] = defaultdict(dict)
    # At other sizes the peers would need hundreds of GiB.
    for_peers = catalog.groups()["main"]
    for contender in sorted(contenders, key=lambda each: each != REFERENCE):
        for name, workload in workloads.items():
            adapted = adapt(contender, workload)
            if adapted and (contender not in PEERS or name in for_peers):
                half = contender == "chromium" and workload.half
                plan[Session(contender, half, profile and contender in WEBML)][name] = adapted
    return plan


def _run(plan: dict[Session, Workloads], report: Report, timeout: float, folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        workers = {}
        for session, workloads in plan.items():
            workers[session] = Worker(session, list(workloads.values()))
            stack.callback(workers[session].kill)
        # All start at once, and none is timed until the last is idle.
        for session, worker in workers.items():
            title = TITLES[session.contender] + (", float16" if session.half else "")
            with contextlib.suppress(WorkerError):
                report.setups[title] = worker.describe()
                print(f"{title}: {report.setups[title]}", flush=True)

        for session, worker in workers.items():
            measured: dict[Workload, Figures] = {}
            for name, workload in plan[session].items():
                if workload not in measured:
                    measured[workload] = _measure(worker, workload, timeout)
                print(report.add(name, session.contender, workload, measured[workload]), flush=True)
                report.write(folder)
            worker.close()


def _measure(worker: Worker, workload: Workload, timeout: float) -> Figures:
    began = time.monotonic()
    try:
        figures = worker.measure(workload, timeout)
    except WorkerError as error:
        figures = {"error": str(error)}
    return {**figures, "wall_seconds": time.monotonic() - began}


def main(command_line: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(command_line)
    contenders = list(dict.fromkeys(arguments.on.split(",")))
    try:
        if unknown := [each for each in contenders if each not in TITLES]:
            raise ValueError(
                f"no contender is called {unknown[0]!r}; there are {', '.join(TITLES)}"
            )
        if not arguments.timeout > 0:
            raise ValueError("--timeout must be above 0")
        if arguments.fetch:
            chardet = cache.wheels(cache.CHARDET)[0].parent
            print(cache.runtime(), chardet, cache.bundles(), peers.bundles(), sep="\n")
            return 0
        workloads = catalog.select(arguments.workloads, smoke=arguments.smoke)
        plan = _plan(workloads, contenders, profile=arguments.profile)
        if not plan:
            raise ValueError("none of these contenders runs any of these workloads")
        arguments.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, CommandError) as error:
        parser.error(str(error))

    taking_part = {session.contender for session in plan}
    columns = [contender for contender in TITLES if contender in taking_part]
    report = Report(workloads, columns, smoke=arguments.smoke)
    began = time.monotonic()
    try:
        _run(plan, report, arguments.timeout, arguments.out)
        status = int(report.has_failures)
    except KeyboardInterrupt:
        status = 130
    report.write(arguments.out)
    print(f"\n{report.markdown()}\nWritten to {arguments.out} in {time.monotonic() - began:.0f} s.")
    return status

"""Measure webml beside PyTorch, jax-js and TensorFlow.js, and check every result.

All contenders get the same random weights and data. The exit status is 1 if any of them fails or
computes a wrong result; the others are still measured.
"""

import argparse
import textwrap
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks import catalog, peers, turns
from benchmarks.catalog import Workloads
from benchmarks.contenders import COMPILED, GRAPH, PEERS, REFERENCE, TITLES, WEBML, Session, adapt
from benchmarks.report import Report
from webml.cli import cache, site
from webml.cli.errors import CommandError

_FOR_THE_SCORECARD = ("chromium", "unknown", REFERENCE, GRAPH, COMPILED)


def _parser() -> argparse.ArgumentParser:
    listing = [
        textwrap.fill(
            " ".join(members),
            initial_indent=f"  {group:<10}",
            subsequent_indent=" " * 12,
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
        help="names, groups, patterns such as 'head-*', scorecard or all (default: main layers)",
    )
    add(
        "--on",
        metavar="CONTENDERS",
        help=f"some of {','.join(TITLES)} (default: all that a scorecard needs, or else all)",
    )
    add(
        "--jobs",
        type=int,
        default=1,
        help="workloads that warm up side by side, and share the GPU's memory (default: 1)",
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
    for contender in sorted(contenders, key=lambda each: each != REFERENCE):
        for name, workload in workloads.items():
            if adapted := adapt(contender, name, workload):
                half = contender == "chromium" and workload.half
                plan[Session(contender, half, profile and contender in WEBML)][name] = adapted
    return plan


def main(command_line: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(command_line)
    usual = _FOR_THE_SCORECARD if arguments.workloads == ["scorecard"] else TITLES
    contenders = list(dict.fromkeys(usual if arguments.on is None else arguments.on.split(",")))
    try:
        if unknown := [each for each in contenders if each not in TITLES]:
            raise ValueError(
                f"no contender is called {unknown[0]!r}; there are {', '.join(TITLES)}"
            )
        if not arguments.timeout > 0:
            raise ValueError("--timeout must be above 0")
        if arguments.jobs < 1:
            raise ValueError("--jobs must be at least 1")
        if arguments.fetch:
            site.runtime_files()
            if set(contenders) & set(PEERS):
                peers.bundles()
            print(cache.root())
            return 0
        workloads = catalog.select(arguments.workloads, smoke=arguments.smoke)
        plan = _plan(workloads, contenders, profile=arguments.profile)
        if not plan:
            raise ValueError("none of these contenders runs any of these workloads")
        if any(session.contender in ("chromium", "unknown") for session in plan):
            site.runtime_files()  # What the cache lacks is made once, and not by every worker.
        arguments.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, CommandError) as error:
        parser.error(str(error))

    taking_part = {session.contender for session in plan}
    columns = [contender for contender in TITLES if contender in taking_part]
    report = Report(workloads, columns, smoke=arguments.smoke)
    began = time.monotonic()
    try:
        turns.run(plan, report, arguments.out, jobs=arguments.jobs, timeout=arguments.timeout)
        status = int(report.has_failures)
    except KeyboardInterrupt:
        status = 130
    report.write(arguments.out)
    print(f"\n{report.markdown()}\nWritten to {arguments.out} in {time.monotonic() - began:.0f} s.")
    return status

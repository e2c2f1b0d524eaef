"""Shares a GPU among contenders: they warm up side by side, and then take turns being timed."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.catalog import Workloads
from benchmarks.contenders import COMPILED, REFERENCE, TITLES, Session
from benchmarks.report import Report
from benchmarks.worker import Worker, WorkerError
from webml._benchmark.framework import Figures
from webml._benchmark.workloads import Workload

# `torch.compile` gets this many times the timeout.
_COMPILING = 4


@dataclass(eq=False)
class _Lane:
    """A process and what it has yet to measure. It holds one at a time, so peaks stay apart."""

    session: Session
    waiting: deque[Workload]
    worker: Worker


def deal(plan: dict[Session, Workloads], jobs: int) -> Iterator[tuple[Session, list[Workload]]]:
    """Yield each process's workloads, for about `jobs` processes that end together."""
    distinct = {session: list(dict.fromkeys(each.values())) for session, each in plan.items()}
    rounds = math.ceil(sum(map(len, distinct.values())) / jobs)
    for session, workloads in distinct.items():
        # A round is as long as its slowest warm-up, so all compiling belongs in one.
        is_slow = session.contender == COMPILED and jobs > 1
        length = 1 if is_slow else rounds
        # Neighbours stay together, since they share kernels.
        for start in range(0, len(workloads), length):
            yield session, workloads[start : start + length]


def run(
    plan: dict[Session, Workloads], report: Report, folder: Path, *, jobs: int, timeout: float
) -> None:
    """Measure the plan, and tell of each result once PyTorch's, which checks it, is there."""
    measured: dict[tuple[Session, Workload], Figures] = {}
    untold = [(session, name) for session, workloads in plan.items() for name in workloads]

    def tell() -> None:
        for session, name in list(untold):
            workload = plan[session][name]
            is_early = session.contender != REFERENCE and (Session(REFERENCE), name) in untold
            if (session, workload) in measured and not is_early:
                untold.remove((session, name))
                figures = measured[session, workload]
                print(report.add(name, session.contender, workload, figures), flush=True)
        report.write(folder)

    with contextlib.ExitStack() as stack:
        lanes = []
        for session, workloads in deal(plan, jobs):
            lanes.append(_Lane(session, deque(workloads), Worker(session, workloads)))
            stack.callback(lanes[-1].worker.kill)
        # All start at once, and none is timed until the last is idle.
        for lane in lanes:
            _describe(lane, report)
        while lanes:
            for key, figures in _round(lanes if jobs > 1 else lanes[:1], timeout):
                measured[key] = figures
                tell()
            for lane in lanes:
                if not lane.waiting:
                    lane.worker.close()
            lanes = [lane for lane in lanes if lane.waiting]


def _describe(lane: _Lane, report: Report) -> None:
    title = TITLES[lane.session.contender] + (", float16" if lane.session.half else "")
    with contextlib.suppress(WorkerError):
        description = lane.worker.describe()
        if title not in report.setups:
            report.setups[title] = description
            print(f"{title}: {description}", flush=True)


def _round(
    lanes: list[_Lane], timeout: float
) -> Iterator[tuple[tuple[Session, Workload], Figures]]:
    """Measure the next workload of each lane."""
    results: dict[_Lane, Figures] = {}

    @contextlib.contextmanager
    def noting_failure(lane: _Lane) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            results[lane] = {"error": str(error)}

    for lane in lanes:
        with noting_failure(lane):
            lane.worker.begin(lane.waiting[0])
    for lane in lanes:
        patience = _COMPILING if lane.session.contender == COMPILED else 1
        if lane not in results:
            with noting_failure(lane):
                lane.worker.wait_until_warm(patience * timeout)
    for lane in lanes:
        began = time.monotonic()
        if lane not in results:
            with noting_failure(lane):
                results[lane] = lane.worker.finish(timeout)
        figures = {**results[lane], "wall_seconds": time.monotonic() - began}
        yield (lane.session, lane.waiting.popleft()), figures

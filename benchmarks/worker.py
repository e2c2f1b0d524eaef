"""Runs a contender in a process of its own, so that a hang or a crash costs one measurement."""

import contextlib
import multiprocessing
import signal
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.contenders import Session
from webml._benchmark.framework import Figures
from webml._benchmark.workloads import Workload

# The first start on a machine fetches Pyodide or the peers.
_START_SECONDS = 300
_EXIT_SECONDS = 10


class WorkerError(Exception):
    """A contender raised, crashed or ran out of time. The first line says which."""


class Worker:
    """Begins to start when it is made, and starts again after it has died."""

    def __init__(self, session: Session, workloads: Sequence[Workload]) -> None:
        self._session = session
        self._workloads = workloads
        self._start_error: WorkerError | None = None
        self._start()

    def describe(self) -> str:
        """Wait until the contender has started, and return its software and hardware."""
        if self._description is None:
            if self._start_error:
                raise self._start_error
            try:
                self._description = str(self._receive(_START_SECONDS, time.monotonic()))
            except WorkerError as error:
                self._start_error = WorkerError(f"did not start: {error}")
                raise self._start_error from None
        return self._description

    def begin(self, workload: Workload) -> None:
        """Let the contender build a workload and warm it up, without waiting for that."""
        if not (self._process.is_alive() or self._start_error):
            self._start()
        self.describe()
        self._connection.send(workload)
        self._began = time.monotonic()

    def wait_until_warm(self, timeout: float) -> None:
        self._receive(timeout, self._began)

    def finish(self, timeout: float) -> Figures:
        """Time the workload that is warm."""
        with contextlib.suppress(ConnectionError):  # `_receive` tells how it died.
            self._connection.send(None)
        figures: Figures = self._receive(timeout, time.monotonic())
        return figures

    def close(self) -> None:
        self._connection.close()
        self._process.join(_EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        # Playwright closes its browser when the process that started it has gone.
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._description: str | None = None
        arguments = (theirs, self._session, self._workloads)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def _receive(self, timeout: float, since: float) -> Any:
        if not self._connection.poll(max(0, since + timeout - time.monotonic())):
            self.kill()
            raise WorkerError(f"no result in {timeout:g} s")
        try:
            value, error = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise WorkerError(f"the process ended with status {self._process.exitcode}") from None
        if error:
            raise WorkerError(error)
        return value


def _serve(connection: Connection, session: Session, workloads: Sequence[Workload]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C ends.
    try:
        with session.start(workloads) as (description, start, finish):
            connection.send((description, None))
            while True:
                workload = connection.recv()
                try:
                    outcome = finish() if workload is None else start(workload), None
                except Exception as error:
                    outcome = None, _explain(error)
                connection.send(outcome)
    except (EOFError, BrokenPipeError):
        pass
    except Exception as error:
        connection.send((None, _explain(error)))


def _explain(error: Exception) -> str:
    summary = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {summary}\n{traceback.format_exc()}"

"""The progress bar that is shown when a caller brings none. A tab has no tqdm."""

from __future__ import annotations

import sys
import time

from webml._files.folders import Progress

_WIDTH = 24


class _Bar:
    """Redraws one line on a terminal, and prints a line now and then elsewhere."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._interval = 0.2 if self._terminal else 3.0
        self._last = time.monotonic()
        self._drawn = False

    def __call__(self, label: str, done: int, total: int) -> None:
        finished = done == total
        if time.monotonic() - self._last < self._interval and not (finished and self._drawn):
            return
        self._last = time.monotonic()
        self._drawn = not finished
        filled = min(_WIDTH * done // total, _WIDTH) if total else 0
        amount = f"{done / 1e6:,.0f}/{total / 1e6:,.0f}" if total else f"{done / 1e6:,.0f}"
        line = f"{label} [{'#' * filled:<{_WIDTH}}] {amount} MB"
        end = "\r" if self._terminal and not finished else "\n"
        print(line, end=end, file=sys.stderr, flush=True)


def resolve_progress(progress: Progress | bool | None) -> Progress:
    """Turn a `progress` argument into a function."""
    if callable(progress):
        return progress
    return _Bar() if progress else lambda label, done, total: None

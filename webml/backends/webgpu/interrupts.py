"""Holds Ctrl-C back while Python and the executor are being brought into step."""

from __future__ import annotations

from types import FrameType

from webml._patches import fast_signal as signal


class Uninterrupted:
    """A context in which SIGINT is noted, to be handled on the way out."""

    def __enter__(self) -> None:
        self._interrupted = False
        self._handler = signal.getsignal(signal.SIGINT)
        try:
            if callable(self._handler):
                signal.signal(signal.SIGINT, self._note)
        except ValueError:
            self._handler = None  # Only the main thread is ever interrupted.

    def _note(self, _number: int, _frame: FrameType | None) -> None:
        self._interrupted = True

    def __exit__(self, *_exception: object) -> None:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
            if self._interrupted:
                self._handler(signal.SIGINT, None)

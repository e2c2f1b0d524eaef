"""Standard input in a page, where each line is typed into the output."""

import asyncio
import io

from pyodide.ffi import can_run_sync, run_sync

from webml._host.worker import emit

_waiting: list[asyncio.Future[str | None]] = []


class Keyboard(io.TextIOBase):
    """Asks the page for each line."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._unread = ""

    def readable(self) -> bool:
        return True

    def readline(self, size: int | None = -1, /) -> str:  # type: ignore[override]
        line = self._unread or (_ask() if size != 0 else "")
        end = len(line) if size is None or size < 0 else size
        self._unread = line[end:]
        return line[:end]

    def read(self, size: int | None = -1, /) -> str:
        return "".join(self) if size is None or size < 0 else self.readline(size)


def answer(line: str | None) -> None:
    """Take a line from the page. An empty string ends the input, and None stops the program."""
    if _waiting:
        _waiting.pop().set_result(line)


def _ask() -> str:
    if not can_run_sync():
        raise EOFError("this browser cannot pause Python for input: put the value into the code")
    _waiting.append(asyncio.get_running_loop().create_future())
    emit("input")
    line: str | None = run_sync(_waiting[-1])
    if line is None:
        raise KeyboardInterrupt
    return line

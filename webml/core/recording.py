"""Lets any layer tell `webml.capture` what a call that is being recorded does and depends on."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable
from itertools import repeat
from types import FrameType
from typing import Any, Protocol

from webml.core.backend import Backend
from webml.core.instructions import Instruction

Guard = Callable[[], object]

_NOT_THE_USERS = sys.stdlib_module_names | {"webml", "numpy"}


class Recorder(Protocol):
    """Hears what the engine does during a recorded call."""

    def watch(self, key: Hashable, guard: Guard, is_live: bool) -> None: ...

    def interrupt(self, action: str) -> None: ...

    def note_instruction(self, source: Backend, instruction: Instruction) -> None:
        """Called after a backend has accepted an instruction."""

    def note_gradient(self, leaf: Any) -> None:
        """Called before a leaf's gradient is read or written."""


active: Recorder | None = None
"""Set while a call is being recorded. Hot paths test it themselves."""


def watch(name: str, owner: object, guard: Guard, *, is_live: bool = False) -> None:
    """Replay the call only while `guard()` gives what it gives now.

    This is for the state of the engine's own objects, since capture does not trace their code. A
    guard is cheap and returns plain data, never a tensor. State that `is_live` reaches each replay
    through a feed, so it only has to stay the same for the rest of this call.
    """
    if active is not None:
        active.watch((name, id(owner)), guard, is_live)


def interrupt(action: str) -> None:
    """Let the call go on eagerly, since it does something that a replay would not.

    `action` follows the user's line in a sentence, as in "waits for the GPU".
    """
    if active is not None:
        active.interrupt(action)


def operands(values: Iterable[object]) -> list[object]:
    """Return where each tensor lives, and None for any other value, with no Python for each."""
    return list(map(getattr, values, repeat("_operand"), repeat(None)))


def user_line(frame: FrameType | None = None) -> str:
    """Return the file and line of the innermost frame of the user's own, from `frame` outwards."""
    frame, _ = _user_frame(frame or sys._getframe(1))
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def user_depth() -> int:
    """Return the `stacklevel` with which the caller's warning points at the user's own line."""
    return 1 + _user_frame(sys._getframe(1))[1]


def _user_frame(frame: FrameType) -> tuple[FrameType, int]:
    depth = 0
    while frame.f_back and module_of(frame).partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
        depth += 1
    return frame, depth


def module_of(frame: FrameType) -> str:
    """Return the name of the module whose code a frame runs."""
    return str(frame.f_globals.get("__name__"))

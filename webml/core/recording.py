"""Lets any layer tell `webml.capture` which Python state a recorded step depends on."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from itertools import repeat

Guard = Callable[[], object]

guards: dict[Hashable, Guard] | None = None
"""Set while a step is being recorded. Hot paths test it before they call `watch`."""


def watch(key: Hashable, guard: Guard) -> None:
    """Replay the step only while `guard()` equals what it gave when the recording ended.

    A guard returns plain data (numbers, strings, storage ids, tuples), never a tensor, and should
    be cheap. `key` names the state, so that state used twice is checked once.
    """
    if guards is not None:
        guards.setdefault(key, guard)


def operands(values: Iterable[object]) -> list[object]:
    """Return where each tensor lives, and None for any other value, with no Python for each."""
    return list(map(getattr, values, repeat("_operand"), repeat(None)))

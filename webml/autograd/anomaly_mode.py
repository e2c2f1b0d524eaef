"""Finds the op whose gradient first holds NaN, and the line that called it."""

from __future__ import annotations

import sys
import traceback
import warnings
import weakref
from collections.abc import Callable
from contextlib import ContextDecorator

from webml.autograd import engine, graph
from webml.autograd.graph import Gradients, Node
from webml.core.recording import user_depth, user_line

__all__ = ["detect_anomaly", "is_anomaly_enabled", "set_detect_anomaly"]

_origins: weakref.WeakKeyDictionary[Node, tuple[str, traceback.StackSummary]]
_origins = weakref.WeakKeyDictionary()
_checks_nan = True


def _note_origin(node: Node) -> None:
    frames = traceback.walk_stack(sys._getframe(user_depth() - 1))
    _origins[node] = user_line(), traceback.StackSummary.extract(frames, lookup_lines=False)


def _check(node: Node, name: str, differentiate: Callable[[], Gradients]) -> Gradients:
    line, stack = _origins.get(node, (None, None))
    try:
        gradients = differentiate()
        for position, (edge, gradient) in enumerate(zip(node.edges, gradients, strict=True)):
            if _checks_nan and edge and gradient is not None and gradient.isnan().any():
                origin = f"at {line}" if line else "before anomaly detection was turned on"
                raise RuntimeError(
                    f"Function '{name}' returned nan values in its {position}th output. "
                    f"Its forward op was called {origin}."
                )
    except Exception as error:
        if stack is not None:
            calls = "".join(reversed(stack.format()))
            error.add_note(f"The forward call of {name} (most recent call last):\n{calls}")
        raise
    return gradients


def is_anomaly_enabled() -> bool:
    """Tell whether anomaly detection is on."""
    return _check in engine.observers


def _switch(mode: bool, check_nan: bool) -> tuple[bool, bool]:
    """Change the settings, and return the old ones."""
    global _checks_nan
    before = is_anomaly_enabled(), _checks_nan
    others = [each for each in engine.observers if each is not _check]
    engine.observers[:] = [*others, _check] if mode else others
    graph.on_new_node = _note_origin if mode else None
    _checks_nan = check_nan
    return before


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off at once. As a context it restores the old setting."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _switch(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(*self._before)


class detect_anomaly(ContextDecorator):
    """A context in which an error of the backward pass tells the line of the forward op.

    With `check_nan`, a gradient that holds NaN is such an error. That reads every gradient, so it
    is slow.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan
        self._before: list[tuple[bool, bool]] = []
        warnings.warn("Anomaly Detection has been enabled, which slows training", stacklevel=2)

    def __enter__(self) -> None:
        self._before.append(_switch(True, self._check_nan))

    def __exit__(self, *exception: object) -> None:
        _switch(*self._before.pop())

"""Runs a page's program on the CPU where there is a GPU, but Python cannot wait for it."""

import js
from pyodide.ffi import can_run_sync

from webml._device import ALIASES
from webml._host.messages import emit
from webml._host.packages import scan

_is_needed = False
_has_chosen = False


def enable_if_needed() -> None:
    """Take note that the browser has a GPU."""
    global _is_needed
    _is_needed = not can_run_sync() and getattr(js, "webmlRelay", None) is None


def forget() -> None:
    """Let the next source choose again, since no variable is left."""
    global _has_chosen
    _has_chosen = False


def choose(source: str) -> None:
    """Give the GPU only to a program that awaits its results, and tell the page.

    Cells share their tensors, so the first one chooses for all.
    """
    global _has_chosen
    if not _is_needed or _has_chosen:
        return
    _has_chosen = True
    device = "webgpu" if scan.awaits(source) else "cpu"
    ALIASES.pop("webgpu", None)
    ALIASES.update(dict.fromkeys(ALIASES, device))
    if device == "cpu":
        ALIASES["webgpu"] = device
    emit("fallback", device == "cpu")

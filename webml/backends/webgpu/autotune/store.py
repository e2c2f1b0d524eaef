"""Keeps each adapter's tuning in the user's cache, or in the browser's storage for the site.

Tuning only saves time, so an entry that cannot be read or written counts as absent.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from webml._resources import tuning_folder
from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.autotune import choices
from webml.backends.webgpu.tuning import Tuning


def _name(adapter: Adapter) -> str:
    return f"{choices.checksum(choices.owner(adapter)):08x}.json"


async def load(adapter: Adapter) -> Tuning | None:
    """Return the adapter's tuning, unless it is absent, damaged or another's."""
    with suppress(OSError, ValueError):
        return choices.decode(adapter, await _read(_name(adapter)))
    return None


async def save(adapter: Adapter, tuning: Tuning) -> None:
    """Replace the adapter's tuning. A reader that meets half of it finds it damaged."""
    with suppress(OSError):
        await _write(_name(adapter), choices.encode(adapter, tuning))


async def _read(name: str) -> str:
    # A headless tab is given the desktop's cache, since its own storage is lost with it.
    if sys.platform == "emscripten" and "WEBML_CACHE" not in os.environ:
        from webml.backends.webgpu.browser import import_module

        return str(await (await import_module("executor-storage.js")).read(name))
    return (tuning_folder() / name).read_text("utf-8")


async def _write(name: str, text: str) -> None:
    if sys.platform == "emscripten" and "WEBML_CACHE" not in os.environ:
        from webml.backends.webgpu.browser import import_module

        await (await import_module("executor-storage.js")).write(name, text)
    else:
        tuning_folder().mkdir(parents=True, exist_ok=True)
        (tuning_folder() / name).write_text(text, "utf-8")

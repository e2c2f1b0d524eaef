"""Finds a model's files: in a folder, in an archive, or on the Hugging Face hub."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from webml._files.archive import Location, open_location
from webml._files.desktop_hub import DesktopRepository
from webml._files.downloads import MAIN, REVISION, Check
from webml._files.folders import Progress, Readable
from webml._files.waiting import in_browser

_SHORT_NAMES = {
    "distilgpt2": "distilbert/distilgpt2",
    **{f"gpt2{size}": f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")},
}
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def repository_name(name: str) -> str | None:
    """Return the hub's name for `name`, or None if it is a path."""
    if Path(name).expanduser().exists() or name.lower().endswith(".zip"):
        return None
    if _REPOSITORY.fullmatch(name):
        return name
    return _SHORT_NAMES.get(name)


async def open_files(
    location: Location | Readable, progress: Progress, check: Check, revision: str | None = None
) -> Readable:
    """Open a folder or archive if there is one by that name, and otherwise a hub repository."""
    revision = MAIN if revision is None else revision
    if not isinstance(revision, str) or not re.fullmatch(REVISION, revision, re.ASCII):
        raise ValueError(f"revision must be a branch, a tag or a commit, got {revision!r}")
    name = repository_name(location) if isinstance(location, str) else None
    if name is None and revision != MAIN:
        raise ValueError(
            f"revision={revision!r} is for a model on the hub, and {location} is a path or a file; "
            "leave it out"
        )
    if isinstance(location, Readable):
        return location
    if name is None:
        try:
            return await open_location(location)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{error}; name a model folder, gpt2, distilgpt2, or owner/name on the hub"
            ) from None
    if in_browser():
        from webml._files.browser_hub import BrowserRepository

        return BrowserRepository(name, progress, check, revision)
    return DesktopRepository(name, progress, check, revision)


async def cached_models() -> list[dict[str, Any]]:
    """In a tab, return the `name` and the `size` in bytes of each model that the browser keeps.

    `holds` says how much of it is there: the whole "model", a "part" of its weights, other "files"
    such as its tokenizer, or only its "config".
    """
    _require_browser("cached_models")
    from webml._files import browser_cache

    return await browser_cache.cached_models()


async def remove_cached_model(name: str) -> None:
    """In a tab, delete a model's downloaded files, of every revision."""
    _require_browser("remove_cached_model")
    from webml._files import browser_cache

    await browser_cache.remove_cached_model(_SHORT_NAMES.get(name, name))


def _require_browser(function: str) -> None:
    if not in_browser():
        raise RuntimeError(f"{function} is for a browser's cache; on the desktop use `hf cache`")

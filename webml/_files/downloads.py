"""What downloads on the desktop and in a tab have in common."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from webml._files.folders import Source

Check = Callable[[Source], Awaitable[None]]
"""Raises FormatError for a download that is damaged, which is then not kept."""


class HubError(OSError):
    """A download failed, even after the retries that make sense."""


def explain_status(name: str, status: int) -> str:
    """Say what an HTTP status means for someone who wanted the file `name`."""
    if status in (401, 403, 404):
        reason = "no such model or folder, or the model is private or gated; check the name"
    elif status == 429:
        reason = "the hub is limiting requests; try again in a few minutes"
    elif status >= 500:
        reason = "the hub is failing or out of reach; try again later"
    else:
        reason = "the request was refused"
    return f"could not download {name}: {reason} (HTTP {status})"

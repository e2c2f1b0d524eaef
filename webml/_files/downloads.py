"""What downloads on the desktop and in a tab have in common."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Awaitable, Callable

from webml._files.folders import CHAT_TEMPLATE, Progress, Readable, Source

MAIN = "main"
REVISION = r"\w[\w.+-]*(?:/\w[\w.+-]*)*"
"""The pattern of a branch, a tag or a commit."""

UNREACHABLE_HEADER = "X-Hub-Unreachable"
"""With this, webml's own server tells a tab that the desktop got no answer from the hub."""

NOT_RELAYED_HEADER = "X-Hub-Not-Relayed"
"""With this, it says that the hub was not asked, so the file may exist after all."""

LISTING = ".listing.json"
"""The name under which a tab keeps the list of a repository's files."""

LONGEST_LISTING = 1000
"""The hub lists no more entries in one answer."""

Check = Callable[[Source], Awaitable[None]]
"""Raises FormatError for a download that is damaged, which is then not kept."""


class HubError(OSError):
    """A download failed, even after the retries that make sense."""


class UnreachableError(HubError):
    """The hub gave no answer at all."""


class Repository(Readable):
    """One revision of a repository on the hub."""

    def __init__(
        self, repository: str, progress: Progress, check: Check, revision: str = MAIN
    ) -> None:
        self.name = repository if revision == MAIN else f"{repository}@{revision}"
        self.repository = repository
        self.revision = revision
        self.progress = progress
        self.check = check
        self._is_offline = False

    @abstractmethod
    async def open_once(self, name: str, offline: bool) -> Source | None:
        """Return a file, or None if it is absent. When `offline`, look only in the cache."""

    @abstractmethod
    async def list_templates(self, offline: bool) -> list[str]:
        """Return the paths of the files in the subfolder of named templates."""

    async def named_templates(self) -> dict[str, Source]:
        # Listing takes a request of another kind, which is spared where there is no chat at all.
        if await self.open_optional(CHAT_TEMPLATE) is None:
            return {}
        try:
            paths = await self.list_templates(self._is_offline)
        except HubError as error:
            warnings.warn(f"{self.name} may have further chat templates: {error}", stacklevel=1)
            paths = await self.list_templates(offline=True)
        return await self._templates_among(paths)

    async def open_optional(self, name: str) -> Source | None:
        try:
            return await self.open_once(name, self._is_offline)
        except UnreachableError:  # A cached model must open without a network.
            self._is_offline = True
            warnings.warn(
                f"could not ask the hub whether {self.name} has {name}, so only the files that "
                "were downloaded before are used; load it once with a connection",
                stacklevel=1,
            )
            return None


def explain_status(name: str, status: int) -> str:
    """Say what an HTTP status means for someone who wanted the file `name`."""
    if status in (401, 403, 404):
        reason = (
            "no such model, revision or folder, or the model is private or gated; check the name"
        )
    elif status == 429:
        reason = "the hub is limiting requests; try again in a few minutes"
    elif status >= 500:
        reason = "the hub is failing or out of reach; try again later"
    else:
        reason = "the request was refused"
    return f"could not download {name}: {reason} (HTTP {status})"

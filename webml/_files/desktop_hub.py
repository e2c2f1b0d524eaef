"""Downloads on the desktop, kept in the usual cache of huggingface_hub."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

from webml._files.downloads import Check, HubError, explain_status
from webml._files.errors import FormatError
from webml._files.folders import FileSource, Progress, Readable, Source


class DesktopRepository(Readable):
    """Downloads through huggingface_hub, which retries, resumes and keeps the shared cache."""

    def __init__(self, name: str, progress: Progress, check: Check) -> None:
        self.name = name
        self._progress = progress
        self._check = check

    async def open(self, name: str) -> Source | None:
        path = await self.checked_path(name)
        return None if path is None else FileSource.open(path, f"{self.name}/{name}")

    async def checked_path(self, name: str) -> Path | None:
        """Return where the cache has a whole file, or None if the repository lacks it."""
        if (path := self._download(name)) is None:
            return None
        try:
            await self._check(FileSource.open(path, f"{self.name}/{name}"))
        except FormatError:
            path.resolve().unlink()  # The cache takes whatever arrives with status 200.
            path.unlink(missing_ok=True)
            raise
        return path

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        label = f"{self.name}/{name}"
        try:
            path = hf_hub_download(
                self.name,
                name,
                endpoint=os.environ.get("HF_ENDPOINT"),
                cache_dir=os.environ.get("HF_HUB_CACHE"),
                tqdm_class=_forwarding_bar(self._progress, f"Downloading {name}"),
            )
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # Its HTTP client's errors share no base with its own.
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
            if isinstance(cause, errors.HfHubHTTPError):
                if cause.response.status_code == 404 and name != "config.json":
                    return None  # A mirror may not say what exactly was not found.
                raise HubError(explain_status(label, cause.response.status_code)) from error
            reason = str(cause or error).partition("\n")[0] or type(cause or error).__name__
            raise HubError(f"could not download {label} ({reason}); try again") from error
        return Path(path)


def _forwarding_bar(progress: Progress, label: str) -> Any:
    """Return a tqdm class that draws nothing and reports to `progress`."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_arguments: Any, **_options: Any) -> None:
            progress(label, int(self.n), int(self.total or 0))

    return Bar

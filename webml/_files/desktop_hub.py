"""Downloads on the desktop, kept in the usual cache of huggingface_hub."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from webml._files.downloads import HubError, Repository, UnreachableError, explain_status
from webml._files.errors import FormatError
from webml._files.folders import CHAT_TEMPLATE, NAMED_TEMPLATES, FileSource, Progress, Source

_SILENCE_SECONDS = 30


class DesktopRepository(Repository):
    """Downloads through huggingface_hub, which retries, resumes and keeps the shared cache."""

    async def open(self, name: str) -> Source | None:
        return self._source(name, await self.checked_path(name))

    async def open_once(self, name: str, offline: bool) -> Source | None:
        path = self.cached_path(name) if offline else await self.checked_path(name, optional=True)
        return self._source(name, path)

    async def list_templates(self, offline: bool) -> list[str]:
        from huggingface_hub import HfApi, constants, errors

        if offline or constants.HF_HUB_OFFLINE:
            default = self.cached_path(CHAT_TEMPLATE)
            cached = default.parent.glob(f"{NAMED_TEMPLATES}/*") if default else ()
            return sorted(f"{NAMED_TEMPLATES}/{path.name}" for path in cached)
        hub = HfApi(os.environ.get("HF_ENDPOINT"))
        try:
            listed = hub.list_repo_tree(self.repository, NAMED_TEMPLATES, revision=self.revision)
            return [entry.path for entry in listed]
        except Exception as error:
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 404:
                return []
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise HubError(f"could not list {self.name}/{NAMED_TEMPLATES} ({reason})") from error

    def list_files(self) -> list[dict[str, Any]]:
        """Return the hub's first page of files and folders, in the form in which it sends them."""
        from huggingface_hub import constants, utils

        host = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
        url = f"{host}/api/models/{self.repository}/tree/{quote(self.revision, safe='')}"
        try:
            response = utils.get_session().get(
                f"{url}?recursive=true", headers=utils.build_hf_headers(), timeout=_SILENCE_SECONDS
            )
        except Exception as error:  # Its HTTP client's errors share no base with its own.
            raise UnreachableError(f"could not list {self.name} ({error})") from error
        if not response.is_success:
            raise HubError(explain_status(self.name, response.status_code))
        return list(response.json())

    def _source(self, name: str, path: Path | None) -> Source | None:
        return None if path is None else FileSource.open(path, f"{self.name}/{name}")

    def _look_up(self, name: str) -> object:
        """Return the cache's path, its mark for a file that the hub lacks, or None."""
        from huggingface_hub import try_to_load_from_cache

        cache = os.environ.get("HF_HUB_CACHE")
        return try_to_load_from_cache(self.repository, name, cache, self.revision)

    def is_known(self, name: str) -> bool:
        """Whether the cache has the file, or knows that the hub lacks it."""
        return self._look_up(name) is not None

    def cached_path(self, name: str) -> Path | None:
        found = self._look_up(name)
        return Path(found) if isinstance(found, str) else None

    async def checked_path(self, name: str, optional: bool = False) -> Path | None:
        """Return where the cache has a whole file, or None if the repository lacks it."""
        if (path := self._download(name, optional)) is None:
            return None
        try:
            await self.check(FileSource.open(path, f"{self.name}/{name}"))
        except FormatError:
            path.resolve().unlink()  # The cache takes whatever arrives with status 200.
            path.unlink(missing_ok=True)
            raise
        return path

    def _download(self, name: str, optional: bool) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        label = f"{self.name}/{name}"
        try:
            path = hf_hub_download(
                self.repository,
                name,
                revision=self.revision,
                endpoint=os.environ.get("HF_ENDPOINT"),
                cache_dir=os.environ.get("HF_HUB_CACHE"),
                tqdm_class=_forwarding_bar(self.progress, f"Downloading {name}"),
            )
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # Its HTTP client's errors share no base with its own.
            if self.is_known(name) and self.cached_path(name) is None:
                return None
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
            if isinstance(cause, errors.HfHubHTTPError):
                status = cause.response.status_code
                may_be_absent = optional or name != "config.json"
                is_revision = isinstance(cause, errors.RevisionNotFoundError)
                if status == 404 and may_be_absent and not is_revision:
                    return None  # A mirror may not say what exactly was not found.
                raise HubError(explain_status(label, status)) from error
            reason = str(cause or error).partition("\n")[0] or type(cause or error).__name__
            kind = HubError if cause is error else UnreachableError
            raise kind(f"could not download {label} ({reason}); try again") from error
        return Path(path)


def _forwarding_bar(progress: Progress, label: str) -> Any:
    """Return a tqdm class that draws nothing and reports to `progress`."""
    from tqdm import tqdm

    # A Xet download has two bars, for the bytes that have arrived and those that are written.
    # Either can be ahead, and the first changes its total as it goes.
    furthest = 0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            self._size = int(options.get("total") or 0)
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_arguments: Any, **_options: Any) -> None:
            nonlocal furthest
            furthest = max(furthest, int(self.n))
            progress(label, min(furthest, self._size or furthest), self._size)

    return Bar

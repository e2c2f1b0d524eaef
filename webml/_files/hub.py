"""Finds a model's files: in a folder, in an archive, or on the Hugging Face hub."""

from __future__ import annotations

import io
import os
import re
from pathlib import Path
from typing import Any

from webml._files.archive import Location, open_location
from webml._files.errors import FormatError, refuse_impostor
from webml._files.folders import FileSource, Progress, Readable, Source
from webml._files.waiting import in_browser
from webml.serialization.tensor_file import read_header

_SHORT_NAMES = {
    "distilgpt2": "distilbert/distilgpt2",
    **{f"gpt2{size}": f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")},
}
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


class HubError(OSError):
    """A download failed, even after the retries that make sense."""


def repository_name(name: str) -> str | None:
    """Return the hub's name for `name`, or None if it is a path."""
    if Path(name).expanduser().exists() or name.lower().endswith(".zip"):
        return None
    if _REPOSITORY.fullmatch(name):
        return name
    return _SHORT_NAMES.get(name)


async def open_model(location: Location | Readable, progress: Progress) -> Readable:
    """Open a folder or archive if there is one by that name, and otherwise a hub repository."""
    if isinstance(location, Readable):
        return location
    if not isinstance(location, str) or (name := repository_name(location)) is None:
        try:
            return await open_location(location)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{error}; name a model folder, gpt2, distilgpt2, or owner/name on the hub"
            ) from None
    if in_browser():
        from webml._files.browser_hub import BrowserRepository

        return BrowserRepository(name, progress)
    return DesktopRepository(name, progress)


async def check_download(source: Source) -> None:
    """Raise FormatError unless a file is whole and of the kind that its name says."""
    if source.name.endswith(".safetensors"):
        await read_header(source)
    elif source.name.endswith(".json"):
        await source.read_json()
    else:
        refuse_impostor(source.name, await source.read(0, min(source.size, 64)))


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


class DesktopRepository(Readable):
    """Downloads through huggingface_hub, which retries, resumes and keeps the shared cache."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.name = name
        self._progress = progress

    async def open(self, name: str) -> Source | None:
        path = await self.checked_path(name)
        return None if path is None else FileSource.open(path, f"{self.name}/{name}")

    async def checked_path(self, name: str) -> Path | None:
        """Return where the cache has a whole file, or None if the repository lacks it."""
        if (path := self._download(name)) is None:
            return None
        try:
            await check_download(FileSource.open(path, f"{self.name}/{name}"))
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


async def cached_models() -> list[dict[str, Any]]:
    """In a tab, return the `name` and the `size` in bytes of each model that the browser keeps."""
    _require_browser("cached_models")
    from webml._files import browser_hub

    return await browser_hub.cached_models()


async def remove_cached_model(name: str) -> None:
    """In a tab, delete a model's downloaded files."""
    _require_browser("remove_cached_model")
    from webml._files import browser_hub

    await browser_hub.remove_cached_model(_SHORT_NAMES.get(name, name))


def _require_browser(function: str) -> None:
    if not in_browser():
        raise RuntimeError(f"{function} is for a browser's cache; on the desktop use `hf cache`")

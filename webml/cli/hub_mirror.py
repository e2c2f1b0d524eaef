"""Hands the tab model files from the desktop's Hugging Face cache.

The desktop and the tab then share one download, and a hub that sends no CORS headers still works.
"""

import asyncio
import json
import re
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from webml._files.desktop_hub import DesktopRepository
from webml._files.downloads import REVISION
from webml._files.folders import NAMED_TEMPLATES, Progress

_WORD = r"\w[\w.-]*"
_REPOSITORY = rf"(?P<repository>(?:{_WORD}/)?{_WORD})"
# The slashes of a revision are still quoted in a route, which tells them from those of a subfolder.
_REVISION = rf"(?P<revision>{REVISION.replace('/', '%2F')})"
_FILE = re.compile(
    rf"{_REPOSITORY}/resolve/{_REVISION}/(?P<file>(?:{_WORD}/)*"
    r"(?:\w(?:[\w.-]|%20)*\.(?:json|txt|jinja|safetensors|model|spm|bpe|codes|md)"
    r"|(?:pytorch|adapter)_model[\w.-]*\.bin))",
    re.ASCII,
)
_LISTING = re.compile(
    rf"api/models/{_REPOSITORY}/tree/{_REVISION}(?P<templates>/{NAMED_TEMPLATES})?", re.ASCII
)
_PATIENCE_SECONDS = 0.5


class Underway(NamedTuple):
    """How many bytes the desktop has of a file, and of how many; 0 while that is unknown."""

    done: int
    total: int


def _origin(repository: str, revision: str, progress: Progress) -> DesktopRepository:
    from webml.models.hub import check_any_download

    return DesktopRepository(repository, progress, check_any_download, revision)


def listing(repository: str, revision: str, only_templates: bool) -> list[dict[str, Any]]:
    """Return the hub's entries for all files, or only the paths of the named chat templates."""
    origin = _origin(repository, revision, lambda *_: None)
    if only_templates:
        return [{"path": path} for path in asyncio.run(origin.list_templates(offline=False))]
    return origin.list_files()


def is_relayed(route: str) -> bool:
    """Whether a route names a listing, or a kind of file that models are made of."""
    return bool(_LISTING.fullmatch(route) or _FILE.fullmatch(route))


def fetch(repository: str, revision: str, file: str, progress: Progress) -> Path | None:
    """Return a file, downloading it if need be, or None if the repository has no such file."""
    origin = _origin(repository, revision, progress)
    if origin.is_known(file):
        return origin.cached_path(file)
    return asyncio.run(origin.checked_path(file, optional=True))


class _Download:
    def __init__(self, repository: str, revision: str, file: str) -> None:
        self.state = Underway(0, 0)
        self.outcome: Future[Path | None] = Future()
        # A daemon, so that Ctrl-C need not wait for it.
        threading.Thread(target=self._run, args=(repository, revision, file), daemon=True).start()

    def _run(self, repository: str, revision: str, file: str) -> None:
        try:
            self.outcome.set_result(fetch(repository, revision, file, self._note))
        except Exception as error:
            self.outcome.set_exception(error)

    def _note(self, _label: str, done: int, total: int) -> None:
        self.state = Underway(done, total)


class Mirror:
    """Downloads in the background, so that a tab can ask how far it is."""

    def __init__(self) -> None:
        self._downloads: dict[str, _Download] = {}
        self._lock = threading.Lock()

    def poll(self, route: str) -> Path | bytes | Underway | None:
        """As `fetch`, for ``OWNER/NAME/resolve/REVISION/FILE``, but it returns within a moment.

        The route of a listing gives that listing.
        """
        if match := _LISTING.fullmatch(route):
            found = listing(
                match["repository"], unquote(match["revision"]), bool(match["templates"])
            )
            return json.dumps(found).encode()
        if (match := _FILE.fullmatch(route)) is None:
            return None
        names = map(unquote, match.group("repository", "revision", "file"))
        with self._lock:
            if route not in self._downloads:
                self._downloads[route] = _Download(*names)
            download = self._downloads[route]
        if not wait([download.outcome], _PATIENCE_SECONDS).done:
            return download.state
        with self._lock:
            self._downloads.pop(route, None)
        return download.outcome.result()

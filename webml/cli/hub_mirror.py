"""Hands the tab model files from the desktop's Hugging Face cache.

The desktop and the tab then share one download, and a hub that sends no CORS headers still works.
"""

import asyncio
import json
import re
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import NamedTuple

from webml._files.desktop_hub import DesktopRepository
from webml._files.downloads import REVISION
from webml._files.folders import NAMED_TEMPLATES, Progress

_WORD = r"\w[\w.-]*"
_ROUTE = re.compile(
    rf"(?P<repository>{_WORD}/{_WORD})/resolve/(?P<revision>{REVISION})(?<!/{NAMED_TEMPLATES})/"
    rf"(?P<file>{_WORD}\.(json|txt|jinja|safetensors)|pytorch_model[\w.-]*\.bin"
    rf"|{NAMED_TEMPLATES}/\w[\w .-]*\.jinja)",
    re.ASCII,
)
_LISTING = re.compile(
    rf"api/models/(?P<repository>{_WORD}/{_WORD})/tree/(?P<revision>{REVISION})/{NAMED_TEMPLATES}",
    re.ASCII,
)
_PATIENCE_SECONDS = 0.5


class Underway(NamedTuple):
    """How many bytes the desktop has of a file, and of how many; 0 while that is unknown."""

    done: int
    total: int


def _origin(repository: str, revision: str, progress: Progress) -> DesktopRepository:
    from webml.models.hub import check_download

    return DesktopRepository(repository, progress, check_download, revision)


def _list_templates(repository: str, revision: str) -> bytes:
    origin = _origin(repository, revision, lambda *_: None)
    paths = asyncio.run(origin.list_templates(offline=False))
    return json.dumps([{"path": path} for path in paths]).encode()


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

        The route of the hub's listing of chat templates gives that listing.
        """
        if listing := _LISTING.fullmatch(route):
            return _list_templates(*listing.group("repository", "revision"))
        match = _ROUTE.fullmatch(route)
        if match is None:
            return None
        with self._lock:
            if route not in self._downloads:
                self._downloads[route] = _Download(*match.group("repository", "revision", "file"))
            download = self._downloads[route]
        if not wait([download.outcome], _PATIENCE_SECONDS).done:
            return download.state
        with self._lock:
            self._downloads.pop(route, None)
        return download.outcome.result()

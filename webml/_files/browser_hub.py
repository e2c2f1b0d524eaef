"""Downloads in a tab, kept in the browser's private file system.

A file is stored as numbered parts, each written whole or not at all, so a download resumes after a
closed tab. `download.json` says which version of the file they belong to, and whether it is whole,
or that the hub has no such file. A revision other than main has a folder of its own.
The bytes stay in JavaScript blobs and never enter Python's heap.
"""

from __future__ import annotations

import asyncio
import json
import os
import warnings
from collections.abc import Awaitable
from typing import Any
from urllib.parse import quote

import js
from pyodide.ffi import JsException

from webml._files.browser_files import BlobSource, PrivateFolder, join_blobs
from webml._files.downloads import (
    LISTING,
    NOT_RELAYED_HEADER,
    UNREACHABLE_HEADER,
    HubError,
    Repository,
    UnreachableError,
    explain_status,
)
from webml._files.errors import FormatError, StorageUnavailableError
from webml._files.folders import NAMED_TEMPLATES, PIECE_BYTES, Source

CACHE = PrivateFolder("webml", "models")
RECORD = "download.json"
_VERSION = 2
_READABLE_VERSIONS = (1, _VERSION)
_PART_BYTES = PIECE_BYTES
_RETRY_SECONDS = (0.5, 2.0, 5.0)
_SILENCE_SECONDS = 30.0
# webml's own server answers with the first while it downloads, and with the others if that failed.
_UNDERWAY = 202
_RELAYED_ERRORS = {422: FormatError, 424: HubError}


class _TransientError(Exception):
    """A failure that another try may get past."""


class _NoAnswerError(_TransientError):
    """A request that got no response."""


class BrowserRepository(Repository):
    """A hub repository. A file that was downloaded once is never requested again."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.host = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        self.headers: dict[str, str] = {}

    def _download(self, name: str) -> _Download:
        return _Download(self, name)

    async def cached(self, name: str) -> Source | None:
        """Return a file if it has been downloaded."""
        return await self._download(name).cached()

    async def forget(self, *names: str) -> None:
        """Drop what is known of some files."""
        for name in names:
            await self._download(name).discard()

    async def open(self, name: str) -> Source | None:
        source = await self._download(name).get()
        if source is None and name == "config.json":  # Every model has one.
            raise HubError(explain_status(f"{self.name}/{name}", 404))
        return source

    async def open_once(self, name: str, offline: bool) -> Source | None:
        download = self._download(name)
        source = await download.cached()
        if source is not None or download.is_absent or offline:
            return source
        if (source := await download.get()) is None:
            await download.record_absence()
        return source

    async def list_templates(self, offline: bool) -> list[str]:
        listing = await self.open_once(NAMED_TEMPLATES, offline)
        return [entry["path"] for entry in json.loads(await listing.read_all())] if listing else []

    async def first(self, *names: str) -> tuple[str, Source]:
        for name in names:
            if (source := await self.cached(name)) is not None:
                return name, source
        return await super().first(*names)


class _Download:
    def __init__(self, origin: BrowserRepository, name: str) -> None:
        host = origin.host.rstrip("/")
        revision = quote(origin.revision, safe="")
        self._url = f"{host}/{origin.repository}/resolve/{revision}/{quote(name)}"
        if name in (NAMED_TEMPLATES, LISTING):  # A listing is kept as a file is.
            kind = "" if origin.repository.startswith(("datasets/", "spaces/")) else "models/"
            rest = "?recursive=true" if name == LISTING else f"/{name}"
            self._url = f"{host}/api/{kind}{origin.repository}/tree/{revision}{rest}"
        self._headers = origin.headers
        self._label = f"{origin.name}/{name}"
        self._name = name
        self._stage = f"Downloading {name}"
        self._progress = origin.progress
        self._check = origin.check
        self._folder = CACHE.child(quote(origin.name, safe="")).child(quote(name, safe=""))
        self.is_absent = False
        self._storing = True
        self._parts: list[Any] = []
        self._etag: str | None = None

    def _source(self) -> BlobSource:
        return BlobSource(join_blobs(self._parts), self._label)

    def _size(self) -> int:
        return sum(int(part.size) for part in self._parts)

    async def cached(self) -> Source | None:
        """Take up the stored parts, and return the file if they are all of it."""
        self._parts = []
        try:
            stored = await self._folder.open(RECORD)
            record = {} if stored is None else await stored.read_json()
        except StorageUnavailableError:
            self._storing = False
            return None
        except FormatError:
            return None
        if record.get("version") not in _READABLE_VERSIONS:
            return None
        self.is_absent = record.get("absent") is True
        self._etag = record.get("etag")
        while (part := await self._folder.open(str(len(self._parts)))) is not None:
            self._parts.append(part.blob)
        return self._source() if record.get("size") == self._size() else None

    async def get(self) -> Source | None:
        if (source := await self.cached()) is not None:
            return source
        if not self._storing:
            return await self._get_checked()
        release = await self._folder.lock(patience=None)
        try:
            # Another tab may have held the lock to download the same file.
            return await self.cached() or await self._get_checked()
        finally:
            release()

    async def record_absence(self) -> None:
        await self._record(size=None, absent=True)

    async def _get_checked(self) -> Source | None:
        if not await self._fetch_with_retries():
            return None
        source = self._source()
        try:
            await self._check(source)
        except FormatError:
            await self.discard()
            raise
        await self._record(size=source.size)
        return source

    async def _fetch_with_retries(self) -> bool:
        failures = 0
        while True:
            before = self._size()
            try:
                return await self._fetch()
            except _TransientError as error:
                if self._etag and self._size() > before:
                    failures = 0
                if failures == len(_RETRY_SECONDS):
                    kind = UnreachableError if isinstance(error, _NoAnswerError) else HubError
                    raise kind(str(error)) from None
                await asyncio.sleep(_RETRY_SECONDS[failures])
                failures += 1

    async def _fetch(self) -> bool:
        """Request the missing bytes once, and return whether the file exists."""
        abandon = js.AbortController.new()
        options = js.Object.new()
        options.signal = abandon.signal
        options.cache = "no-store"  # The HTTP cache would hold a second copy, or a bad one.
        options.referrerPolicy = "no-referrer"  # The hub refuses some, such as *.workers.dev.
        options.headers = js.Headers.new()
        for header, value in self._headers.items():
            options.headers.set(header, value)
        resuming = bool(self._parts and self._etag)
        if resuming:
            options.headers.set("Range", f"bytes={self._size()}-")
        try:
            response = await self._request(options, abandon)
            status = int(response.status)
            etag = response.headers.get("ETag") or None
            if resuming and (status == 416 or (status == 206 and etag != self._etag)):
                await self.discard()  # The file has changed on the hub.
                raise _TransientError(f"{self._label} changed during its download; try again")
            if status == 404:
                return False
            if status in (408, 429) or status >= 500:
                raise _TransientError(explain_status(self._label, status))
            if not response.ok:
                raise HubError(explain_status(self._label, status))
            if status != 206:
                await self.discard()
                self._etag = etag
                await self._record(size=None)
            await self._receive(response, abandon)
            return True
        finally:
            abandon.abort()

    async def _request(self, options: Any, abandon: Any) -> Any:
        while True:
            try:
                response = await self._within(js.fetch(self._url, options), abandon)
            except _TransientError as error:
                raise _NoAnswerError(str(error)) from None
            if response.headers.has(NOT_RELAYED_HEADER):
                raise HubError(
                    f"could not download {self._label}: webml's local server hands over only a "
                    "model's weights, settings and vocabulary; fetch other files with `hf download`"
                )
            if response.status != _UNDERWAY and response.status not in _RELAYED_ERRORS:
                return response
            text = await self._within(response.text(), abandon)
            if response.headers.has(UNREACHABLE_HEADER):
                raise UnreachableError(text)
            if response.status != _UNDERWAY:
                raise _RELAYED_ERRORS[response.status](text)
            self._progress(f"Downloading {self._name}", *json.loads(text))
            self._stage = f"Storing {self._name}"  # The count will start again, for the tab's copy.

    async def _receive(self, response: Any, abandon: Any) -> None:
        done = self._size()
        length = int(response.headers.get("Content-Length") or 0)
        total = done + length if length else 0
        reader = response.body.getReader()
        chunks: list[Any] = []
        kept = done
        try:
            while not (chunk := await self._within(reader.read(), abandon)).done:
                chunks.append(chunk.value)
                done += chunk.value.length
                # A compressed response is longer than its Content-Length.
                self._progress(self._stage, done, total and max(total, done))
                if done - kept >= _PART_BYTES:
                    await self._keep(chunks)
                    chunks, kept = [], done
        except _TransientError:
            await self._keep(chunks)
            raise
        await self._keep(chunks)
        if done < total:
            raise _TransientError(f"{self._label} ended after {done:,} of {total:,} bytes")

    async def _within(self, promise: Awaitable[Any], abandon: Any) -> Any:
        seconds = _SILENCE_SECONDS
        timer = asyncio.get_event_loop().call_later(seconds, abandon.abort)
        try:
            return await promise
        except JsException as error:
            reason = f"no answer for {seconds:g} s" if abandon.signal.aborted else error.message
            raise _TransientError(
                f"could not download {self._label} ({reason}); check the connection and try again"
            ) from None
        finally:
            timer.cancel()

    async def _keep(self, chunks: list[Any]) -> None:
        if not chunks:
            return
        part = join_blobs(chunks)
        name = str(len(self._parts))
        if self._storing:
            try:
                await self._folder.write_blob(name, part)
            except OSError as error:
                self._stop_storing(error)
            else:
                stored = await self._folder.open(name)
                part = part if stored is None else stored.blob  # The copy in memory can go.
        self._parts.append(part)

    async def _record(self, size: int | None, absent: bool = False) -> None:
        if self._storing:
            record = {"version": _VERSION, "etag": self._etag, "size": size, "absent": absent}
            try:
                await self._folder.write(RECORD, json.dumps(record).encode())
            except OSError as error:
                self._stop_storing(error)

    def _stop_storing(self, error: OSError) -> None:
        self._storing = False
        warnings.warn(f"{self._label} will not be kept for the next visit: {error}", stacklevel=1)

    async def discard(self) -> None:
        self._parts = []
        self._etag = None
        try:
            for name in await self._folder.file_sizes():
                await self._folder.remove(name)
        except StorageUnavailableError:
            pass

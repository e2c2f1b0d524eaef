"""Files in a browser: blobs, dropped files, and the origin's private file system (OPFS).

Only the asynchronous APIs are used. They work on any thread, readers do not exclude each other,
and the browser commits a written file at once when it is closed.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import js
from pyodide.ffi import JsException, create_once_callable, create_proxy

from webml._files.errors import LockedError, StorageFullError, StorageUnavailableError
from webml._files.folders import NAMED_TEMPLATES, Folder, Readable, Release, Source, Write
from webml._patches import give_errors_a_stack

give_errors_a_stack()


def to_blob(data: bytes | memoryview) -> Any:
    """Copy bytes out of the heap."""
    # to_js and assign give wrong bytes above the 2 GiB address; getBuffer is right everywhere.
    proxy = create_proxy(memoryview(data), roundtrip=True)
    buffer = proxy.getBuffer("u8")
    try:
        return js.Blob.new(js.Array.of(buffer.data))
    finally:
        buffer.release()
        proxy.destroy()


def join_blobs(parts: Iterable[Any], media_type: str = "") -> Any:
    """Return one blob that refers to `parts`, without copying them."""
    array = js.Array.new()
    for part in parts:
        array.push(part)
    return js.Blob.new(array, type=media_type)


@contextmanager
def _os_errors(name: str) -> Iterator[None]:
    try:
        yield
    except JsException as error:
        if error.name == "QuotaExceededError":
            raise StorageFullError(
                f"the browser's storage for this site is full, so {name} was not written; "
                "delete a run or a downloaded model"
            ) from None
        raise OSError(f"{name}: {error.message} ({error.name})") from None


class BlobSource(Source):
    """A JavaScript Blob or File."""

    def __init__(self, blob: Any, name: str) -> None:
        self.blob = blob
        self.name = name
        self.size = int(blob.size)

    async def _read(self, offset: int, size: int) -> bytes:
        with _os_errors(self.name):
            buffer = await self.blob.slice(offset, offset + size).arrayBuffer()
        return bytes(buffer.to_bytes())


class DroppedFiles(Readable):
    """JavaScript Files that a user picked."""

    name = "the chosen set of files"

    def __init__(self, files: Iterable[Any]) -> None:
        self.sources = {_path_of(file): BlobSource(file, str(file.name)) for file in files}

    async def open(self, name: str) -> Source | None:
        return self.sources.get(name)

    async def named_templates(self) -> dict[str, Source]:
        return await self._templates_among(self.sources)


def _path_of(file: Any) -> str:
    """A file of a picked folder has only the last part of its path as its name."""
    path = f"{NAMED_TEMPLATES}/{file.name}"
    return path if getattr(file, "webkitRelativePath", "").endswith(f"/{path}") else str(file.name)


class PrivateFolder(Folder):
    """A folder in the origin's private file system."""

    def __init__(self, *parts: str) -> None:
        self._parts = parts
        self.name = parts[-1]
        self._lock_name = "/".join(parts)

    async def check_available(self) -> None:
        await self._handle()

    async def _handle(self, create: bool = False) -> Any:
        try:
            handle = await js.navigator.storage.getDirectory()
            js.FileSystemFileHandle.prototype.createWritable  # noqa: B018 (Safari 18 lacks it)
        except (AttributeError, JsException) as error:
            raise StorageUnavailableError(
                f"this browser gives the page no private storage, so nothing can be kept ({error})"
            ) from None
        with _os_errors(self.name):
            for part in self._parts:
                handle = await _unless_missing(handle.getDirectoryHandle(part, create=create))
                if handle is None:
                    break
        return handle

    async def open(self, name: str) -> BlobSource | None:
        if (folder := await self._handle()) is None:
            return None
        with _os_errors(name):
            handle = await _unless_missing(folder.getFileHandle(name))
            file = None if handle is None else await _unless_missing(handle.getFile())
        # A file exists, empty, from the start of its first write.
        if file is None or file.size == 0:
            return None
        return BlobSource(file, f"{self.name}/{name}")

    @asynccontextmanager
    async def _stream(self, name: str) -> AsyncIterator[Any]:
        folder = await self._handle(create=True)
        with _os_errors(name):
            handle = await folder.getFileHandle(name, create=True)
            stream = await handle.createWritable()
            try:
                yield stream
            except BaseException:
                with suppress(JsException):
                    await stream.abort()
                raise
            await stream.close()

    @asynccontextmanager
    async def create(self, name: str) -> AsyncIterator[Write]:
        async with self._stream(name) as stream:

            async def write(data: bytes | memoryview) -> None:
                await stream.write(to_blob(data))

            yield write

    async def write_blob(self, name: str, blob: Any) -> None:
        async with self._stream(name) as stream:
            await stream.write(blob)

    def child(self, name: str) -> PrivateFolder:
        return PrivateFolder(*self._parts, name)

    async def _entries(self, kind: str) -> list[Any]:
        if (folder := await self._handle()) is None:
            return []
        with _os_errors(self.name):
            return [entry async for entry in folder.values() if entry.kind == kind]

    async def file_sizes(self) -> dict[str, int]:
        sizes = {}
        for entry in await self._entries("file"):
            with suppress(JsException):  # Another tab may be replacing it.
                sizes[entry.name] = int((await entry.getFile()).size)
        return sizes

    async def children(self) -> list[str]:
        return sorted(entry.name for entry in await self._entries("directory"))

    async def remove(self, name: str) -> None:
        if (folder := await self._handle()) is not None:
            with _os_errors(name):
                await _unless_missing(folder.removeEntry(name, recursive=True))

    async def move(self, name: str, destination: Folder) -> None:
        assert isinstance(destination, PrivateFolder)
        folder, place = await self._handle(), await destination._handle()  # noqa: SLF001
        with _os_errors(name):
            await (await folder.getFileHandle(name)).move(place, name)

    async def lock(self, patience: float | None = 1.0) -> Release:
        # A page that was just reloaded can be ahead of the end of its old worker, hence the wait.
        granted: asyncio.Future[None] = asyncio.get_event_loop().create_future()
        held = js.Promise.withResolvers()
        abandon = js.AbortController.new()

        def on_granted(_lock: Any) -> Any:
            if not granted.done():
                granted.set_result(None)
            return held.promise

        callback = create_once_callable(on_granted)
        options = js.Object.new()
        options.signal = abandon.signal
        request = js.navigator.locks.request(self._lock_name, options, callback)
        request.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([granted], timeout=patience)
            if not granted.done():
                raise LockedError(f"{self.name} is in use in another tab")
        except BaseException:
            abandon.abort()
            held.resolve()
            raise
        release: Release = held.resolve
        return release

    async def is_locked(self) -> bool:
        state = await js.navigator.locks.query()
        return any(lock.name == self._lock_name for lock in state.held)


async def _unless_missing(promise: Any) -> Any:
    try:
        return await promise
    except JsException as error:
        if error.name in ("NotFoundError", "TypeMismatchError"):
            return None
        raise

"""Files and folders behind one awaitable interface, and its implementation on a disk."""

from __future__ import annotations

import os
import re
import shutil
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import IO, Any

from webml._files.errors import FormatError, LockedError, TruncatedError, parse_json
from webml._files.replacing import OPEN_FILES_ARE_HELD, Replacements, replace
from webml._files.waiting import in_browser

PIECE_BYTES = 16 * 2**20
"""Large files move in pieces of this size, since Pyodide's whole heap ends at 4 GiB."""

SMALL_FILE_BYTES = 64 * 2**20
"""The most that a header, a configuration or a vocabulary may take."""

LOCK_FILE = ".lock"

CHAT_TEMPLATE = "chat_template.jinja"
NAMED_TEMPLATES = "additional_chat_templates"
"""The one subfolder that a model's files may have."""

Progress = Callable[[str, int, int], None]
"""Called with a label, the amount done and the total, which is 0 while unknown."""

Write = Callable[[bytes | memoryview], Awaitable[None]]
Release = Callable[[], None]


class Source(ABC):
    """A file that can be read at any offset."""

    name: str
    size: int

    @abstractmethod
    async def _read(self, offset: int, size: int) -> bytes: ...

    async def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes."""
        if offset >= 0 and offset + size <= self.size:
            data = await self._read(offset, size)
            if len(data) == size:
                return data
        raise TruncatedError(f"{self.name} is truncated: it ends before byte {offset + size:,}")

    async def read_all(self) -> bytes:
        """Return the whole of a file that has no reason to be large."""
        if self.size > SMALL_FILE_BYTES:
            raise FormatError(f"{self.name} has {self.size:,} bytes, too many for such a file")
        return await self.read(0, self.size)

    async def read_json(self) -> dict[str, Any]:
        return parse_json(self.name, await self.read_all())

    async def pieces(self) -> AsyncIterator[bytes]:
        for offset in range(0, self.size, PIECE_BYTES):
            yield await self.read(offset, min(PIECE_BYTES, self.size - offset))


class Readable(ABC):
    """Named files: a folder, a zip archive, a hub repository or files dropped on a page."""

    name: str

    @abstractmethod
    async def open(self, name: str) -> Source | None:
        """Return the file, or None if there is none."""

    async def open_optional(self, name: str) -> Source | None:
        """`open` for a file that is often absent, which a hub need not be asked for twice."""
        return await self.open(name)

    async def first(self, *names: str) -> tuple[str, Source]:
        """Return the first of the files that exists, and which one it is."""
        for name in names:
            if (source := await self.open(name)) is not None:
                return name, source
        raise FileNotFoundError(f"{self.name} has no {' or '.join(names)}")

    async def require(self, name: str) -> Source:
        return (await self.first(name))[1]

    async def named_templates(self) -> dict[str, Source]:
        """Return the templates in `NAMED_TEMPLATES`, by their names. A stored run has none."""
        return {}

    async def _templates_among(self, paths: Iterable[str]) -> dict[str, Source]:
        found = (re.fullmatch(rf"{NAMED_TEMPLATES}/([^/.][^/]*)\.jinja", path) for path in paths)
        return {match[1]: await self.require(match[0]) for match in found if match}


class Writable(ABC):
    """Somewhere to put named files."""

    @abstractmethod
    def create(self, name: str) -> AbstractAsyncContextManager[Write]:
        """Write a file, which replaces an older one only if the block ends without an error."""

    async def write(self, name: str, data: bytes) -> None:
        async with self.create(name) as write:
            await write(data)


class Folder(Readable, Writable):
    """A folder on a disk or in the browser's private file system. The first write creates it."""

    @abstractmethod
    def child(self, name: str) -> Folder: ...

    @abstractmethod
    async def file_sizes(self) -> dict[str, int]: ...

    @abstractmethod
    async def children(self) -> list[str]: ...

    @abstractmethod
    async def remove(self, name: str) -> None:
        """Remove a file or a whole child, if it exists."""

    @abstractmethod
    async def move(self, name: str, destination: Folder) -> None:
        """Move a file, in one step, to a folder of the same kind that exists."""

    @abstractmethod
    async def lock(self) -> Release:
        """Become the only writer, or raise LockedError. A lock ends with its tab or process."""

    @abstractmethod
    async def is_locked(self) -> bool: ...

    async def named_templates(self) -> dict[str, Source]:
        folder = self.child(NAMED_TEMPLATES)
        names = [name for name in await folder.file_sizes() if name.endswith(".jinja")]
        return {name.removesuffix(".jinja"): await folder.require(name) for name in names}

    async def sweep(self) -> None:
        """Remove what interrupted writes left behind. The caller holds the lock."""
        for name in await self.file_sizes():
            is_ours = name.startswith(".") and name.endswith(".partial")
            if is_ours or name.endswith(".crswap"):  # Chromium writes to such a file first.
                await self.remove(name)


class FileSource(Source):
    """An open binary file, from its current position on."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        self._file = file
        self._start = file.tell()
        self.size = file.seek(0, os.SEEK_END) - self._start

    @classmethod
    def open(cls, path: str | os.PathLike[str], name: str | None = None) -> Source:
        if OPEN_FILES_ARE_HELD:
            return _ReopenedSource(Path(path).absolute(), name or os.fspath(path))
        # The file stays open, so that a reader is not disturbed when a writer replaces it.
        file = Path(path).open("rb")  # noqa: SIM115
        source = cls(file, name or os.fspath(path))
        weakref.finalize(source, file.close)
        return source

    async def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(self._start + offset)
        return self._file.read(size)


class _ReopenedSource(Source):
    """A file that is open only during a read, so that no reader makes a trainer's save fail."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._path = path
        with path.open("rb") as file:
            self._version = self._version_of(file)
        self.size = self._version[0]

    @staticmethod
    def _version_of(file: IO[bytes]) -> tuple[int, int, int]:
        status = os.fstat(file.fileno())
        return status.st_size, status.st_ino, status.st_mtime_ns

    async def _read(self, offset: int, size: int) -> bytes:
        with self._path.open("rb") as file:
            if self._version_of(file) != self._version:
                raise OSError(f"{self.name} was replaced while it was being read; try again")
            file.seek(offset)
            return file.read(size)


def writer(file: IO[bytes]) -> Write:
    """Give an open binary file the awaitable interface."""

    async def write(data: bytes | memoryview) -> None:
        file.write(data)

    return write


@asynccontextmanager
async def create_file(
    path: str | os.PathLike[str], *, keep_hard_links: bool = True
) -> AsyncIterator[Write]:
    """Write a file as `open(path, "wb")` would, but change nothing until all of it is written."""
    with Replacements(keep_hard_links) as replacements, replacements.open(path) as file:
        yield writer(file)


class FileSet(Writable):
    """Files of one folder, none of which replaces an older one until all of them are whole."""

    def __init__(self, folder: Path, replacements: Replacements) -> None:
        self._folder = folder
        self._replacements = replacements

    @asynccontextmanager
    async def create(self, name: str) -> AsyncIterator[Write]:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._replacements.open(path) as file:
            yield writer(file)


_locked_in_this_tab: set[Path] = set()


class LocalFolder(Folder):
    """A folder that Python's own `open` reaches."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.name = str(self.path)

    async def open(self, name: str) -> Source | None:
        path = self.path / name
        return FileSource.open(path) if path.is_file() else None

    def create(self, name: str) -> AbstractAsyncContextManager[Write]:
        self.path.mkdir(parents=True, exist_ok=True)
        # Only a rename is safe against a kill, and a hard link to such a file is a backup.
        return create_file(self.path / name, keep_hard_links=False)

    def child(self, name: str) -> LocalFolder:
        return LocalFolder(self.path / name)

    def _entries(self) -> list[Path]:
        return sorted(self.path.iterdir()) if self.path.is_dir() else []

    async def file_sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._entries() if path.is_file()}

    async def children(self) -> list[str]:
        return [path.name for path in self._entries() if path.is_dir()]

    async def remove(self, name: str) -> None:
        path = self.path / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    async def move(self, name: str, destination: Folder) -> None:
        assert isinstance(destination, LocalFolder)
        replace(self.path / name, destination.path / name)

    async def lock(self) -> Release:
        self.path.mkdir(parents=True, exist_ok=True)
        if in_browser():  # Emscripten has no file locks.
            path = self.path.resolve()
            if path in _locked_in_this_tab:
                raise LockedError(f"{self.name} is in use by another trainer")
            _locked_in_this_tab.add(path)
            return lambda: _locked_in_this_tab.discard(path)

        import filelock

        lock = filelock.FileLock(self.path / LOCK_FILE, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise LockedError(f"{self.name} is in use by another trainer") from None
        return lock.release

    async def is_locked(self) -> bool:
        if in_browser():
            return self.path.resolve() in _locked_in_this_tab
        if not (self.path / LOCK_FILE).exists():
            return False
        try:
            (await self.lock())()
        except LockedError:
            return True
        return False

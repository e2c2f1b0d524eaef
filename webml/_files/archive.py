"""Zip archives that are read and written a piece at a time."""

from __future__ import annotations

import io
import os
import struct
import zipfile
import zlib
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from webml._files.errors import FormatError, refuse_impostor
from webml._files.folders import (
    FileSet,
    FileSource,
    LocalFolder,
    Readable,
    Source,
    Writable,
    Write,
    create_file,
)
from webml._files.replacing import Replacements
from webml._files.waiting import in_browser

Location = str | os.PathLike[str] | Iterable[Any]
"""The path of a folder or a zip archive, or JavaScript Files: those of a folder, or one archive."""

_DIRECTORY_BYTES = 8 * 2**20
_LARGE_BYTES = 2**30
_ZIP64_FIELD_BYTES = 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class _Tail(io.RawIOBase):
    """The end of a file at its true offsets, which is all that zipfile needs to list members."""

    def __init__(self, tail: bytes, size: int) -> None:
        self._tail = tail
        self._size = size
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = self._position - (self._size - len(self._tail))
        if start < 0:
            raise zipfile.BadZipFile("its list of files is too long")
        data = self._tail[start : None if size < 0 else start + size]
        self._position += len(data)
        return data


class _Member(Source):
    def __init__(self, archive: Source, info: zipfile.ZipInfo, start: int) -> None:
        self.name = f"{info.filename} in {archive.name}"
        self.size = info.file_size
        self._archive = archive
        self._start = start
        self._checksum = info.CRC

    async def _read(self, offset: int, size: int) -> bytes:
        return await self._archive.read(self._start + offset, size)

    async def pieces(self) -> AsyncIterator[bytes]:
        checksum = 0
        async for piece in super().pieces():
            checksum = zlib.crc32(piece, checksum)
            yield piece
        if checksum != self._checksum:
            raise FormatError(f"{self.name} is damaged: its checksum is wrong")


class ZipReader(Readable):
    """The uncompressed members of an archive, less the one top folder that they may share."""

    def __init__(self, source: Source, members: list[zipfile.ZipInfo]) -> None:
        self.name = source.name
        self._source = source
        paths = [PurePosixPath(member.filename).parts for member in members]
        nested = all(len(path) > 1 and path[0] == paths[0][0] for path in paths)
        self._members = {
            "/".join(path[nested:]): member for path, member in zip(paths, members, strict=True)
        }

    @classmethod
    async def read(cls, source: Source) -> ZipReader:
        refuse_impostor(source.name, await source.read(0, min(source.size, 64)))
        size = min(source.size, _DIRECTORY_BYTES)
        tail = _Tail(await source.read(source.size - size, size), source.size)
        try:
            members = zipfile.ZipFile(tail).infolist()
        except (
            zipfile.BadZipFile,
            OSError,
            ValueError,
            NotImplementedError,
            struct.error,
        ) as error:
            raise FormatError(f"{source.name} is not a whole zip archive: {error}") from None
        return cls(source, [info for info in members if info.filename and not info.is_dir()])

    async def open(self, name: str) -> Source | None:
        if (info := self._members.get(name)) is None:
            return None
        if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
            raise FormatError(
                f"{self.name} is compressed or encrypted; unpack it and use the files inside"
            )
        header = await self._source.read(info.header_offset, _LOCAL_HEADER.size)
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        start = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        if magic != b"PK\x03\x04" or start + info.file_size > self._source.size:
            raise FormatError(f"{self.name} is damaged: {name} is not where it should be")
        return _Member(self._source, info, start)

    async def named_templates(self) -> dict[str, Source]:
        return await self._templates_among(self._members)


class _CheckedZipReader(ZipReader):
    """Reads a member through when it is first opened, since a reader of parts sees no damage."""

    def __init__(self, source: Source, members: list[zipfile.ZipInfo]) -> None:
        super().__init__(source, members)
        self._whole: set[str] = set()

    async def open(self, name: str) -> Source | None:
        if (member := await super().open(name)) is not None and name not in self._whole:
            async for _ in member.pieces():
                pass
            self._whole.add(name)
        return member


class _Spool(io.RawIOBase):
    """Holds what zipfile writes until it can be awaited."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.size = 0

    def write(self, data: Any) -> int:
        self.pieces.append(data)
        self.size += len(data)
        return len(data)


class ZipWriter(Writable):
    """Writes an uncompressed archive from front to back: weights do not compress."""

    def __init__(self, write: Write, alignment: int = 1) -> None:
        self._write = write
        self._alignment = alignment
        self._spool = _Spool()
        self._archive = zipfile.ZipFile(self._spool, "w")

    async def _drain(self) -> None:
        while self._spool.pieces:
            await self._write(self._spool.pieces.pop(0))

    @asynccontextmanager
    async def create(self, name: str, size: int = 0) -> AsyncIterator[Write]:
        is_large = size > _LARGE_BYTES or name.endswith(".safetensors")
        info = zipfile.ZipInfo(name)
        info.external_attr = 0o644 << 16
        if self._alignment > 1:
            # Readers pass over an extra field of a kind that they do not know.
            header = _LOCAL_HEADER.size + len(name.encode()) + 4 + _ZIP64_FIELD_BYTES * is_large
            padding = -(self._spool.size + header) % self._alignment
            info.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
        with self._archive.open(info, "w", force_zip64=is_large) as member:

            async def write(data: bytes | memoryview) -> None:
                member.write(data)
                await self._drain()

            yield write
        await self._drain()

    async def close(self) -> None:
        self._archive.close()
        await self._drain()


async def open_location(location: Location) -> Readable:
    """Open a folder, an archive or dropped files for reading."""
    if isinstance(location, str | os.PathLike):
        path = Path(location).expanduser()
        if path.is_dir():
            return LocalFolder(path)
        if not path.exists():
            raise FileNotFoundError(f"there is no folder {path}")
        if path.suffix.lower() != ".zip":
            raise NotADirectoryError(f"{path} is a file; name the folder that holds it")
        return await _CheckedZipReader.read(FileSource.open(path))
    if not in_browser():
        raise TypeError(f"expected a name or a path, got {type(location).__name__}")

    from webml._files.browser_files import DroppedFiles

    files = DroppedFiles(location)
    sources = list(files.sources.values())
    if len(sources) == 1 and sources[0].name.lower().endswith(".zip"):
        return await _CheckedZipReader.read(sources[0])
    return files


class Export:
    """Where an export goes: a folder, a path that ends in .zip, or for None a zip in a Blob."""

    def __init__(self, destination: str | os.PathLike[str] | None) -> None:
        if destination is None and not in_browser():
            raise ValueError("name a folder or a .zip file to export to")
        self._destination = destination
        self.blob: Any = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Writable]:
        if self._destination is not None and Path(self._destination).suffix.lower() != ".zip":
            # A full disk must not leave new weights beside an old tokenizer.
            with Replacements(keep_hard_links=False) as replacements:
                yield FileSet(Path(self._destination).expanduser(), replacements)
            return
        opened = self._blob() if self._destination is None else create_file(self._destination)
        async with opened as write:
            archive = ZipWriter(write)
            yield archive
            await archive.close()

    @asynccontextmanager
    async def _blob(self) -> AsyncIterator[Write]:
        # A blob takes no quota, so a user whose storage is full can still leave with their work.
        from webml._files.browser_files import join_blobs, to_blob

        parts = []

        async def write(data: bytes | memoryview) -> None:
            parts.append(to_blob(data))

        yield write
        self.blob = join_blobs(parts, "application/zip")

"""`mmap.mmap` for a tab, and with it `np.memmap`.

WebAssembly has no virtual memory, so a mapping is a copy of its part of the file. What was changed
in it is written back when it is flushed or closed, and before anything opens a file.
"""

import ctypes
import functools
import mmap
import os
import sys
import weakref
import zlib
from typing import Any, Self

import numpy as np

_BLOCK_BYTES = 1 << 18
_open_mappings: weakref.WeakSet["Mapping"] = weakref.WeakSet()


class Mapping(mmap.mmap):
    """Takes the arguments of `mmap.mmap`."""

    # Only a mapping that shares its file has a descriptor, and one that may write has checksums.
    _descriptor: int | None = None
    _checksums: dict[int, int] | None = None
    identity: tuple[int, int]
    _offset: int
    _memory: memoryview

    def __new__(
        cls,
        fileno: int,
        length: int,
        flags: int = mmap.MAP_SHARED,
        prot: int = mmap.PROT_READ | mmap.PROT_WRITE,
        access: int = mmap.ACCESS_DEFAULT,
        offset: int = 0,
    ) -> Self:
        if fileno == -1:
            return super().__new__(cls, fileno, length, flags, prot, access, offset)
        status = os.fstat(fileno)
        length = length or status.st_size - offset
        if length <= 0 or not 0 <= offset <= status.st_size - length:
            raise ValueError(f"mmap: the range lies outside the file's {status.st_size:,} bytes")
        is_writable = access != mmap.ACCESS_READ and bool(prot & mmap.PROT_WRITE)
        is_shared = access != mmap.ACCESS_COPY and not flags & mmap.MAP_PRIVATE
        if is_writable and is_shared:
            _require_writing(fileno)
        try:
            own_access = mmap.ACCESS_COPY if is_writable else mmap.ACCESS_READ
            self = super().__new__(cls, -1, length, access=own_access)
        except (OSError, OverflowError):
            raise MemoryError(
                f"mmap: a tab holds what it maps in memory, and has no room for {length:,} bytes; "
                "read the file in parts, as with np.fromfile(..., offset=, count=)"
            ) from None
        # This way in works for a read-only mapping too, and does not keep it from being closed.
        address = np.frombuffer(self, np.uint8).ctypes.data
        self._memory = memoryview((ctypes.c_ubyte * length).from_address(address)).cast("B")
        write_back_all()
        _read(fileno, self._memory, offset)
        if is_shared:
            self._descriptor = os.dup(fileno)
            self.identity = status.st_dev, status.st_ino
            self._offset = offset
            _open_mappings.add(self)
        if is_shared and is_writable:
            self._checksums = self._sum_blocks(0, length)
            _watch_for_opened_files()
        return self

    def _sum_blocks(self, first: int, end: int) -> dict[int, int]:
        """Return the checksums of the blocks that hold a range of bytes, by where they start."""
        starts = range(first - first % _BLOCK_BYTES, end, _BLOCK_BYTES)
        return {start: zlib.crc32(self._memory[start : start + _BLOCK_BYTES]) for start in starts}

    def _write_back(self) -> None:
        if self._descriptor is None or self._checksums is None:
            return
        twins = [each for each in _open_mappings if each.identity == self.identity]
        for start, checksum in self._sum_blocks(0, len(self._memory)).items():
            if checksum != self._checksums[start]:
                block = self._memory[start : start + _BLOCK_BYTES]
                os.pwrite(self._descriptor, block, self._offset + start)
                self._checksums[start] = checksum
                for twin in twins:
                    if twin is not self:
                        twin.receive(block, self._offset + start)

    def receive(self, block: memoryview, position: int) -> None:
        """Show what another mapping of the same file has written."""
        start = position - self._offset
        first, end = max(start, 0), min(start + len(block), len(self._memory))
        if first >= end:
            return
        checksums = self._checksums
        if checksums and not self._sum_blocks(first, end).items() <= checksums.items():
            raise OSError("mmap: two mappings have changed the same part of a file; flush sooner")
        self._memory[first:end] = block[first - start : end - start]
        if checksums:
            checksums.update(self._sum_blocks(first, end))

    def _let_go(self) -> None:
        if self._descriptor is not None:
            _open_mappings.discard(self)
            os.close(self._descriptor)
            self._descriptor = None

    def flush(self, *part: Any) -> None:
        """Write back all changes, which include those of any part that is named."""
        self._write_back()

    def size(self) -> int:
        return len(self) if self._descriptor is None else os.fstat(self._descriptor).st_size

    def resize(self, newsize: int) -> None:
        raise NotImplementedError("mmap.resize is not supported in a tab; map the file again")

    def close(self) -> None:
        self._write_back()
        super().close()
        self._let_go()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        try:
            self._write_back()
        finally:
            self._let_go()


def write_back_all() -> None:
    """Bring every mapped file up to date."""
    for mapping in list(_open_mappings):
        mapping.flush()


@functools.cache
def _watch_for_opened_files() -> None:
    sys.addaudithook(lambda event, _: write_back_all() if event == "open" else None)


def _require_writing(descriptor: int) -> None:
    import fcntl

    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDWR:
        raise PermissionError("mmap: a mapping that writes needs a file that is open for both")


def _read(descriptor: int, memory: memoryview, offset: int) -> None:
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(offset)
        file.readinto(memory)
    os.lseek(descriptor, position, os.SEEK_SET)

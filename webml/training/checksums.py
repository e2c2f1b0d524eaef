"""The checksums of a run's files.

They are CRC-32, which finds what disks and transfers do to a file. The cryptographic hashes are
several times slower in a tab, and would protect against nothing more, since no secret is involved.
"""

from __future__ import annotations

import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import numpy as np

from webml._files.errors import FormatError
from webml._files.folders import Source, Writable, Write
from webml.serialization.tensor_file import write_tensors

SEAL = "checksum"
"""The last tensor of a sealed file. It holds the checksum of all the bytes before it."""

_SEAL_BYTES = 4


async def checksum_of(source: Source, size: int | None = None) -> int:
    """Return the checksum of a file, or of its first `size` bytes."""
    checksum = 0
    left = source.size if size is None else size
    async for piece in source.pieces():
        checksum = zlib.crc32(memoryview(piece)[: max(left, 0)], checksum)
        left -= len(piece)
    return checksum


def require_equal(name: str, found: int, expected: object) -> None:
    if found != expected:
        raise FormatError(f"{name} is damaged: its checksum is wrong")


class Recorder(Writable):
    """Passes files on to `destination`, and notes the checksum of each."""

    def __init__(self, destination: Writable) -> None:
        self.checksums: dict[str, int] = {}
        self._destination = destination

    @asynccontextmanager
    async def create(self, name: str) -> AsyncIterator[Write]:
        self.checksums[name] = 0
        async with self._destination.create(name) as write:

            async def record(data: bytes | memoryview) -> None:
                self.checksums[name] = zlib.crc32(data, self.checksums[name])
                await write(data)

            yield record


async def write_sealed(
    write: Write, tensors: Mapping[str, Any], metadata: Mapping[str, str]
) -> None:
    """Write a safetensors file that carries its own checksum, so that both are replaced at once."""
    checksum = 0
    held: bytes | memoryview | None = None

    async def write_previous(data: bytes | memoryview) -> None:
        nonlocal checksum, held
        if held is not None:
            checksum = zlib.crc32(held, checksum)
            await write(held)
        held = data

    # The narrowest tensor comes last, so the piece that stays held is the blank seal.
    blank = np.zeros(_SEAL_BYTES, np.uint8)
    await write_tensors(write_previous, {**tensors, SEAL: blank}, metadata)
    await write(checksum.to_bytes(_SEAL_BYTES, "little"))


async def verify_sealed(source: Source) -> None:
    """Read the whole of what `write_sealed` wrote, and raise FormatError if it has changed."""
    end = source.size - _SEAL_BYTES
    seal = int.from_bytes(await source.read(end, _SEAL_BYTES), "little")
    require_equal(source.name, await checksum_of(source, end), seal)

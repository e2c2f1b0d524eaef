"""TensorBoard's event files: messages in the encoding of Protocol Buffers, each with checksums."""

from __future__ import annotations

import itertools
import os
import platform
import struct
import time
from pathlib import Path

import numpy as np

_file_numbers = itertools.count()


def _remainder(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ (0x82F63B78 if byte & 1 else 0)
    return byte


_REMAINDERS = [_remainder(byte) for byte in range(256)]


def _checksum(data: bytes) -> bytes:
    """Return the CRC-32C, rotated and offset as TensorFlow's records have it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _REMAINDERS[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number: int) -> bytes:
    number %= 1 << 64
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def field(number: int, value: int | float | np.float32 | str | bytes) -> bytes:
    """Encode one field. A message is its fields one after another, and can itself be a value."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, np.float32):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


class EventFile:
    """A new file in a run's folder. Each event is written at once, so none waits for a flush."""

    def __init__(self, folder: str, suffix: str = "") -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        writer = f"{platform.node()}.{os.getpid()}.{next(_file_numbers)}"
        name = f"events.out.tfevents.{int(time.time()):010d}.{writer}{suffix}"
        self._file = Path(folder, name).open("ab", buffering=0)  # noqa: SIM115
        self._add(field(3, "brain.Event:2"))

    def add_summary(self, value: bytes, step: int = 0, walltime: float | None = None) -> None:
        self._add(field(2, step) + field(5, field(1, value)), walltime)

    def add_restart(self, step: int) -> None:
        """Tell TensorBoard to forget earlier events from this step on."""
        self._add(field(2, step) + field(3, "brain.Event:2"))
        self._add(field(2, step) + field(7, field(1, 1)))

    def close(self) -> None:
        self._file.close()

    def _add(self, fields: bytes, walltime: float | None = None) -> None:
        event = field(1, time.time() if walltime is None else float(walltime)) + fields
        length = struct.pack("<Q", len(event))
        self._file.write(length + _checksum(length) + event + _checksum(event))

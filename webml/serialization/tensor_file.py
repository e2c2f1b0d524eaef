"""The safetensors format: a JSON header and raw bytes, moved a piece at a time."""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import webml
from webml._files.errors import FormatError, TruncatedError, is_count, parse_json, refuse_impostor
from webml._files.folders import PIECE_BYTES, SMALL_FILE_BYTES, Progress, Source, Write
from webml.backends.codecs import from_stored, to_stored
from webml.core import flavor
from webml.core.dtype import ALL, DType, from_name
from webml.tensor import Tensor

Array = NDArray[Any]

_TYPES = {dtype.code: dtype for dtype in ALL}
_CODES = {dtype.name: dtype.code for dtype in ALL}
# Released programs count on getting these from other libraries' files in a wider dtype.
_WIDER = {"I8": "int32", "U16": "int32", "I16": "int32", "U32": "int64", "BF16": "float32"}
# A key of a tensor's description, which other readers pass over: webml saved it in this dtype.
_EXACT = "webml_exact"
_MAX_DIMENSIONS = 32


def item_size(code: str) -> int:
    return _TYPES[code].itemsize


def dtype_of(code: str, is_exact: bool = False) -> DType:
    """Return the dtype in which a tensor is loaded. `is_exact` says that webml stored it."""
    is_widened = code in _WIDER and not (is_exact or flavor.is_pytorch)
    return from_name(_WIDER[code]) if is_widened else _TYPES[code]


@dataclass(frozen=True)
class Entry:
    """A row-major tensor in a file, which has not been read yet."""

    source: Source
    code: str
    shape: tuple[int, ...]
    start: int
    is_exact: bool = field(default=False, kw_only=True)

    @property
    def size(self) -> int:
        """Its length in bytes."""
        return math.prod(self.shape) * item_size(self.code)

    async def _values(self, first: int, count: int) -> Array:
        dtype = _TYPES[self.code]
        data = await self.source.read(self.start + first * dtype.itemsize, count * dtype.itemsize)
        if self.code == "BOOL":
            return np.frombuffer(data, np.uint8).astype(bool)  # Any byte but 0 is true.
        return from_stored(np.frombuffer(data, dtype.stored.newbyteorder("<")), dtype)

    async def array(self) -> Array:
        """Return the values as they are stored; the array may be read-only."""
        return (await self._values(0, math.prod(self.shape))).reshape(self.shape)

    async def pieces(self) -> AsyncIterator[tuple[slice, Array]]:
        """Yield ranges of rows with their values, as `array` has them. A scalar is one row."""
        shape = self.shape or (1,)
        row = math.prod(shape[1:])
        for rows in _row_ranges(shape, item_size(self.code)):
            values = await self._values(rows.start * row, (rows.stop - rows.start) * row)
            yield rows, values.reshape(-1, *shape[1:])

    async def equals(self, other: Entry) -> bool:
        """Whether both hold the same values, whatever their types."""
        if self == other or self.shape != other.shape:
            return self == other
        total, step = math.prod(self.shape), PIECE_BYTES // 8
        for first in range(0, total, step):
            count = min(step, total - first)
            ours, theirs = await self._values(first, count), await other._values(first, count)
            if not np.array_equal(ours, theirs):
                return False
        return True

    async def tensor(self, device: Any) -> Tensor:
        dtype = dtype_of(self.code, self.is_exact)
        target = webml.empty(self.shape, dtype=dtype, device=device)
        await self.read_into(target)
        return target

    async def read_into(self, target: Tensor) -> None:
        """Fill `target`, which has this shape and may have any strides, dtype and device."""
        target = target.detach()
        if not self.shape:
            target = target.view(1)
        async for rows, values in self.pieces():
            piece = target[rows]
            values = values.astype(target.dtype.numpy)
            piece.copy_(webml.from_numpy(values).to(target.device))
            if target.is_cuda and values.nbytes > PIECE_BYTES // 4:
                await webml.webgpu.wait()  # Or the whole file would pile up in the queue.


def _row_ranges(shape: tuple[int, ...], itemsize: int) -> Iterator[slice]:
    if math.prod(shape):
        rows = max(1, PIECE_BYTES // (math.prod(shape[1:]) * itemsize))
        for start in range(0, shape[0], rows):
            yield slice(start, min(start + rows, shape[0]))


@dataclass(frozen=True)
class Header:
    entries: dict[str, Entry]
    metadata: dict[str, str]


async def read_header(source: Source) -> Header:
    """Read and check a header. Afterwards every entry is known to lie inside the file."""
    name = source.name
    start = await source.read(0, min(source.size, 64))
    refuse_impostor(name, start)
    if start.startswith((b"PK\x03\x04", b"\x80\x02\x8a")):
        raise FormatError(f"{name} is a zip or PyTorch file, not safetensors; use webml.load")
    if len(start) < 10 or not start[8:].lstrip().startswith(b"{"):
        raise FormatError(f"{name} is not a safetensors file")
    length = int.from_bytes(start[:8], "little")
    if length > SMALL_FILE_BYTES:
        raise FormatError(f"{name} is damaged: it claims a header of {length:,} bytes")
    fields = parse_json(f"the header of {name}", await source.read(8, length))

    metadata = fields.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise FormatError(f"{name} is damaged: its metadata are not strings")
    entries = {key: _entry(source, key, field, 8 + length) for key, field in fields.items()}

    end = 8 + length
    for key, entry in sorted(entries.items(), key=lambda item: (item[1].start, item[1].size)):
        if entry.start != end:
            fault = "overlaps" if entry.start < end else "leaves a gap after"
            raise FormatError(f"{name} is damaged: tensor {key!r} {fault} the one before it")
        end += entry.size
    if end != source.size:
        is_short = end > source.size
        fault = "truncated" if is_short else "damaged"
        raise (TruncatedError if is_short else FormatError)(
            f"{name} is {fault}: it has {source.size:,} bytes, and its header describes {end:,}"
        )
    return Header(entries, metadata)


def _entry(source: Source, key: str, field: Any, data_start: int) -> Entry:
    match field:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [begin, end]} if len(
            shape
        ) <= _MAX_DIMENSIONS and all(map(is_count, [*shape, begin, end])):
            if code not in _TYPES:
                raise FormatError(f"{source.name}: tensor {key!r} has the unsupported type {code}")
            entry = Entry(source, code, tuple(shape), data_start + begin, is_exact=_EXACT in field)
            # An empty tensor takes no bytes, so nothing else bounds its other sizes.
            if entry.size == end - begin and (entry.size or math.prod(filter(None, shape)) < 2**28):
                return entry
            raise FormatError(
                f"{source.name} is damaged: tensor {key!r} of shape {tuple(shape)} and type {code} "
                f"does not fit its range of {end - begin:,} bytes"
            )
    raise FormatError(f"{source.name} is damaged: its header does not describe tensor {key!r}")


@dataclass(frozen=True)
class Computed:
    """A tensor to write that is computed only when its turn comes."""

    shape: tuple[int, ...]
    dtype: DType
    compute: Callable[[], Awaitable[Tensor]]


async def write_tensors(
    write: Write,
    tensors: Mapping[str, Tensor | Array | Computed],
    metadata: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> None:
    """Write a whole safetensors file, holding only a few pieces in the heap at a time."""
    fields: dict[str, Any] = {"__metadata__": dict(metadata)} if metadata else {}
    described = {key: _describe(key, value) for key, value in tensors.items()}
    # Wide types first keeps every tensor aligned, which readers that map the file rely on.
    order = sorted(described, key=lambda key: -item_size(described[key][0]))
    total = 0
    for key in order:
        code, shape = described[key]
        size = math.prod(shape) * item_size(code)
        fields[key] = {"dtype": code, "shape": shape, "data_offsets": [total, total + size]}
        if code in _WIDER and not isinstance(tensors[key], np.ndarray):
            fields[key][_EXACT] = True
        total += size
    header = json.dumps(fields, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > SMALL_FILE_BYTES:
        raise ValueError(
            f"names and plain data take {len(header):,} bytes, and a file holds at most "
            f"{SMALL_FILE_BYTES:,} of them; store long lists of numbers as tensors"
        )
    await write(len(header).to_bytes(8, "little") + header)

    # Several reads are under way at once, so that small tensors share one round trip to the GPU.
    pending: deque[tuple[str, Awaitable[Array] | Array]] = deque()
    started = written = 0

    async def write_oldest() -> None:
        nonlocal written
        code, oldest = pending.popleft()
        values = oldest if isinstance(oldest, np.ndarray) else to_stored(await oldest, _TYPES[code])
        values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        await write(values.reshape(-1).view(np.uint8).data)
        written += values.nbytes
        if progress is not None:
            progress("Saving", written, total)

    for key in order:
        code, shape = described[key]
        value = tensors[key]
        whole = await value.compute() if isinstance(value, Computed) else value
        if isinstance(whole, Tensor):
            whole = whole.detach()
        if not shape:
            whole = whole.reshape(1)
        for rows in _row_ranges(tuple(whole.shape), item_size(code)):
            piece = whole[rows]
            pending.append((code, piece.read() if isinstance(piece, Tensor) else piece))
            started += math.prod(piece.shape) * item_size(code)
            while started - written > PIECE_BYTES:
                await write_oldest()
    while pending:
        await write_oldest()


def _describe(key: str, value: object) -> tuple[str, tuple[int, ...]]:
    if not isinstance(key, str) or key == "__metadata__":
        raise ValueError(f"{key!r} cannot be the name of a tensor")
    if not isinstance(value, Tensor | np.ndarray | Computed):
        raise TypeError(f"{key!r} should be a tensor, not {type(value).__name__}")
    if value.dtype.name not in _CODES:
        raise TypeError(f"{key!r} has dtype {value.dtype.name}, which cannot be saved")
    return _CODES[value.dtype.name], tuple(value.shape)

"""Opens a file or bytes, and gives their tensors whole or in slices."""

import dataclasses
import io
import os
from collections.abc import Awaitable
from typing import Any, Self, TypeVar

from webml._files.errors import FormatError
from webml._files.folders import FileSource
from webml._files.waiting import block
from webml.serialization.tensor_file import Entry, Header, read_header

Result = TypeVar("Result")

_FRAMEWORKS = {"pt": "pt", "torch": "pt", "pytorch": "pt", "np": "np", "numpy": "np"}


class SafetensorError(Exception):
    """A file is damaged, or lacks what was asked for."""


def _wait(step: Awaitable[Result]) -> Result:
    try:
        return block(step, "await webml.safetensors.load_file_async(...)")
    except FormatError as error:
        raise SafetensorError(str(error)) from None


def _read(entry: Entry, framework: str, device: Any) -> Any:
    if framework == "pt":
        return _wait(dataclasses.replace(entry, is_exact=True).tensor(device))
    if entry.code == "BF16":
        raise TypeError("NumPy has no bfloat16; read this tensor with framework='pt'")
    return _wait(entry.array()).copy()


def load_bytes(data: bytes, framework: str) -> dict[str, Any]:
    header = _wait(read_header(FileSource(io.BytesIO(data), "the given data")))
    return {name: _read(entry, framework, "cpu") for name, entry in header.entries.items()}


@dataclasses.dataclass(frozen=True)
class Slice:
    """A tensor in a file. Indexing it reads only the rows that the index spans."""

    _entry: Entry
    _framework: str
    _device: Any

    def get_shape(self) -> list[int]:
        return list(self._entry.shape)

    def get_dtype(self) -> str:
        return self._entry.code

    def __getitem__(self, index: Any) -> Any:
        entry = self._entry
        first, *others = index if isinstance(index, tuple) and index else (index,)
        if entry.shape and type(first) in (int, slice):
            rows = range(entry.shape[0])[first]
            if isinstance(rows, int):
                entry, index = _rows(entry, rows, 1), (0, *others)
            elif rows and rows.step > 0:
                entry = _rows(entry, rows[0], rows[-1] + 1 - rows[0])
                index = (slice(None, None, rows.step), *others)
        part = _read(entry, self._framework, self._device)[index]
        return part.contiguous() if self._framework == "pt" else part


def _rows(entry: Entry, first: int, count: int) -> Entry:
    start = entry.start + first * (entry.size // entry.shape[0])
    return dataclasses.replace(entry, start=start, shape=(count, *entry.shape[1:]))


class safe_open:
    """An open file. A tab maps no files into memory, so both values of `backend` read alike."""

    def __init__(
        self,
        filename: str | os.PathLike[str],
        framework: str,
        device: Any = "cpu",
        *,
        backend: str = "mmap",
    ) -> None:
        if framework not in _FRAMEWORKS:
            raise SafetensorError(f"a tab has the frameworks 'pt' and 'np', and not {framework!r}")
        if backend not in ("mmap", "pread"):
            raise SafetensorError(f"backend must be 'mmap' or 'pread', got {backend!r}")
        self._framework = _FRAMEWORKS[framework]
        self._device = f"webgpu:{device}" if isinstance(device, int) else device or "cpu"
        if self._framework == "np" and self._device != "cpu":
            raise SafetensorError(f"NumPy's arrays cannot be on the device {device!r}")
        self._header: Header | None = _wait(read_header(FileSource.open(filename)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._header = None

    @property
    def _open(self) -> Header:
        if self._header is None:
            raise SafetensorError("the file is closed")
        return self._header

    def metadata(self) -> dict[str, str] | None:
        return dict(self._open.metadata) or None

    def keys(self) -> list[str]:
        return sorted(self._open.entries)

    def offset_keys(self) -> list[str]:
        return sorted(self._open.entries, key=lambda name: self._open.entries[name].start)

    def get_slice(self, name: str) -> Slice:
        return Slice(self._entry(name), self._framework, self._device)

    def get_tensor(self, name: str) -> Any:
        return _read(self._entry(name), self._framework, self._device)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    def _entry(self, name: str) -> Entry:
        if name not in self._open.entries:
            raise SafetensorError(f"the file has no tensor {name!r}")
        return self._open.entries[name]

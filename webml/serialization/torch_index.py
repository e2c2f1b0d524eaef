"""Finds the tensors of a state dict that `torch.save` wrote, without reading or allocating any."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from webml._files.errors import FormatError, refuse_impostor
from webml._files.folders import Source
from webml.serialization.tensor_file import Array, Entry, item_size
from webml.serialization.torch_file import Machine, reach, read_torch_file


class _Storage(NamedTuple):
    key: str
    length: int


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Indexer(Machine):
    def new_storage(self, key: str, code: str, count: int, device: str) -> _Storage:
        return _Storage(key, count)

    def new_tensor(self, storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> _View:
        if not isinstance(storage, _Storage) or reach(offset, shape, strides) > storage.length:
            raise ValueError("a tensor that reaches outside its storage")
        return _View(storage, offset, tuple(shape), tuple(strides))

    def new_parameter(self, data: Any, *_: Any) -> Any:
        return data


@dataclass(frozen=True)
class _StridedEntry(Entry):
    """A tensor that was saved as a view, such as a transpose."""

    strides: tuple[int, ...]

    async def _values(self, first: int, count: int) -> Array:
        span = await super()._values(0, reach(0, self.shape, self.strides))
        steps = [stride * span.itemsize for stride in self.strides]
        whole = np.lib.stride_tricks.as_strided(span, self.shape, steps)
        return whole.flat[first : first + count]


async def read_torch_entries(source: Source) -> dict[str, Entry]:
    """Return where each tensor of a saved state dict lies. No code from the file runs."""
    refuse_impostor(source.name, await source.read(0, min(source.size, 64)))
    state, storages = await read_torch_file(source, _Indexer(source))
    if not isinstance(state, dict):
        raise FormatError(f"{source.name} does not hold a state dict; save model.state_dict()")
    entries = {}
    for name, view in state.items():
        if not isinstance(name, str) or not isinstance(view, _View):
            raise FormatError(
                f"{source.name} is not a plain state dict: its item {name!r} is no named tensor; "
                "save model.state_dict() by itself"
            )
        entries[name] = _entry(storages[view.storage.key], view)
    return entries


def _entry(storage: Entry, view: _View) -> Entry:
    start = storage.start + view.offset * item_size(storage.code)
    expected = 1
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if size != 1 and stride != expected:
            return _StridedEntry(storage.source, storage.code, view.shape, start, view.strides)
        expected *= size
    return Entry(storage.source, storage.code, view.shape, start)

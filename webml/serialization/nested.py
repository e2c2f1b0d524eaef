"""`webml.save` and `webml.load`: nested data as a safetensors file with a JSON outline."""

from __future__ import annotations

import json
import os
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

import webml
from webml._files.errors import FormatError, RefusedCodeError, check_version, parse_json
from webml._files.folders import FileSource, Source, create_file, writer
from webml._files.waiting import block
from webml.core.dtype import DType, from_name
from webml.serialization.placement import Place, finish_tensor, placement
from webml.serialization.tensor_file import Array, Entry, read_header, write_tensors
from webml.tensor import Tensor

File = str | os.PathLike[str] | IO[bytes]

PLAIN_RECORD = "webml-plain-v1.pkl"
"""A second pickle, which PyTorch passes over: the object as `webml.save` would have stored it.

Version 0.1 saved NumPy's values, named tuples and the like as plain data, and loaded them without
`weights_only=False`. Where only such things keep the first pickle from loading, this one serves.
"""

_VERSION = 1
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def save(obj: object, f: File, *, pickle_protocol: int = 2) -> None:
    """Save tensors and plain data, nested in dicts, lists, tuples and sets, to a path or a file.

    Plain data are None, numbers, strings, bytes, dtypes, devices and NumPy arrays. Nothing is
    pickled, so save a module's `state_dict()` and not the module. A file at the path is replaced
    only once the new one is whole. `pickle_protocol` is a hint that changes nothing.
    """
    block(save_async(obj, f), "await webml.serialization.save_async(...)")


async def save_async(obj: object, f: File) -> None:
    """`save` for browsers without JSPI."""
    outliner = _Outliner()
    outline = json.dumps({"root": outliner.outline(obj, "obj")})
    metadata = {"format": "webml", "version": str(_VERSION), "outline": outline}
    if isinstance(f, str | os.PathLike):
        async with create_file(f) as write:
            await write_tensors(write, outliner.tensors, metadata)
    else:
        await write_tensors(writer(f), outliner.tensors, metadata)


def load(
    f: File, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """Load what `webml.save` or `torch.save` wrote, or a safetensors file.

    Tensors return to the device they were saved on, and PyTorch's GPUs count as "webgpu".
    `map_location` is another device for all of them, a dict from saved names to devices, or the
    idiom `lambda storage, location: storage` for the CPU.

    Code in a file is never run, whatever `weights_only` says: a PyTorch file that holds anything
    but tensors and plain data is refused. `mmap` is a hint that changes nothing.
    """
    return block(load_async(f, map_location), "await webml.serialization.load_async(...)")


async def load_async(f: File, map_location: Any = None) -> Any:
    """`load` for browsers without JSPI."""
    place = placement(map_location)

    async def unpickle(source: Source, record: str) -> Any:
        from webml.serialization.torch_loader import Loader

        return await Loader(source, place, is_exact=record == PLAIN_RECORD).load(record)

    return await load_any(f, place, unpickle)


def open_source(f: File) -> Source:
    if isinstance(f, str | os.PathLike):
        return FileSource.open(f)
    return FileSource(f, str(getattr(f, "name", "the file")))


async def load_any(f: File, place: Place, unpickle: Callable[[Source, str], Awaitable[Any]]) -> Any:
    """Load a file of any format. `unpickle` gives the object of a record in a file of PyTorch's."""
    source = open_source(f)
    start = await source.read(0, min(source.size, 9))
    if not start.startswith((b"PK\x03\x04", b"\x80")) or start[7:] == b"\0{":
        return await _load_tensor_file(source, place)
    try:
        return await unpickle(source, "data.pkl")
    except RefusedCodeError:
        from webml._files.archive import ZipReader

        if start[0] != ord("P") or await (await ZipReader.read(source)).open(PLAIN_RECORD) is None:
            raise
    match await unpickle(source, PLAIN_RECORD):
        case (str(outline), dict(tensors)) if all(isinstance(t, Tensor) for t in tensors.values()):
            entries = {name: _Loaded(tensor) for name, tensor in tensors.items()}
            return await _build(source, outline, entries, place)
    raise FormatError(f"{source.name} is damaged: {PLAIN_RECORD} holds no outline")


def as_plain(obj: object) -> tuple[str, dict[str, Tensor]] | None:
    """Return the content of `PLAIN_RECORD`, or None for what `save` would refuse."""
    outliner = _Outliner()
    try:
        outline = json.dumps({"root": outliner.outline(obj, "obj")})
        return outline, {name: _as_tensor(value) for name, value in outliner.tensors.items()}
    except (TypeError, ValueError, NotImplementedError):
        return None


def _as_tensor(value: Tensor | Array) -> Tensor:
    if isinstance(value, Tensor):
        return Tensor._make_subclass(Tensor, value)
    return webml.from_numpy(np.asarray(value, value.dtype.newbyteorder("="), order="C"))


class _Loaded(NamedTuple):
    """Stands for an `Entry` whose tensor is in its place already."""

    data: Tensor

    async def tensor(self, device: Any) -> Tensor:
        return self.data

    async def array(self) -> Array:
        return await self.data.read()


async def _load_tensor_file(source: Source, place: Place) -> Any:
    header = await read_header(source)
    if header.metadata.get("format") != "webml":
        return {name: await entry.tensor(place("cpu")) for name, entry in header.entries.items()}
    check_version(source.name, header.metadata.get("version"), _VERSION)
    return await _build(source, header.metadata.get("outline", ""), header.entries, place)


async def _build(
    source: Source, text: str, entries: Mapping[str, Entry | _Loaded], place: Place
) -> Any:
    outline = parse_json(f"the outline of {source.name}", text)
    try:
        return await _Builder(entries, place).build(outline["root"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"{source.name} is damaged: {error!r} in its outline") from None


class _Outliner:
    """Splits nested data into JSON and the tensors that it names."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor | Array] = {}
        self._names: dict[object, str] = {}
        self._ancestors: set[int] = set()

    def outline(self, value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            # Tied weights are stored once, and are tied again when they are loaded.
            view = (value.device._name, value.data_ptr(), value.dtype, value.shape, value.stride())
            name = self._names.get(view) or self._names.setdefault(view, self._add(value, path))
            kind = "parameter" if isinstance(value, webml.nn.Parameter) else "tensor"
            return [kind, name, value.device._name, value.requires_grad]
        if isinstance(value, np.ndarray | np.generic):
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return [kind, self._add(np.asarray(value), path)]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, bytes):
            return ["bytes", self._add(np.frombuffer(value, np.uint8), path)]
        if isinstance(value, DType):
            return ["dtype", value.name]
        if isinstance(value, webml.device):
            return ["device", value._name]
        if isinstance(value, webml.Size):
            return ["Size", *value]
        if id(value) in self._ancestors:
            raise ValueError(f"save: {path} contains itself")
        self._ancestors.add(id(value))
        outline = self._container(value, path)
        self._ancestors.remove(id(value))
        return outline

    def _container(self, value: Any, path: str) -> list[Any]:
        if isinstance(value, dict):
            kind = type(value).__name__ if type(value) in _MAPPINGS.values() else "dict"
            pairs = (
                [self.outline(key, path), self.outline(item, f"{path}[{key!r}]")]
                for key, item in value.items()
            )
            return [kind, *pairs]
        for kind, container in _SEQUENCES.items():
            if isinstance(value, container):
                return [kind, *(self.outline(item, f"{path}[{i}]") for i, item in enumerate(value))]
        advice = "save its state_dict()" if hasattr(value, "state_dict") else "convert it to a dict"
        raise TypeError(
            f"save: {path} is a {type(value).__name__}, and only tensors and plain data can be "
            f"saved; {advice}"
        )

    def _add(self, value: Tensor | Array, path: str) -> str:
        name = path if path not in self.tensors else f"{path}#{len(self.tensors)}"
        self.tensors[name] = value
        return name


class _Builder:
    """The inverse of `_Outliner`."""

    def __init__(self, entries: Mapping[str, Entry | _Loaded], place: Place) -> None:
        self._entries = entries
        self._place = place
        self._tensors: dict[str, Tensor] = {}

    async def build(self, outline: Any) -> Any:
        match outline:
            case None | bool() | int() | float() | str():
                return outline
            case ["tensor" | "parameter" as kind, str(name), str(device), bool(requires_grad)]:
                if name not in self._tensors:
                    self._tensors[name] = await self._entries[name].tensor(self._place(device))
                return finish_tensor(self._tensors[name], requires_grad, kind == "parameter")
            case ["array", str(name)]:
                return (await self._entries[name].array()).copy()
            case ["scalar", str(name)]:
                return (await self._entries[name].array())[()]
            case ["bytes", str(name)]:
                return (await self._entries[name].array()).tobytes()
            case ["dtype", str(name)]:
                return from_name(name)
            case ["device", "cpu" | "webgpu" | "meta" as name]:
                return webml.device(name)
            case ["Size", *sizes]:
                return webml.Size(sizes)
            case [str(kind), *pairs] if kind in _MAPPINGS:
                items = {await self.build(key): await self.build(item) for key, item in pairs}
                return _MAPPINGS[kind](items)
            case [str(kind), *items]:
                return _SEQUENCES[kind]([await self.build(item) for item in items])
        raise ValueError(f"unknown item {outline!r:.40}")

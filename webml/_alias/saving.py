"""`torch.save`: a pickle that names its tensors' storages, and then the bytes of each storage."""

from __future__ import annotations

import codecs
import contextlib
import copyreg
import io
import os
import pickle
import warnings
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any, NoReturn

import numpy as np

import webml
from webml import Tensor, nn
from webml._alias.disguises import origins
from webml._alias.layer_states import for_pytorch
from webml._alias.pickled_names import name_of
from webml._files.archive import ZipWriter
from webml._files.folders import PIECE_BYTES, Write, create_file, writer
from webml._files.waiting import block
from webml.backends.codecs import to_stored
from webml.serialization import nested
from webml.serialization.torch_file import LEGACY_MAGIC, STORAGE_CODES

# PyTorch can map a file only if each storage starts at a multiple of this.
_ALIGNMENT = 64
_PLAIN_BUILDERS = (OrderedDict, Counter, set, bytes, bytearray, complex, codecs.encode)
_LEGACY_SYSTEM = {
    "protocol_version": 1001,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}


@dataclass(frozen=True)
class _Global:
    """Something of PyTorch's, which is pickled by its name."""

    module: str
    name: str

    def __call__(self) -> NoReturn:
        raise TypeError("pickle only checks that this could be called")


@dataclass(frozen=True)
class _Storage:
    key: str
    elements: Tensor

    @property
    def is_typed(self) -> bool:
        return self.elements.dtype.label in STORAGE_CODES

    @property
    def length(self) -> int:
        """The length as files give it: in bytes for the dtypes that have no class of storage."""
        return len(self.elements) if self.is_typed else self.elements.nbytes

    async def write(self, write: Write) -> None:
        dtype = self.elements.dtype
        step = PIECE_BYTES // dtype.itemsize
        for start in range(0, len(self.elements), step):
            values = to_stored(await self.elements[start : start + step].read(), dtype)
            await write(np.ascontiguousarray(values).view(np.uint8).data)


def _rebuilder(name: str) -> _Global:
    return _Global("torch._utils", f"_rebuild_{name}")


# Only the pickler that is written in Python lets a subclass choose the name of a class.
class _Pickler(pickle._Pickler):
    def __init__(self, protocol: int, is_legacy: bool, storages: dict[object, _Storage]) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer, protocol)
        # PyTorch's files name classes as PyTorch does.
        table = copyreg.dispatch_table
        self.dispatch_table = {kind: table[kind] for kind in table if kind not in origins}
        self._is_legacy = is_legacy
        self._storages = storages
        self.names_code = False

    def dumps(self, obj: object) -> bytes:
        self.dump(obj)
        return self._buffer.getvalue()

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, webml.dtype):
            obj = _Global("torch", obj.name)
        elif isinstance(obj, str) and type(obj).__module__.startswith(("webml.", "torch.")):
            obj = "".join(obj)  # The version and the GPU's name are plain strings to others.
        elif isinstance(obj, type | FunctionType | BuiltinFunctionType):
            self.names_code |= not any(obj is each for each in _PLAIN_BUILDERS)
            if (name := name_of(obj))[0] != obj.__module__ and name[0]:
                obj = _Global(*name)
        if isinstance(obj, _Global):
            own: Any = self
            own.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _Storage):
            return None
        kind = _Global("torch", f"{obj.elements.dtype.label}Storage")
        if not obj.is_typed:
            kind = _Global("torch.storage", "UntypedStorage")
        location = "cpu" if obj.elements.is_cpu else "cuda:0"
        return "storage", kind, obj.key, location, obj.length, *[None] * self._is_legacy

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, webml.Size):
            return _Global("torch", "Size"), (tuple(obj),)
        if isinstance(obj, webml.device):
            place = (obj.type,) if obj.index is None else (obj.type, obj.index)
            return _Global("torch", "device"), place
        if isinstance(obj, webml.layout):
            return _Global("torch.serialization", "_get_layout"), (str(obj),)
        if isinstance(obj, Tensor) and obj.is_sparse:
            sparse: Any = obj
            parts = (sparse._indices(), sparse._values(), obj.shape, sparse.is_coalesced())
            return _rebuilder("sparse_tensor"), (obj.layout, parts)
        if isinstance(obj, Tensor) and not _pickles_itself(obj):
            return self._reduce_tensor(obj)
        if isinstance(obj, nn.Module):
            match obj.__reduce_ex__(2):
                case (make, arguments, dict(state), *rest):
                    return make, arguments, for_pytorch(obj, state), *rest
        return NotImplemented

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Any, ...]:
        state, kind = dict(vars(tensor)), type(tensor)
        data = Tensor._make_subclass(Tensor, tensor)
        if isinstance(tensor, nn.Parameter):
            arguments: tuple[Any, ...] = (data, tensor.requires_grad, OrderedDict())
            if state:
                return _rebuilder("parameter_with_state"), (*arguments, state)
            return _rebuilder("parameter"), arguments
        rebuild, described = self._describe(data, tensor.requires_grad)
        is_plain = kind in (Tensor, nn.Buffer)
        if is_plain and not state:
            return rebuild, described
        named = _Global("torch", "Tensor") if is_plain else kind
        return _Global("torch._tensor", "_rebuild_from_type_v2"), (rebuild, named, described, state)

    def _describe(self, data: Tensor, requires_grad: bool) -> tuple[_Global, tuple[Any, ...]]:
        layout = (tuple(data.shape), data.stride(), requires_grad)
        if data.device.type == "meta":
            return _rebuilder("meta_tensor_no_storage"), (data.dtype, *layout)
        whole = data._storage
        identity = (data.is_cpu, whole.id, data.dtype)
        if identity not in self._storages:
            count = whole.count * whole.dtype.itemsize // data.itemsize
            elements = data.as_strided((count,), (1,), 0)
            self._storages[identity] = _Storage(str(len(self._storages)), elements)
        storage = self._storages[identity]
        arguments: tuple[Any, ...] = (storage, data.storage_offset(), *layout, OrderedDict())
        if storage.is_typed:
            return _rebuilder("tensor_v2"), arguments
        return _rebuilder("tensor_v3"), (*arguments, data.dtype)


def _pickles_itself(tensor: Tensor) -> bool:
    """Whether a subclass has said how it is pickled."""
    bases = type(tensor).__mro__
    own = [kind for kind in bases if kind not in (*nn.Parameter.__mro__, nn.Buffer)]
    return any("__reduce_ex__" in vars(kind) or "__reduce__" in vars(kind) for kind in own)


def save(
    obj: object,
    f: nested.File,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Save any object that can be pickled, in PyTorch's format, to a path or a binary file.

    Tensors that share memory do so again when they are loaded, so a view takes all of its storage
    along. A file at the path is replaced only once the new one is whole.
    """
    if pickle_module is not pickle:
        raise NotImplementedError("torch.save: pickle_module can only be pickle in webml")
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "write"):
        raise TypeError(f"torch.save: expected a path or a binary file, not {type(f).__name__}")
    # The protocols before the second cannot hold the description of a storage.
    protocol = pickle_protocol if pickle_protocol < 0 else max(pickle_protocol, 2)
    storages: dict[object, _Storage] = {}
    pickler = _Pickler(protocol, not _use_new_zipfile_serialization, storages)
    try:
        records = {"data.pkl": pickler.dumps(obj)}
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        if nested.as_plain(obj) is None:
            raise
        warnings.warn(f"torch.save: PyTorch cannot open this file, since {error}", stacklevel=2)
        nested.save(obj, f)
        return
    if _use_new_zipfile_serialization:
        if pickler.names_code and (plain := nested.as_plain(obj)) is not None:
            records[nested.PLAIN_RECORD] = _Pickler(2, False, storages).dumps(plain)
        writing = _write_zip(f, records, list(storages.values()))
    else:
        writing = _write_legacy(f, records["data.pkl"], list(storages.values()))
    block(writing, "await webml.serialization.save_async(...)")


@contextlib.asynccontextmanager
async def _opened(file: nested.File) -> AsyncIterator[Write]:
    if isinstance(file, str | os.PathLike):
        async with create_file(file) as write:
            yield write
    else:
        yield writer(file)
        if hasattr(file, "flush"):
            file.flush()


async def _write_zip(
    file: nested.File, records: dict[str, bytes], storages: list[_Storage]
) -> None:
    async with _opened(file) as write:
        archive = ZipWriter(write, _ALIGNMENT)
        for name, data in {**records, "byteorder": b"little", "version": b"3\n"}.items():
            await archive.write(f"archive/{name}", data)
        for storage in storages:
            name = f"archive/data/{storage.key}"
            async with archive.create(name, storage.elements.nbytes) as write_member:
                await storage.write(write_member)
        await archive.close()


async def _write_legacy(file: nested.File, program: bytes, storages: list[_Storage]) -> None:
    async with _opened(file) as write:
        for header in (LEGACY_MAGIC, _LEGACY_SYSTEM["protocol_version"], _LEGACY_SYSTEM):
            await write(pickle.dumps(header, 2))
        await write(program + pickle.dumps([storage.key for storage in storages], 2))
        for storage in storages:
            await write(storage.length.to_bytes(8, "little"))
            await storage.write(write)

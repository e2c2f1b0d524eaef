"""Reads what `torch.save` wrote, in the zip format or the older one, without unpickling.

A pickle is a program for a small stack machine. This module has its own machine, which knows only
the instructions for plain data and can call only the builders listed here.
"""

from __future__ import annotations

import io
import pickletools
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import webml
from webml._files.archive import ZipReader
from webml._files.errors import FormatError, is_count
from webml._files.folders import SMALL_FILE_BYTES, Source
from webml.core.dtype import ALL
from webml.serialization.placement import Place, finish_tensor
from webml.serialization.tensor_file import Entry, dtype_of, item_size
from webml.tensor import Tensor

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


@dataclass(frozen=True)
class _StorageType:
    code: str


@dataclass(frozen=True)
class _Builder:
    call: Callable[..., Any]


def reach(offset: Any, shape: Any, strides: Any) -> int:
    """Return how many elements a storage needs to hold such a view."""
    if not all(map(is_count, (offset, *shape, *strides))):
        raise ValueError("a malformed tensor")
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else int(last) + 1


def _device(name: str, *_: Any) -> Any:
    return webml.device("cpu" if name == "cpu" else "webgpu")


def _bytes(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")


_STORAGES = {
    "Bool": "BOOL",
    "Byte": "U8",
    "Char": "I8",
    "Short": "I16",
    "Int": "I32",
    "Long": "I64",
    "Half": "F16",
    "BFloat16": "BF16",
    "Float": "F32",
    "Double": "F64",
    "ComplexFloat": "C64",
    "ComplexDouble": "C128",
}
_ALLOWED: dict[str, object] = {
    "collections.OrderedDict": _Builder(lambda items=(): OrderedDict(items)),
    "collections.Counter": _Builder(lambda counts: Counter(dict(counts))),
    "builtins.set": _Builder(lambda items: set(list.copy(items))),
    "builtins.bytes": _Builder(lambda: b""),
    "_codecs.encode": _Builder(_bytes),
    "torch.Size": _Builder(lambda sizes: webml.Size(sizes)),
    "torch.device": _Builder(_device),
    **{f"torch.{name}Storage": _StorageType(code) for name, code in _STORAGES.items()},
    **{f"torch.{dtype.name}": dtype for dtype in ALL},
}
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES"),
}
_EMPTY: dict[str, Callable[[], object]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
}


class Machine(ABC):
    """Builds the object of a pickle. A subclass says what its storages and tensors become."""

    def __init__(self, source: Source) -> None:
        self.storages: dict[str, tuple[str, int, Any]] = {}
        """Each storage's type, its length, and what `new_storage` made of it."""
        self._name = source.name
        self._bytes_left = source.size

    @abstractmethod
    def new_storage(self, key: str, code: str, count: int, device: str) -> Any: ...

    @abstractmethod
    def new_tensor(
        self, storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any
    ) -> Any: ...

    @abstractmethod
    def new_parameter(self, data: Any, *rest: Any) -> Any: ...

    def run(self, program: io.BytesIO) -> Any:
        try:
            return self._run(program)
        except (FormatError, webml.webgpu.GPUError):
            raise
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            OverflowError,
            RuntimeError,
        ) as error:
            raise FormatError(f"{self._name} is damaged or incomplete: {error}") from None

    def _run(self, program: io.BytesIO) -> Any:
        stack: list[Any] = []
        outer: list[list[Any]] = []
        memo: dict[Any, Any] = {}
        for opcode, argument, _ in pickletools.genops(program):
            match opcode.name:
                case name if name in _LITERALS:
                    stack.append(argument)
                case name if name in _EMPTY:
                    stack.append(_EMPTY[name]())
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case "MARK":
                    outer.append(stack)
                    stack = []
                case "TUPLE" | "APPENDS" | "SETITEMS" | "ADDITEMS" as name:
                    items, stack = stack, outer.pop()
                    _collect(name, stack, items)
                case "TUPLE1" | "TUPLE2" | "TUPLE3" as name:
                    _collect("TUPLE", stack, _pop(stack, int(name[-1])))
                case "APPEND":
                    _collect("APPENDS", stack, _pop(stack, 1))
                case "SETITEM":
                    _collect("SETITEMS", stack, _pop(stack, 2))
                case "BINPUT" | "LONG_BINPUT":
                    memo[argument] = stack[-1]
                case "MEMOIZE":
                    memo[len(memo)] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case "GLOBAL":
                    stack.append(self._look_up(str(argument).replace(" ", ".")))
                case "STACK_GLOBAL":
                    stack.append(self._look_up(".".join(_pop(stack, 2))))
                case "REDUCE":
                    builder, arguments = _pop(stack, 2)
                    if not isinstance(builder, _Builder) or not isinstance(arguments, tuple):
                        raise ValueError("a call of something that is no builder")
                    stack.append(builder.call(*arguments))
                case "BUILD" if type(stack[-2]) is OrderedDict:
                    stack.pop()  # A state dict's module versions, which nothing here needs.
                case "BINPERSID":
                    stack.append(self._storage(stack.pop()))
                case name:
                    raise ValueError(f"the unsupported pickle instruction {name}")
        return stack.pop()

    def _look_up(self, name: str) -> object:
        name = name.replace("__builtin__.", "builtins.")
        if name in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return _Builder(self.new_tensor)
        if name == "torch._utils._rebuild_parameter":
            return _Builder(self.new_parameter)
        if name not in _ALLOWED:
            raise FormatError(
                f"{self._name} refers to {name}, and webml loads only tensors and plain data, "
                "never code; save a state_dict() and plain Python values instead"
            )
        return _ALLOWED[name]

    def _storage(self, reference: Any) -> Any:
        match reference:
            case ("storage", _StorageType(code), str(key), str(device), int(count), *view) if (
                count >= 0 and view in ([], [None])
            ):
                if key not in self.storages:
                    self._bytes_left -= count * item_size(code)
                    if self._bytes_left < 0:
                        raise ValueError("its tensors need more bytes than it has")
                    self.storages[key] = code, count, self.new_storage(key, code, count, device)
                return self.storages[key][2]
        raise ValueError("a malformed storage")


class _Loader(Machine):
    """Makes webml tensors. Their storages stay empty until the caller fills them."""

    def __init__(self, source: Source, place: Place) -> None:
        super().__init__(source)
        self._place = place

    def new_storage(self, key: str, code: str, count: int, device: str) -> Tensor:
        return webml.empty(count, dtype=dtype_of(code), device=self._place(device))

    def new_tensor(self, storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> Tensor:
        if not isinstance(storage, Tensor) or reach(offset, shape, strides) > storage.numel():
            raise ValueError("a tensor that reaches outside its storage")
        view = storage.as_strided(tuple(shape), tuple(strides), offset)
        return finish_tensor(view, bool(rest and rest[0]), is_parameter=False)

    def new_parameter(self, data: Any, *rest: Any) -> Tensor:
        return finish_tensor(data, bool(rest[0]), is_parameter=True)


def _pop(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _collect(instruction: str, stack: list[Any], items: list[Any]) -> None:
    if instruction == "TUPLE":
        stack.append(tuple(items))
    elif instruction == "APPENDS":
        list.extend(stack[-1], items)
    elif instruction == "ADDITEMS":
        set.update(stack[-1], items)
    elif isinstance(stack[-1], dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            stack[-1][key] = value
    else:
        raise ValueError("items for something that is no dict")


async def load_torch_file(source: Source, place: Place) -> Any:
    """Return the object in a PyTorch file, with webml tensors in it."""
    machine = _Loader(source, place)
    result, storages = await read_torch_file(source, machine)
    for key, entry in storages.items():
        await entry.read_into(machine.storages[key][2])
    return result


async def read_torch_file(source: Source, machine: Machine) -> tuple[Any, dict[str, Entry]]:
    """Return what `machine` makes of the file's object, and where each storage lies."""
    if await source.read(0, 1) == b"P":
        return await _read_zip(source, machine)
    return await _read_legacy(source, machine)


async def _read_zip(source: Source, machine: Machine) -> tuple[Any, dict[str, Entry]]:
    archive = await ZipReader.read(source)
    program = await archive.open("data.pkl")
    if program is None or await archive.open("constants.pkl") is not None:
        raise FormatError(f"{source.name} is a zip archive, but not one from torch.save")
    order = await archive.open("byteorder")
    if order is not None and await order.read_all() != b"little":
        raise FormatError(f"{source.name} was saved on a big-endian machine")
    result = machine.run(io.BytesIO(await program.read_all()))
    storages = {}
    for key, (code, count, _) in machine.storages.items():
        member = await archive.open(f"data/{key}")
        if member is None or member.size != count * item_size(code):
            raise FormatError(f"{source.name} is damaged: storage {key} is missing or cut short")
        storages[key] = Entry(member, code, (count,), 0)
    return result, storages


async def _read_legacy(source: Source, machine: Machine) -> tuple[Any, dict[str, Entry]]:
    programs = io.BytesIO(await source.read(0, min(source.size, SMALL_FILE_BYTES)))
    magic = machine.run(programs)
    if type(magic) is not int or magic != _LEGACY_MAGIC:
        raise FormatError(f"{source.name} is a pickle, but not one from torch.save")
    _version, _platform, result, keys = (machine.run(programs) for _ in range(4))
    if not isinstance(keys, list) or sorted(map(repr, keys)) != sorted(map(repr, machine.storages)):
        raise FormatError(f"{source.name} is damaged: its storages and its tensors do not match")
    offset = programs.tell()
    storages = {}
    for key in keys:
        code, count, _ = machine.storages[key]
        if int.from_bytes(await source.read(offset, 8), "little") != count:
            raise FormatError(f"{source.name} is damaged: storage {key} has the wrong length")
        storages[key] = Entry(source, code, (count,), offset + 8)
        offset += 8 + storages[key].size
    if offset > source.size:
        raise FormatError(f"{source.name} is truncated: it ends before byte {offset:,}")
    return result, storages

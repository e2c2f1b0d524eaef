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
from webml._files.errors import FormatError, RefusedCodeError, is_count
from webml._files.folders import SMALL_FILE_BYTES, Source
from webml.core.dtype import ALL
from webml.serialization.tensor_file import Entry, item_size

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


@dataclass(frozen=True)
class _StorageType:
    code: str


@dataclass(frozen=True)
class Builder:
    """A function that a file may call."""

    call: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)


@dataclass(frozen=True)
class _UntypedStorage:
    """A storage whose dtype only its tensor will tell."""

    key: str
    device: str
    size: int


def reach(offset: Any, shape: Any, strides: Any) -> int:
    """Return how many elements a storage needs to hold such a view."""
    if not all(map(is_count, (offset, *shape, *strides))):
        raise ValueError("a malformed tensor")
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else int(last) + 1


def _device(name: str, *index: Any) -> Any:
    return webml.device(name if name in ("cpu", "meta") else "webgpu:0" if index else "webgpu")


def _bytes(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")


# PyTorch has a class of storage for each dtype but the wider unsigned integers.
STORAGE_CODES = {dtype.label: dtype.code for dtype in ALL if not dtype.label.startswith("UInt")}
_ALLOWED: dict[str, object] = {
    "collections.OrderedDict": Builder(lambda items=(): OrderedDict(items)),
    "collections.Counter": Builder(lambda counts: Counter(dict(counts))),
    "builtins.set": Builder(lambda items: set(list.copy(items))),
    "builtins.bytes": Builder(lambda: b""),
    "builtins.bytearray": Builder(lambda data=b"": bytearray(memoryview(data))),
    "builtins.complex": Builder(lambda real, imaginary: complex(real, imaginary)),
    "torch.storage.UntypedStorage": _StorageType(""),
    "_codecs.encode": Builder(_bytes),
    "torch.Size": Builder(lambda sizes: webml.Size(sizes)),
    "torch.device": Builder(_device),
    **{f"torch.{name}Storage": _StorageType(code) for name, code in STORAGE_CODES.items()},
    **{f"torch.{dtype.name}": dtype for dtype in ALL},
}
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8"),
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
        self.name = source.name
        self._bytes_left = source.size

    @abstractmethod
    def new_storage(self, key: str, code: str, count: int, device: str) -> Any: ...

    @abstractmethod
    def new_tensor(
        self, storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any
    ) -> Any: ...

    @abstractmethod
    def new_parameter(self, data: Any, *rest: Any) -> Any: ...

    def known(self, name: str) -> object:
        """Return what stands for a name that any file may use, or else None."""
        builders: dict[str, Callable[..., Any]] = {
            "torch._utils._rebuild_tensor": self.new_tensor,
            "torch._utils._rebuild_tensor_v2": self.new_tensor,
            "torch._utils._rebuild_tensor_v3": self._new_untyped_tensor,
            "torch._utils._rebuild_parameter": self.new_parameter,
        }
        return Builder(builders[name]) if name in builders else _ALLOWED.get(name)

    def unknown(self, name: str) -> object:
        """Answer for any other name."""
        raise RefusedCodeError(
            f"{self.name} refers to {name}, and webml loads only tensors and plain data, "
            "never code; save a state_dict() and plain Python values instead"
        )

    def is_allowed(self, code: object) -> bool:
        """Whether a file may call this class or function, and give state to its instances."""
        return False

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
            raise FormatError(f"{self.name} is damaged or incomplete: {error}") from None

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
                case "TUPLE" | "APPENDS" | "SETITEMS" | "ADDITEMS" | "FROZENSET" as name:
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
                case "REDUCE" | "NEWOBJ" as name:
                    stack.append(self._call(name, *_pop(stack, 2)))
                case "BUILD":
                    self._give_state(stack[-2], stack.pop())
                case "BINPERSID":
                    stack.append(self.storage(stack.pop()))
                case name:
                    raise ValueError(f"the unsupported pickle instruction {name}")
        return stack.pop()

    def _look_up(self, name: str) -> object:
        name = name.replace("__builtin__.", "builtins.")
        known = self.known(name)
        return self.unknown(name) if known is None else known

    def _call(self, instruction: str, code: Any, arguments: Any) -> Any:
        is_builder = isinstance(code, Builder) and instruction == "REDUCE"
        if not (is_builder or self.is_allowed(code)) or not isinstance(arguments, tuple):
            raise ValueError("a call of something that is no builder")
        return code(*arguments) if instruction == "REDUCE" else code.__new__(code, *arguments)

    def _give_state(self, target: Any, state: Any) -> None:
        if type(target) is OrderedDict:
            if "_metadata" in state:  # The versions of a state dict's modules.
                vars(target)["_metadata"] = state["_metadata"]
        elif not self.is_allowed(type(target)):
            self.unknown(f"{type(target).__module__}.{type(target).__qualname__}")
            raise ValueError("a state for something that takes none")
        elif hasattr(target, "__setstate__"):
            target.__setstate__(state)
        else:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            if attributes:
                vars(target).update(attributes)
            for name, value in slots.items():
                object.__setattr__(target, name, value)

    def _new_untyped_tensor(self, untyped: Any, *rest: Any) -> Any:
        *layout, dtype = rest[:6]
        if not isinstance(untyped, _UntypedStorage) or dtype not in ALL:
            raise ValueError("a malformed storage")
        count = untyped.size // dtype.itemsize
        kind = _StorageType(dtype.code)
        storage = self.storage(("storage", kind, untyped.key, untyped.device, count))
        return self.new_tensor(storage, *layout, *rest[6:])

    def storage(self, reference: Any) -> Any:
        match reference:
            case ("storage", _StorageType(code), str(key), str(device), int(count), *view) if (
                count >= 0 and view in ([], [None])
            ):
                if not code:
                    return _UntypedStorage(key, device, count)
                if key not in self.storages:
                    self._bytes_left -= count * item_size(code)
                    if self._bytes_left < 0:
                        raise ValueError("its tensors need more bytes than it has")
                    self.storages[key] = code, count, self.new_storage(key, code, count, device)
                return self.storages[key][2]
        raise ValueError("a malformed storage")


def _pop(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _collect(instruction: str, stack: list[Any], items: list[Any]) -> None:
    if instruction == "TUPLE":
        stack.append(tuple(items))
    elif instruction == "FROZENSET":
        stack.append(frozenset(items))
    elif instruction == "APPENDS":
        list.extend(stack[-1], items)
    elif instruction == "ADDITEMS":
        set.update(stack[-1], items)
    elif isinstance(stack[-1], dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            stack[-1][key] = value
    else:
        raise ValueError("items for something that is no dict")


async def read_torch_file(
    source: Source, machine: Machine, record: str = "data.pkl"
) -> tuple[Any, dict[str, Entry]]:
    """Return what `machine` makes of the file's object, and where each storage lies."""
    if await source.read(0, 1) == b"P":
        return await _read_zip(source, machine, record)
    return await _read_legacy(source, machine)


async def open_storage(archive: ZipReader, key: str, code: str, count: int) -> Entry:
    member = await archive.open(f"data/{key}")
    if member is None or member.size != count * item_size(code):
        raise FormatError(f"{archive.name} is damaged: storage {key} is missing or cut short")
    return Entry(member, code, (count,), 0)


async def _read_zip(source: Source, machine: Machine, record: str) -> tuple[Any, dict[str, Entry]]:
    archive = await ZipReader.read(source)
    program = await archive.open(record)
    if program is None or await archive.open("constants.pkl") is not None:
        raise FormatError(f"{source.name} is a zip archive, but not one from torch.save")
    order = await archive.open("byteorder")
    if order is not None and await order.read_all() != b"little":
        raise FormatError(f"{source.name} was saved on a big-endian machine")
    # NumPy's arrays lie in the pickle, so it can be large.
    result = machine.run(io.BytesIO(await program.read(0, program.size)))
    return result, {
        key: await open_storage(archive, key, code, count)
        for key, (code, count, _) in machine.storages.items()
    }


async def _read_legacy(source: Source, machine: Machine) -> tuple[Any, dict[str, Entry]]:
    programs = io.BytesIO(await source.read(0, min(source.size, SMALL_FILE_BYTES)))
    magic = machine.run(programs)
    if type(magic) is not int or magic != LEGACY_MAGIC:
        raise FormatError(f"{source.name} is a pickle, but not one from torch.save")
    _version, _platform, result, keys = (machine.run(programs) for _ in range(4))
    if not isinstance(keys, list) or sorted(map(repr, keys)) != sorted(map(repr, machine.storages)):
        raise FormatError(f"{source.name} is damaged: its storages and its tensors do not match")
    offset = programs.tell()
    storages = {}
    for key in keys:
        code, count, _ = machine.storages[key]
        length = count if code in STORAGE_CODES.values() else count * item_size(code)
        if int.from_bytes(await source.read(offset, 8), "little") != length:
            raise FormatError(f"{source.name} is damaged: storage {key} has the wrong length")
        storages[key] = Entry(source, code, (count,), offset + 8)
        offset += 8 + storages[key].size
    if offset > source.size:
        raise FormatError(f"{source.name} is truncated: it ends before byte {offset:,}")
    return result, storages

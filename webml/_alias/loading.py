"""`torch.load`, which runs only the code that the program has allowed."""

from __future__ import annotations

import contextlib
import importlib
import io
import pickle
import pickletools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import webml
from webml import Tensor, nn
from webml._alias.pickled_names import MOVED, name_of
from webml._files.archive import ZipReader
from webml._files.errors import FormatError, RefusedCodeError
from webml._files.folders import Source
from webml._files.waiting import block
from webml.serialization import nested
from webml.serialization.placement import Place, placement
from webml.serialization.torch_file import Builder, open_storage, read_torch_file
from webml.serialization.torch_loader import Loader

_INSTEAD = "await webml.serialization.load_async(...)"
_safe_globals: dict[str, Any] = {}


class UnsafeFileError(RefusedCodeError, pickle.UnpicklingError):
    """A file names code that the program has not allowed."""


def _named(item: Any) -> tuple[str, Any]:
    return (item[1], item[0]) if isinstance(item, tuple) else (".".join(name_of(item)), item)


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files name these classes and functions. A pair gives one and its name in files."""
    _safe_globals.update(map(_named, safe_globals))


def get_safe_globals() -> list[Any]:
    """Return what `add_safe_globals` has allowed."""
    items = _safe_globals.items()
    return [code if ".".join(name_of(code)) == name else (code, name) for name, code in items]


def clear_safe_globals() -> None:
    """Take back all that `add_safe_globals` has allowed."""
    _safe_globals.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block."""
    added = {name: code for name, code in map(_named, safe_globals) if name not in _safe_globals}
    _safe_globals.update(added)
    try:
        yield
    finally:
        for name in added:
            _safe_globals.pop(name, None)


def get_unsafe_globals_in_checkpoint(f: nested.File) -> list[str]:
    """Return the names in a file that `load` would refuse. Nothing in the file is run."""

    async def read_program() -> bytes:
        program = await (await ZipReader.read(source)).require("data.pkl")
        return await program.read(0, program.size)

    source = nested.open_source(f)
    loader = _WeightsLoader(source, placement(None))
    unsafe = set()
    for opcode, argument, _ in pickletools.genops(block(read_program(), _INSTEAD)):
        if opcode.name == "STACK_GLOBAL":
            raise NotImplementedError("the names in a pickle of protocol 4 or 5 cannot be listed")
        if opcode.name == "GLOBAL":
            name = str(argument).replace(" ", ".").replace("__builtin__.", "builtins.")
            if loader.known(name) is None and name not in _safe_globals:
                unsafe.add(name)
    return sorted(unsafe)


class _WeightsLoader(Loader):
    """Builds tensors, plain data, and what `add_safe_globals` has allowed."""

    # A class's `__setstate__` may look at values, so a storage is filled as soon as it is made.
    archive: ZipReader | None = None

    def new_storage(self, key: str, code: str, count: int, device: str) -> Tensor:
        storage = super().new_storage(key, code, count, device)
        if self.archive is not None:
            entry = block(open_storage(self.archive, key, code, count), _INSTEAD)
            block(entry.read_into(storage), _INSTEAD)
        return storage

    def apply_flags(self, tensor: Tensor, flags: Any) -> Tensor:
        if self.archive is None:
            return super().apply_flags(tensor, flags)
        tensor = tensor.conj() if flags.get("conj") else tensor
        return -tensor if flags.get("neg") else tensor

    def known(self, name: str) -> object:
        builders: dict[str, Callable[..., Any]] = {
            "torch._utils._rebuild_parameter_with_state": self._parameter_with_state,
            "torch._tensor._rebuild_from_type_v2": self._from_type,
            "torch._utils._rebuild_sparse_tensor": self._sparse_tensor,
            "torch.serialization._get_layout": _layout,
        }
        if name in builders:
            return Builder(builders[name])
        classes = {"torch.Tensor": Tensor, "torch.nn.parameter.Parameter": nn.Parameter}
        return classes.get(name) or super().known(name)

    def unknown(self, name: str) -> object:
        if name in _safe_globals:
            return _safe_globals[name]
        raise UnsafeFileError(
            f"Weights only load failed: {self.name} refers to {name}, which is code. If you trust "
            f"the file, allow that with torch.serialization.add_safe_globals([{name}]), or allow "
            "everything with torch.load(..., weights_only=False)"
        )

    def is_allowed(self, code: object) -> bool:
        return any(code is each for each in _safe_globals.values())

    def _parameter_with_state(self, data: Any, requires_grad: Any, _: Any, state: Any) -> Tensor:
        return _with_state(self.new_parameter(data, requires_grad), state)

    def _sparse_tensor(self, layout: Any, parts: Any) -> Tensor:
        from webml.ops.rare.sparse_ops import sparse_coo_tensor

        if layout is not webml.sparse_coo or self.archive is None:
            raise FormatError(f"{self.name}: a sparse tensor must be COO, in the zip format")
        indices, values, size, *is_coalesced = parts
        return sparse_coo_tensor(
            indices, values, size, check_invariants=True, is_coalesced=any(is_coalesced)
        )

    def _from_type(self, rebuild: Any, kind: Any, arguments: Any, state: Any) -> Tensor:
        if not (isinstance(rebuild, Builder) and issubclass(kind, Tensor)):
            raise ValueError("a malformed subclass of Tensor")
        data = rebuild(*arguments)
        return _with_state(Tensor._make_subclass(kind, data, data.requires_grad), state)


def _layout(name: str) -> Any:
    layout = getattr(webml, name.removeprefix("torch."), None)
    if not isinstance(layout, webml.layout):
        raise ValueError(f"the unknown layout {name}")
    return layout


def _with_state(tensor: Tensor, state: Any) -> Tensor:
    if hasattr(type(tensor), "__setstate__"):
        type(tensor).__setstate__(tensor, state)  # type: ignore[attr-defined]
    else:
        # A class with slots gives a pair: its other attributes, and those.
        for part in state if isinstance(state, tuple) else (state,):
            for name, value in (part or {}).items():
                if name not in Tensor.__slots__:
                    setattr(tensor, name, value)
    return tensor


class _TrustingLoader(_WeightsLoader):
    """Leaves a file to Python's own unpickler, which runs whatever it names."""

    def __init__(self, source: Source, place: Place, options: dict[str, Any]) -> None:
        super().__init__(source, place)
        self._options = {"encoding": "utf-8", **options}

    def run(self, program: io.BytesIO) -> Any:
        try:
            return _Unpickler(self, program, **self._options).load()
        except EOFError:
            raise FormatError(f"{self.name} is damaged or incomplete") from None


class _Unpickler(pickle.Unpickler):
    def __init__(self, loader: Loader, program: io.BytesIO, **options: Any) -> None:
        super().__init__(program, **options)
        self._loader = loader

    def persistent_load(self, reference: Any) -> Any:
        return self._loader.storage(reference)

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "torch":
            return super().find_class(module, name)
        path = f"{module}.{name}"
        if path in MOVED:
            return importlib.import_module(MOVED[path])
        known = self._loader.known(path)
        if known is not None:
            return known
        try:
            return getattr(importlib.import_module(MOVED.get(module, module)), name)
        except (ImportError, AttributeError):
            raise NotImplementedError(
                f"{self._loader.name} refers to {path}, which is not supported by webml"
            ) from None


def load(
    f: nested.File,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Load what `torch.save` or `webml.save` wrote, or a safetensors file.

    A file may hold tensors, plain data and what `add_safe_globals` has allowed. Only with
    `weights_only=False` may it name any code, which then runs: use that for files that you trust.
    `map_location` is as for `webml.load`. `mmap` is a hint that changes nothing.
    """
    if pickle_module not in (None, pickle):
        raise NotImplementedError("torch.load: pickle_module can only be pickle in webml")
    is_trusted = weights_only is not None and not weights_only
    if not is_trusted and set(pickle_load_args) - {"encoding"}:
        raise TypeError(f"torch.load: {', '.join(pickle_load_args)} needs weights_only=False")
    place = placement(map_location)

    async def unpickle(source: Source, record: str) -> Any:
        loader = _WeightsLoader(source, place)
        if is_trusted:
            loader = _TrustingLoader(source, place, pickle_load_args)
        if await source.read(0, 1) != b"P":
            return await loader.load(record)
        loader.archive = await ZipReader.read(source)
        return (await read_torch_file(source, loader, record))[0]

    return block(nested.load_any(f, place, unpickle), _INSTEAD)

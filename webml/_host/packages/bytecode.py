"""Keeps the bytecode of the modules that a tab has imported from each package.

A package such as transformers has thousands of files, of which a program imports a few hundred.
So nothing is compiled ahead, and what has been compiled is stored as one file for each package.
"""

import contextlib
import marshal
import sys
import zlib
from collections.abc import Callable
from importlib import machinery
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType
from typing import Any, TypeVar

from webml._files.folders import Folder
from webml._host.packages.catalog import Package

# The file holds a CRC-32, and a marshalled pair: the wheel's digest, and its entries.
# Its name has the versions of that format and of Python's bytecode.
FILE = f"bytecode-1-{MAGIC_NUMBER.hex()}"

Value = TypeVar("Value")


class Bytecode:
    """Compiles the modules under `root` in Python's place."""

    def __init__(self, store: Folder, root: str) -> None:
        self._store = store
        self._root = root + "/"
        self._owners: dict[str, Package] = {}
        self._entries: dict[str, dict[str, bytes]] = {}
        self._changed: dict[str, Package] = {}
        self.computed = 0
        self._hook_into_imports()

    async def load(self, package: Package) -> None:
        """Take up what is stored for a package that is being installed."""
        self._owners.update(dict.fromkeys(package.imports, package))
        self._entries[package.name] = {}
        with contextlib.suppress(OSError):
            if source := await self._store.child(package.name).open(FILE):
                data = memoryview(await source.read_all())
                if data[:4] == _checksum(data[4:]):
                    digest, entries = marshal.loads(data[4:])
                    self._entries[package.name] = entries if digest == package.sha256 else {}

    async def save(self) -> None:
        """Store what has been computed since the last time."""
        while self._changed:
            name, package = self._changed.popitem()
            data = marshal.dumps((package.sha256, self._entries[name]))
            await self._store.child(name).write(FILE, _checksum(data) + data)

    def remember(self, module: str, key: str, compute: Callable[[], Value]) -> Value:
        """Return a value that follows from the files of a top-level module's package alone."""
        if (package := self._owners.get(module)) is None:
            return compute()
        entries = self._entries[package.name]
        if key not in entries:
            entries[key] = marshal.dumps(compute())  # type: ignore[arg-type]
            self._changed[package.name] = package
            self.computed += 1
        value: Value = marshal.loads(entries[key])
        return value

    def _code(self, source: bytes, path: str) -> CodeType:
        module = path.removeprefix(self._root).partition("/")[0].removesuffix(".py")
        # A program may have changed the file since it was installed.
        key = f"{path} {source_hash(source).hex()}"
        return self.remember(module, key, lambda: compile(source, path, "exec", dont_inherit=True))

    def _hook_into_imports(self) -> None:
        code_of = self._code

        class Loader(machinery.SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return code_of(self.get_data(self.path), self.path)

        make_finder = machinery.FileFinder.path_hook(
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (Loader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

        def hook(path: str) -> Any:
            if not f"{path}/".startswith(self._root):
                raise ImportError(path=path)
            return make_finder(path)

        sys.path_hooks.insert(0, hook)
        sys.path_importer_cache.pop(self._root.removesuffix("/"), None)


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4)

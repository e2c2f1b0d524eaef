"""Keeps the bytecode of the modules that a tab has imported from each package.

A package such as transformers has thousands of files, of which a program imports a few hundred.
So nothing is compiled ahead, and what has been compiled is stored as one file for each package.
"""

import contextlib
import marshal
import sys
import zlib
from importlib import machinery
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType
from typing import Any

from webml._files.folders import Folder
from webml._host.packages.catalog import Package

# The file holds a CRC-32 and a marshalled dict from each path to its source's hash and its code.
# Its name has the versions of that format and of Python's bytecode.
FILE = f"bytecode-1-{MAGIC_NUMBER.hex()}"

_Entries = dict[str, tuple[bytes, bytes]]


class Bytecode:
    """Compiles the modules under `root` in Python's place."""

    def __init__(self, store: Folder, root: str) -> None:
        self._store = store
        self._root = root + "/"
        self._owners: dict[str, str] = {}
        self._entries: dict[str, _Entries] = {}
        self._changed: set[str] = set()
        self.compiled = 0
        self._hook_into_imports()

    async def load(self, package: Package) -> None:
        """Take up what is stored for a package that is being installed."""
        self._owners.update(dict.fromkeys(package.imports, package.name))
        self._entries[package.name] = {}
        with contextlib.suppress(OSError):
            if source := await self._store.child(package.name).open(FILE):
                data = memoryview(await source.read_all())
                if data[:4] == _checksum(data[4:]):
                    self._entries[package.name] = marshal.loads(data[4:])

    async def save(self) -> None:
        """Store what has been compiled since the last time."""
        while self._changed:
            name = self._changed.pop()
            data = marshal.dumps(self._entries[name])
            await self._store.child(name).write(FILE, _checksum(data) + data)

    def _code(self, source: bytes, path: str) -> CodeType:
        top = path.removeprefix(self._root).partition("/")[0].removesuffix(".py")
        if (owner := self._owners.get(top)) is None:
            return compile(source, path, "exec", dont_inherit=True)
        entries, digest = self._entries[owner], source_hash(source)
        if path in entries and entries[path][0] == digest:
            code: CodeType = marshal.loads(entries[path][1])
            return code
        code = compile(source, path, "exec", dont_inherit=True)
        entries[path] = digest, marshal.dumps(code)
        self._changed.add(owner)
        self.compiled += 1
        return code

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

"""Puts packages into the tab's `site-packages`, and tells the page how far it is."""

import asyncio
import contextlib
import importlib
import os
import site
from collections.abc import Iterator
from pathlib import Path

import _webml_worker as javascript

import webml
from webml._files.browser_files import PrivateFolder, to_blob
from webml._files.folders import Folder, LocalFolder
from webml._files.site_files import fetch_from_site
from webml._host.packages import catalog
from webml._host.packages.adapters import SUBSTITUTES
from webml._host.packages.bytecode import Bytecode
from webml._host.packages.catalog import Catalog, Package, canonical
from webml._host.packages.sources import Sources
from webml._host.worker import emit

_SITE_PACKAGES = site.getsitepackages()[0]
_SHARED_LIBRARIES = "/usr/lib"


class Installer:
    """The tab has one. It keeps things in the folder `place`, or else in the browser."""

    def __init__(self, place: Path | None) -> None:
        self.catalog = Catalog.from_json(fetch_from_site(catalog.FILE) or b"")
        store: Folder = LocalFolder(place) if place else PrivateFolder("webml", "packages")
        self.bytecode = Bytecode(store, _SITE_PACKAGES)
        self._sources = Sources(self.catalog, store, self._report)
        self._installed: dict[str, str] = {}
        self._subject = ""
        self._received = 0

    def present(self) -> dict[str, str]:
        """Return the version of each package that the tab has, however it came."""
        folders = [Path(name) for name in os.listdir(_SITE_PACKAGES)]
        found = [each.stem.partition("-") for each in folders if each.suffix == ".dist-info"]
        return {
            **{canonical(name): version for name, _, version in found},
            **{name: substitute.version for name, substitute in SUBSTITUTES.items()},
            **self._installed,
            "webml": webml.__version__,
        }

    async def install(self, requirement: str, with_dependencies: bool) -> None:
        """Install what a requirement names, from the catalog if that has it and else from PyPI."""
        await self.load("packaging")
        from webml._host.packages.requirements import resolve

        with self._loading(requirement):
            names = await resolve(
                requirement, self.catalog, self._sources, self.present(), with_dependencies
            )
            await self._load(names)

    async def load(self, name: str) -> None:
        """Install a package of the catalog, with what it depends on."""
        with self._loading(name):
            await self._load([name])

    async def _load(self, names: list[str]) -> None:
        packages = self.catalog.closure(names, {*self.present(), "torch"})
        # Nothing is unpacked until all has arrived, so that no package is left without another.
        wheels = await asyncio.gather(*map(self._sources.wheel, packages))
        if "torch" in [*names, *(name for package in packages for name in package.depends)]:
            webml.alias_torch()
        await asyncio.gather(*map(self.bytecode.load, packages))
        await asyncio.gather(*map(self._unpack, packages, wheels))
        importlib.invalidate_caches()

    async def _unpack(self, package: Package, wheel: bytes) -> None:
        is_wheel = package.file.endswith(".whl")
        # Of a wheel for Linux, only the Python files are of use.
        has_foreign_code = is_wheel and not package.file.endswith(
            ("-any.whl", f"{catalog.PLATFORM}.whl")
        )
        folder = _SITE_PACKAGES if is_wheel else _SHARED_LIBRARIES
        await javascript.unpack(to_blob(wheel), folder, has_foreign_code)
        self._installed[package.name] = package.version

    @contextlib.contextmanager
    def _loading(self, subject: str) -> Iterator[None]:
        self._subject, self._received = subject, 0
        self._report(0)
        try:
            yield
        finally:
            self._sources.fetched.clear()
            emit("loading", None)

    def _report(self, count: int) -> None:
        self._received += count
        emit("loading", {"name": self._subject, "bytes": self._received})

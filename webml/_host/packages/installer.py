"""Puts packages into the tab's `site-packages`, and tells the page how far it is."""

import asyncio
import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

import webml
from webml._files.browser_files import PrivateFolder
from webml._files.folders import Folder, LocalFolder
from webml._files.site_files import fetch_from_site
from webml._host.messages import emit
from webml._host.packages import catalog
from webml._host.packages.adapters import SUBSTITUTES, substituted
from webml._host.packages.bytecode import Bytecode
from webml._host.packages.catalog import Catalog, canonical
from webml._host.packages.errors import PackageError
from webml._host.packages.sources import Sources
from webml._host.packages.unpacking import SITE_PACKAGES, unpack


class Installer:
    """The tab has one. It keeps things in the folder `place`, or else in the browser."""

    def __init__(self, place: Path | None) -> None:
        try:
            self.catalog = Catalog.from_json(fetch_from_site(catalog.FILE) or b"")
        except OSError as error:
            raise PackageError(str(error)) from None
        store: Folder = LocalFolder(place) if place else PrivateFolder("webml", "packages")
        self.bytecode = Bytecode(store, str(SITE_PACKAGES))
        self._sources = Sources(self.catalog, store, self._report)
        self._installed: dict[str, str] = {}
        self._subject = ""
        self._received = 0

    def present(self) -> dict[str, str]:
        """Return the version of each package that the tab has, however it came."""
        folders = [Path(name) for name in os.listdir(SITE_PACKAGES)]
        found = [each.stem.partition("-") for each in folders if each.suffix == ".dist-info"]
        return {
            **{canonical(name): version for name, _, version in found},
            **{name: SUBSTITUTES[module].version for name, module in substituted().items()},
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
        unpack({each.file: wheel for each, wheel in zip(packages, wheels, strict=True)})
        self._installed.update({package.name: package.version for package in packages})
        importlib.invalidate_caches()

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

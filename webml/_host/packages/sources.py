"""Fetches wheels in a tab, and keeps those of other hosts for offline use.

Each package has a folder, which holds one version of its wheel and the bytecode for it.
"""

import asyncio
import contextlib
import hashlib
import json
import os
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin, urlsplit

import js
from pyodide.ffi import JsException

from webml._files.folders import Folder
from webml._host.packages.catalog import (
    PYTHON,
    RELAY_ROUTE,
    SITE_FOLDER,
    Catalog,
    Package,
    canonical,
)
from webml._host.packages.errors import PackageError, UnreachableError, no_build

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_SILENCE_SECONDS = 30
_RELAYED_ERROR = 424
_INDEX_FORMAT = "application/vnd.pypi.simple.v1+json"


class Sources:
    """The site, Pyodide's distribution and PyPI, or the desktop that stands for the last two."""

    def __init__(self, catalog: Catalog, store: Folder, on_bytes: Callable[[int], None]) -> None:
        self._on_bytes = on_bytes
        self._catalog = catalog
        self._store = store
        self._site = os.environ["WEBML_SITE_URL"]
        # Wheels that were fetched to read their requirements, until they are installed.
        self.fetched: dict[str, bytes] = {}

    async def wheel(self, package: Package) -> bytes:
        """Return a package's wheel, having checked its digest."""
        if package.sha256 not in self.fetched:
            self.fetched[package.sha256] = await self._obtain(package)
        return self.fetched[package.sha256]

    async def _obtain(self, package: Package) -> bytes:
        name, file, digest = package.name, package.file, package.sha256
        if package.origin == "site":
            return await self._download(name, self._site + SITE_FOLDER + file, digest)
        if self._catalog.has_relay:
            return await self._download(name, f"{self._site}{RELAY_ROUTE}{digest}/{file}", digest)
        kept = await self._kept(name, file)
        if kept is not None and hashlib.sha256(kept).hexdigest() == digest:
            return kept
        if package.origin == "pyodide":
            url = self._catalog.distribution + file
        elif entry := (await self._listing(name)).get(file):
            url = entry["url"]
        else:
            raise PackageError(f"PyPI no longer has {file}")
        return await self._keep(name, file, await self._download(name, url, digest))

    async def find(self, requirement: "Requirement") -> Package:
        """Return PyPI's newest wheel for a tab or, without a network, the one that was kept."""
        from packaging.specifiers import SpecifierSet

        from webml._host.packages.requirements import best_wheel, describe

        name = canonical(requirement.name)
        if self._catalog.has_relay:
            url = f"{self._site}{RELAY_ROUTE}find/{quote(name + str(requirement.specifier))}"
            return Package(*json.loads(await self._get(name, url) or b""))
        try:
            listing = await self._listing(name)
        except UnreachableError:
            file = best_wheel(requirement, await self._kept_files(name))
            if file is None or (wheel := await self._kept(name, file)) is None:
                raise
            return describe(file, wheel)
        usable = [
            file
            for file, entry in listing.items()
            if PYTHON in SpecifierSet(entry.get("requires-python") or "")
            if not entry.get("yanked")
        ]
        if (file := best_wheel(requirement, usable)) is None:
            raise no_build(requirement)
        unread = Package(name, "", file, listing[file]["hashes"]["sha256"], (), (), "pypi")
        return describe(file, await self.wheel(unread))

    async def _listing(self, name: str) -> dict[str, Any]:
        """Return what PyPI says of each file of a package."""
        url = f"{self._catalog.index}{name}/"
        try:
            files = json.loads(await self._get(name, url, _INDEX_FORMAT) or b'{"files": []}')
        except ValueError:
            raise PackageError(f"could not fetch {name}: {url} did not answer in JSON") from None
        return {
            each["filename"]: {**each, "url": urljoin(url, each["url"])} for each in files["files"]
        }

    async def _download(self, name: str, url: str, digest: str) -> bytes:
        if (data := await self._get(name, url)) is None:
            raise PackageError(f"could not fetch {name}: there is no {url}")
        if hashlib.sha256(data).hexdigest() != digest:
            raise PackageError(f"{name} was not loaded, since {url} has the wrong SHA-256 digest")
        return data

    async def _get(self, name: str, url: str, media_type: str = "*/*") -> bytes | None:
        """Return what an address holds, or None if there is no such thing."""
        host = urlsplit(url).netloc
        headers = js.Headers.new()
        headers.set("Accept", media_type)
        # The desktop may have to fetch the file first, and watches over that itself.
        is_relayed = url.startswith(self._site + RELAY_ROUTE)
        try:
            request = js.fetch(url, headers=headers, cache="no-store")
            response = await asyncio.wait_for(request, None if is_relayed else _SILENCE_SECONDS)
            if response.status == 404:
                return None
            if is_relayed and response.status == _RELAYED_ERROR:
                raise PackageError(await response.text())
            if not response.ok:
                raise PackageError(f"could not fetch {name}: {host} answered {response.status}")
            return b"".join([chunk async for chunk in self._chunks(response)])
        except (JsException, TimeoutError):
            raise UnreachableError(name, host) from None

    async def _chunks(self, response: Any) -> AsyncIterator[bytes]:
        reader = response.body.getReader()
        while not (chunk := await asyncio.wait_for(reader.read(), _SILENCE_SECONDS)).done:
            self._on_bytes(chunk.value.length)
            yield chunk.value.to_bytes()

    async def _kept_files(self, name: str) -> list[str]:
        with contextlib.suppress(OSError):
            return list(await self._store.child(name).file_sizes())
        return []

    async def _kept(self, name: str, file: str) -> bytes | None:
        with contextlib.suppress(OSError):
            if source := await self._store.child(name).open(file):
                return await source.read_all()
        return None

    async def _keep(self, name: str, file: str, wheel: bytes) -> bytes:
        # A private window, or a full disk, only means that the next visit fetches it again.
        with contextlib.suppress(OSError):
            await self._store.remove(name)
            await self._store.child(name).write(file, wheel)
        return wheel

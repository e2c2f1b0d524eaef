"""The desktop's part in a tab's packages: it writes the catalog, and fetches wheels with pip.

`webml build` copies wheels from here into the site, and the server relays them to its own pages.
"""

import hashlib
import json
import os
import re
import sys
import tempfile
import tomllib
import urllib.request
from collections.abc import Iterable, Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from webml._files.replacing import Replacements
from webml._files.waiting import block
from webml._host.packages import catalog, requirements
from webml._host.packages.adapters import substituted
from webml._host.packages.catalog import Catalog, Package, canonical
from webml._host.packages.errors import PackageError, UnreachableError, no_build
from webml._version import __version__
from webml.cli import cache
from webml.cli.errors import CommandError

_DISTRIBUTION = f"https://cdn.jsdelivr.net/pyodide/v{cache.PYODIDE.partition('@')[2]}/full/"
_WHEEL_ROUTE = re.compile(r"(?P<digest>[0-9a-f]{64})/\w[\w.+!-]*", re.ASCII)
_SILENCE_SECONDS = 30


def make_catalog() -> Catalog:
    """Return Pyodide's distribution, with the pinned libraries in the place of its own."""
    mirror = _address("WEBML_PYODIDE_URL")
    url = mirror + cache.LOCK_FILE
    try:
        lock = _get(cache.LOCK_FILE, url) if mirror else cache.pyodide_lock()
        listed = list(_distribution(json.loads(lock)["packages"].values()))
    except PackageError as error:
        raise CommandError(str(error)) from None
    except (ValueError, LookupError, TypeError):
        raise CommandError(f"{url} is no lock file: fix WEBML_PYODIDE_URL") from None
    index = _address("WEBML_INDEX_URL") or cache.default_index()
    return Catalog([*listed, *_pins()], mirror or _DISTRIBUTION, index)


def site_files(wanted: Iterable[str]) -> dict[str, Path | bytes]:
    """Return the catalog of a site that holds what is wanted, and the wheels for that."""
    listed = make_catalog()
    wheels = [path.name.split("-") for path in cache.runtime().glob("*.whl")]
    present = {name: version for name, version, *_ in wheels} | {"webml": __version__}
    files: dict[str, Path | bytes] = {}
    try:
        # A tab needs `packaging` to read any requirement.
        for text in [*wanted, "packaging"]:
            names = block(requirements.resolve(text, listed, _Desktop(listed), present), "await")
            for package in listed.closure(names, {*present, *substituted(), "torch"}):
                files[catalog.SITE_FOLDER + package.file] = fetch(package, listed)
                listed.packages[package.name] = package._replace(origin="site")
                present[package.name] = package.version
    except PackageError as error:
        raise CommandError(str(error)) from None
    return {**files, catalog.FILE: listed.to_json()}


def relay(route: str, listed: Catalog) -> bytes | None:
    """Answer a tab's `find/REQUIREMENT` or `DIGEST/FILE`. None means that there is none."""
    if route.startswith("find/"):
        return json.dumps(find(requirements.parse(route.removeprefix("find/")))).encode()
    if (match := _WHEEL_ROUTE.fullmatch(route)) is None:
        return None
    for package in listed.packages.values():
        if package.sha256 == match["digest"]:
            return fetch(package, listed).read_bytes()
    found = _wheels() / route
    return found.read_bytes() if found.is_file() else None


def fetch(package: Package, listed: Catalog) -> Path:
    """Return a package's wheel in the cache."""
    path = _wheels() / package.sha256 / package.file
    if path.is_file():
        return path
    # One write, since several of these run at once.
    sys.stderr.write(f"Fetching {package.name} into {cache.root()} (only once)...\n")
    if package.origin == "pyodide":
        wheel = _get(package.name, listed.distribution + package.file)
    else:
        platform = package.file.removesuffix(".whl").rpartition("-")[2].partition(".")[0]
        line = f"{package.name}==={package.version} --hash=sha256:{package.sha256}"
        _, wheel = _pip_download(package.name, line, platform)
    if hashlib.sha256(wheel).hexdigest() != package.sha256:
        raise PackageError(f"{package.name} was not loaded, since it has the wrong SHA-256 digest")
    return _keep(package, wheel)


def find(requirement: Requirement) -> Package:
    """Fetch PyPI's newest wheel for a tab or, without a network, return the one in the cache."""
    line = f"{requirement.name}{requirement.specifier}"
    try:
        file, wheel = _pip_download(line, line, catalog.PLATFORM)
    except UnreachableError:
        kept = {path.name: path for path in _wheels().glob("*/*.whl")}
        if (best := requirements.best_wheel(requirement, kept)) is None:
            raise
        file, wheel = best, kept[best].read_bytes()
    package = requirements.describe(file, wheel)
    _keep(package, wheel)
    return package


class _Desktop:
    def __init__(self, listed: Catalog) -> None:
        self._listed = listed

    async def wheel(self, package: Package) -> bytes:
        return fetch(package, self._listed).read_bytes()

    async def find(self, requirement: Requirement) -> Package:
        return find(requirement)


def _distribution(entries: Iterable[dict[str, Any]]) -> Iterator[Package]:
    for entry in entries:
        if not entry["name"].endswith("-tests"):
            yield Package(
                name=canonical(entry["name"]),
                version=entry["version"],
                file=entry["file_name"],
                sha256=entry["sha256"],
                imports=tuple(entry["imports"]),
                depends=tuple(map(canonical, entry["depends"])),
                origin="pyodide",
            )


def _pins() -> Iterator[Package]:
    pins = tomllib.loads(Path(__file__).with_name("pins.toml").read_text("utf-8"))
    for name, pin in pins.items():
        module, version, *_ = pin["file"].split("-")
        imports, depends = tuple(pin.get("imports", [module])), tuple(pin.get("depends", []))
        yield Package(name, version, pin["file"], pin["sha256"], imports, depends, "pypi")


def _address(variable: str) -> str:
    address = os.environ.get(variable, "")
    if address and urlsplit(address).scheme not in ("http", "https"):
        raise CommandError(f"{variable} must start with https:// or http://, got {address}")
    return address and address.rstrip("/") + "/"


def _wheels() -> Path:
    return cache.root() / "packages"


def _keep(package: Package, wheel: bytes) -> Path:
    path = _wheels() / package.sha256 / package.file
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with Replacements(keep_hard_links=False) as replacements, replacements.open(path) as file:
            file.write(wheel)
    except OSError as error:
        raise PackageError(
            f"cannot write to {cache.root()} ({error.strerror}): set WEBML_CACHE to another folder"
        ) from None
    return path


def _get(name: str, url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as response:
            return bytes(response.read())
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise PackageError(
            f"could not fetch {name} from {urlsplit(url).netloc} ({reason}): check your network"
        ) from None


def _pip_download(name: str, line: str, platform: str) -> tuple[str, bytes]:
    """Return the name and the bytes of the wheel that a line of a requirements file asks for."""
    index = _address("WEBML_INDEX_URL")
    with tempfile.TemporaryDirectory() as work:
        options = ["--retries", "1", *(["--index-url", index] if index else [])]
        result = cache.pip_download([line], Path(work), platform, options)
        if result.returncode == 0:
            (path,) = Path(work).iterdir()
            return path.name, path.read_bytes()
    if "Retrying (" in result.stderr:
        raise UnreachableError(name, "PyPI")
    if "No matching distribution" in result.stderr:
        raise no_build(name)
    raise PackageError(f"could not fetch {name}: {cache.failure(result)}")

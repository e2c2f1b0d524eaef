"""Turns a requirement into wheels for a tab. It runs there, and on the desktop for a build.

The first version that fits is taken, and no choice is taken back. A tab imports this only once it
has loaded `packaging`.
"""

import email
import functools
import hashlib
import io
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from webml._host.packages.adapters import substituted
from webml._host.packages.catalog import PLATFORM, PYTHON, Catalog, Package, canonical
from webml._host.packages.errors import PackageError

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
# After `===` may come any text, in which pip would follow a path and fill in `${VARIABLES}`.
_VERSION = re.compile(r"[\w.*+!-]+", re.ASCII)
_FILE_ENDINGS = (".whl", ".txt", ".zip", ".tar.gz")
_ENVIRONMENT = {
    "implementation_name": "cpython",
    "implementation_version": PYTHON,
    "os_name": "posix",
    "platform_machine": "wasm32",
    "platform_python_implementation": "CPython",
    "platform_system": "Emscripten",
    "python_full_version": PYTHON,
    "python_version": PYTHON.rpartition(".")[0],
    "sys_platform": "emscripten",
}


class Source(Protocol):
    """Where wheels come from."""

    async def wheel(self, package: Package) -> bytes:
        """Return a package's wheel, having checked its digest."""

    async def find(self, requirement: Requirement) -> Package:
        """Return PyPI's newest wheel for a tab, without its dependencies."""


def parse(text: str) -> Requirement:
    """Return a requirement that names a package, and no file or address."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if (
        requirement is None
        or requirement.url
        or requirement.name.endswith(_FILE_ENDINGS)
        or not all(_VERSION.fullmatch(each.version) for each in requirement.specifier)
    ):
        raise PackageError(f"{text!r} does not name a package: write it like einops or einops>=0.8")
    return requirement


async def resolve(
    text: str,
    catalog: Catalog,
    source: Source,
    present: Mapping[str, str],
    with_dependencies: bool = True,
) -> list[str]:
    """Put into the catalog what a requirement needs of PyPI, and return the names of all it needs.

    `present` gives the versions of the packages that can no longer change.
    """
    chosen: dict[str, Package] = {}
    wanted = [each for each in [parse(text)] if _applies(each, [""])]
    for requirement in wanted:
        name = canonical(requirement.name)
        if name in ("torch", *substituted()):
            continue
        package = chosen.get(name) or catalog.packages.get(name)
        version = present.get(name) or (package and package.version)
        fits = bool(version and requirement.specifier.contains(version, prereleases=True))
        if not fits and (name in present or name in chosen):
            raise PackageError(f"{requirement} cannot be met, since the tab has {name} {version}")
        if name in present and not (package and requirement.extras):
            continue
        if package is None or not fits:
            package = await source.find(requirement)
        needs = []
        if with_dependencies and (requirement.extras or not fits):
            needs = _needs(await source.wheel(package), requirement.extras, is_listed=fits)
        depends = dict.fromkeys([*package.depends, *(canonical(each.name) for each in needs)])
        chosen[name] = package._replace(depends=tuple(depends))
        wanted += [each for each in needs if each not in wanted]
    catalog.packages.update(chosen)
    return [canonical(each.name) for each in wanted]


def _needs(wheel: bytes, extras: Collection[str], is_listed: bool) -> list[Requirement]:
    """Return a wheel's requirements. The catalog knows best what a listed one always needs."""
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        name = next(filter(_METADATA.fullmatch, archive.namelist()))
        lines = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    needs = [parse(line) for line in lines if _applies(Requirement(line), ["", *extras])]
    return [each for each in needs if not (is_listed and _applies(each, [""]))]


def _applies(requirement: Requirement, extras: Iterable[str]) -> bool:
    marker = requirement.marker
    return not marker or any(marker.evaluate({**_ENVIRONMENT, "extra": each}) for each in extras)


def best_wheel(requirement: Requirement, files: Iterable[str]) -> str | None:
    """Return the newest of the files that meets a requirement and works in a tab."""
    usable = {}
    for file in sorted(files, reverse=True):  # A compiled wheel replaces the pure one.
        try:
            name, version, _, its_tags = parse_wheel_filename(file)
        except InvalidWheelFilename:
            continue
        if name == canonical(requirement.name) and its_tags & _tags():
            usable[version] = file
    versions = list(requirement.specifier.filter(usable))
    return usable[max(versions)] if versions else None


@functools.cache
def _tags() -> frozenset[tags.Tag]:
    major, minor = map(int, PYTHON.split(".")[:2])
    abi = f"cp{major}{minor}"
    compiled = tags.cpython_tags((major, minor), [abi], [PLATFORM])
    return frozenset([*compiled, *tags.compatible_tags((major, minor), abi, [PLATFORM])])


def describe(file: str, wheel: bytes) -> Package:
    """Return a wheel from PyPI as a package without dependencies."""
    name, version, _, _ = parse_wheel_filename(file)
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        tops = {path.partition("/")[0] for path in archive.namelist()}
    modules = {top.partition(".")[0] if top.endswith((".py", ".so")) else top for top in tops}
    imports = tuple(sorted(filter(str.isidentifier, modules)))
    return Package(name, str(version), file, hashlib.sha256(wheel).hexdigest(), imports, (), "pypi")

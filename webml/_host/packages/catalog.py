"""The packages that a tab loads without being asked. `webml.cli.packages` writes this list."""

import json
import re
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple, Self

from webml._host.packages.errors import no_build

FILE = "runtime/packages.json"
SITE_FOLDER = "runtime/packages/"
RELAY_ROUTE = "packages/"
"""Where webml's own server hands over what the desktop has fetched."""
# What the site's Pyodide is, to pip.
PYTHON = "3.14.2"
PLATFORM = "pyemscripten_2026_0_wasm32"


class Package(NamedTuple):
    """One wheel, or one of Pyodide's zip files of shared libraries."""

    name: str
    version: str
    file: str
    sha256: str
    imports: tuple[str, ...]
    depends: tuple[str, ...]
    origin: Literal["site", "pyodide", "pypi"]


def canonical(name: str) -> str:
    """Return the one spelling of a package's name."""
    return re.sub(r"[-_.]+", "-", name).lower()


class Catalog:
    """Packages by name, and the hosts that have them. A later package replaces an earlier one."""

    def __init__(
        self, packages: Iterable[Package], distribution: str, index: str, has_relay: bool = False
    ) -> None:
        self.packages = {package.name: package for package in packages}
        self.distribution = distribution
        self.index = index
        self.has_relay = has_relay

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        fields = json.loads(data)
        return cls([Package(*row) for row in fields.pop("packages")], **fields)

    def to_json(self) -> bytes:
        fields = {**vars(self), "packages": list(self.packages.values())}
        return json.dumps(fields, separators=(",", ":")).encode()

    def provider(self, module: str) -> Package | None:
        """Return the package that has a top-level module."""
        return next((each for each in self.packages.values() if module in each.imports), None)

    def closure(self, wanted: Iterable[str], present: Container[str]) -> list[Package]:
        """Return the packages of those names and all that they depend on, less what is present."""
        found: dict[str, Package] = {}
        names = list(wanted)
        for each in names:
            if each not in present and each not in found:
                if each not in self.packages:
                    raise no_build(each)
                found[each] = self.packages[each]
                names += found[each].depends
        return list(found.values())

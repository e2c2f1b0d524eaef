"""Unpacks wheels into the tab's file system."""

import io
import re
import shutil
import site
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from webml._host.packages.catalog import PLATFORM

SITE_PACKAGES = Path(site.getsitepackages()[0])
_SHARED_LIBRARIES = Path("/usr/lib")
# Where the parts of a wheel's `.data` folder belong. A tab has no use for programs or C headers.
_SCHEMES = {"purelib": SITE_PACKAGES, "platlib": SITE_PACKAGES, "data": Path(sys.prefix)}
_COMPILED_CODE = re.compile(r"\.so(\.\d+)*$")


def unpack(archives: Mapping[str, bytes]) -> None:
    """Install wheels, and Pyodide's zip files of shared libraries, given by their file names.

    They are unpacked elsewhere first, so that a Stop in the meantime leaves no half of a package.
    """
    with tempfile.TemporaryDirectory(dir=SITE_PACKAGES.parent) as work:
        wheels, libraries = Path(work, "wheels"), Path(work, "libraries")
        for file, data in archives.items():
            # Of a wheel for Linux, only the Python files are of use.
            is_native = file.endswith(("-any.whl", f"{PLATFORM}.whl", ".zip"))
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                names = archive.namelist()
                usable = [name for name in names if is_native or not _COMPILED_CODE.search(name)]
                archive.extractall(wheels if file.endswith(".whl") else libraries, usable)
        for folder in list(wheels.glob("*.data")):
            for scheme, target in _SCHEMES.items():
                _merge(folder / scheme, target)
            shutil.rmtree(folder)
        _merge(libraries, _SHARED_LIBRARIES)
        _merge(wheels, SITE_PACKAGES)


def _merge(source: Path, target: Path) -> None:
    """Move what a folder holds, if it exists. Several packages may share a folder."""
    for path in list(source.glob("*")):
        target.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and (target / path.name).is_dir():
            _merge(path, target / path.name)
        else:
            path.replace(target / path.name)

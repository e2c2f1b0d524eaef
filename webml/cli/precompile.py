"""Replaces the Python sources in a zip file or a wheel by bytecode, which halves start-up.

pyodide-build's ``py-compile`` is the compiler. ``precompile.mjs`` runs this file inside Pyodide.
"""

import tempfile
import zipfile
from pathlib import Path

from pyodide_build.cli import py_compile

_STANDARD_LIBRARY = "/lib/python314.zip/"
_SITE_PACKAGES = "/lib/python3.14/site-packages/"


def precompile(name: str) -> str:
    """Compile an archive in the working directory, and return the name of the result.

    A wheel gets a new name, since its tag now says which Python can read it.
    """
    # py-compile gives each entry's name to tracebacks. Entries therefore go in under the paths
    # at which they will be installed, so that none is mistaken for a file of the user's.
    prefix = _SITE_PACKAGES if name.endswith(".whl") else _STANDARD_LIBRARY
    with tempfile.TemporaryDirectory() as work:
        with zipfile.ZipFile(name) as old, zipfile.ZipFile(Path(work, name), "w") as new:
            for entry in filter(_is_needed, old.namelist()):
                new.writestr(prefix + entry, old.read(entry))

        py_compile.main([work, "--silent", "--compression-level=0"], standalone_mode=False)

        (compiled,) = Path(work).iterdir()
        with zipfile.ZipFile(compiled) as old, zipfile.ZipFile(compiled.name, "w") as new:
            for entry in old.namelist():
                # Without a date every build has the same bytes, and visitors fetch them once.
                undated = zipfile.ZipInfo(entry.removeprefix(prefix))
                new.writestr(undated, old.read(entry), zipfile.ZIP_DEFLATED)
    return compiled.name


def _is_needed(entry: str) -> bool:
    """A tab has no use for tests, type stubs, C headers or static libraries."""
    return "/tests/" not in entry and not entry.endswith((".pyi", ".h", ".a"))

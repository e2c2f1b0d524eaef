"""Adds bytecode to the wheel that the tests' tabs install.

Each of about forty tabs would otherwise spend seconds compiling the same sources. The sources stay
in the wheel, and Python checks the bytecode against their hashes.
"""

import hashlib
import io
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from filelock import FileLock

from webml.cli import cache, wheel


def with_bytecode(plain, folder):
    """Return the wheel `plain` with its __pycache__ folders. `folder` keeps the latest one."""
    if not shutil.which("node"):  # A GPU host may have only a copy of the cache.
        return plain
    kept = folder / f"{hashlib.sha256(plain).hexdigest()}.whl"
    with FileLock(folder / "lock"):
        if not kept.exists():
            for earlier in folder.glob("*.whl"):
                earlier.unlink()
            kept.write_bytes(_add_bytecode(plain))
        return kept.read_bytes()


def _add_bytecode(plain):
    result = io.BytesIO(plain)
    with tempfile.TemporaryDirectory() as work:
        Path(work, wheel.NAME).write_bytes(plain)
        cache._precompile(cache.runtime(), [Path(work, wheel.NAME)])
        (path,) = Path(work).iterdir()
        python = path.name.split("-")[2].replace("cp", "cpython-")
        with zipfile.ZipFile(path) as compiled, zipfile.ZipFile(result, "a") as archive:
            for name in map(PurePosixPath, compiled.namelist()):
                if name.suffix == ".pyc":
                    cached = f"{name.parent}/__pycache__/{name.stem}.{python}.pyc"
                    archive.writestr(zipfile.ZipInfo(cached), compiled.read(str(name)))
    return result.getvalue()

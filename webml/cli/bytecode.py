"""The archive from which the site's tabs import webml: its sources, each with its bytecode.

Python reads a module from it only when that is imported, so one that few programs use costs the
others no time.
"""

import hashlib
import io
import shutil
import tempfile
import zipfile
from pathlib import Path

from filelock import FileLock

from webml.cli import cache, wheel

NAME = "webml.zip"

# Each change to a checkout makes a new archive.
_KEPT_ARCHIVES = 16


def build() -> bytes:
    """Return the archive. Where bytecode can be neither found nor made, it has only sources."""
    files = {name: path.read_bytes() for name, path in wheel.sources().items()} | wheel.METADATA
    digest = hashlib.sha256(repr([cache.runtime().name, files]).encode()).hexdigest()[:12]
    kept = cache.root() / "bytecode" / f"{digest}.zip"
    try:
        if not kept.exists() and shutil.which("node"):
            kept.parent.mkdir(exist_ok=True)
            with FileLock(kept.with_name("lock")):
                if not kept.exists():
                    _compile(files, kept)
        return kept.read_bytes()
    except OSError:
        return wheel.zipped(files)


def _compile(files: dict[str, bytes], target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as work:
        # Tracebacks show these names, and so they are the ones that the files have in the tab.
        named = {f"{NAME}/{name}": data for name, data in files.items()}
        Path(work, wheel.NAME).write_bytes(wheel.zipped(named))
        cache.precompile(cache.runtime(), [Path(work, wheel.NAME)])
        (result,) = Path(work).iterdir()
        with zipfile.ZipFile(io.BytesIO(result.read_bytes())) as archive:
            names = [name for name in archive.namelist() if name.endswith(".pyc")]
            compiled = {name.removeprefix(f"{NAME}/"): archive.read(name) for name in names}
        if compiled:
            result.write_bytes(wheel.zipped(files | compiled))
            result.replace(target)
    archives = sorted(target.parent.glob("*.zip"), key=lambda path: path.stat().st_mtime)
    for path in archives[:-_KEPT_ARCHIVES]:
        path.unlink()

"""The archive from which the site's tabs import webml: its sources, each with its bytecode.

Python reads a module from it only when that is imported. The site sends it in two parts, which
``js_bridge/archive.js`` joins: first its end, with all that the pages need for their first result,
and then its start, with the sources and the modules that few programs use.
"""

import gzip
import hashlib
import io
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from webml.cli import cache, wheel

NAME = "webml.zip"

# Each change to a checkout makes a new archive.
_KEPT_ARCHIVES = 16

# The modules that wait for the late part.
_RARE = """_benchmark/.* _host/(network|jupyter/.*|substitutes/.*) _pytree
    display/(_matplotlib|_tqdm) serialization/torch_loader
    _alias/(distributed|foreach|helpers|hub|legacy|library|metadata|parallel|placeholders)
    _alias/(layer_states|loading|pickled_names|saving|spellings)
    autograd/(anomaly_mode|checking|dispatch|functional|profiler) backends/webgpu/(complex|native)
    distributions/.* fft func/.* linalg masked overrides profiler/.* signal/.* sparse special
    ops/(custom|out|rare/(?!__init__).*) testing utils/tensorboard/.* nn/_uninitialized
    nn/(functional|modules)/(_bags|_ctc|_grids|_margins|_other_.*|_variants|_volumes|lazy)
    nn/utils/(_derived|_spectral_norm|_weight_norm|fusion|parametriz.*|prune)
    optim/(_line_search|adafactor|asgd|lbfgs|nadam|radam|rprop|swa_utils)"""
_RARE_MODULE = re.compile(rf"webml/({'|'.join(_RARE.split())})\.pyc?")


class Archive(NamedTuple):
    """What the manifest says of the archive, and its two parts by their names."""

    description: dict[str, Any]
    parts: dict[str, bytes]


def build() -> Archive:
    """Return the archive. Where bytecode can be neither found nor made, it has only sources."""
    files = {name: path.read_bytes() for name, path in wheel.sources().items()} | wheel.METADATA
    if kernels := cache.simd_kernels():
        files["webml/backends/cpu/simd/kernels.wasm"] = kernels
    recipe = [cache.runtime().name, Path(__file__).read_bytes(), files]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    kept = cache.root() / "bytecode" / f"{digest}.zip"
    try:
        if not kept.exists() and shutil.which("node"):
            kept.parent.mkdir(exist_ok=True)
            with FileLock(kept.with_name("lock")):
                if not kept.exists():
                    _compile(files, kept)
        with zipfile.ZipFile(kept) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
    except OSError:
        parts = _split(files)
    early, late = parts
    description = {"name": NAME, "early": early, "late": late, "lateBytes": len(parts[late])}
    return Archive(description, parts)


def _split(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return the early and the late part of an archive of these files, by their names."""
    late = {name for name in files if f"{name}c" in files or _RARE_MODULE.fullmatch(name)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(late):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
        boundary = buffer.tell()
        # These are compressed together, which takes less room, and the browser unpacks them.
        for name in sorted(files.keys() - late):
            archive.writestr(zipfile.ZipInfo(name), files[name])
    data = buffer.getvalue()
    # With the digest in its name, a tab cannot be sent the late part of a newer build.
    digest = hashlib.sha256(data).hexdigest()[:12]
    return {
        "webml-early.bin": gzip.compress(data[boundary:], mtime=0),
        f"webml-late-{digest}.bin": data[:boundary],
    }


def _unchecked(bytecode: bytes) -> bytes:
    """Clear the flag that makes each import read and hash the module's source (PEP 552)."""
    return bytecode[:4] + bytes([bytecode[4] & ~0b10]) + bytecode[5:]


def _compile(files: dict[str, bytes], target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as work:
        # Tracebacks show these names, and so they are the ones that the files have in the tab.
        named = {f"{NAME}/{name}": data for name, data in files.items()}
        Path(work, wheel.NAME).write_bytes(wheel.zipped(named))
        cache.precompile(cache.runtime(), [Path(work, wheel.NAME)])
        (result,) = Path(work).iterdir()
        with zipfile.ZipFile(io.BytesIO(result.read_bytes())) as archive:
            names = [name for name in archive.namelist() if name.endswith(".pyc")]
            compiled = {
                name.removeprefix(f"{NAME}/"): _unchecked(archive.read(name)) for name in names
            }
        if compiled:
            result.write_bytes(wheel.zipped(_split(files | compiled)))
            result.replace(target)
    archives = sorted(target.parent.glob("*.zip"), key=lambda path: path.stat().st_mtime)
    for path in archives[:-_KEPT_ARCHIVES]:
        path.unlink()

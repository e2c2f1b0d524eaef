"""`torch.hub`: weights that are downloaded once, into the folder that PyTorch uses for them."""

from __future__ import annotations

import hashlib
import os
import re
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from webml._alias.loading import load
from webml._files.progress import resolve_progress

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_PIECE_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60

_folder: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    """Return the folder for downloads."""
    return _folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the folder for downloads."""
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download a file. It appears only when it is whole, and its SHA-256 starts as is expected."""
    target = Path(dst).expanduser()
    partial = target.with_name(f"{target.name}.{os.urandom(8).hex()}.partial")
    report, digest = resolve_progress(progress), hashlib.sha256()
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            partial.open("wb") as file,
        ):
            total = int(response.headers.get("Content-Length", 0))
            while piece := response.read(_PIECE_BYTES):
                file.write(piece)
                digest.update(piece)
                report(target.name, file.tell(), total)
            if file.tell() < total:
                raise OSError(f"the download of {url} ended after {file.tell()} of {total} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"invalid hash value of {url}: expected {hash_prefix}, got {digest.hexdigest()}"
            )
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Load a file, which is downloaded unless `model_dir` has it."""
    name = file_name or os.path.basename(urlparse(url).path)
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        promised = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, promised[1] if promised else None, progress)
    return load(path, map_location=map_location, weights_only=weights_only)

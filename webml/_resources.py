"""Finds the files that ship beside the Python code, and those in the user's cache."""

import os
import sys
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parent


def folder(name: str) -> Path:
    """Return `shaders`, `js_bridge`, `site`, `docs` or `examples`, from a wheel or a checkout."""
    packaged = _PACKAGE / "_data"
    is_checkout = _PACKAGE.is_dir() and not packaged.is_dir()
    return (_PACKAGE.parent if is_checkout else packaged) / name


def read_text(folder_name: str, name: str) -> str:
    """Return a file of such a folder, which on the site lies in a zip archive."""
    loader: Any = __spec__.loader
    return str(loader.get_data(str(folder(folder_name) / name)), "utf-8").replace("\r\n", "\n")


def cache_root() -> Path:
    """Return ``WEBML_CACHE``, or else the platform's place for a user's caches."""
    if chosen := os.environ.get("WEBML_CACHE"):
        return Path(chosen).expanduser().absolute()
    defaults = {"darwin": "Library/Caches", "win32": "AppData/Local"}
    default = Path.home() / defaults.get(sys.platform, ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "webml"


def tuning_folder() -> Path:
    """Return where the cache keeps what was measured on each GPU."""
    return cache_root() / "tuning"

"""Finds the files that ship beside the Python code."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def folder(name: str) -> Path:
    """Return `shaders`, `js_bridge`, `site`, `docs` or `examples`, from a wheel or a checkout."""
    packaged = _PACKAGE / "_data"
    return (packaged if packaged.is_dir() else _PACKAGE.parent) / name

"""Stands in the wheel as ``webml/__init__.py``, until the first import unpacks the package."""


def _unpack() -> None:
    import bz2
    import importlib
    import sys
    from pathlib import Path

    package = Path(__file__).parent
    parts = bz2.decompress((package / "sources.bz2").read_bytes()).split(b"\0")
    # This file is replaced last, so an import that was interrupted can be tried again.
    files = dict(zip(parts[::2], parts[1::2], strict=True))
    for name in sorted(files, key=lambda name: name == b"webml/__init__.py"):
        path = package.parent / name.decode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[name])
    importlib.reload(sys.modules[__name__])


if __name__ == "webml":
    globals().pop("_unpack")()

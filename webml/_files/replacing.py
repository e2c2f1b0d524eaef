"""Replaces files on a disk with new ones that are whole, and keeps what else they were."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

# A file's name may be as long as the system allows, and its partial file's must be no longer.
_NAME_CHARACTERS = 48

OPEN_FILES_ARE_HELD = os.name == "nt"
"""Whether a file that any program has open can be neither replaced nor deleted."""

_PAUSES = (0.01, 0.03, 0.1, 0.3, 1, 2)


def replace(source: Path, target: Path) -> None:
    """As `os.replace`, but on Windows it gives a reader or a virus scanner time to let go."""
    for seconds in _PAUSES if OPEN_FILES_ARE_HELD else ():
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(seconds)
    return os.replace(source, target)


class Replacements:
    """Files that are written beside their targets, and take their places when the block ends.

    A symbolic link is followed, and a file keeps its owner and its mode. With `keep_hard_links`, a
    file that has several names gets its new content under all of them.
    """

    def __init__(self, keep_hard_links: bool) -> None:
        self._keep_hard_links = keep_hard_links
        self._targets: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                for partial, target in self._targets.items():
                    self._commit(partial, target)
        finally:
            for partial in self._targets:
                partial.unlink(missing_ok=True)

    @contextmanager
    def open(self, path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
        old = None
        with suppress(FileNotFoundError):
            old = os.stat(path)
        if old is not None and not stat.S_ISREG(old.st_mode):
            with open(path, "wb") as file:  # A device or a pipe must not be replaced.
                yield file
            return
        if old is not None and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
        target = Path(os.path.realpath(path))
        if not target.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
        name = f".{target.name[:_NAME_CHARACTERS]}.{os.urandom(4).hex()}.partial"
        partial = target.with_name(name)
        self._targets[partial] = target
        # What was private must not be readable while it is written either.
        mode = 0o666 if old is None else 0o600
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            _take_on(partial, old)

    def _commit(self, partial: Path, target: Path) -> None:
        if self._keep_hard_links and target.exists() and target.stat().st_nlink > 1:
            _copy_into(partial, target)
        else:
            replace(partial, target)


def _take_on(path: Path, old: os.stat_result) -> None:
    new = path.stat()
    with suppress(PermissionError):  # Only root may give a file away.
        if new.st_gid != old.st_gid:
            os.chown(path, -1, old.st_gid)
        if new.st_uid != old.st_uid:
            os.chown(path, old.st_uid, -1)
    if new.st_mode != old.st_mode:
        os.chmod(path, stat.S_IMODE(old.st_mode))


def _copy_into(source: Path, target: Path) -> None:
    # What needs more room is written first, so that a full disk leaves the old content.
    size = target.stat().st_size
    with source.open("rb") as new:
        new.seek(size)
        try:
            with target.open("ab") as file:
                shutil.copyfileobj(new, file)
        except BaseException:
            os.truncate(target, size)
            raise
        new.seek(0)
        with target.open("r+b") as file:
            shutil.copyfileobj(new, file)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

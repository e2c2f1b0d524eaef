"""What can be wrong with a file, and how to say it."""

from __future__ import annotations

import errno
import json
from typing import Any, TypeGuard


class FormatError(ValueError):
    """A file is damaged, incomplete, or not of the kind that was asked for."""


class TruncatedError(FormatError):
    """The end of a file is gone, or all of it."""


class RefusedCodeError(FormatError):
    """A pickle names code that may not run."""


class StorageUnavailableError(OSError):
    """The browser gives this page no private file system, as in some private windows."""


class StorageFullError(OSError):
    """The browser's storage for this site has no room for a file."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.errno = errno.ENOSPC


class LockedError(OSError):
    """Another tab or process is writing to the folder."""


def refuse_impostor(name: str, start: bytes) -> None:
    """Raise if a file's first bytes show one of the things that failed downloads leave behind."""
    if not start:
        raise FormatError(f"{name} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise FormatError(f"{name} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<h1")):
        raise FormatError(
            f"{name} is an HTML page, probably a server's error or login page; download it again"
        )


def parse_json(name: str, data: bytes | str) -> dict[str, Any]:
    """Return the JSON object in `data`, which was read from the file `name`."""
    if isinstance(data, bytes):
        refuse_impostor(name, data[:64])
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{name} is not valid JSON, or is incomplete: {error}") from None
    if not isinstance(content, dict):
        raise FormatError(f"{name} should hold a JSON object, not {type(content).__name__}")
    return content


def check_version(name: str, found: object, supported: int) -> None:
    """Raise unless `found` is the version of a stored format that this release reads."""
    if str(found) not in map(str, range(1, supported + 1)):
        raise FormatError(
            f"{name} has format version {found!r}, and this webml reads up to version "
            f"{supported}; upgrade webml"
        )


def is_count(value: object) -> TypeGuard[int]:
    """Whether a value from a file is a whole number from zero up."""
    return type(value) is int and value >= 0

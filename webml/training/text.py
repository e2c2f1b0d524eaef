"""Reads text as people save it. The page and the command line both come through here."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from webml._files.waiting import in_browser

MAX_TEXT_BYTES = 200 * 10**6
"""The most text that a run takes. Up to here, text and tokens fit a tab's heap together."""

TextFile = str | os.PathLike[str] | tuple[str, bytes]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # It begins like UTF-16's mark, so it comes first.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SIGNATURES = {
    b"%PDF-": "a PDF document",
    b"\xd0\xcf\x11\xe0": "a Word or Excel document",
    b"{\\rtf": "an RTF document",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x1f\x8b": "a gzip archive",
    b"PK\x03\x04": "a zip archive",
}
_INSIDE_ZIP = {
    b"word/": "a Word document (docx)",
    b"xl/workbook": "an Excel workbook",
    b"application/epub+zip": "an EPUB book",
    b"application/vnd.oasis": "an OpenDocument file",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_SAMPLE = 2**16

# Python leaves five bytes of Windows-1252 undefined; Windows and browsers pass them through.
_WINDOWS_1252 = "".join(bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(256))


class TextError(ValueError):
    """A text is empty, too short, too large, or not text at all."""


@dataclass(frozen=True)
class Text:
    """A training text, the names of its files, and what a user should know of how it was read."""

    content: str
    names: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Text of {len(self.content):,} characters from {self.names}>"


def read_text(files: str | os.PathLike[str] | Iterable[TextFile]) -> Text:
    """Read one path, or several paths or (name, bytes) pairs, as one text with "\\n" line ends.

    UTF-8, UTF-16 and UTF-32 are recognised. Anything else is read as Windows-1252. Every guess is
    announced in the result's `notices`. Each file starts on a new line.
    """
    files = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not files:
        raise TextError("no text file was given")
    size = sum(len(file[1]) if isinstance(file, tuple | list) else _size(file) for file in files)
    _check_size(size)
    names: list[str] = []
    parts: list[str] = []
    notices: list[str] = []
    for file in files:
        name, data = file if isinstance(file, tuple | list) else (os.fspath(file), _read(file))
        if parts and not parts[-1].endswith("\n"):
            parts.append("\n")
        names.append(name)
        parts.append(_clean(name, _decode(name, bytes(data), notices)))
    return Text("".join(parts), tuple(names), tuple(notices))


def _check_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise TextError(
            f"the text has {size / 1e6:,.0f} MB, and the limit is {MAX_TEXT_BYTES / 1e6:.0f} MB; "
            "train on a part of it"
        )


def _size(path: str | os.PathLike[str]) -> int:
    if Path(path).is_dir():
        raise TextError(f"{path} is a folder; name the text files in it")
    if not Path(path).exists():
        raise FileNotFoundError(f"there is no file {path}")
    return Path(path).stat().st_size


def _read(path: str | os.PathLike[str]) -> bytes:
    with Path(path).open("rb") as file:
        data = file.read() if Path(path).is_file() else file.read(MAX_TEXT_BYTES + 1)
    _check_size(len(data))  # A pipe has no size until it is read.
    return data


def _decode(name: str, data: bytes, notices: list[str]) -> str:
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            if signature.startswith(b"PK"):
                ends = data[:_SAMPLE] + data[-_SAMPLE:]
                kind = next((_INSIDE_ZIP[part] for part in _INSIDE_ZIP if part in ends), kind)
            raise TextError(f"{name} is {kind}, not plain text; save its text as a .txt file")
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                raise TextError(
                    f"{name} is marked as {encoding.upper()} but is damaged at byte {error.start:,}"
                ) from None
    if _could_be_utf16(data[:_SAMPLE]) and (text := _unmarked_utf16(data)) is not None:
        notices.append(f"{name} has no byte-order mark, and was read as UTF-16.")
        return text
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        pass
    text = data.decode("utf-8", "ignore")
    damaged = len(data.decode("utf-8", "replace")) - len(text)
    # Windows-1252 seldom forms valid UTF-8 by chance. A cut last character is no sign of it.
    before_the_end = len(codecs.getincrementaldecoder("utf-8")("replace").decode(data)) - len(text)
    if len(text) - len(text.encode("ascii", "ignore")) > before_the_end:
        notices.append(f"{name} is UTF-8 with {damaged:,} damaged characters, which were left out.")
        return text
    notices.append(
        f"{name} is not UTF-8, and was read as Windows-1252. If its accents or letters come out "
        "wrong, save it as UTF-8."
    )
    return codecs.charmap_decode(data.removeprefix(codecs.BOM_UTF8), "strict", _WINDOWS_1252)[0]


def _could_be_utf16(sample: bytes) -> bool:
    """Whether there are zero bytes, and not only stray ones in what is otherwise UTF-8."""
    as_utf8 = sample.decode("utf-8", "replace")
    return b"\0" in sample and ("\ufffd" in as_utf8[:-1] or _looks_binary(as_utf8))


def _unmarked_utf16(data: bytes) -> str | None:
    # Spaces and line ends have a zero high byte in every language.
    little = data[1:_SAMPLE:2].count(0) > data[0:_SAMPLE:2].count(0)
    try:
        text = data.decode("utf-16-le" if little else "utf-16-be")
    except UnicodeDecodeError:
        return None
    sample = text[:_SAMPLE]
    return text if re.search(r"[ \n\r]", sample) and not _looks_binary(sample) else None


def _looks_binary(sample: str) -> bool:
    return len(_CONTROL.findall(sample)) > len(sample) / 50


def _clean(name: str, text: str) -> str:
    # Joined files carry marks in the middle, and DOS ended a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if _looks_binary(text[:_SAMPLE]):
        raise TextError(f"{name} is a binary file, not plain text")
    if not text or text.isspace():
        raise TextError(f"{name} is empty")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def default_text() -> str:
    """Return a text that needs no download: the language reference that comes with Python.

    Pyodide leaves it out, so in a tab it comes from the site that `webml build` wrote.
    """
    if not in_browser():
        from pydoc_data.topics import topics

        return "\n".join(topics.values())
    if (site := os.environ.get("WEBML_SITE_URL")) is None:
        raise TextError("the default text comes with webml's own site; here, use read_text")

    from pyodide.http import open_url

    return str(open_url(f"{site}default-text.txt").read())

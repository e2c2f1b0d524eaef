"""Reads text as people save it. The page and the command line both come through here."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from webml._files.site_files import fetch_from_site
from webml._files.waiting import in_browser
from webml.training.decoding import check_encoding, decode, looks_binary
from webml.training.errors import TextError
from webml.training.reference_prose import reference_prose

MAX_TEXT_BYTES = 200 * 10**6
"""The most text that a run takes. Up to here, text and tokens fit a tab's heap together."""

TextFile = str | os.PathLike[str] | tuple[str, bytes]
Kind = Literal["text", "conversations", "documents"]
"""What a run trains on. Documents are records that have only a `text`."""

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
_ZIP_ENDS = 2**16


@dataclass(frozen=True)
class Text:
    """A training text, the names of its files, and what a user should know of how it was read."""

    content: str
    names: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    encoding: str | None = None
    """The encoding that `read_text` was told, or None if it found each file's by itself."""

    @property
    def kind(self) -> Kind:
        """Always "text", which tells it from `Conversations`."""
        return "text"

    def __repr__(self) -> str:
        return f"<Text of {len(self.content):,} characters from {self.names}>"


def read_text(
    files: str | os.PathLike[str] | Iterable[TextFile], encoding: str | None = None
) -> Text:
    """Read one path, or several paths or (name, bytes) pairs, as one text with "\\n" line ends.

    Each file starts on a new line. `encoding` is that of all the files, by any of Python's names.
    Without it, UTF-8 and files with a byte-order mark are recognised, and the encoding of any other
    file is guessed. Every guess is announced in the result's `notices`.
    """
    return join_texts(read_each(files, encoding))


def read_each(
    files: str | os.PathLike[str] | Iterable[TextFile], encoding: str | None
) -> list[Text]:
    """`read_text`, with a text for each file."""
    if encoding is not None:
        check_encoding(encoding)
    files = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not files:
        raise TextError("no text file was given")
    size = sum(len(file[1]) if isinstance(file, tuple | list) else _size(file) for file in files)
    _check_size(size)
    texts = []
    for file in files:
        name, data = file if isinstance(file, tuple | list) else (os.fspath(file), _read(file))
        _refuse_documents(name, data := bytes(data))
        content, notice = decode(name, data, encoding)
        notices = () if notice is None else (notice,)
        texts.append(Text(_clean(name, content, encoding), (name,), notices, encoding))
    return texts


def join_texts(texts: list[Text], more_notices: Iterable[str] = ()) -> Text:
    parts: list[str] = []
    for text in texts:
        if parts and not parts[-1].endswith("\n"):
            parts.append("\n")
        parts.append(text.content)
    names = tuple(name for text in texts for name in text.names)
    notices = (*(notice for text in texts for notice in text.notices), *more_notices)
    return Text("".join(parts), names, notices, texts[0].encoding)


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


def _refuse_documents(name: str, data: bytes) -> None:
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            if signature.startswith(b"PK"):
                ends = data[:_ZIP_ENDS] + data[-_ZIP_ENDS:]
                kind = next((_INSIDE_ZIP[part] for part in _INSIDE_ZIP if part in ends), kind)
            raise TextError(f"{name} is {kind}, not plain text; save its text as a .txt file")


def _clean(name: str, text: str, encoding: str | None) -> str:
    # Joined files carry marks in the middle, and DOS ended a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if looks_binary(text):
        kind = f"not plain text when it is read as {encoding}" if encoding else "a binary file"
        raise TextError(f"{name} is {kind}")
    if not text or text.isspace():
        raise TextError(f"{name} is empty")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def default_text() -> str:
    """Return a text that needs no download: the prose of Python's language reference.

    Pyodide leaves it out, so in a tab it comes from the site that `webml build` wrote.
    """
    if not in_browser():
        return reference_prose()
    if (data := fetch_from_site("default-text.txt")) is None:
        raise TextError("the default text comes with webml's own site; here, use read_text")
    return data.decode()

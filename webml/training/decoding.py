"""From a file's bytes to text. What a file does not say about itself, chardet guesses."""

from __future__ import annotations

import codecs
import importlib
import importlib.util
import re
from contextlib import suppress
from types import ModuleType

from webml._files.site_files import install_from_site
from webml._files.waiting import in_browser
from webml.training.errors import TextError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # It begins like UTF-16's mark, so it comes first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SAMPLE = 2**16
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NOT_ASCII = re.compile(rb"[\x80-\xff]")


def decode(name: str, data: bytes, encoding: str | None) -> tuple[str, str | None]:
    """Return the text of the file `name`, and what its owner should know of how it was read."""
    if encoding is not None:
        return _decode_as(encoding, data, f"{name} is not in {encoding}"), None
    if mark := next(filter(data.startswith, _MARKS), None):
        problem = f"{name} is marked as {_title(_MARKS[mark])} but is damaged"
        return _decode_as(_MARKS[mark], data, problem), None

    text, damaged = _without_damage(data, "utf-8")
    # chardet takes UTF-8 with one bad byte for another encoding, which would spoil every accent.
    is_utf8 = not damaged or len(text) - len(text.encode("ascii", "ignore")) >= damaged
    if is_utf8 and not looks_binary(text):
        notice = f"{name} is UTF-8 with {damaged:,} damaged characters, which were left out."
        return text, notice if damaged else None

    guess = _guess(name, data)
    text, damaged = _without_damage(data, guess)
    without = f", without {damaged:,} damaged characters" if damaged else ""
    return text, (
        f"{name} is not UTF-8, and was read as {_title(guess)}{without}. "
        "If its letters come out wrong, choose another encoding."
    )


def looks_binary(text: str) -> bool:
    """Whether more than one in fifty of the first characters are control codes."""
    sample = text[:_SAMPLE]
    return len(_CONTROL.findall(sample)) > len(sample) / 50


def check_encoding(encoding: str) -> None:
    """Refuse a name that is not one of Python's text encodings."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise TextError(
            f"there is no text encoding {encoding!r}; use one of Python's names, such as utf-8, "
            "utf-16-le, windows-1252, windows-1251, gbk, cp932 or cp949"
        ) from None


def _decode_as(encoding: str, data: bytes, problem: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        raise TextError(f"{problem} ({error})") from None


def _without_damage(data: bytes, encoding: str) -> tuple[str, int]:
    """Return the text, and how many damaged characters were left out of it."""
    with suppress(UnicodeDecodeError):
        return data.decode(encoding), 0
    length = len(data.decode(encoding, "replace"))
    text = data.decode(encoding, "ignore")
    return text, length - len(text)


def _guess(name: str, data: bytes) -> str:
    chardet = _import_chardet(name)
    # Lines of ASCII tell nothing of the encoding, and any number of them may come first.
    first = _NOT_ASCII.search(data)
    line = data.rfind(b"\n", 0, first.start()) + 1 if first else 0
    start = line // 4 * 4  # This is the start of a character in UTF-16 and UTF-32 too.
    guess: str | None = chardet.detect(
        data[start : start + _SAMPLE],
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
    if guess is None:
        raise TextError(f"{name} is a binary file, not plain text; if it is text, save it as UTF-8")
    return guess


def _import_chardet(name: str) -> ModuleType:
    install_from_site("chardet")
    if importlib.util.find_spec("chardet") is None:
        install = 'await micropip.install("chardet")' if in_browser() else "pip install chardet"
        raise TextError(
            f"{name} is not UTF-8, and guessing its encoding needs the package chardet: "
            f"install it with `{install}`, or name the encoding with `encoding=`"
        )
    return importlib.import_module("chardet")


def _title(encoding: str) -> str:
    """Spell the name of a codec as people know it. Python accepts that spelling too."""
    return re.sub(r"^CP(?=125\d)", "Windows-", encoding.upper())

"""From a file's bytes to text. What a file does not say about itself, chardet guesses."""

from __future__ import annotations

import codecs
import importlib
import importlib.util
import io
import re
import sysconfig
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType

from webml._files.waiting import in_browser
from webml.training.errors import TextError
from webml.training.site_files import fetch_from_site

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # It begins like UTF-16's mark, so it comes first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SAMPLE = 2**16
_PART = 2**22
_LEAD = 2**10
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{4}")
_FEW_ACCENTS = 10
_WESTERN = "cp1252"
# These put bytes of ASCII between the others: Latin alphabets, and Japanese katakana.
_WITH_ASCII = (_WESTERN, "cp1250", "cp1254", "cp1257", "cp932")
# Python leaves five bytes of Windows-1252 undefined; Windows and browsers pass them through.
_WESTERN_TABLE = "".join(
    bytes([byte]).decode(_WESTERN, "ignore") or chr(byte) for byte in range(256)
)


def decode(name: str, data: bytes, encoding: str | None) -> tuple[str, str | None]:
    """Return the text of the file `name`, and what its owner should know of how it was read."""
    mark = next(filter(data.startswith, _MARKS), b"")
    if encoding is not None:
        return _decode_as_told(name, data, mark, encoding)
    if mark not in (b"", codecs.BOM_UTF8):
        try:
            return data.decode(_MARKS[mark]), None
        except UnicodeDecodeError as error:
            raise TextError(
                f"{name} is marked as {_title(_MARKS[mark])} but is damaged at byte {error.start:,}"
            ) from None
    if (wide := _wide_encoding(name, data[:_SAMPLE])) is not None:
        with suppress(UnicodeDecodeError):
            notice = f"{name} has no byte-order mark, and was read as {_title(wide)}."
            return data.decode(wide), notice
    try:
        return data.decode("utf-8"), None
    except UnicodeDecodeError as error:
        start = max(0, error.start - _LEAD)
    # A part is tried first, since a long text in another encoding is slow to repair.
    if _repair_utf8(data[: start + _PART]) and (repaired := _repair_utf8(data)):
        text, damaged = repaired
        return text, f"{name} is UTF-8 with {damaged:,} damaged characters, which were left out."
    return _decode_by_guess(name, data.removeprefix(mark), start)


def _decode_by_guess(name: str, data: bytes, start: int) -> tuple[str, str]:
    """Decode what is not Unicode. `start` is shortly before the first byte that shows that."""
    # Lines of ASCII say nothing of the encoding, and any number of them may come first.
    lines = data[start : start + _SAMPLE].splitlines(keepends=True)
    guess = _legacy_encoding(name, b"".join(line for line in lines if not line.isascii()))
    notice = f"{name} is not UTF-8, and was read as {_title(guess)}"
    try:
        text = _decode(data, guess)
    except UnicodeDecodeError:
        text, damaged = _without_damage(data, guess)
        notice += f", without {damaged:,} damaged characters"
    return text, f"{notice}. If its letters come out wrong, choose another encoding."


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


def _decode_as_told(name: str, data: bytes, mark: bytes, encoding: str) -> tuple[str, str | None]:
    advice = "choose another encoding, or none to have it detected"
    try:
        if mark.decode(encoding, "replace") not in ("", "\ufeff"):
            raise TextError(f"{name} is marked as {_title(_MARKS[mark])}, not {encoding}; {advice}")
        text = _decode(data, encoding)
    except UnicodeError as error:
        raise TextError(f"{name} is not in {encoding} ({error}); {advice}") from None
    if looks_binary(text):
        raise TextError(f"{name} is not plain text when it is read as {encoding}; {advice}")
    # Many encodings accept any bytes, so a wrong choice need not fail.
    sample = data[:_SAMPLE].removeprefix(mark)
    as_utf8 = codecs.getincrementaldecoder("utf-8")("replace").decode(sample)
    is_utf8 = "\ufffd" not in as_utf8 and not looks_binary(as_utf8)
    if is_utf8 and not text.removeprefix("\ufeff").startswith(as_utf8):
        return text, f"{name} was read as {encoding}, as was asked, but it may be UTF-8."
    return text, None


def _decode(data: bytes, encoding: str) -> str:
    if codecs.lookup(encoding).name == _WESTERN:
        return codecs.charmap_decode(data, "strict", _WESTERN_TABLE)[0]
    return data.decode(encoding)


def _without_damage(data: bytes, encoding: str) -> tuple[str, int]:
    length = len(data.decode(encoding, "replace"))
    text = data.decode(encoding, "ignore")
    return text, length - len(text)


def _repair_utf8(data: bytes) -> tuple[str, int] | None:
    """Leave out what is damaged, if more is whole. chardet calls only flawless bytes UTF-8."""
    text, damaged = _without_damage(data, "utf-8")
    whole = len(text) - len(text.encode("ascii", "ignore"))
    # A cut last character is no sign of another encoding.
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(data[-3:])
    is_cut = bool(decoder.getstate()[0])
    return (text, damaged) if whole > damaged - is_cut else None


def _wide_encoding(name: str, sample: bytes) -> str | None:
    """Return the form of UTF-16 or UTF-32 that explains the zero bytes of a file, if one does."""
    as_utf8 = sample.decode("utf-8", "replace")
    if b"\0" not in sample or not ("\ufffd" in as_utf8[:-1] or looks_binary(as_utf8)):
        return None  # Any zeros are stray ones in what is otherwise UTF-8.
    guess, _ = _detect(name, sample)
    # chardet misjudges UTF-16 that is short or Chinese. Its spaces and line ends tell the order.
    spaces = {
        order: sum(map(sample.decode(order, "ignore").count, " \n\r"))
        for order in ("utf-16-le", "utf-16-be")
    }
    if guess in (None, *spaces) and any(spaces.values()):
        return max(spaces, key=spaces.__getitem__)
    return guess if guess is not None and guess.startswith(("utf-16", "utf-32")) else None


def _legacy_encoding(name: str, sample: bytes) -> str:
    """Return the likeliest of the encodings that came before Unicode."""
    if _NON_LATIN_WORD.search(sample):
        return _detect(name, sample)[0] or _WESTERN
    # Given the choice, chardet takes the lone accents of Italian for Cyrillic.
    guess, is_sure = _detect(name, sample, among=_WITH_ASCII)
    # A few accents fit several of these about equally, and then the commonest is the best bet.
    accents = {byte for byte in sample if byte > 127}
    return guess if guess and (is_sure or len(accents) >= _FEW_ACCENTS) else _WESTERN


def _detect(
    name: str, sample: bytes, among: Iterable[str] | None = None
) -> tuple[str | None, bool]:
    """Return chardet's guess, which is None for binary data, and whether it is fairly sure."""
    chardet = _import_chardet(name)
    result = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        include_encodings=among,
        prefer_superset=True,
        compat_names=False,
    )
    return result["encoding"], result["confidence"] >= chardet.MINIMUM_THRESHOLD


def _import_chardet(name: str) -> ModuleType:
    if importlib.util.find_spec("chardet") is None:
        if (wheel := fetch_from_site("runtime/chardet.whl")) is None:
            install = 'await micropip.install("chardet")' if in_browser() else "pip install chardet"
            raise TextError(
                f"{name} is not UTF-8, and guessing its encoding needs the package chardet: "
                f"install it with `{install}`, or name the encoding with `encoding=`"
            )
        zipfile.ZipFile(io.BytesIO(wheel)).extractall(sysconfig.get_path("purelib"))
        importlib.invalidate_caches()
    return importlib.import_module("chardet")


def _title(encoding: str) -> str:
    """Spell the name of a codec as people know it. Python accepts that spelling too."""
    return re.sub(r"^CP(?=125\d)", "Windows-", encoding.upper())

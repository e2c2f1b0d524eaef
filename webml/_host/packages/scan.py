"""Reads a program for what it imports and what it asks for.

Patterns do the reading, since a cell with IPython's commands does not parse as Python.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from webml._host.packages.errors import PackageError

# Each pattern first steps over the comments and strings that could hold a look-alike.
_SKIPPED = "|".join([r"\#.*", r'"""(?s:.*?)"""', r"'''(?s:.*?)'''", r'"[^"\n]*"', r"'[^'\n]*'"])
_IMPORT = re.compile(
    rf"{_SKIPPED}|(?P<before>^[ \t]*|[:;][ \t]*)"
    r"(?:from[ \t]+(?P<package>\w+)[\w.]*[ \t]+import\b|import[ \t]+(?P<modules>[\w., \t]+))",
    re.MULTILINE,
)
# Few programs need the patterns below, so they are compiled on first use.
# IPython also takes a `pip install` that has no sign before it.
PIP_INSTALL = r"(?:[%!] *(?:\S+ +-m +|uv +)?)?pip3? +(?:-[\w-]+ +)*install\b"
# Colab lets comments, such as a cell's title, come first.
CELL_MAGIC = r"(?:\s*#.*\n)*\s*(?P<name>%%\w+) *(?P<rest>.*)"
PYTHON_CELLS = ("%%time", "%%timeit", "%%capture")
_PIP = rf"(?m){_SKIPPED}|^(?P<indent>[ \t]*){PIP_INSTALL}(?P<arguments>(?:\\\n|.)*)"
_BLOCK = r"(?m)^# /// script\r?\n(?P<lines>(?:#(?: .*)?\r?\n)*?)# ///\r?$"
# Only the outline: a name, extras, versions and a marker, or an address, which is refused later.
_REQUIREMENT = r"""\w[\w.-]* *(\[.*\])? *([(<>=!~][^;&|]*[\w*)])? *(;.*['"].*)?|\w.*://.*"""
# A tab starts afresh, has one place for packages, and prints no progress as text.
_NEEDLESS_OPTIONS = (
    r"-[qUvI]+|--(quiet|verbose|upgrade|user|system|no-cache-dir|force-reinstall|ignore-installed"
    r"|no-input|prefer-binary|break-system-packages|disable-pip-version-check|no-warn-[\w-]+)"
)
_NEEDLESS_SETTINGS = ("--progress-bar", "--root-user-action", "--upgrade-strategy")
_FILE_OPTION = r"(?:-[qUvI]*r|--requirement(?:=|$))(?P<file>.*)"


class Requirements(NamedTuple):
    """What one command or block asks for."""

    texts: list[str]
    with_dependencies: bool = True


def as_typed(source: str) -> str:
    """Return source without the mark and the line ends that an editor may have saved with it."""
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def is_python(cell: str) -> bool:
    """Whether a cell is code, and not a file's text or a script for the shell."""
    magic = "%%" in cell and re.match(CELL_MAGIC, cell)
    return not magic or magic["name"] in PYTHON_CELLS


def awaits(source: str) -> bool:
    """Whether source has an `await` or an `async`, other than in a comment or a text."""
    # An f-string is stepped into, since its fields are code.
    pattern = rf"""\b[fF]["'][^\n]*?{{\W*(await)\b|{_SKIPPED}|\b(await|async)\b"""
    return any(match.lastindex for match in re.finditer(pattern, source))


def certain_imports(source: str) -> list[str]:
    """Return the top-level modules that source imports under no condition."""
    return [name for name, before in _imports(source) if not before]


def possible_imports(source: str, search_path: list[str], libraries: tuple[str, ...]) -> list[str]:
    """Return all top-level modules that source imports, and those that its own modules do.

    A module is its own unless its path starts with one of `libraries`.
    """
    names = list(dict.fromkeys(name for name, _ in _imports(source)))
    for name in names:
        if (spec := PathFinder.find_spec(name, search_path)) is None:
            continue
        for place in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
            if not str(place).startswith(libraries):
                for path in place.rglob("*.py") if place.is_dir() else [place]:
                    found = {each for each, _ in _imports(path.read_text("utf-8", "replace"))}
                    names += sorted(found.difference(names))
    return names


def _imports(source: str) -> Iterator[tuple[str, str]]:
    for match in _IMPORT.finditer(source):
        names = match["package"] or match["modules"] or ""
        for name in re.findall(r"(?:^|,)\s*(\w+)", names):
            yield name, match["before"]


def take_pip_commands(source: str) -> tuple[str, list[str]]:
    """Return source with `pass` for each `%pip install`, and the arguments of each."""
    commands = []

    def take(match: re.Match[str]) -> str:
        if match["arguments"] is None:
            return match[0]
        commands.append(match["arguments"].replace("\\\n", " "))
        return match["indent"] + "pass" + "\n" * match[0].count("\n")

    return re.sub(_PIP, take, source) if "pip" in source else source, commands


def requirements(
    source: str, commands: Sequence[str], folder: Path, note: Callable[[str], None]
) -> Iterator[Requirements]:
    """Yield what a PEP 723 block and each pip command ask for. `note` hears of unreadable ones."""
    try:
        yield Requirements(declared_dependencies(source))
    except PackageError as error:
        note(str(error))
    for command in commands:
        try:
            yield _read_command(command, folder)
        except (OSError, ValueError) as error:
            note(f"skipped `pip install {command.strip()}`: {error}")


def declared_dependencies(source: str) -> list[str]:
    """Return the dependencies of a script's PEP 723 block."""
    if "# ///" not in source or (block := re.search(_BLOCK, source)) is None:
        return []
    import tomllib

    try:
        found = tomllib.loads(re.sub(r"(?m)^# ?", "", block["lines"])).get("dependencies", [])
    except tomllib.TOMLDecodeError as error:
        raise PackageError(f"the `# /// script` block is not valid TOML: {error}") from None
    if not isinstance(found, list) or not all(isinstance(each, str) for each in found):
        raise PackageError("dependencies in the `# /// script` block must be a list of strings")
    return found


def _read_command(command: str, folder: Path) -> Requirements:
    import shlex

    texts: list[str] = []
    with_dependencies = True
    words = iter(shlex.split(re.sub(r"(^|\s)#.*", "", command)))
    for word in words:
        if re.match(r"[12&]?>|\|", word):  # The rest says where the shell sends pip's output.
            break
        if option := re.fullmatch(_FILE_OPTION, word):
            texts += _read_requirements(folder / (option["file"] or next(words, "")))
        elif word in _NEEDLESS_SETTINGS:
            next(words, None)
        elif word == "--no-deps":
            with_dependencies = False
        elif not word.startswith(("-", "&")):
            texts.append(word)
        elif not (re.fullmatch(_NEEDLESS_OPTIONS, word) or word.startswith(_NEEDLESS_SETTINGS)):
            raise ValueError(f"a tab's pip does not take {word}")
    # Else `a; echo done` would install "done", and a private index's names would go to PyPI.
    for text in texts:
        if not re.fullmatch(_REQUIREMENT, text):
            raise ValueError(f"{text!r} does not name a package")
    return Requirements(texts, with_dependencies)


def _read_requirements(path: Path) -> list[str]:
    data = path.read_bytes()
    # PowerShell writes the output of `pip freeze` in UTF-16.
    text = data.decode(json.detect_encoding(data))
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return list(filter(None, lines))

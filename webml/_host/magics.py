"""Reads a cell with plain Python in the place of IPython's additions, each on its own line."""

import ast
import importlib
import os
import re
import sys

from webml._host.packages.scan import CELL_MAGIC, PIP_INSTALL, PYTHON_CELLS

# Few cells need these patterns, so they are compiled on first use.
_MAGIC = (
    rf"(?P<indent>\s*)(?P<target>[\w.]+ *= *)?"
    rf"(?P<name>!|%\w+|\?|[\w.]+\?+$|(?={PIP_INSTALL}))\s*(?P<rest>.*)"
)
_TIMER_OPTIONS = r"^(-[nrp] *\d+\b *|-[oqtc]\b *)*"
# What these do is only how a notebook looks, or how it is worked on.
_NEEDLESS = ("%matplotlib", "%config", "%load_ext", "%reload_ext", "%autoreload")
_MARKUP = {"%%html": "text/html", "%%markdown": "text/markdown", "%%latex": "text/latex"}
_QUOTES = "'\""


def parse(source: str, name: str) -> ast.Module:
    """Return a cell's syntax tree, and print a note for each magic that is not carried out."""
    source = _without_cell_magic(source, name)
    if source.lstrip("\n").startswith((" ", "\t")):
        import textwrap

        source = textwrap.dedent(source)
    # A line that starts with % or ! may lie inside an expression or a string. So a line is taken
    # for a magic only where Python refuses it.
    lines = source.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if not re.match(_MAGIC, lines[index]):
                raise
        command, following = lines[index], index + 1
        while command.endswith("\\") and following < len(lines):
            command = f"{command[:-1]} {lines[following].strip()}"
            lines[following] = ""
            following += 1
        magic = re.match(_MAGIC, command)
        assert magic is not None
        lines[index] = magic["indent"] + _statement_for(magic, name)


def write_file(path: str, mode: str, text: str) -> None:
    """Carry out `%%writefile`. The next cell may import what it has written."""
    with open(os.path.expanduser(path), mode, encoding="utf-8") as file:
        file.write(text)
    importlib.invalidate_caches()


def _without_cell_magic(source: str, name: str) -> str:
    if "%%" not in source or not (magic := re.match(CELL_MAGIC, source)):
        return source
    kind, rest, body = magic["name"].lower(), magic["rest"].strip(), source[magic.end() :]
    if kind in PYTHON_CELLS:
        _note(name, f"runs once, without {kind}")
        setup = re.sub(_TIMER_OPTIONS, "", rest) if kind == "%%timeit" else ""
        return _without_cell_magic("\n" * magic[0].count("\n") + setup + body, name)
    if kind in ("%%writefile", "%%file"):
        path, appends = re.subn(r"(^|\s)(-a|--append)(?!\S)", "", rest)
        text = body[1:].removesuffix("\n") + "\n"
        return f"__write_file__{(path.strip().strip(_QUOTES), 'a' if appends else 'w', text)!r}"
    if media_type := _MARKUP.get(kind):
        return f"display({{{media_type!r}: {body!r}, 'text/plain': {body!r}}}, raw=True)"
    _note(name, f"skipped, since only Jupyter runs {kind}")
    return ""


def _statement_for(magic: re.Match[str], name: str) -> str:
    target, kind, rest = magic["target"] or "", magic["name"], magic["rest"].strip()
    command = magic[0].strip()
    if kind in ("%time", "%timeit"):
        _note(name, f"runs once, without {kind}")
        if kind == "%time":
            return target + rest if rest else "pass"
        return re.sub(_TIMER_OPTIONS, "", rest) or "pass"
    if kind == "%cd" and rest:
        return f"__import__('os').chdir({os.path.expanduser(rest.strip(_QUOTES))!r})"
    if kind in ("%env", "%set_env") and (setting := re.fullmatch(r"(\w+) *[= ] *(.*)", rest)):
        return f"__import__('os').environ[{setting[1]!r}] = {setting[2]!r}"
    # A tab has carried out such a command before the first cell.
    is_done = sys.platform == "emscripten" and re.match(PIP_INSTALL, command)
    if kind not in _NEEDLESS and not is_done:
        _note(name, f"skipped `{command}`, which only Jupyter runs")
    # The variable gets the lines that the shell printed, as in `gpus = !nvidia-smi`.
    return f"{target}[]" if target and kind == "!" else "pass"


def _note(name: str, text: str) -> None:
    print(f"webml: {name}: {text}", file=sys.stderr)

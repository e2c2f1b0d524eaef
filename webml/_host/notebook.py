"""Compiles a Jupyter notebook's cells, with plain Python in the place of IPython's additions."""

import ast
import json
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

from webml._host.packages.scan import PIP_INSTALL
from webml.display import _rich

_MAGIC = re.compile(r"(?P<indent>\s*)(?P<name>!|%\w+|\?|[\w.]+\?+$)\s*(?P<rest>.*)")
_CELL_MAGIC = re.compile(r"\s*(?P<name>%%\w+) *(?P<rest>.*)")
# What these do is only how a notebook looks, or how it is worked on.
_NEEDLESS = ("%matplotlib", "%config", "%load_ext", "%reload_ext", "%autoreload")
_TIMERS = ("time", "timeit")
_ANY_ERROR = "raises-exception"
_MARKUP = {"%%html": "text/html", "%%markdown": "text/markdown", "%%latex": "text/latex"}
_QUOTES = "'\""


class NotebookError(ValueError):
    """A file is no notebook that can be run."""


@contextmanager
def _expecting(*names: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not {type(error).__name__, _ANY_ERROR} & set(names):
            raise
        shown = f"{type(error).__name__}: {error}"
        print(f"webml: going on after an error that the notebook expects: {shown}", file=sys.stderr)


NAMES = {
    "display": _rich.display,
    "__show_result__": _rich.show_result,
    "__expecting__": _expecting,
}
"""The variables that a cell counts on."""


def start(namespace: dict[str, Any]) -> None:
    """Give a notebook its first variables. It has no IPython shell, and may ask for one."""
    namespace.update(NAMES, get_ipython=lambda: None)


def show_open_figures() -> None:
    """Show what a cell has drawn with matplotlib, and has not shown."""
    if "matplotlib.pyplot" in sys.modules:
        from webml.display import _matplotlib

        _matplotlib.show_open_figures()


def read_cells(path: Path) -> list[tuple[int, str]]:
    """Return the source of each code cell, with its number among them."""
    try:
        notebook = json.loads(path.read_bytes())
        cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        sources = ["".join(cell["source"]) for cell in cells]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise NotebookError(f"{path} is not a notebook in Jupyter's format 4") from None
    if not language.lower().startswith("python"):
        raise NotebookError(f"{path} is a notebook in {language}, not in Python")
    return list(enumerate(sources, 1))


def _expected_errors(path: Path) -> Iterator[list[str]]:
    """Yield the errors that each code cell was saved with, or the tag that allows any."""
    for cell in json.loads(path.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            saved = [each["ename"] for each in cell.get("outputs", ()) if "ename" in each]
            yield [_ANY_ERROR] if _ANY_ERROR in cell.get("metadata", {}).get("tags", ()) else saved


def compile_cells(path: Path) -> Iterator[CodeType]:
    """Yield each cell's code. Ask for one when its turn comes."""
    for (number, source), errors in zip(read_cells(path), _expected_errors(path), strict=True):
        yield compile_cell(source, f"{path}, cell {number}", errors)
        show_open_figures()


def compile_cell(source: str, name: str, expected_errors: Sequence[str] = ()) -> CodeType:
    """Return code that may await, and that shows a last expression unless a semicolon ends it."""
    source = re.sub(r"\r\n?", "\n", source)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = _parse(_without_cell_magic(source, name), name)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr) and not _is_silenced(last, source):
        call = ast.Call(ast.Name("__show_result__", ast.Load()), [last.value], [])
        last.value = ast.copy_location(call, last.value)
    if expected_errors and tree.body:
        guard = ast.parse(f"__expecting__(*{expected_errors!r})", mode="eval").body
        tree.body = [ast.With([ast.withitem(guard)], tree.body)]
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(ast.fix_missing_locations(tree), name, "exec", flags, True)
    return code


def _is_silenced(last: ast.Expr, source: str) -> bool:
    line = source.split("\n")[(last.end_lineno or 1) - 1]
    return bool(re.search(rb"^[^#]*;", line.encode()[last.end_col_offset :]))


def _without_cell_magic(source: str, name: str) -> str:
    if not (magic := _CELL_MAGIC.match(source)):
        return source
    body = source[magic.end() :]
    if magic["name"][2:] in (*_TIMERS, "capture"):
        _note(name, f"runs once, without {magic['name']}")
        return "\n" * magic[0].count("\n") + body
    if magic["name"] == "%%writefile" and (words := magic["rest"].split()):
        mode = "a" if words[0] in ("-a", "--append") else "w"
        text = body[1:].removesuffix("\n") + "\n"
        return f"with open({words[-1]!r}, {mode!r}, encoding='utf-8') as _: _.write({text!r})"
    if kind := _MARKUP.get(magic["name"]):
        return f"display({{{kind!r}: {body!r}, 'text/plain': {body!r}}}, raw=True)"
    _note(name, f"skipped, since only Jupyter runs {magic['name']}")
    return ""


def _parse(source: str, name: str) -> ast.Module:
    # A line that starts with % or ! may lie inside an expression or a string. So a line is taken
    # for a magic only where Python refuses it.
    lines = source.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if not (magic := _MAGIC.match(lines[index])):
                raise
        following = index
        while lines[following].endswith("\\") and following + 1 < len(lines):
            lines[following] = ""
            following += 1
        lines[following] = ""
        lines[index] = magic["indent"] + _statement_for(magic, name)


def _statement_for(magic: re.Match[str], name: str) -> str:
    kind, rest = magic["name"], magic["rest"].strip()
    if kind[1:] in _TIMERS and kind[0] == "%":
        _note(name, f"runs once, without {kind}")
        return re.sub(r"^(-[nr] *\d+ +|-[oq] +)*", "", rest) or "pass"
    if kind == "%cd" and rest:
        return f"__import__('os').chdir({rest.strip(_QUOTES)!r})"
    if kind == "%env" and (setting := re.fullmatch(r"(\w+) *[= ] *(.*)", rest)):
        return f"__import__('os').environ[{setting[1]!r}] = {setting[2]!r}"
    # A tab has carried out such a command before the first cell.
    is_done = sys.platform == "emscripten" and re.match(PIP_INSTALL, magic[0].strip())
    if kind not in _NEEDLESS and not is_done:
        _note(name, f"skipped `{magic[0].strip()}`, which only Jupyter runs")
    return "pass"


def _note(name: str, text: str) -> None:
    print(f"webml: {name}: {text}", file=sys.stderr)

"""Reads a Jupyter notebook, and compiles its cells."""

import ast
import json
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from webml._host import magics
from webml._host.packages import scan
from webml.display import _rich

_ANY_ERROR = "raises-exception"


class NotebookError(ValueError):
    """A file is no notebook that can be run."""


class Cell(NamedTuple):
    """A cell of code."""

    source: str
    # The errors that it was saved with, or the tag that allows any.
    expected_errors: list[str]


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
    "__write_file__": magics.write_file,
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


def read_cells(path: Path) -> list[Cell]:
    """Return a notebook's cells of code."""
    try:
        notebook = json.loads(path.read_bytes())
        if "worksheets" in notebook:
            raise NotebookError(f"{path} has an old format: save it again in Jupyter")
        metadata = notebook.get("metadata") or {}
        kernel, details = (metadata.get(key) or {} for key in ("kernelspec", "language_info"))
        language = kernel.get("language") or details.get("name") or "python"
        if not language.lower().startswith("python"):
            raise NotebookError(f"{path} is a notebook in {language}, not in Python")
        return [_read_cell(cell) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    except NotebookError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise NotebookError(f"{path} is not a notebook in Jupyter's format 4") from None


def _read_cell(cell: dict[str, Any]) -> Cell:
    saved = [each["ename"] for each in cell.get("outputs") or () if "ename" in each]
    tags = (cell.get("metadata") or {}).get("tags") or ()
    return Cell("".join(cell.get("source") or ""), [_ANY_ERROR] if _ANY_ERROR in tags else saved)


def compile_cells(path: Path) -> Iterator[CodeType]:
    """Yield each cell's code. Ask for one when its turn comes."""
    for number, cell in enumerate(read_cells(path), 1):
        yield compile_cell(cell.source, f"{path}, cell {number}", cell.expected_errors)
        show_open_figures()


def compile_cell(source: str, name: str, expected_errors: Sequence[str] = ()) -> CodeType:
    """Return code that may await, and that shows a last expression unless a semicolon ends it."""
    source = scan.as_typed(source)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = magics.parse(source, name)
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

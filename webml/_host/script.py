"""Runs a program as ``python`` or Jupyter would, except that it may ``await`` at its top level."""

import ast
import contextlib
import importlib.util
import inspect
import io
import os
import re
import sys
import traceback
import types
from collections.abc import Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from webml._host import MATPLOTLIB_BACKEND

INTERRUPTED = 130


class Program(NamedTuple):
    """What `webml run` was asked to run."""

    # The path of a script or a notebook, or the name of a module.
    target: str
    arguments: Sequence[str]
    is_module: bool
    torch: bool
    requirements: Sequence[str] = ()

    @property
    def is_notebook(self) -> bool:
        return not self.is_module and self.target.lower().endswith(".ipynb")

    @property
    def folder(self) -> Path:
        """Where the program's own modules are."""
        return Path.cwd() if self.is_module else Path(self.target).resolve().parent

    def source(self) -> str:
        """Return text that shows which packages the program imports and asks for."""
        from webml._host import notebook
        from webml._host.packages import scan

        if self.is_module:
            return f"import {self.target}"
        if self.is_notebook:
            sources = (
                scan.as_typed(each.source) for each in notebook.read_cells(Path(self.target))
            )
            return "\n".join(filter(scan.is_python, sources))
        return Path(self.target).read_text("utf-8-sig", "replace")


def run_on_desktop(program: Program) -> int:
    """Run the program and return its exit status."""
    runner = None
    try:
        for coroutine in _run(program):
            import asyncio

            runner = runner or asyncio.Runner()
            runner.run(coroutine)
    except BaseException as error:
        return _report(error)
    finally:
        if runner is not None:
            runner.close()
    return 0


async def run_in_tab(program: Program, directory: Path, store: Path) -> int:
    """Run the program in a working directory, and return its exit status.

    The bytecode of the packages that it imports is kept in `store`.
    """
    import asyncio

    from webml import _patches
    from webml._host import packages, remote

    remote.change_directory(str(directory))
    status = 0
    try:
        packages.enable(store)
        if problems := await packages.install(program.requirements):
            raise SystemExit(f"webml: {problems[0]}")
        await packages.prepare(program.source(), program.folder)
        for coroutine in _run(program):
            await coroutine
    except asyncio.CancelledError:
        status = INTERRUPTED
    except BaseException as error:
        status = _report(error)
    await packages.finish()
    # The tab is closed, not shut down: do the part of that which flushes files left open.
    _patches.run_exit_functions()
    flush_files()
    return status


def user_traceback(error: BaseException) -> str:
    """Format an error, leaving out the frames that led to the program's top level."""
    from webml._host.packages import finder

    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_name != "<module>":
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)) + finder.advice(error)


def flush_files() -> None:
    """Write out what a tab's open files still hold."""
    import gc

    from webml._host import mapping

    mapping.write_back_all()
    kinds = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in [item for item in gc.get_objects() if type(item) in kinds]:
        with contextlib.suppress(ValueError):  # It is closed already.
            file.flush()


def _run(program: Program) -> Iterator[Coroutine[Any, Any, Any]]:
    """Run the program's parts in turn. One that awaits is yielded, for the caller to finish."""
    if program.torch:
        import webml

        webml.alias_torch()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.argv = [program.target, *program.arguments]
    parts = _module if program.is_module else _notebook if program.is_notebook else _script
    for code in parts(program.target, main):
        if inspect.iscoroutine(result := eval(code, vars(main))):
            yield result


def _script(target: str, main: types.ModuleType) -> Iterator[types.CodeType]:
    main.__file__ = os.path.abspath(target)
    sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
    yield _compile(main.__file__)


def _notebook(target: str, main: types.ModuleType) -> Iterator[types.CodeType]:
    from webml._host import notebook

    path = Path(os.path.abspath(target))
    os.chdir(path.parent)
    sys.path.insert(0, str(path.parent))
    # A window that waits to be closed would hold up the cells after it.
    os.environ.setdefault("MPLBACKEND", MATPLOTLIB_BACKEND)
    # The last place to look, so it serves only where IPython is not installed.
    sys.path.append(str(Path(__file__).with_name("jupyter")))
    source = "\n".join(cell.source for cell in notebook.read_cells(path))
    names_widgets = re.search(r"tqdm\W+(import )?notebook|tqdm_notebook|tnrange", source)
    # A tab has an adapter for this. Without tqdm, the error belongs to the cell that imports it.
    if names_widgets and sys.platform != "emscripten" and importlib.util.find_spec("tqdm"):
        from webml.display import _tqdm

        _tqdm.adapt_notebook(importlib.import_module("tqdm.notebook"))
    notebook.start(vars(main))
    yield from notebook.compile_cells(path)


def _module(name: str, main: types.ModuleType) -> Iterator[types.CodeType]:
    sys.path.insert(0, os.getcwd())
    spec = importlib.util.find_spec(name)
    if spec is not None and spec.submodule_search_locations is not None:
        name += ".__main__"
        spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise SystemExit(f"webml: there is no module named {name}")
    main.__spec__, main.__package__ = spec, spec.parent
    main.__file__ = sys.argv[0] = spec.origin
    loader: Any = spec.loader
    is_source = spec.origin.endswith(".py") and os.path.isfile(spec.origin)
    if (code := _compile(spec.origin) if is_source else loader.get_code(name)) is None:
        raise SystemExit(f"webml: the module {name} has no Python code to run")
    yield code


def _compile(path: str) -> types.CodeType:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: types.CodeType = compile(Path(path).read_bytes(), path, "exec", flags, dont_inherit=True)
    return code


def _report(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    print(user_traceback(error), end="", file=sys.stderr)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1

"""Runs a file as ``python FILE`` would, except that it may ``await`` at its top level."""

import ast
import inspect
import os
import sys
import traceback
import types
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any

INTERRUPTED = 130


def run_on_desktop(path: Path, arguments: Sequence[str], torch: bool) -> int:
    """Run the script and return its exit status."""
    try:
        if (coroutine := _start(path, arguments, torch)) is not None:
            import asyncio

            asyncio.run(coroutine)
    except BaseException as error:
        return _report(error, path)
    return 0


async def run_in_tab(path: Path, arguments: Sequence[str], torch: bool) -> int:
    """Run the script in its own folder and return its exit status."""
    import asyncio
    import gc

    from webml import _patches

    os.chdir(path.parent)
    status = 0
    try:
        if (coroutine := _start(path, arguments, torch)) is not None:
            await coroutine
    except asyncio.CancelledError:
        status = INTERRUPTED
    except BaseException as error:
        status = _report(error, path)
    # The tab is closed, not shut down: do the part of that which flushes files left open.
    _patches.run_exit_functions()
    for item in gc.get_objects():
        if type(item).__module__ == "_io" and hasattr(item, "flush"):
            _flush(item)
    return status


def user_traceback(error: BaseException, filename: str) -> str:
    """Format an error, leaving out the frames before the first one in ``filename``."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != filename:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _flush(file: Any) -> None:
    try:
        file.flush()
    except ValueError:  # It is closed already.
        return


def _start(path: Path, arguments: Sequence[str], torch: bool) -> Coroutine[Any, Any, Any] | None:
    """Run the script, or return its coroutine if it awaits."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code = compile(path.read_bytes(), str(path), "exec", flags, dont_inherit=True)
    if torch:
        import webml

        webml.alias_torch()
    module = types.ModuleType("__main__")
    module.__file__ = str(path)
    sys.modules["__main__"] = module
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.absolute().parent))
    result = eval(code, vars(module))
    return result if inspect.iscoroutine(result) else None


def _report(error: BaseException, path: Path) -> int:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    print(user_traceback(error, str(path)), end="", file=sys.stderr)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1

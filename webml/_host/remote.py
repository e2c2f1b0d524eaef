"""Pickled calls from the desktop into a headless tab (``webml.cli.tab`` makes them)."""

import asyncio
import base64
import contextlib
import importlib
import inspect
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

PROTOCOL = 5
# Where js_bridge/desktop_files.js mounts the desktop's tree.
_MOUNT = "/desktop"


class TabError(Exception):
    """The cause of an error that came from the tab: its message is the traceback there."""


class DesktopFunction:
    """What a ``Callback`` becomes in the tab."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        from webml._host.worker import emit

        emit("callback", dumps((self._index, arguments, keywords)))


def make_path(text: str) -> Path:
    """Rebuild a path, whose own pickle would name the desktop's kind of path."""
    return Path(text)


def dumps(value: Any) -> str:
    return base64.b64encode(pickle.dumps(value, PROTOCOL)).decode()


def loads(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def prepare(
    roots: list[str], working_directory: str, package: str, environment: dict[str, str]
) -> None:
    """Make the shared paths, absolute or relative, mean what they mean on the desktop."""
    os.environ.update(environment)
    # Bytecode for the tab's Python would litter the user's folders.
    sys.dont_write_bytecode = True
    shared: list[Path] = []
    made: set[Path] = set()
    for root in sorted(map(Path, roots)):
        if not any(root.is_relative_to(outer) for outer in shared):
            made.update(parent for parent in root.parents if not parent.exists())
            root.parent.mkdir(parents=True, exist_ok=True)
            # A folder that the tab needs for itself stays; the share is still under the mount.
            with contextlib.suppress(OSError):
                _share(root)
                shared.append(root)
    # What is written beside a share would be lost with the tab.
    for folder in made:
        folder.chmod(0o555)
    change_directory(working_directory)
    sys.path[:] = filter(None, sys.path)
    # The wheel leaves the commands out, and some of them run their own functions here.
    sys.modules["webml"].__path__.append(_MOUNT + package)


def change_directory(path: str) -> None:
    """Enter a folder of the desktop, under its own name if it is shared."""
    is_shared = os.path.isdir(path) and os.stat(path).st_dev == os.stat(_MOUNT).st_dev
    os.chdir(path if is_shared else _MOUNT + path)


def _share(root: Path) -> None:
    from pyodide_js import FS

    if root.is_dir():
        root.rmdir()
    if os.path.isdir(f"{_MOUNT}{root}"):
        root.mkdir()
        FS.mount(FS.filesystems.DESKTOP, None, str(root))
    else:  # Only a folder can be mounted, and only one that exists.
        root.symlink_to(f"{_MOUNT}{root}")


async def call(search_path: list[str], request: str) -> str:
    """Carry out a pickled call, and return its pickled outcome."""
    sys.path.extend(entry for entry in search_path if entry not in sys.path)
    try:
        try:
            function, arguments, keywords = loads(request)
        except ModuleNotFoundError:
            importlib.invalidate_caches()
            function, arguments, keywords = loads(request)
        result = function(*arguments, **keywords)
        if inspect.isawaitable(result):
            result = await result
        return dumps((result, None))
    except asyncio.CancelledError:
        return dumps((_portable(KeyboardInterrupt()), traceback.format_exc()))
    except BaseException as error:
        return dumps((_portable(error), traceback.format_exc()))


def unpack(reply: str) -> Any:
    """On the desktop, return the result of ``call`` or raise its error."""
    value, trace = loads(reply)
    if trace is None:
        return value
    pickled, summary = value
    try:
        error = loads(pickled)
    except Exception:
        error = RuntimeError(summary)
    raise error from TabError("\n" + trace.rstrip())


def _portable(error: BaseException) -> tuple[str, str]:
    """Return the error's pickle, and a summary for when it has none or that does not load."""
    summary = f"{type(error).__name__}: {error}"
    try:
        return dumps(error), summary
    except Exception:
        return "", summary

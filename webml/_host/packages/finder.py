"""The import hook. It is asked last, so it hears only of modules that the tab does not have.

Libraries probe for dozens of optional packages, so to a library the tab holds only what has been
loaded: `find_spec`, `importlib.metadata` and a guarded import all agree on that. To the user's own
code it holds the whole catalog, and a package is fetched only when it is really imported.
"""

import dis
import functools
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from webml._host.packages import adapters, scan
from webml._host.packages.errors import PackageError

if TYPE_CHECKING:
    from webml._host.packages.catalog import Catalog, Package
    from webml._host.packages.installer import Installer

# These import on their caller's behalf.
_GO_BETWEENS = ("importlib", "_frozen_importlib", "pkgutil", "_pytest.outcomes", __name__)
_LIBRARY_FILES = ("/lib/python3", "<frozen ")
# Why a module could not be loaded ahead of the program that is running.
_failures: dict[str, str] = {}

store: Path | None = None
"""Where a tab that has no lasting storage of its own keeps bytecode."""


@functools.cache
def installer() -> "Installer":
    """Return the tab's installer, whose catalog is fetched on first use."""
    from webml._host.packages.installer import Installer

    return Installer(store)


class Finder:
    """Answers for the packages of the catalog."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None or name in sys.stdlib_module_names or _is_probe():
            return None
        package = _provider(name)
        return package and ModuleSpec(name, _Loader(package))  # type: ignore[arg-type]

    @staticmethod
    def find_distributions(context: Any) -> list[Any]:
        from webml._host.packages.catalog import canonical
        from webml._host.packages.metadata import Distribution

        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        caller = next(frame for frame in frames if not _is_go_between(frame))
        if context.name is None or _is_library(caller):
            return []
        package = (catalog := _listed()) and catalog.packages.get(canonical(context.name))
        return [Distribution(package.name, package.version, package.imports)] if package else []


class _Loader:
    """Installs a package, and then makes way for the loader that Python itself would choose."""

    def __init__(self, package: "Package") -> None:
        self._package = package

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        problem = _failures.get(spec.name) or self._load(spec.name)
        if problem or (real := importlib.util.find_spec(spec.name)) is None:
            raise ModuleNotFoundError(problem or f"No module named {spec.name!r}", name=spec.name)
        vars(spec).update(vars(real))
        return real.loader.create_module(spec) if real.loader else None

    def exec_module(self, module: ModuleType) -> None:
        raise ImportError(f"{module.__name__} can be loaded only by importing it")

    def _load(self, module: str) -> str | None:
        from pyodide.ffi import can_run_sync, run_sync

        if not can_run_sync():
            return (
                f"Python cannot pause here to fetch {self._package.name} (a browser needs JSPI "
                f"for that): put `import {module}` at the top of your code"
            )
        return run_sync(_try_to_load(self._package))  # type: ignore[no-any-return]


async def load_ahead(source: str, folder: Path) -> None:
    """Load what source is sure to import or, where an import cannot wait, all that it may import.

    A library that probes for a package then finds it, though the program imports it later on.
    """
    from pyodide.ffi import can_run_sync

    _failures.clear()
    search_path = [str(folder), *sys.path]
    if not can_run_sync():
        names = scan.possible_imports(source, search_path, _LIBRARY_FILES)
    else:  # A program that changes the path may bring its own copy of a package.
        names = [] if "sys.path" in source else scan.certain_imports(source)
    served = {*adapters.SUBSTITUTES, "torch"}
    for name in names:
        if any(name in each for each in (sys.modules, sys.stdlib_module_names, served)):
            continue
        spec = PathFinder.find_spec(name, search_path)
        # A mere folder of that name, such as one of data, gives way to a package.
        if (spec and spec.origin) or (package := _provider(name)) is None:
            continue
        if problem := await _try_to_load(package):
            _failures[name] = problem


def advice(error: BaseException) -> str:
    """Return a line on how to get the module that an error misses, or nothing."""
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    if str(error) != f"No module named {name!r}":
        return ""
    if name == "torch":
        return "`webml run --torch` and `webml.alias_torch()` make `import torch` give webml.\n"
    if Finder not in sys.meta_path:
        return ""
    if name is None or "." in name or name in sys.stdlib_module_names:
        return ""
    if _listed() is None:
        return "The site gave no answer when it was asked for its list of packages.\n"
    if _provider(name):
        return f"A tab loads it when your own code has `import {name}`.\n"
    return "If it is on PyPI, ask for its package with `%pip install`, a PEP 723 block or --with.\n"


async def _try_to_load(package: "Package") -> str | None:
    try:
        await installer().load(package.name)
    except PackageError as error:
        return str(error)
    return None


def _listed() -> "Catalog | None":
    """Return the catalog. Without the site, the tab has only what it has loaded."""
    try:
        return installer().catalog
    except PackageError:
        return None


def _provider(module: str) -> "Package | None":
    package = (catalog := _listed()) and catalog.provider(module)
    return package if package and package.name not in installer().present() else None


def _is_probe() -> bool:
    """Whether a library is only looking for a module, and will do without it."""
    is_search = False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if _is_go_between(frame):
            is_search |= frame.f_globals["__name__"] == "importlib.util"
        elif not _is_library(frame):
            return False
        elif is_search or _is_guarded(frame):
            return True
    return False


def _is_guarded(frame: FrameType) -> bool:
    """Whether a frame is inside a `try` or a `with`."""
    handlers = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    return any(handler.start <= frame.f_lasti < handler.end for handler in handlers)


def _is_go_between(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_GO_BETWEENS)


def _is_library(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_LIBRARY_FILES)

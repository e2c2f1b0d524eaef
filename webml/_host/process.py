"""Lets one Python stand for a new process in each run, since a real start takes seconds.

Libraries stay imported, so of their settings only those that programs often change are undone.
A program that puts its own code into one is followed by a real start.
"""

import asyncio
import builtins
import functools
import gc
import importlib
import os
import signal
import sys
import traceback
import types
import warnings
from collections.abc import MutableMapping
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from typing import Any

import webml
from webml import _patches
from webml._host.keyboard import Keyboard
from webml._host.script import flush_files

FILES = Path("/home/pyodide/files")
# multiprocessing, which tqdm imports, needs the variables under a name of its own.
_MAIN_NAMES = ("__main__", "__mp_main__")
_HOOKS = ("breakpointhook", "displayhook", "excepthook", "unraisablehook")
_WARNING_HOOKS = ("formatwarning", "showwarning")
_WRAPPERS = {
    **dict.fromkeys((classmethod, staticmethod, types.MethodType), "__func__"),
    functools.partial: "func",
    property: "fget",
}


class Process:
    """Remembers how Python was when this was made."""

    def __init__(self) -> None:
        self._builtins = dict(vars(builtins))
        self._environment = dict(os.environ)
        self._hooks = {name: getattr(sys, name) for name in _HOOKS}
        self._path = list(sys.path)
        # The first variables must not be kept alive.
        self._modules = {
            name: module for name, module in sys.modules.items() if name not in _MAIN_NAMES
        }
        self._recursion_limit = sys.getrecursionlimit()
        self._on_interrupt = signal.getsignal(signal.SIGINT)
        self._filters = list(warnings.filters)
        self._warning_hooks = {name: getattr(warnings, name) for name in _WARNING_HOOKS}
        self._most_digits = sys.get_int_max_str_digits()
        self._exit_functions = _patches.divert_exit_functions(_is_own)

    def end(self) -> None:
        """Do what Python does when a script ends. Its variables stay, for completion."""
        self._cancel_tasks()
        while self._exit_functions:
            try:
                self._exit_functions.pop()()
            except (Exception, SystemExit):
                traceback.print_exc()
        # Some files, such as archives, are whole only once they are closed.
        variables = vars(sys.modules["__main__"])
        for name in [name for name, value in variables.items() if _is_file(value)]:
            del variables[name]
        flush_files()

    def restart(self) -> None:
        """Forget the variables, the user's modules, and what they have changed."""
        self._cancel_tasks()
        self._exit_functions.clear()
        _restore(vars(builtins), self._builtins)
        _restore(os.environ, self._environment)
        vars(sys).update(self._hooks, path=list(self._path))
        sys.setrecursionlimit(self._recursion_limit)
        sys.set_int_max_str_digits(self._most_digits)
        vars(sys).pop("tracebacklimit", None)
        sys.settrace(None)
        sys.setprofile(None)
        signal.signal(signal.SIGINT, self._on_interrupt)
        gc.enable()
        warnings.resetwarnings()
        warnings.filters.extend(self._filters)  # type: ignore[attr-defined]
        FILES.mkdir(parents=True, exist_ok=True)
        os.chdir(FILES)
        _open_streams()
        self._restore_modules()
        sys.modules.update(dict.fromkeys(_MAIN_NAMES, types.ModuleType("__main__")))
        importlib.invalidate_caches()
        _reset_libraries()
        vars(warnings).update(self._warning_hooks)

    def _restore_modules(self) -> None:
        """Keep what was there before the last program, and the libraries that it has imported."""
        self._modules = {
            name: module for name, module in sys.modules.items() if _is_library(name)
        } | self._modules
        _restore(sys.modules, self._modules)

    @staticmethod
    def _cancel_tasks() -> None:
        for task in asyncio.all_tasks():
            code = getattr(task.get_coro(), "cr_code", None)
            if code and _is_own(code.co_filename):
                task.cancel()


@functools.cache
def process() -> Process:
    """Return the tab's one process."""
    return Process()


def has_patches() -> bool:
    """Whether a module or one of its classes holds a program's code. Only a new Python undoes that.

    Ask after `restart`, when the program's own modules are gone.
    """
    for name, module in list(sys.modules.items()):
        values = list(vars(module).values()) if issubclass(type(module), types.ModuleType) else []
        classes = [each for each in values if issubclass(type(each), type)]
        # Each class is looked at once, where it is defined. The alias renames those of webml.
        homes = (name, "torch") if name.startswith("webml") else (name,)
        for each in classes:
            if str(vars(each).get("__module__")).startswith(homes):
                values += vars(each).values()
        if any(map(_is_own_code, values)):
            return True
    return False


def _is_library(name: str) -> bool:
    """Whether an entry of `sys.modules` came from importing a library."""
    if name.startswith(("_cython_", "cython_runtime")):  # Compiled libraries share types there.
        return True
    module = sys.modules.get(name)
    if not issubclass(type(module), types.ModuleType):
        return False
    # Even `vars` would make a lazy module load.
    attributes = object.__getattribute__(module, "__dict__")
    # A folder without `__init__.py` has no file, and would hand out the old modules in it.
    if _is_own(str(attributes.get("__file__"))) or str(FILES) in repr(attributes.get("__path__")):
        return False
    spec = attributes.get("__spec__")
    loader = getattr(spec, "loader", None)
    if getattr(spec, "name", None) == name and loader is not None:
        return True
    # Cython also enters a module by its last name, which is where pickle looks for its classes.
    if isinstance(loader, ExtensionFileLoader) and loader.name.endswith(f".{name}"):
        return True
    # Libraries make some of their parts by hand too, such as `six.moves`. The alias makes none.
    package = name.partition(".")[0]
    return package not in (name, "torch") and _is_library(package)


def _is_own_code(value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType:
        return _is_own(value.__code__.co_filename)
    if kind in _WRAPPERS:
        return _is_own_code(getattr(value, _WRAPPERS[kind]))
    return issubclass(kind, type) and vars(value).get("__module__") == "__main__"


def _is_own(file: str) -> bool:
    return file == "main.py" or file.startswith(("<cell ", str(FILES)))


def _is_file(value: object) -> bool:
    return hasattr(type(value), "write") and hasattr(type(value), "close")


def _restore(mapping: MutableMapping[str, Any], saved: dict[str, Any]) -> None:
    mapping.update(saved)
    for name in mapping.keys() - saved.keys():
        del mapping[name]


def _open_streams() -> None:
    """Make new ones, since a program may have closed or detached the old."""
    options: dict[str, Any] = {"buffering": 1, "encoding": "utf-8", "closefd": False}
    streams = {
        "stdin": Keyboard(),
        "stdout": open(1, "w", **options),  # noqa: SIM115
        "stderr": open(2, "w", errors="backslashreplace", **options),  # noqa: SIM115
    }
    vars(sys).update(streams, **{f"__{name}__": stream for name, stream in streams.items()})


def _reset_libraries() -> None:
    webml.set_default_device(None)
    webml.set_default_dtype(webml.float32)
    webml.set_printoptions(profile="default")
    webml.seed()
    webml.webgpu._switch_autotune(None)  # noqa: SLF001 (no part of the API)
    if anomalies := sys.modules.get("webml.autograd.anomaly_mode"):
        anomalies.set_detect_anomaly(False)
    for name in sys.modules.keys() & {"webml.nn.modules._hook_tables", "webml.optim._hooks"}:
        sys.modules[name].global_tables.clear()
    if distributions := sys.modules.get("webml.distributions.distribution"):
        distributions.Distribution.set_default_validate_args(True)
    _reset_alias()
    for name in sys.modules.keys() & {"random", "numpy.random"}:
        sys.modules[name].seed()
    if logging := sys.modules.get("logging"):
        _reset_logging(logging)
    if pandas := sys.modules.get("pandas"):
        with warnings.catch_warnings(action="ignore"):  # Some of its options are deprecated.
            pandas.reset_option("^display")
    if "matplotlib" in sys.modules:
        importlib.import_module("webml.display._matplotlib").reset()


def _reset_alias() -> None:
    if modules := sys.modules.get("webml._alias.modules"):
        modules.forget_settings()
    if distributed := sys.modules.get("webml._alias.distributed"):
        distributed.GroupMember.WORLD = None
    if hub := sys.modules.get("webml._alias.hub"):
        hub.set_dir("")
    if loading := sys.modules.get("webml._alias.loading"):
        loading.clear_safe_globals()


def _reset_logging(logging: Any) -> None:
    """A library sets its loggers up only once, so those stay."""
    logging.disable(logging.NOTSET)
    logging.captureWarnings(False)
    names = [
        name
        for name in logging.root.manager.loggerDict
        if name == "__main__" or name.partition(".")[0] not in sys.modules
    ]
    for logger in [logging.root, *map(logging.getLogger, names)]:
        vars(logger).update(handlers=[], filters=[], propagate=True, disabled=False)
        logger.setLevel(logging.WARNING if logger is logging.root else logging.NOTSET)

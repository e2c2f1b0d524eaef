"""Follows a call line by line, and notes which variables and attributes it uses."""

from __future__ import annotations

import _thread
import gc
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType, WrapperDescriptorType
from typing import Any

from webml._capture.bytecode import Chain, Scope, chains_by_line
from webml._capture.guards import MISSING
from webml._patches import report_attribute_access
from webml.core.recording import module_of, user_line
from webml.tensor import Tensor

# These read nothing but their arguments, or else say what they read through `core.recording`.
_ENGINE = (
    *(f"webml.{name}." for name in ("core", "backends", "tensor", "ops", "autograd", "_device")),
    *(f"webml.{name}." for name in ("_capture", "_patches", "linalg", "optim", "amp")),
    *(f"webml.nn.{name}." for name in ("functional", "modules._members", "modules._registry")),
    *(f"webml._alias.{name}." for name in ("modules", "catalog", "paths", "identity")),
    "webml.utils.checkpoint.",
    "numpy.",
)
_WITHIN_THE_ENGINE_BUT_TRACED = (
    *(f"webml.optim.{name}." for name in ("lr_scheduler", "swa_utils", "_hooks")),
    "numpy.random.",
    "numpy.lib._npyio",
)

_type_has = hasattr  # The builtin reports to the trace while one runs.

Names = dict[str, str]
"""Names, each with the user's line that led to its use."""


def attributes_of(value: object) -> dict[str, Any]:
    """Return an object's own attributes, without running any of its code."""
    base = _thread._local if issubclass(type(value), _thread._local) else object
    try:
        attributes = base.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if isinstance(attributes, dict) else {}


def behind_proxy(value: Any) -> Any:
    """Return what a weak proxy stands for, and any other value itself."""
    if type(value) not in weakref.ProxyTypes:
        return value
    try:
        return value.__sizeof__.__self__
    except ReferenceError:
        return None


def _is_engine(module: str) -> bool:
    module += "."
    return module.startswith(_ENGINE) and not module.startswith(_WITHIN_THE_ENGINE_BUT_TRACED)


def _plain_attribute(owner: object, name: str) -> object:
    """Return an attribute that no code computes, or else MISSING."""
    kind = type(owner)
    if _type_has(kind, name) or type(kind.__getattribute__) is not WrapperDescriptorType:
        return MISSING
    return attributes_of(owner).get(name, MISSING)


class Trace:
    """What the lines that ran have used. It keeps no temporary object alive."""

    def __init__(self) -> None:
        # By the id of their owner.
        self.attributes: dict[int, Names] = defaultdict(dict)
        # Of an owner that is not known, as in `layers[0].scale`. They are watched on every object.
        self.any_attributes: Names = {}
        self.cells: Names = {}
        self.globals: dict[int, tuple[dict[str, Any], Names]] = {}
        self.imports: Names = {}
        self.was_displaced = False
        self._code: dict[int, tuple[CodeType, dict[int, list[Chain]] | None]] = {}
        self._outer_tracer: Any = None
        self._was_collecting = False
        self._restore_builtins: Callable[[], None] | None = None

    def start(self) -> None:
        """Trace the frames that are entered from now on."""
        # The collector would run finalizers and callbacks that are no part of the call.
        self._was_collecting = gc.isenabled()
        gc.disable()
        self._outer_tracer = sys.gettrace()
        self._restore_builtins = report_attribute_access(self._note_reflection)
        sys.settrace(self._enter)

    def stop(self) -> None:
        """Stop, unless that has been done."""
        if self._restore_builtins is not None:
            is_installed = sys.gettrace() == self._enter
            if is_installed:
                sys.settrace(self._outer_tracer)
            # At a debugger's prompt Python traces nothing, not even the call of this method.
            self.was_displaced = not (is_installed and self._code)
            self._restore_builtins()
            self._restore_builtins = None
            if self._was_collecting:
                gc.enable()

    def has_run(self, code: CodeType) -> bool:
        """Tell whether a function's lines were followed."""
        return self._code.get(id(code), (None, None))[1] is not None

    def _enter(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        known = self._code.get(id(code))
        if known is None:
            lines = None if _is_engine(module_of(frame)) else chains_by_line(code)
            known = self._code[id(code)] = (code, lines)
        return None if known[1] is None else self._step

    def _step(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line" and self._restore_builtins is not None:
            lines = self._code[id(frame.f_code)][1]
            assert lines is not None
            for chain in lines.get(frame.f_lineno, ()):
                self._follow(chain, frame)
        return self._step

    def _follow(self, chain: Chain, frame: FrameType) -> None:
        owner = self._start_of(chain, frame)
        for name in chain.attributes:
            owner = behind_proxy(owner)
            if name == "grad" and issubclass(type(owner), Tensor):
                return  # Or else `p.grad.data` would watch the `data` of every object.
            names = self.any_attributes if owner is MISSING else self.attributes[id(owner)]
            _note(names, name, frame)
            if owner is not MISSING:
                owner = _plain_attribute(owner, name)

    def _start_of(self, chain: Chain, frame: FrameType) -> object:
        """Note the variable of a chain, and return its value."""
        scope, name = chain.scope, chain.variable
        if scope is Scope.UNKNOWN:
            return MISSING
        if scope is Scope.IMPORT:
            # The import may be relative, at any level.
            package = str(frame.f_globals.get("__package__")).split(".")
            for length in range(len(package) + 1):
                _note(self.imports, ".".join(filter(None, [*package[:length], name])), frame)
            _note(self.imports, name.partition(".")[0], frame)
            return MISSING
        if scope is Scope.CELL:
            _note(self.cells, name, frame, chain.is_assigned)
        if scope is Scope.GLOBAL or (scope is Scope.EITHER and _is_global(name, frame)):
            variables = frame.f_globals
            _, names = self.globals.setdefault(id(variables), (variables, {}))
            _note(names, name, frame, chain.is_assigned)
            return variables.get(name, MISSING)
        return frame.f_locals.get(name, MISSING) if chain.attributes else MISSING

    def _note_reflection(self, owner: object, name: str, frame: FrameType) -> None:
        if frame.f_trace is not None:
            _note(self.attributes[id(behind_proxy(owner))], name, frame)

    def imported(self) -> list[tuple[ModuleType, str, str]]:
        """Return each module that the call imported, with its name and the line."""
        found = [(sys.modules.get(name), name, line) for name, line in self.imports.items()]
        return [(module, name, line) for module, name, line in found if module is not None]


def _is_global(name: str, frame: FrameType) -> bool:
    return frame.f_locals is frame.f_globals or name not in frame.f_locals


def _note(names: Names, name: str, frame: FrameType, is_assigned: bool = False) -> None:
    """Keep the first line that uses a name, or better one that assigns it."""
    if is_assigned or name not in names:
        names[name] = user_line(frame)

"""Finds the variables and attributes that each line of a function uses."""

from __future__ import annotations

import dis
import enum
import functools
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple


class Scope(enum.Enum):
    """Where a chain of attributes starts."""

    LOCAL = enum.auto()
    CELL = enum.auto()
    GLOBAL = enum.auto()
    # At the top of a class or of `exec`: local if it is there, and otherwise global.
    EITHER = enum.auto()
    IMPORT = enum.auto()
    # Any other expression, such as the result of a call.
    UNKNOWN = enum.auto()


class Chain(NamedTuple):
    """A use such as `self.config.beta`: a variable, and the attributes that follow it."""

    scope: Scope
    variable: str
    attributes: list[str]
    is_assigned: bool = False


_SCOPES = {
    "FAST": Scope.LOCAL,
    "DEREF": Scope.CELL,
    "CLASSDEREF": Scope.CELL,
    "GLOBAL": Scope.GLOBAL,
    "GLOBALS": Scope.GLOBAL,
    "NAME": Scope.EITHER,
}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
_PADDING = {"EXTENDED_ARG", "NOP"}


def _variables(instruction: dis.Instruction) -> Iterator[Chain]:
    """Yield the variables that an instruction loads or stores. Some instructions do two things."""
    words = instruction.opname.split("_")
    if words[0] not in ("LOAD", "STORE", "DELETE"):
        return
    verbs = [word for word in words if word in ("LOAD", "STORE", "DELETE")]
    scopes = [_SCOPES[word] for word in words if word in _SCOPES]
    names = instruction.argval if len(verbs) > 1 else [instruction.argval]
    for verb, scope, name in zip(verbs, scopes, names, strict=False):
        yield Chain(scope, name, [], is_assigned=verb != "LOAD")


@functools.lru_cache(maxsize=2048)
def chains_by_line(code: CodeType) -> dict[int, list[Chain]]:
    """Return what each line may use. It may use less, if it has a condition within it."""
    lines: dict[int, list[Chain]] = defaultdict(list)
    stored: dict[int, set[str]] = defaultdict(set)
    line = code.co_firstlineno
    growing: Chain | None = None
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or line
        if instruction.is_jump_target:
            growing = None
        if name in _PADDING:
            continue
        if name == "STORE_ATTR":
            stored[line].add(argument)
        if name in _ATTRIBUTES and growing is not None:
            growing.attributes.append(argument)
        elif name in _ATTRIBUTES or name in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            lines[line].append(Chain(Scope.UNKNOWN, "", [argument]))
        elif name == "MATCH_CLASS":  # A pattern may look at any attribute.
            lines[line].append(Chain(Scope.UNKNOWN, "", ["__dict__"]))
        elif name == "IMPORT_NAME":
            lines[line].append(Chain(Scope.IMPORT, argument, []))
        if not (name in _ATTRIBUTES and name.startswith("LOAD")):
            growing = None
        for chain in _variables(instruction):
            lines[line].append(chain)
            growing = None if chain.is_assigned else chain
    return {line: _settled(chains, stored[line]) for line, chains in lines.items()}


def _settled(chains: list[Chain], stored: set[str]) -> list[Chain]:
    """Chains are looked up as a line starts, so whatever it assigns is of unknown value."""
    assigned = {chain.variable for chain in chains if chain.is_assigned}
    settled = []
    for chain in chains:
        is_unknown = chain.variable in assigned or not stored.isdisjoint(chain.attributes[:-1])
        if is_unknown and chain.attributes:
            settled += [chain._replace(attributes=[]), chain._replace(scope=Scope.UNKNOWN)]
        elif chain.attributes or chain.scope is not Scope.LOCAL:
            settled.append(chain)
    return settled

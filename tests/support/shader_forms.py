"""Tells shaders apart by what could be wrong in them.

Thousands of shaders are made from a few hundred pieces. A *form* is one such piece:

- a declaration in shaders/;
- a value of a kernel's constant, such as a tile's size;
- a statement that Python generates, such as one map function or one way to load a half;
- whether a kernel's parameter, such as its number of parts, is 0, 1 or more.

Launches that have every form between them stand for all the rest.
"""

import functools
import re
import struct

from paths import ROOT

from webml.backends.webgpu import linker

_DECLARATION = re.compile(r"^(?:fn|const|alias|struct|var<\w+>) (\w+)", re.M)
_ENTRY = re.compile(r"p\.end_group\) \{ (\w+)\(")
_PARAMETER = re.compile(r"^  (\w+): [uf]32,$", re.M)
# Numbers that the program gave, which no kernel branches on.
_DATA = re.compile(r".*_(offset|stride|size|length)|(number|start|count)\d+|first_group|site")
_CONSTANT = re.compile(r"^const [A-Z_]+ = (?:true|false|\d+u);$", re.M)
_ACCESSOR = re.compile(r"^fn (?:load|store|add|put|halves_of)\w*\(.*\) .*\{ (.*) \}$", re.M)
_MAP = re.compile(r"^  let value\d+ = (.*);$", re.M)
# Operands, and the sums that locate an element, are named and numbered anew in each shader.
_OPERAND = re.compile(r"(?:p\.number|\bvalue|\bin)\d+")
_VIEW = re.compile(r"\b(?:i\d\b|p\.\w+|\w+_data_)|(?<=load|tore)4?_\w+\([^()]*")


@functools.cache
def declared():
    """Return the names of all that shaders/ declares."""
    files = sorted((ROOT / "shaders").glob("*.wgsl"))
    return {name for file in files for name in linker.declarations(file.stem)}


def entry_of(source):
    return _ENTRY.search(source)[1]


def names_in(source):
    return set(_DECLARATION.findall(source)) & declared()


@functools.cache
def _forms_in_source(source):
    forms = names_in(source)
    forms |= {f"{entry_of(source)}: {line}" for line in _CONSTANT.findall(source)}
    forms |= {_OPERAND.sub("x", line) for line in _MAP.findall(source)}
    for body in _ACCESSOR.findall(source):
        forms |= set(re.split(r"; | \+ ", _VIEW.sub("x", body)))
    return forms


@functools.cache
def _forms_in_parameters(source, parameters):
    names = _PARAMETER.findall(source.partition("@group")[0])
    values = struct.unpack(f"<{len(names)}I", parameters)
    return {
        f"{entry_of(source)}: p.{name} is {('0', '1', 'more')[min(value, 2)]}"
        for name, value in zip(names, values, strict=True)
        if not _DATA.fullmatch(name)
    }


def forms_of(launches):
    forms = set()
    for launch in launches:
        forms |= _forms_in_source(launch.shader.source)
        forms |= _forms_in_parameters(launch.shader.source, launch.parameters)
    return forms


def sources_of(launches):
    return {launch.shader.source for launch in launches}


def is_a_map(source):
    return entry_of(source) in ("map", "map4")


def is_slow_to_compile(source):
    """A barrier makes SwiftShader turn a kernel into a coroutine."""
    return "workgroupBarrier" in source


@functools.cache
def _compile_seconds(source):
    return len(source) / (17_000 if is_slow_to_compile(source) else 45_000)


def cover(candidates, required=()):
    """Return the keys of candidates that have every form between them, and compile quickly.

    `candidates` maps keys to lists of launches. After the required ones, the one that brings the
    most new forms for its compile time is taken, again and again. Last come all that then compile
    nothing.
    """
    sources = {key: sources_of(launches) for key, launches in candidates.items()}
    missing = {key: forms_of(launches) for key, launches in candidates.items()}
    compiled = set().union(*(sources[key] for key in required))
    known = set().union(*(missing[key] for key in required))

    def worth(key):
        return len(missing[key]) / (0.01 + sum(map(_compile_seconds, sources[key] - compiled)))

    while missing := {key: new for key, forms in missing.items() if (new := forms - known)}:
        best = max(missing, key=worth)
        compiled |= sources[best]
        known |= missing[best]
    return {key for key in candidates if sources[key] <= compiled}

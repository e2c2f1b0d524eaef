"""Generates the source of a kernel from its outline, which holds no size.

So a new shape finds its sources in the cache, and only has its parameters worked out.
"""

from __future__ import annotations

import struct
from collections import ChainMap
from functools import lru_cache
from typing import NamedTuple

from webml.backends.webgpu import linker
from webml.backends.webgpu.accessors import Buffer, Form, accessors, parameter_names
from webml.backends.webgpu.protocol import Binding

GRID_WIDTH = 32768
_BUILTINS = "@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32"
_SUBGROUP_BUILTINS = (
    ", @builtin(subgroup_size) width: u32, @builtin(subgroup_invocation_id) lane: u32"
)
_NOTE_SUBGROUP = "  subgroup_width = width;\n  subgroup_lane = lane;\n"
# The width is the same for all threads, but the compiler cannot tell that of a variable.
_SUBGROUP_DIRECTIVES = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n"
_FLAGGING_HEADER = """var<storage, read_write> faults: array<atomic<u32>, 4>;
fn is_flagged() -> bool { return atomicLoad(&faults[0]) != 0; }
"""
# A uniform takes none of the few storage bindings, and threads do not queue for it.
_GUARDED_HEADER = """var<uniform> faults: vec4u;
fn is_flagged() -> bool { return faults[0] != 0; }
"""


class Shader(NamedTuple):
    """All that a pipeline is compiled from."""

    source: str
    bindings: tuple[Binding, ...]


class Outline(NamedTuple):
    """All that decides a kernel's source. The pairs are the items of a `Kernel`'s dicts."""

    entry: str
    files: tuple[str, ...]
    preamble: str
    unrolls: bool
    hooks: tuple[tuple[str, str], ...]
    constants: tuple[tuple[str, int], ...]
    generated: tuple[tuple[str, str], ...]
    parameter_names: tuple[str, ...]
    parameter_types: tuple[type, ...]
    views: tuple[tuple[str, Form], ...]
    buffers: tuple[Buffer, ...]


class Source(NamedTuple):
    """A shader, and how to launch it.

    Its uniform has the first and the end group, the parameters, those of the views and, if it can
    flag, its site.
    """

    shader: Shader
    uniform: struct.Struct
    can_flag: bool
    binds_faults: bool


def _main(builtins: str, statements: str) -> str:
    return (
        f"@compute @workgroup_size(THREADS)\nfn main({builtins}) {{\n"
        f"  let group = p.first_group + id.y * {GRID_WIDTH}u + id.x;\n{statements}}}\n"
    )


def _link(outline: Outline) -> str:
    generated = dict(outline.generated)
    for name, value in outline.constants:
        literal = str(value).lower() if isinstance(value, bool) else f"{value}u"
        generated[name] = f"const {name} = {literal};"
    for name, form in outline.views:
        generated |= accessors(name, form, outline.buffers[form.buffer])
    files = [linker.declarations(file) for file in reversed(outline.files)]
    available, hooks = dict(ChainMap(*files, generated)), dict(outline.hooks)
    call = f"  if (group < p.end_group) {{ {outline.entry}(group, thread); }}\n"
    builtins = _BUILTINS
    body = linker.link(_main(builtins, call), available, hooks)
    if "var<private> subgroup_width" in body:
        builtins, call = builtins + _SUBGROUP_BUILTINS, _NOTE_SUBGROUP + call
    if "fn raise_if(" in body:
        call += "  report_flags();\n"
    if not body.endswith(main := _main(builtins, call)):
        body = linker.link(main, available, hooks)
    return linker.unroll(body, dict(outline.constants)) if outline.unrolls else body


@lru_cache(maxsize=2048)
def generate(outline: Outline) -> Source:
    """Link a kernel with its accessors, and put its bindings before it."""
    body = _link(outline)
    can_flag = "fn raise_if(" in body
    members: dict[str, type] = {"first_group": int, "end_group": int}
    members |= zip(outline.parameter_names, outline.parameter_types, strict=True)
    for name, form in outline.views:
        members |= dict.fromkeys(parameter_names(name, form), int)
    if can_flag:
        members["site"] = int
    are_integers = {name: issubclass(kind, int) for name, kind in members.items()}
    fields = "".join(f"  {n}: {'u32' if whole else 'f32'},\n" for n, whole in are_integers.items())
    uniform = struct.Struct("<" + "".join("I" if whole else "f" for whole in are_integers.values()))

    directives = _SUBGROUP_DIRECTIVES if _NOTE_SUBGROUP in body else ""
    header = f"{directives}{outline.preamble}struct Parameters {{\n{fields}}}\n"
    header += "@group(0) @binding(0) var<uniform> p: Parameters;\n"
    kinds: list[Binding] = []
    for buffer in outline.buffers:
        header += buffer.declare(len(kinds) + 1)
        kinds += [buffer.binding] * buffer.windows
    binds_faults = can_flag or "is_flagged()" in body
    if binds_faults:
        kinds.append(Binding.WRITE if can_flag else Binding.UNIFORM)
        header += f"@group(0) @binding({len(kinds)}) "
        header += _FLAGGING_HEADER if can_flag else _GUARDED_HEADER
    return Source(Shader(header + body, tuple(kinds)), uniform, can_flag, binds_faults)

"""Turns the declarations in shaders/ into the source of one kernel.

A file holds a family of kernels, and a kernel's source is only what its entry point reaches.
A counted loop that ends in `// unroll` is written out, so that arrays it indexes stay in registers.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, lru_cache

from webml._resources import read_text

_DECLARATION = re.compile(
    r"(?:^//.*\n)*^(?:fn|const|alias|struct|var<\w+>) (\w+)(?:.*[;}]$|(?s:.*?)^(?:}|\);)$)", re.M
)
_COMMENT = re.compile(r"//.*")
_NAME = re.compile(r"(?<![\w.])[A-Za-z]\w*")
_UNROLLED_LOOP = re.compile(
    r"^( +)for \(var (\w+) = 0u; \2 < (\w+); \2\+\+\) \{ // unroll\n((?s:.*?))^\1}\n", re.M
)


@cache
def declarations(file: str) -> dict[str, str]:
    """Return the top-level declarations of a shader file, by name."""
    text = read_text("shaders", f"{file}.wgsl")
    return {match[1]: match[0] for match in _DECLARATION.finditer(text)}


@lru_cache(maxsize=4096)
def _names_in(declaration: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_NAME.findall(_COMMENT.sub("", declaration))))


def link(entry: str, available: Mapping[str, str], hooks: Mapping[str, str]) -> str:
    """Return `entry` after all that it needs. `hooks` maps a name in use to the one to call."""
    needed: dict[str, str] = {}
    pending = [entry]
    while pending:
        for used in _names_in(pending.pop()):
            name = hooks.get(used, used)
            if name in available and name not in needed:
                needed[name] = available[name]
                pending.append(available[name])
    ordered = [text for name, text in available.items() if name in needed]
    source = "\n".join([*ordered, entry])
    if hooks:
        source = re.sub(rf"\b({'|'.join(hooks)})(?=\()", lambda match: hooks[match[1]], source)
    return source


def unroll(source: str, constants: Mapping[str, object]) -> str:
    """Write out the marked loops, whose bounds are literals or among `constants`."""

    def repeat(loop: re.Match[str]) -> str:
        indent, variable, bound, body = loop.groups()
        count = int(str(constants.get(bound, bound)).removesuffix("u"))
        body = unroll(body, constants)
        return "".join(
            f"{indent}{{ const {variable} = {index}u;\n{body}{indent}}}\n" for index in range(count)
        )

    return _UNROLLED_LOOP.sub(repeat, source)

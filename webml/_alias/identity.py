"""How webml introduces itself under the alias: its version, and the names of its classes."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import webml
from webml._alias.disguises import disguise


def _order(version: object) -> tuple[tuple[int, ...], int] | None:
    """Return a key that sorts versions, or None for what is no version."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    match = re.fullmatch(r"v?(\d+(?:\.\d+)*)([-_.]?(?:a|b|rc|dev)|[-_.]?post|\+|$).*", text)
    if match is None:
        return None
    release = re.sub(r"(\.0+)+$", "", match[1])
    stage = 0 if not match[2] else 1 if match[2].endswith(("post", "+")) else -1
    return tuple(map(int, release.split("."))), stage


def _comparison(holds: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def compare(self: str, other: object) -> bool:
        theirs = _order(other)
        return holds(str(self), other) if theirs is None else holds(_order(self), theirs)

    return compare


class TorchVersion(str):
    """A string that compares as a version, with strings, tuples and `packaging`'s versions."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


VERSION = TorchVersion("2.13.0")

# What programs ask of a tensor, whose answer is the same for all of webml's.
TENSOR_MEMBERS: dict[str, Any] = {
    **dict.fromkeys(("is_xpu", "is_mps", "is_xla", "is_mkldnn"), False),
    **dict.fromkeys(("is_nested", "is_quantized"), False),
    "is_pinned": lambda self: False,
    "is_shared": lambda self: False,
    "get_device": lambda self: 0 if self.is_cuda else -1,
    "record_stream": lambda self, stream: None,
}


def disguise_core() -> None:
    """Rename the classes that a program meets without naming them, and complete the tensor."""
    for name, value in vars(webml).items():
        if name.endswith("Tensor") or name in ("Size", "device", "dtype"):
            disguise(value, "torch", name)
    disguise(webml.Generator, "torch._C", "Generator")
    for name, member in TENSOR_MEMBERS.items():
        setattr(webml.Tensor, name, member)

"""How tensors print, which is as in PyTorch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from webml._device import defaults
from webml.core.backend import Array
from webml.ops.joining import cat
from webml.tensor import Tensor, wrap


@dataclasses.dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. A `profile` is "default", "short" or "full"."""
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: the profile is one of {', '.join(_PROFILES)}")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    start = _options if profile is None else _PROFILES[profile]
    _options = dataclasses.replace(start, **changes, sci_mode=sci_mode)


def _formatter(values: Array) -> tuple[Callable[[Any], str], int]:
    """Return one notation for all of `values`, and the width to which it pads them."""
    if values.dtype.kind == "c":
        real, real_width = _formatter(values.real)
        imaginary, imaginary_width = _formatter(values.imag)

        def both(value: complex) -> str:
            part = imaginary(value.imag).lstrip()
            return f"{real(value.real)}{'' if part[0] == '-' else '+'}{part}j"

        return both, real_width + imaginary_width + 1
    if values.dtype.kind != "f":
        width = max(len(str(value)) for value in values.ravel().tolist())
        return lambda value: str(value).rjust(width), width
    telling = values[np.isfinite(values) & (values != 0)].astype(np.float64)
    whole = bool((telling == np.ceil(telling)).all())
    scientific = _options.sci_mode
    if scientific is None and telling.size:
        smallest, largest = np.abs(telling).min(), np.abs(telling).max()
        scientific = largest / smallest > 1000 or largest > 1e8 or smallest < 1e-4

    def text(value: float) -> str:
        if scientific:
            return f"{value:.{_options.precision}e}"
        return f"{value:#.0f}" if whole else f"{value:.{_options.precision}f}"

    width = max((len(text(value)) for value in telling.tolist()), default=1)
    return lambda value: text(value).rjust(width), width


def _nested(
    values: Any, cut: list[bool], indent: int, text: Callable[[Any], str], width: int
) -> str:
    if not cut:
        return text(values)
    parts = [_nested(each, cut[1:], indent + 1, text, width) for each in values]
    if cut[0]:
        parts.insert(_options.edgeitems, "..." if len(cut) > 1 else " ...")
    if len(cut) == 1:
        count = max(1, (_options.linewidth - indent) // (width + 2))
        parts = [", ".join(parts[start : start + count]) for start in range(0, len(parts), count)]
    return "[" + ("," + "\n" * max(len(cut) - 1, 1) + " " * (indent + 1)).join(parts) + "]"


def body(tensor: Tensor, indent: int) -> str:
    """Return the values as nested lists, for a text in which they start at column `indent`."""
    if tensor.is_meta:
        return "..."
    if not tensor.numel():
        return "[]"
    edge = _options.edgeitems
    cut = [tensor.numel() > _options.threshold and size > 2 * edge for size in tensor.shape]
    shown = wrap(tensor._storage, tensor._layout)
    # Only what is shown is read back.
    for dim, size in enumerate(tensor.shape):
        if cut[dim]:
            shown = cat([shown.narrow(dim, 0, edge), shown.narrow(dim, size - edge, edge)], dim)
    values = shown.numpy()
    return _nested(values.tolist(), cut, indent, *_formatter(values))


def _notes(tensor: Tensor) -> list[str]:
    """Return what follows the values."""
    notes = [] if tensor.is_cpu else [f"device='{tensor.device}'"]
    is_meta, is_empty = tensor.is_meta, not tensor.numel()
    if is_meta or (is_empty and tensor.ndim != 1):
        notes.append(f"size={tensor._layout.shape}")
    # These are the dtypes that Python's numbers become, so the values tell them.
    implied = [defaults.dtype.name]
    if not (is_meta or is_empty):
        implied += ["bool", "int64", "complex128" if defaults.dtype.bits == 64 else "complex64"]
    if tensor.dtype.name not in implied:
        notes.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        notes.append(f"grad_fn=<{type(tensor.grad_fn).__name__}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")
    return notes


def describe(tensor: Tensor) -> str:
    """Return the text that `print` shows. On the GPU this waits for the values."""
    kind = type(tensor).__name__
    prefix = "tensor(" if kind in ("Tensor", "Parameter", "Buffer") else f"{kind}("
    return with_notes(prefix + body(tensor, len(prefix)), _notes(tensor), len(prefix))


def with_notes(result: str, notes: list[str], indent: int, breaks: bool = False) -> str:
    """Add notes to a tensor's text, on new lines where they do not fit, and close its bracket.

    With `breaks`, the first note starts a line.
    """
    used = math.inf if breaks else len(result) - result.rfind("\n") + 1
    for note in notes:
        if used + len(note) + 2 > _options.linewidth:
            result += ",\n" + " " * indent + note
            used = indent + len(note)
        else:
            result += ", " + note
            used += len(note) + 2
    return result + ")"

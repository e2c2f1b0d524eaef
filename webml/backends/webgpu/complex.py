"""Turns an instruction on complex64 into instructions on its real and imaginary parts.

No kernel knows complex numbers. The parts are strided float32 views, and their maps are fused.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from numpy.exceptions import ComplexWarning

from webml.core import views
from webml.core.backend import Backend
from webml.core.dtype import bool_, float32
from webml.core.instructions import (
    GATHER,
    MAP,
    MATMUL,
    REDUCE,
    SCAN,
    SCATTER,
    Input,
    Instruction,
    Operand,
)
from webml.core.layout import Shape, contiguous
from webml.core.storage import Storage


@dataclass(slots=True)
class _Part:
    """Real numbers, which broadcast to `shape`. Arithmetic on them submits instructions."""

    backend: Backend
    shape: Shape
    value: Input
    # Keeps an intermediate result alive.
    storage: Storage | None = None

    def submit(
        self, kind: str, options: tuple[object, ...], *others: _Part | float | None
    ) -> _Part:
        layout = contiguous(float32, self.shape)
        storage = Storage(self.backend, float32, layout.size)
        inputs = tuple(each.value if isinstance(each, _Part) else each for each in (self, *others))
        self.backend.submit(Instruction(kind, options, inputs, ((storage.id, layout),)))
        return _Part(self.backend, self.shape, (storage.id, layout), storage)

    def map(self, function: str, *others: _Part | float) -> _Part:
        return self.submit(MAP, (function, float32), *others)

    def store(self, output: Operand) -> None:
        self.backend.submit(Instruction(MAP, ("copy", float32), (self.value,), (output,)))

    def __add__(self, other: _Part | float) -> _Part:
        return self.map("add", other)

    def __sub__(self, other: _Part | float) -> _Part:
        return self.map("sub", other)

    def __mul__(self, other: _Part | float) -> _Part:
        return self.map("mul", other)

    def __truediv__(self, other: _Part | float) -> _Part:
        return self.map("div", other)


class _Number(NamedTuple):
    real: _Part
    imag: _Part

    @property
    def is_real(self) -> bool:
        return self.imag.value == 0


def _multiply(z: _Number, w: _Number) -> _Number:
    if z.is_real:
        z, w = w, z
    if w.is_real:
        return _Number(z.real * w.real, z.imag * w.real)
    return _Number(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _scaled(z: _Number) -> tuple[_Part, _Part, _Part]:
    """Return a scale, and the parts divided by it, whose squares cannot overflow."""
    scale = z.real.map("abs").map("maximum", z.imag.map("abs"))
    scale = scale.map("where", scale, 1.0)
    return scale, z.real / scale, z.imag / scale


def _size(z: _Number) -> _Part:
    scale, x, y = _scaled(z)
    return (x * x + y * y).map("sqrt") * scale


def _divide(z: _Number, w: _Number) -> _Number:
    if w.is_real:
        return _Number(z.real / w.real, z.imag / w.real)
    scale, x, y = _scaled(w)
    divisor = (x * x + y * y) * scale
    return _Number((z.real * x + z.imag * y) / divisor, (z.imag * x - z.real * y) / divisor)


def _exp(z: _Number) -> _Number:
    size = z.real.map("exp")
    return _Number(size * z.imag.map("cos"), size * z.imag.map("sin"))


def _log(z: _Number) -> _Number:
    return _Number(_size(z).map("log"), z.imag.map("atan2", z.real))


def _sqrt(z: _Number) -> _Number:
    size, angle = _size(z).map("sqrt"), z.imag.map("atan2", z.real) * 0.5
    return _Number(size * angle.map("cos"), size * angle.map("sin"))


def _is_nonzero(z: _Number) -> _Part:
    return z.real.map("ne", 0.0).map("maximum", z.imag.map("ne", 0.0))


def _power(z: _Number, w: _Number) -> _Number:
    x, y = _exp(_multiply(_log(z), w))
    # Zero has no logarithm, yet its power is 1 at an exponent of zero, and 0 at a positive one.
    is_general = _is_nonzero(z).map("maximum", w.real.map("lt", 0.0))
    at_zero = _is_nonzero(w).map("logical_not")
    return _Number(is_general.map("where", x, at_zero), is_general.map("where", y, 0.0))


def _differ(z: _Number, w: _Number) -> _Part:
    return z.real.map("ne", w.real).map("maximum", z.imag.map("ne", w.imag))


_MAPS: dict[str, Callable[..., _Number | _Part]] = {
    "copy": lambda z: z,
    "neg": lambda z: _Number(z.real.map("neg"), z.imag.map("neg")),
    "add": lambda z, w: _Number(z.real + w.real, z.imag + w.imag),
    "sub": lambda z, w: _Number(z.real - w.real, z.imag - w.imag),
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "where": lambda mask, z, w: _Number(
        mask.real.map("where", z.real, w.real), mask.real.map("where", z.imag, w.imag)
    ),
    "ne": _differ,
    "eq": lambda z, w: _differ(z, w).map("logical_not"),
    "logical_not": lambda z: _is_nonzero(z).map("logical_not"),
    "isnan": lambda z: z.real.map("isnan").map("maximum", z.imag.map("isnan")),
    "isinf": lambda z: z.real.map("isinf").map("maximum", z.imag.map("isinf")),
}


def _is_complex(value: object) -> bool:
    return value[1].dtype.is_complex if isinstance(value, tuple) else isinstance(value, complex)


def _part_of(operand: Operand, part: int) -> Operand:
    storage, layout = operand
    if not layout.dtype.is_complex:
        return operand
    return storage, views.selected(views.as_real(layout), len(layout.shape), part)


def _number(backend: Backend, shape: Shape, value: Input | complex) -> _Number:
    parts: tuple[Input, Input]
    if isinstance(value, tuple):
        parts = _part_of(value, 0), _part_of(value, 1) if _is_complex(value) else 0.0
    else:
        parts = (0.0, 0.0) if value is None else (float(value.real), float(value.imag))
    return _Number(*(_Part(backend, shape, part) for part in parts))


def _product(a: _Number, b: _Number, addend: _Number) -> _Number:
    def times(left: _Part, right: _Part) -> _Part:
        return left.submit(MATMUL, (), right, None)

    real = times(a.real, b.real) + addend.real - times(a.imag, b.imag)
    return _Number(real, times(a.real, b.imag) + addend.imag + times(a.imag, b.real))


def _store(result: _Number | _Part, output: Operand) -> None:
    dtype = output[1].dtype
    if isinstance(result, _Part):
        result.store(output)
    elif dtype.is_complex:
        result.real.store(_part_of(output, 0))
        result.imag.store(_part_of(output, 1))
    elif dtype is bool_:
        _is_nonzero(result).store(output)
    else:
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, ComplexWarning, stacklevel=2)
        result.real.store(output)


def submit_in_parts(backend: Backend, instruction: Instruction) -> bool:
    """Submit the equivalent of an instruction and return True, unless all in it is real."""
    kind, options, inputs, outputs = instruction
    output = outputs[0]
    if not (output[1].dtype.is_complex or any(map(_is_complex, inputs))):
        return False
    name = options[0] if kind in (MAP, REDUCE, SCAN) else kind
    if kind == MATMUL or (kind == MAP and name in _MAPS):
        numbers = [_number(backend, output[1].shape, each) for each in inputs]
        # Both parts are computed before either is stored, since the output may be an input.
        _store((_product if kind == MATMUL else _MAPS[name])(*numbers), output)
    elif name in ("sum", "mean", GATHER, SCATTER):
        for part in (0, 1):
            sources = tuple(_part_of(each, part) for each in inputs if isinstance(each, tuple))
            backend.submit(Instruction(kind, options, sources, (_part_of(output, part),)))
    else:
        name = getattr(name, "name", name)
        raise NotImplementedError(f"{name}: not supported for complex numbers on the GPU")
    return True

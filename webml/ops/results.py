"""The named tuples that ops return, which print under the op's name as PyTorch's do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from webml.core import flavor

Op = TypeVar("Op", bound=Callable[..., Any])


def _describe(result: Any) -> str:
    fields = ",\n".join(f"{name}={value!r}" for name, value in result._asdict().items())
    return f"{type(result).__module__}.{type(result).__name__}(\n{fields})"


@functools.cache
def result_type(package: str, op: str, fields: type) -> Any:
    """Return the subclass of the named tuple `fields` that `op` returns."""
    members = {
        "__slots__": (),
        "__module__": f"{package}.return_types",
        "__repr__": _describe,
        "__reduce__": lambda self: (fields, tuple(self)),
    }
    return type(op, (fields,), members)


def names_its_result(op: Op, prefix: str = "") -> Op:
    """Decorate an op that may return a named tuple."""
    name = prefix + op.__name__

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if not hasattr(result, "_fields"):
            return result
        fields = type(result).__mro__[-3]  # It may come from another op.
        return result_type(flavor.package(), name, fields)(*result)

    return cast("Op", call)

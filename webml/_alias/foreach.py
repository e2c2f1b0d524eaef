"""`torch._foreach_add_` and its kin, with which libraries write optimizers: a method for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from webml import Tensor


def _call(tensor: Tensor, method: str, operands: list[Any], options: dict[str, Any]) -> Any:
    name = method.rstrip("_")
    if name in ("addcmul", "addcdiv") and len(operands) == 3:
        *operands, options["value"] = operands
    # These take numbers here, and have no methods that work in place.
    method = method.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    if name == "norm" and "ord" in options:
        options["p"] = options.pop("ord")
    return getattr(tensor, method)(*operands, **options)


def __getattr__(name: str) -> Callable[..., Any]:
    """Return the function for a name of the table."""
    if not name.startswith("_foreach_"):
        raise AttributeError(name)
    method = name.removeprefix("_foreach_")

    def apply(tensors: Any, *others: Any, **options: Any) -> Any:
        if method == "pow" and not isinstance(tensors, Sequence):
            return tuple(tensors**exponent for exponent in others[0])
        columns = [each if isinstance(each, Sequence) else [each] * len(tensors) for each in others]
        rows = zip(tensors, *columns, strict=True)
        results = tuple(_call(first, method, rest, dict(options)) for first, *rest in rows)
        return tensors if method.endswith("_") else results

    return apply

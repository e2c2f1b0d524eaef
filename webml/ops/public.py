"""What a public function has beyond its op: `out=`, and `__torch_function__` of other types.

Methods, operators and layers call the ops themselves, and so pay nothing for either.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

functions: list[FunctionType] = []
"""All that `__torch_function__` may override, apart from the methods that `Tensor` starts with."""

listeners: list[Callable[[FunctionType], None]] = []
"""They hear of each function that joins `functions` from now on."""

# These hold settings and questions, and no op.
_NO_OPS = {f"webml.ops.{name}" for name in ("autocast", "custom", "generator", "printing")} | {
    f"webml.ops.{name}" for name in ("limits", "promotion", "protocols")
}


def overridable(function: Any) -> Any:
    """Let `__torch_function__` override a function, and return it."""
    functions.append(function)
    for listener in listeners:
        listener(function)
    return function


def _with_out(op: FunctionType, module: str, name: str) -> Any:
    def public(*args: Any, **kwargs: Any) -> Any:
        try:
            if not kwargs:
                return op(*args)
            if "out" not in kwargs:
                return op(*args, **kwargs)
            from webml.ops.out import call_into

            return call_into(f"{module}.{name}".removeprefix("webml."), op, args, dict(kwargs))
        except (TypeError, AttributeError, RuntimeError):
            # Nothing announces a type that only looks like a tensor, and looking for one in every
            # call would cost time. An op cannot use it, so it is looked for once the op has failed.
            from webml.autograd import dispatch

            if not dispatch.overriders((*args, *kwargs.values())):
                raise
        return dispatch.override(public, (*args, *kwargs.values()), args, kwargs)

    # `functools.wraps` would take three times as long, for each of some hundred functions.
    public.__name__ = public.__qualname__ = name
    public.__module__, public.__doc__ = module, op.__doc__
    vars(public).update(__wrapped__=op, op=op)
    return public


def publish(namespace: dict[str, Any], *, takes_out: bool | str = True) -> None:
    """Make the ops that a module exports public, also those that it loads later.

    Call it last in the module, as `publish(globals())`. `takes_out` may list some of the names.
    """
    module = namespace["__name__"]
    homes = "webml.ops." if module == "webml" else "webml."

    def prepared(name: str, value: Any) -> Any:
        is_op = type(value) is FunctionType and value.__module__.startswith(homes)
        if is_op and value.__module__ not in _NO_OPS:
            wraps = name in takes_out.split() if isinstance(takes_out, str) else takes_out
            value = namespace[name] = overridable(
                _with_out(value, module, name) if wraps else value
            )
        return value

    for name in namespace["__all__"]:
        prepared(name, namespace.get(name))
    if load := namespace.get("__getattr__"):
        namespace["__getattr__"] = lambda name: prepared(name, load(name))

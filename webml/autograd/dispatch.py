"""Hands calls to `__torch_function__`: of subclasses, of other types, and of modes.

Ops never look for these. While a subclass or a mode exists, each public function's code is
exchanged for a relay that does, and afterwards it is put back. The function stays the same object,
so it makes no difference when a program imported it or put it in a table.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar, Token
from types import CodeType, FunctionType
from typing import Any

from webml.autograd import engine
from webml.ops import public
from webml.tensor import Tensor, disabled_torch_function

subclasses_enabled: ContextVar[bool] = ContextVar("torch_function_subclasses", default=True)
modes: ContextVar[tuple[Any, ...]] = ContextVar("torch_function_modes", default=())

_PLAIN = frozenset({Tensor, int, float, bool, str, slice, type(None)})
# The elements that `__iter__` yields later are overridden one by one.
_NOT_OVERRIDDEN = {"__init__", "__hash__", "__iter__", "as_subclass"}
_TENSOR_PROPERTIES = ("T", "mT", "H", "mH", "data", "real", "imag")


def _candidates(values: Iterable[Any], looks_inside: bool = True) -> Iterator[Any]:
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, (list, tuple)):
            if looks_inside:
                yield from _candidates(value, False)
        elif overrides(type(value)):
            yield value


def overrides(kind: type) -> bool:
    """Tell whether a type has a `__torch_function__` that is to be called."""
    handler = getattr(kind, "__torch_function__", disabled_torch_function)
    return kind is not Tensor and handler is not disabled_torch_function


def overriders(values: Iterable[Any]) -> list[Any]:
    """Return a value of each overriding type, from left to right, but subclasses first."""
    found: list[Any] = []
    for value in _candidates(values) if subclasses_enabled.get() else ():
        if not any(type(each) is type(value) for each in found):
            bases = (place for place, each in enumerate(found) if isinstance(value, type(each)))
            found.insert(next(bases, len(found)), value)
    return found


def override(
    function: Any, relevant: Iterable[Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Return what the innermost mode, or else the first overrider that takes the call, returns."""
    found = overriders(relevant)
    types = tuple(map(type, found))
    if stack := modes.get():
        token = modes.set(stack[:-1])
        try:
            result = stack[-1].__torch_function__(function, types, args, kwargs)
        finally:
            modes.reset(token)
        if result is not NotImplemented:
            return result
    for each in found:
        result = each.__torch_function__(function, types, args, kwargs)
        if result is not NotImplemented:
            return result
    names = ", ".join(kind.__name__ for kind in (*map(type, stack[-1:]), *types))
    raise TypeError(
        f"no implementation found for '{function.__name__}' on types that implement "
        f"__torch_function__: [{names}]"
    )


def _converted(result: Any, kind: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, kind) or result.is_sparse else result.as_subclass(kind)
    if isinstance(result, (tuple, list)) and any(isinstance(each, Tensor) for each in result):
        parts = [_converted(each, kind) for each in result]
        return getattr(result, "_make", type(result))(parts)
    return result


def propagate(
    kind: type[Tensor], function: Any, types: Iterable[type], args: Any, kwargs: Any
) -> Any:
    """Do what `Tensor.__torch_function__` does: call the function, and keep the subclass."""
    if not all(issubclass(kind, each) for each in types):
        return NotImplemented
    with DisableTorchFunctionSubclass():
        return _converted(function(*args, **(kwargs or {})), kind)


class DisableTorchFunctionSubclass:
    """A context in which the `__torch_function__` of arguments is not called. Modes still are."""

    def __enter__(self) -> None:
        self._subclasses = subclasses_enabled.set(False)

    def __exit__(self, *exception: object) -> None:
        subclasses_enabled.reset(self._subclasses)


class DisableTorchFunction(DisableTorchFunctionSubclass):
    """A context in which no `__torch_function__` is called."""

    def __enter__(self) -> None:
        super().__enter__()
        self._modes: Token[tuple[Any, ...]] = modes.set(())

    def __exit__(self, *exception: object) -> None:
        modes.reset(self._modes)
        super().__exit__()


@functools.cache
def _relay(cells: int) -> CodeType:
    """Return code for a function with so many closure cells. It uses none of its globals."""
    names = "".join(f"cell{number}, " for number in range(cells))
    scope: dict[str, Any] = {}
    exec(
        f"def outer({names}):\n"
        "    def relay(*args, _route, **kwargs):\n"
        "        return _route(args, kwargs)\n"
        f"        ({names})\n"
        "    return relay",
        scope,
    )
    code: CodeType = scope["outer"](*range(cells)).__code__
    return code.replace(co_filename=__file__)


class _Interception:
    """Keeps the relays in place for as long as anything holds it."""

    def __init__(self) -> None:
        self._holders = 0
        self._originals: dict[FunctionType, FunctionType] = {}

    def _intercept(self, function: FunctionType, shown: Any = None) -> None:
        if function in self._originals or function.__code__.co_flags & inspect.CO_GENERATOR:
            return
        code = function.__code__
        original = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        original.__kwdefaults__ = function.__kwdefaults__
        original.__annotations__ = function.__annotations__
        vars(original).update(vars(function))

        def route(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            values = (*args, *kwargs.values()) if kwargs else args
            if modes.get() or (not _PLAIN.issuperset(map(type, values)) and overriders(values)):
                return override(shown or function, values, args, kwargs)
            return original(*args, **kwargs)

        self._originals[function] = original
        function.__code__ = _relay(len(code.co_freevars)).replace(co_name=code.co_name)
        function.__kwdefaults__ = {"_route": route}
        vars(function)["__wrapped__"] = original  # For `inspect.signature`.

    def hold(self) -> None:
        """Put the relays in place, unless they are."""
        self._holders += 1
        if self._holders > 1:
            return
        for name, member in vars(Tensor).items():
            is_private = name.startswith("_") and not name.endswith("__")
            if type(member) is FunctionType and not is_private and name not in _NOT_OVERRIDDEN:
                if vars(Tensor).get(member.__name__) is not member:
                    member.__name__ = name  # Handlers go by it, and know no name such as "convert".
                self._intercept(member)
            elif name in _TENSOR_PROPERTIES and isinstance(member, property):
                self._intercept(member.fget, member.__get__)  # type: ignore[arg-type]
        functions: list[Any] = [engine.backward, engine.grad, *public.functions]
        for function in functions:
            self._intercept(function)
        public.listeners.append(self._intercept)

    def release(self) -> None:
        """Undo one `hold`."""
        self._holders -= 1
        if self._holders:
            return
        public.listeners.remove(self._intercept)
        while self._originals:
            function, original = self._originals.popitem()
            function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
            del vars(function)["__wrapped__"]
            vars(function).update(vars(original))


interception = _Interception()


def _ignore_arguments(self: Tensor, *args: Any, **kwargs: Any) -> None:
    pass


def _refuse_torch_dispatch(kind: type, *call: Any) -> Any:
    raise NotImplementedError(
        f"{kind.__name__}: __torch_dispatch__ is not supported, only __torch_function__"
    )


def adopt(kind: type[Tensor]) -> None:
    """Prepare for a program's own subclass of `Tensor`."""
    if "__torch_dispatch__" in vars(kind):
        kind.__torch_function__ = classmethod(_refuse_torch_dispatch)  # type: ignore[assignment]
    # Its `__new__` builds the tensor, from arguments that the built-in `__init__` may not know.
    initialiser: Callable[..., None] = kind.__init__
    if "__new__" in vars(kind) and initialiser.__module__.startswith("webml."):
        kind.__init__ = _ignore_arguments  # type: ignore[method-assign]
    if overrides(kind):
        interception.hold()
        weakref.finalize(kind, interception.release).atexit = False

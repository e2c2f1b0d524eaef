"""Whether ops record their gradients."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

# Tasks that are suspended in a browser share one thread, so a thread-local would leak between them.
enabled: ContextVar[bool] = ContextVar("grad_enabled", default=True)


def is_grad_enabled() -> bool:
    """Tell whether ops record their gradients."""
    return enabled.get()


def decorate(function: Decorated, context: Callable[[], AbstractContextManager[Any]]) -> Decorated:
    """Run a function's body within `context()`, which does not leak out when the body yields."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with context():
            return function(*args, **kwargs)

    async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
        with context():
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        while True:
            try:
                with context():
                    item = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = generator.send, (yield item)
            except BaseException as error:
                resume, value = generator.throw, error

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        resume, value = generator.asend, None
        while True:
            try:
                with context():
                    item = await resume(value)
            except StopAsyncIteration:
                return
            try:
                resume, value = generator.asend, (yield item)
            except BaseException as error:
                resume, value = generator.athrow, error

    wrapper: Callable[..., Any] = call
    if inspect.iscoroutinefunction(function):
        wrapper = call_coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generate
    elif inspect.isasyncgenfunction(function):
        wrapper = generate_async
    return cast("Decorated", functools.wraps(function)(wrapper))


class _GradMode:
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # A decorator without parentheses.
        if args and inspect.isroutine(args[0]):
            return cls()(args[0])  # type: ignore[call-arg]
        return super().__new__(cls)

    def __init__(self, mode: bool) -> None:
        self._mode = mode
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(enabled.get())
        enabled.set(self._mode)

    def __exit__(self, *exception: object) -> None:
        enabled.set(self._previous.pop())

    def __call__(self, function: Decorated) -> Decorated:
        return decorate(function, functools.partial(_GradMode, self._mode))


class no_grad(_GradMode):
    """A context or decorator in which ops record no gradients."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_GradMode):
    """A context or decorator in which ops record gradients, even within `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_GradMode):
    """The same as `no_grad`. Unlike PyTorch's, its results may enter a graph later."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(_GradMode):
    """Turn recording on or off at once. As a context or decorator it restores the old mode."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._previous:
            super().__enter__()

    def __call__(self, function: Decorated) -> Decorated:
        if self._previous:
            self.__exit__()
        return super().__call__(function)

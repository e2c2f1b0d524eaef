"""Functions that run around an optimizer's step. `capture` traces this file, and so sees them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from webml.autograd.graph import RemovableHandle

Tables = dict[str, dict[int, Callable[..., Any]]]
"""Hooks by number, under the name of the moment at which they run."""

global_tables: Tables = {}


def add_hook(
    tables: Tables, moment: str, hook: Callable[..., Any], prepend: bool = False
) -> RemovableHandle:
    """Put a hook last in a table, or first."""
    table = tables.setdefault(moment, {})
    handle = RemovableHandle(table, hook)
    for number in list(table)[:-1] if prepend else ():
        table[number] = table.pop(number)
    return handle


def hooks_of(optimizer: Any, moment: str) -> list[Callable[..., Any]]:
    """Return the hooks of a moment. The global ones come first before a step, and last after."""
    tables = (global_tables, optimizer._hook_tables)[:: 1 if moment == "step_pre" else -1]
    return [hook for each in tables if moment in each for hook in each[moment].values()]


def has_step_hooks(optimizer: Any) -> bool:
    """Tell whether anything runs around a step."""
    return bool(hooks_of(optimizer, "step_pre") or hooks_of(optimizer, "step_post"))


def with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    """Make a class's `step` run the hooks, except when the `step` of a subclass calls it."""

    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        optimizer = args[0]
        if not (optimizer._hook_tables or global_tables) or type(optimizer).step is not hooked:
            return step(*args, **kwargs)
        for hook in hooks_of(optimizer, "step_pre"):
            args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
        result = step(*args, **kwargs)
        for hook in hooks_of(optimizer, "step_post"):
            hook(optimizer, args, kwargs)
        return result

    return hooked


def register_optimizer_step_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Give every optimizer a hook, as `register_step_pre_hook` gives one."""
    return add_hook(global_tables, "step_pre", hook)


def register_optimizer_step_post_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Give every optimizer a hook, as `register_step_post_hook` gives one."""
    return add_hook(global_tables, "step_post", hook)

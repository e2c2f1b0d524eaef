"""Where a module's hooks are kept, and how they are registered."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from webml.autograd.graph import RemovableHandle
from webml.nn.modules._members import Members

Tables = dict[str, OrderedDict[int, Any]]
"""Hooks by number, under the names of the attributes in which PyTorch keeps them."""

global_tables: Tables = {}
"""The hooks of all modules."""

_STAGES = {
    "pre_forward": "_forward_pre_hooks",
    "forward": "_forward_hooks",
    "pre_backward": "_backward_pre_hooks",
    "backward": "_backward_hooks",
}
_TABLES = (
    *_STAGES.values(),
    *("_forward_pre_hooks_with_kwargs", "_forward_hooks_with_kwargs"),
    *("_forward_hooks_always_called", "_state_dict_pre_hooks", "_state_dict_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_pre_hooks_with_module"),
    "_load_state_dict_post_hooks",
)


class Hook(NamedTuple):
    """A function that runs around a call, and when it does."""

    stage: str
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class _GlobalHandle(RemovableHandle):
    def remove(self) -> None:
        """End the hook. Once the last is gone, calls take the quick way again."""
        super().remove()
        if not any(map(global_tables.get, _STAGES.values())):
            global_tables.clear()


def add_hook(
    tables: Tables, name: str, hook: Callable[..., Any], prepend: bool = False, **flags: bool
) -> RemovableHandle:
    """Put a hook in a table, and its number in the table of each flag that is set."""
    table = tables.setdefault(name, OrderedDict())
    handle = (_GlobalHandle if tables is global_tables else RemovableHandle)(table, hook)
    table.move_to_end(handle.id, last=not prepend)
    for flag, is_set in flags.items():
        if is_set:
            tables.setdefault(f"{name}_{flag}", OrderedDict())[handle.id] = True
    return handle


def hooks_around(module: Hooked) -> list[Hook]:
    """Return the hooks of one call, with the global ones first."""
    return [
        Hook(
            stage,
            function,
            number in tables.get(f"{name}_with_kwargs", ()),
            number in tables.get(f"{name}_always_called", ()),
        )
        for tables in (global_tables, module._hook_tables)
        for stage, name in _STAGES.items()
        if name in tables
        for number, function in tables[name].items()
    ]


class Hooked(Members):
    """The part of `Module` that keeps hooks.

    Libraries edit attributes such as `_forward_hooks` directly. Each is made on first use, so that
    a call of a module without hooks has only one dict to test.
    """

    _hook_tables: Tables

    def __init__(self) -> None:
        super().__init__()
        self.__dict__["_hook_tables"] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        tables = state.pop("_hook_tables")
        return state | {name: tables.get(name, OrderedDict()) for name in _TABLES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        tables = {name: table for name in _TABLES if (table := state.pop(name, None))}
        # An earlier release pickled one tuple of hooks.
        for stage, function, with_kwargs, always in state.pop("_module_hooks", ()):
            add_hook(
                tables, _STAGES[stage], function, with_kwargs=with_kwargs, always_called=always
            )
        super().__setstate__({"_hook_tables": tables, **state})

    def _hooks_in(self, table: str) -> dict[int, Any]:
        """Return a copy of a table, so that a hook may remove itself while they run."""
        return dict(self._hook_tables.get(table, ()))

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before forward. What it returns replaces the arguments."""
        tables = self._hook_tables
        return add_hook(tables, "_forward_pre_hooks", hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after forward. What it returns replaces the result."""
        flags = {"with_kwargs": with_kwargs, "always_called": always_call}
        return add_hook(self._hook_tables, "_forward_hooks", hook, prepend, **flags)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, output_gradients)` before backward. It may return new ones."""
        return add_hook(self._hook_tables, "_backward_pre_hooks", hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, input_gradients, output_gradients)` after backward.

        What it returns replaces the input gradients.
        """
        return add_hook(self._hook_tables, "_backward_hooks", hook, prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """The older name of `register_full_backward_hook`.

        The hook gets the gradients of the module's inputs. PyTorch gives it those of the inputs of
        the module's last op, and has deprecated it for that reason.
        """
        warnings.warn(
            "register_backward_hook: grad_input holds the gradients of the module's inputs, and "
            "not those of its last op as in PyTorch; register_full_backward_hook does that in both",
            FutureWarning,
            stacklevel=2,
        )
        return self.register_full_backward_hook(hook)


def _table_attribute(name: str) -> property:
    def read(module: Hooked) -> OrderedDict[int, Any]:
        return module._hook_tables.setdefault(name, OrderedDict())

    def write(module: Hooked, table: OrderedDict[int, Any]) -> None:
        module._hook_tables[name] = table if isinstance(table, OrderedDict) else OrderedDict(table)

    return property(read, write)


for _name in _TABLES:
    setattr(Hooked, _name, _table_attribute(_name))


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Give every module a hook, as `register_forward_pre_hook` gives one."""
    return add_hook(global_tables, "_forward_pre_hooks", hook)


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Give every module a hook, as `register_forward_hook` gives one."""
    flags = {"with_kwargs": with_kwargs, "always_called": always_call}
    return add_hook(global_tables, "_forward_hooks", hook, **flags)


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Give every module a hook, as `register_full_backward_pre_hook` gives one."""
    return add_hook(global_tables, "_backward_pre_hooks", hook)


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Give every module a hook, as `register_full_backward_hook` gives one."""
    return add_hook(global_tables, "_backward_hooks", hook)

"""The base class of optimizers."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import webml
from webml import Tensor
from webml.autograd.graph import RemovableHandle
from webml.core import recording
from webml.optim._hooks import Tables, add_hook, has_step_hooks, hooks_of, with_hooks

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class Optimizer:
    """Holds groups of parameters with their settings, and each parameter's state.

    `params` lists parameters, or dicts that each have "params" and any settings that differ from
    `defaults`. Settings may change between steps, as in `group["lr"] = x`, also after `capture`.
    """

    # This stays empty. An optimizer gets tables of its own with its first hook.
    _hook_tables: Tables = {}  # noqa: RUF012

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls):
            cls.step = with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Parameters, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or dicts, not one tensor")
        self.defaults = defaults
        self.state: dict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _all_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _tensors_now(self) -> object:
        state = chain.from_iterable(map(dict.values, self.state.values()))
        sizes = [len(group["params"]) for group in self.param_groups]
        return sizes, recording.operands(chain(self._all_parameters(), state))

    def _watch_tensors(self) -> None:
        recording.watch("the optimizer's state", self, self._tensors_now)

    def add_param_group(self, param_group: Group) -> None:
        """Add parameters, with settings of their own."""
        recording.interrupt("gives parameters to an optimizer")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters need a fixed order for state_dict: use a list, not a set")
        listed = [given] if isinstance(given, Tensor) else list(given)
        if listed and isinstance(listed[0], tuple):
            param_group["param_names"] = [name for name, _ in listed]
            listed = [parameter for _, parameter in listed]
        for parameter in listed:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"can only optimize tensors, not {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor")
        everything = self._all_parameters() + listed
        if len(set(everything)) != len(everything):
            raise ValueError("some parameters appear more than once in the parameter groups")
        param_group["params"] = listed
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        self._watch_tensors()
        for parameter in self._all_parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient, after calling `closure` if there is one."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    _has_step_hooks = has_step_hooks

    def _add_hook(
        self, moment: str, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        return add_hook(vars(self).setdefault("_hook_tables", {}), moment, hook, prepend)

    def _through_hooks(self, moment: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in hooks_of(self, moment):
            changed = hook(self, state_dict)
            state_dict = state_dict if changed is None else changed
        return state_dict

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return the last two."""
        return self._add_hook("step_pre", hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return self._add_hook("step_post", hook)

    def register_state_dict_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return self._add_hook("state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`. It may return another dict."""
        return self._add_hook("state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading. It may return another dict."""
        return self._add_hook("load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` after `load_state_dict`."""
        return self._add_hook("load_state_dict_post", hook, prepend)

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the state, by parameter number. The tensors are not copies."""
        recording.interrupt("reads an optimizer's state")
        for hook in hooks_of(self, "state_dict_pre"):
            hook(self)
        numbers = {parameter: number for number, parameter in enumerate(self._all_parameters())}
        state_dict = {
            "state": {numbers[p]: dict(self.state[p]) for p in numbers if self.state.get(p)},
            "param_groups": [
                {**group, "params": [numbers[parameter] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }
        return self._through_hooks("state_dict_post", state_dict)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned, here or in PyTorch. Tensors are copied in place."""
        recording.interrupt("loads an optimizer's state")
        state_dict = self._through_hooks("load_state_dict_pre", dict(state_dict))
        groups = state_dict["param_groups"]
        found, wanted = ([len(g["params"]) for g in each] for each in (groups, self.param_groups))
        if found != wanted:
            raise ValueError(f"the state dict has groups of {found} parameters, not {wanted}")
        numbers = [number for group in groups for number in group["params"]]
        states = [dict(state_dict["state"].get(number, {})) for number in numbers]
        pairs = list(zip(self._all_parameters(), states, strict=True))
        for parameter, state in pairs:
            self._check_state(parameter, state)
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update(copy.deepcopy({**saved, "params": None}), params=group["params"])
        for parameter, state in pairs:
            current = self.state.pop(parameter, {})
            if state:
                self.state[parameter] = {
                    name: _restored(name, value, current.get(name), parameter)
                    for name, value in state.items()
                }
        for hook in hooks_of(self, "load_state_dict_post"):
            hook(self)

    def _check_state(self, parameter: Tensor, state: dict[str, Any]) -> None:
        """Raise if a loaded state cannot belong to `parameter`."""

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])


def _restored(name: str, value: Any, current: Any, parameter: Tensor) -> Any:
    if type(value) is list:
        return [_restored(name, each, None, parameter) for each in value]
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    if not (isinstance(current, Tensor) and current.shape == value.shape):
        current = value.new_empty(value.shape)
        if name != "step":
            dtype = parameter.dtype if value.is_floating_point() else value.dtype
            current = parameter.new_empty(value.shape, dtype=dtype)
    with webml.no_grad():
        return current.copy_(value)

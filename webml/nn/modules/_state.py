"""Saving and loading a module's tensors by name."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import webml
from webml import Tensor
from webml.autograd.graph import RemovableHandle
from webml.nn.modules._hook_tables import Hooked, add_hook
from webml.nn.parameter import Parameter

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The names that `load_state_dict` could not pair."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return "_IncompatibleKeys(missing_keys={}, unexpected_keys={})".format(*self)


class _Postponing(dict[str, Any]):
    """A module's metadata, with a list for the copies that wait until all of them are checked."""

    def __init__(self, metadata: dict[str, Any], copies: list[Callable[[], None]]) -> None:
        super().__init__(metadata)
        self.copies = copies


class State(Hooked):
    """The part of `Module` that makes and reads state dicts.

    Subclasses may override `_save_to_state_dict` and `_load_from_state_dict`, as in PyTorch.
    """

    # A subclass raises this when its entries change, and finds the saved one in `local_metadata`.
    _version = 1

    def get_extra_state(self) -> Any:
        """Define this, and `set_extra_state`, to keep any object in the state dict."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Define this to restore what `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def _defines(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(State, method)

    def register_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return add_hook(self._hook_tables, "_state_dict_pre_hooks", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may edit the dict."""
        return add_hook(self._hook_tables, "_state_dict_hooks", hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, ...)` before this module's entries are loaded.

        The rest are `local_metadata, strict, missing_keys, unexpected_keys, error_msgs`.
        """
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., None], with_module: bool = False
    ) -> RemovableHandle:
        name = "_load_state_dict_pre_hooks"
        return add_hook(self._hook_tables, name, hook, with_module=with_module)

    def register_load_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once this module and its children are loaded."""
        return add_hook(self._hook_tables, "_load_state_dict_post_hooks", hook)

    def _stored_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in self._stored_tensors():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self._defines("get_extra_state"):
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Return the parameters and persistent buffers by path. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in self._hooks_in("_state_dict_pre_hooks").values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        for hook in self._hooks_in("_state_dict_hooks").values():
            changed = hook(self, destination, prefix, metadata)
            destination = destination if changed is None else changed
        return destination

    def _take(self, name: str, value: Tensor, assign: bool) -> None:
        is_parameter = name in self._parameters
        current = (self._parameters if is_parameter else self._buffers)[name]
        if current.is_sparse and not assign:  # It may get another number of elements.
            setattr(self, name, value.detach().to(current.device, current.dtype).clone())
        elif not assign:
            if current.is_meta and not value.is_meta:
                message = f"{name} is a meta tensor, so copying to it does nothing; use assign=True"
                warnings.warn(message, stacklevel=2)
            with webml.no_grad():
                current.copy_(value)
        elif not is_parameter:
            setattr(self, name, value)
        else:
            kept = value if isinstance(value, Parameter) else Parameter(value, False)
            setattr(self, name, kept.requires_grad_(current.requires_grad))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and add what does not fit to the three lists."""
        reports = (missing_keys, unexpected_keys, error_msgs)
        for number, hook in self._hooks_in("_load_state_dict_pre_hooks").items():
            wants_module = number in self._hooks_in("_load_state_dict_pre_hooks_with_module")
            hook(*[self] * wants_module, state_dict, prefix, local_metadata, strict, *reports)
        assign = local_metadata.get("assign_to_params_buffers", False)
        expected = dict(self._stored_tensors())
        for name, tensor in expected.items():
            key = prefix + name
            if key not in state_dict:
                continue
            value = state_dict[key]
            if not isinstance(value, Tensor):
                error_msgs.append(f"{key} must be a tensor, got {type(value).__name__}")
            elif value.shape != tensor.shape:
                error_msgs.append(
                    f"size mismatch for {key}: the state dict has {tuple(value.shape)}, "
                    f"the model has {tuple(tensor.shape)}"
                )
            elif isinstance(local_metadata, _Postponing):
                local_metadata.copies.append(partial(self._take, name, value, assign))
            else:
                self._take(name, value, assign)
        known = list(expected)
        if self._defines("set_extra_state"):
            known.append(_EXTRA_STATE_KEY_SUFFIX)
            if prefix + _EXTRA_STATE_KEY_SUFFIX in state_dict:
                self.set_extra_state(state_dict[prefix + _EXTRA_STATE_KEY_SUFFIX])
        if strict:
            missing_keys += [prefix + name for name in known if prefix + name not in state_dict]
            for key in state_dict:
                name, dot, _ = key.removeprefix(prefix).partition(".")
                is_unknown = self._modules.get(name) is None if dot else name not in known
                if is_unknown and key.startswith(prefix):
                    unexpected_keys.append(key)

    def _watches_loading(self) -> bool:
        """Tell whether a user's code, here or below, may look at tensors while they are loaded."""
        return (
            bool(self._hooks_in("_load_state_dict_post_hooks"))
            or self._defines("set_extra_state")
            or not self._load_from_state_dict.__module__.startswith("webml.")
            or any(each._watches_loading() for each in self._modules.values() if each is not None)
        )

    def _load_tree(
        self,
        entries: dict[str, Any],
        prefix: str,
        metadata_of: Callable[[str], dict[str, Any]],
        keys: IncompatibleKeys,
        errors: list[str],
    ) -> None:
        self._load_from_state_dict(entries, prefix, metadata_of(prefix), True, *keys, errors)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                below = {key: entries[key] for key in entries if key.startswith(path)}
                child._load_tree(below, path, metadata_of, keys, errors)
        for hook in self._hooks_in("_load_state_dict_post_hooks").values():
            hook(self, keys)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors into the module, in place.

        With `strict`, the names must be exactly those of `state_dict()`. With `assign`, the module
        takes the given tensors themselves, on their device. If it raises, no tensor has changed,
        unless a module has extra state, a post hook or its own `_load_from_state_dict`.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        keys = IncompatibleKeys([], [])
        errors: list[str] = []
        copies: list[Callable[[], None]] = []
        saved_metadata = getattr(state_dict, "_metadata", None) or {}
        is_watched = self._watches_loading()

        def metadata_of(prefix: str) -> dict[str, Any]:
            metadata = dict(saved_metadata.get(prefix[:-1], {}), assign_to_params_buffers=assign)
            return metadata if is_watched else _Postponing(metadata, copies)

        self._load_tree(dict(state_dict), "", metadata_of, keys, errors)
        if strict:
            for adjective, names in zip(("Missing", "Unexpected"), keys, strict=True):
                if names:
                    listed = ", ".join(f'"{name}"' for name in names)
                    errors.append(f"{adjective} key(s) in state_dict: {listed}")
        if errors:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *errors]))
        for copy in copies:
            copy()
        return keys

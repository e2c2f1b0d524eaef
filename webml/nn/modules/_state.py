"""Saving and loading a module's tensors by name."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import webml
from webml import Tensor
from webml.nn.modules._members import Members
from webml.nn.parameter import Parameter


class IncompatibleKeys(NamedTuple):
    """The names that `load_state_dict` could not pair."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing={self.missing_keys}, unexpected={self.unexpected_keys})"


class State(Members):
    """The part of `Module` that makes and reads state dicts.

    Subclasses may override `_save_to_state_dict` and `_load_from_state_dict`, as in PyTorch.
    """

    def _stored_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in self._stored_tensors():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + "_extra_state"] = self.get_extra_state()

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """Return the parameters and persistent buffers by path. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        return destination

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
        """Check this module's own entries, and add the good ones to the list of copies to make."""
        expected = dict(self._stored_tensors())
        for name, tensor in expected.items():
            key = prefix + name
            value = state_dict.get(key)
            if key not in state_dict:
                missing_keys.append(key)
            elif not isinstance(value, Tensor):
                error_msgs.append(f"{key} must be a tensor, got {type(value).__name__}")
            elif value.shape != tensor.shape:
                error_msgs.append(
                    f"size mismatch for {key}: the state dict has {tuple(value.shape)}, "
                    f"the model has {tuple(tensor.shape)}"
                )
            else:
                local_metadata["accepted"].append((self, name, value))
        known = set(expected)
        if hasattr(self, "set_extra_state"):
            known.add("_extra_state")
            if prefix + "_extra_state" in state_dict:
                self.set_extra_state(state_dict[prefix + "_extra_state"])
            else:
                missing_keys.append(prefix + "_extra_state")
        for key in state_dict:
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if self._modules.get(name) is None if dot else name not in known:
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors into the module, in place. If it raises, no tensor has changed.

        With `strict`, the names must be exactly those of `state_dict()`. With `assign`, the module
        takes the given tensors themselves, on their device.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        keys = IncompatibleKeys([], [])
        errors: list[str] = []
        accepted: list[tuple[State, str, Tensor]] = []

        pending: list[tuple[State, str, dict[str, Any]]] = [(self, "", dict(state_dict))]
        while pending:
            module, prefix, entries = pending.pop()
            module._load_from_state_dict(
                entries, prefix, {"accepted": accepted}, True, *keys, errors
            )
            for name, child in reversed(module._modules.items()):
                if child is not None:
                    path = f"{prefix}{name}."
                    below = {key: entries[key] for key in entries if key.startswith(path)}
                    pending.append((child, path, below))

        if strict:
            for adjective, names in zip(("Missing", "Unexpected"), keys, strict=True):
                if names:
                    listed = ", ".join(f'"{name}"' for name in names)
                    errors.append(f"{adjective} key(s) in state_dict: {listed}")
        if errors:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *errors]))

        with webml.no_grad():
            for module, name, value in accepted:
                current = getattr(module, name)
                if not assign:
                    current.copy_(value)
                elif name in module._parameters:
                    setattr(module, name, Parameter(value, current.requires_grad))
                else:
                    setattr(module, name, value)
        return keys

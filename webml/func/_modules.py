"""Modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import webml
from webml import Tensor
from webml.nn import Module

Named = Mapping[str, Tensor]


def _merged(tables: Named | Sequence[Named]) -> dict[str, Tensor]:
    listed = [tables] if isinstance(tables, Mapping) else tables
    merged = {name: tensor for table in listed for name, tensor in table.items()}
    if len(merged) != sum(map(len, listed)):
        raise ValueError("functional_call: a name appears in more than one of the dictionaries")
    for name, tensor in merged.items():
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"functional_call: {name!r} is a {type(tensor).__name__}, not a tensor")
    return merged


def _with_ties(given: dict[str, Tensor], own: Named) -> dict[str, Tensor]:
    """Give every name of a tied tensor the value that one of its names was given."""
    values: dict[int, Tensor] = {}
    for name in given.keys() & own.keys():
        if values.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(f"functional_call: {name!r} is tied to a name with another value")
    return given | {name: values[id(each)] for name, each in own.items() if id(each) in values}


def _table(module: Module, path: str) -> tuple[dict[str, Any], str]:
    """Return the dictionary that holds a member, and its name there."""
    parent, _, name = path.rpartition(".")
    owner = module.get_submodule(parent)
    tables = (owner._parameters, owner._buffers)
    return next((table for table in tables if name in table), vars(owner)), name


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Named | Sequence[Named],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in the places of its parameters and buffers.

    With `strict`, the names must be exactly the module's own.
    """
    given = _merged(parameter_and_buffer_dicts)
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    replacements = _with_ties(given, own) if tie_weights else given
    if strict and replacements.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - replacements), sorted(given.keys() - own)
        raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    arguments = () if args is None else args if isinstance(args, tuple) else (args,)
    absent: Any = object()
    swapped = []
    try:
        for path, tensor in replacements.items():
            table, name = _table(module, path)
            swapped.append((path, table, name, table.get(name, absent)))
            table[name] = tensor
        return module(*arguments, **(kwargs or {}))
    finally:
        for path, table, name, original in reversed(swapped):
            # The module may have assigned a new buffer, which the caller gets.
            if isinstance(parameter_and_buffer_dicts, dict) and path in given:
                parameter_and_buffer_dicts[path] = table[name]
            if original is absent:
                del table[name]
            else:
                table[name] = original


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the parameters and the buffers of like models, stacked along a new first dimension."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: needs models of one class, in one training mode")

    def stacked(tables: Sequence[Named]) -> dict[str, Tensor]:
        results = {}
        for name, first in tables[0].items():
            if any(table[name].requires_grad != first.requires_grad for table in tables):
                raise RuntimeError(f"stack_module_state: {name!r} is frozen in only some models")
            whole = webml.stack([table[name].detach() for table in tables])
            results[name] = whole.requires_grad_(first.requires_grad)
        return results

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])

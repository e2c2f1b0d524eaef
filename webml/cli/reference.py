"""The API reference, as Markdown made from the docstrings of what each module exports.

It inspects live objects, because a static reader misses lazy exports and the tensor's methods.
"""

import functools
import importlib
import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

MODULES = (
    "webml",
    "webml.autograd",
    "webml.autograd.functional",
    "webml.func",
    "webml.overrides",
    "webml.profiler",
    "webml.sparse",
    "webml.linalg",
    "webml.special",
    "webml.masked",
    "webml.fft",
    "webml.signal.windows",
    "webml.nn",
    "webml.nn.functional",
    "webml.nn.init",
    "webml.nn.utils",
    "webml.nn.utils.parametrizations",
    "webml.nn.utils.parametrize",
    "webml.nn.utils.prune",
    "webml.optim",
    "webml.optim.lr_scheduler",
    "webml.optim.swa_utils",
    "webml.utils.data",
    "webml.utils.checkpoint",
    "webml.utils.tensorboard",
    "webml.distributions",
    "webml.amp",
    "webml.webgpu",
    "webml.safetensors",
    "webml.models",
    "webml.training",
    "webml.display",
    "webml.testing",
)
# Readers look for `generate` under the model that they use, so each family repeats these members.
_REPEATED_BASES = ("LanguageModel",)


def pages() -> Iterator[tuple[str, str]]:
    """Yield the title and the Markdown of each page."""
    from webml import Tensor

    for name in MODULES:
        module = importlib.import_module(name)
        exports = _exports(name)
        entries = [
            _entry(export, value, "##", with_members=value is not Tensor)
            for export, value in sorted(exports.items(), key=lambda item: item[0].lower())
            if callable(value)
        ]
        yield name, _page(name, module, entries)
        if name == "webml":
            entries = [_entry(*member, "##") for member in _members(Tensor, dir(Tensor))]
            yield "webml.Tensor", _page("webml.Tensor", Tensor, entries)


def bases() -> dict[str, list[str]]:
    """Return each class's ancestors, nearest first, under which its other members are listed."""
    exports = (export for name in MODULES for export in _exports(name).items())
    found: dict[str, list[str]] = {}
    for name, value in exports:
        if inspect.isclass(value):
            ancestors = [base.__name__ for base in value.__mro__[1:] if base in _exported_classes()]
            found.setdefault(name, []).extend(ancestors)
    return found


def _page(title: str, subject: Any, entries: list[str]) -> str:
    return "\n\n".join([f"# {title}", _docstring(subject), *entries])


def _entry(name: str, value: Any, heading: str, with_members: bool = False) -> str:
    signature = _signature(name.rpartition(".")[2], value)
    parts = [f"{heading} `{name}` {{: #{name} }}", signature, _docstring(value)]
    if with_members and inspect.isclass(value):
        for member, attribute in _documented_members(value).items():
            parts.append(_entry(f"{name}.{member}", attribute, "###"))
    return "\n\n".join(parts)


def _documented_members(kind: type) -> dict[str, Any]:
    """Return a class's members, with those that it inherits and that no other entry lists."""
    listed_elsewhere = {
        ancestor
        for base in kind.__mro__[1:]
        if base in _exported_classes() and base.__name__ not in _REPEATED_BASES
        for ancestor in base.__mro__
    }
    members: dict[str, Any] = {}
    for owner in kind.__mro__:
        if owner is kind or (
            owner.__module__.startswith("webml") and owner not in listed_elsewhere
        ):
            for name, value in _members(owner, vars(owner)):
                if _docstring(value):
                    members.setdefault(name, value)
    return {name: value for name, value in members.items() if name not in internal_members(kind)}


def internal_members(kind: type) -> set[str]:
    """Return the names that a class and its bases declare, in `_INTERNAL`, to be no API."""
    return {name for owner in kind.__mro__ for name in vars(owner).get("_INTERNAL", ())}


@functools.cache
def _exported_classes() -> set[type]:
    values = (value for name in MODULES for value in _exports(name).values())
    return set(filter(inspect.isclass, values))


def _exports(name: str) -> dict[str, Any]:
    module = importlib.import_module(name)
    return {export: getattr(module, export) for export in module.__all__}


def _members(kind: type, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        value = None if name.startswith("_") else getattr(kind, name)
        if inspect.isroutine(value) or isinstance(value, property):
            yield name, value


def _signature(name: str, value: Any) -> str:
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):  # Properties and exceptions have none.
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    text = re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)
    prefix = "await " if inspect.iscoroutinefunction(value) else ""
    return f"```{{.python .signature}}\n{prefix}{name}{text}\n```"


def _docstring(value: Any) -> str:
    text = inspect.cleandoc(value.__doc__ or "")
    return text.replace("```python no-run", "```python")

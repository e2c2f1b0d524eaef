"""The API reference, as Markdown made from the docstrings of what each module exports.

It inspects live objects, because a static reader misses lazy exports and the tensor's methods.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

MODULES = (
    "webml",
    "webml.autograd",
    "webml.linalg",
    "webml.nn",
    "webml.nn.functional",
    "webml.nn.init",
    "webml.nn.utils",
    "webml.optim",
    "webml.optim.lr_scheduler",
    "webml.utils.data",
    "webml.utils.checkpoint",
    "webml.distributions",
    "webml.amp",
    "webml.webgpu",
    "webml.safetensors",
    "webml.models",
    "webml.training",
    "webml.display",
    "webml.testing",
)


def pages() -> Iterator[tuple[str, str]]:
    """Yield the title and the Markdown of each page."""
    from webml import Tensor

    for name in MODULES:
        module = importlib.import_module(name)
        exports = {export: getattr(module, export) for export in module.__all__}
        entries = [
            _entry(export, value, "##", with_members=value is not Tensor)
            for export, value in sorted(exports.items(), key=lambda item: item[0].lower())
            if callable(value)
        ]
        yield name, _page(name, module, entries)
        if name == "webml":
            entries = [_entry(*member, "##") for member in _members(Tensor, inherited=True)]
            yield "webml.Tensor", _page("webml.Tensor", Tensor, entries)


def _page(title: str, subject: Any, entries: list[str]) -> str:
    return "\n\n".join([f"# {title}", _docstring(subject), *entries])


def _entry(name: str, value: Any, heading: str, with_members: bool = False) -> str:
    signature = _signature(name.rpartition(".")[2], value)
    parts = [f"{heading} `{name}` {{: #{name} }}", signature, _docstring(value)]
    if with_members and inspect.isclass(value):
        for member, attribute in _members(value, inherited=False):
            if _docstring(attribute):
                parts.append(_entry(f"{name}.{member}", attribute, "###"))
    return "\n\n".join(parts)


def _members(kind: type, inherited: bool) -> Iterator[tuple[str, Any]]:
    for name in dir(kind) if inherited else vars(kind):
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

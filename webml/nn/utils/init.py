"""Making a module without drawing its initial values."""

from __future__ import annotations

from typing import Any

from webml.nn.utils._derived import AnyModule


def skip_init(module_cls: type[AnyModule], *args: Any, **kwargs: Any) -> AnyModule:
    """Make a module whose tensors have arbitrary values. Its class must take a `device`."""
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, **kwargs | {"device": "meta"}).to_empty(device=device)

"""Layers, by topic. `webml.nn` exports them all."""

from typing import Any

import webml


def __getattr__(name: str) -> Any:
    """Let `nn.modules.Linear` work, as it does in PyTorch."""
    if not name[0].isupper():
        raise AttributeError(f"webml.nn.modules does not support {name!r}", name=name)
    return getattr(webml.nn, name)

"""Layers, by topic. `webml.nn` exports them all, and adds their names to this package."""

from typing import Any


def __getattr__(name: str) -> Any:
    raise AttributeError(f"webml.nn.modules does not support {name!r}", name=name)

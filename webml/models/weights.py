"""The names that the trainer imports until it uses families.py."""

from typing import Any

from webml.models import families
from webml.models.weight_files import load_parameters, write_model

__all__ = ["load_parameters", "module_shapes", "read_config", "write_model"]

read_config: Any = families.read_config


def module_shapes(config: Any) -> Any:
    return families.outline(config).shapes()

"""`torch.return_types`: the classes of the results that have values and indices."""

from typing import Any

from webml.ops.reductions import ValuesAndIndices
from webml.ops.results import result_type


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return result_type("torch", name, ValuesAndIndices)

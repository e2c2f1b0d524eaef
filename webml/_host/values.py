"""Python's half of the encoding that ``js_bridge/values.js`` describes."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from webml import Tensor

_TAG = "$webml"


class OrItsText(NamedTuple):
    """A result that travels as its ``repr`` if it cannot travel as it is."""

    value: Any


def loads(text: str, buffers: Sequence[bytearray], function_at: Callable[[int], Any]) -> Any:
    """Return the value that the page sent. ``function_at`` stands in for each of its functions."""

    def decode(item: dict[str, Any]) -> Any:
        match item.get(_TAG):
            case "number":
                return float(item["text"])
            case "integer":
                return int(item["text"])
            case "bytes":
                return bytes(buffers[item["index"]])
            case "floats":
                return memoryview(buffers[item["index"]]).cast("d").tolist()
            case "function":
                return function_at(item["index"])
        return item

    return json.loads(text, object_hook=decode)


def dumps(value: Any) -> tuple[str, list[Any]]:
    """Return a value's text, and the buffers that it refers to."""
    if isinstance(value, OrItsText):
        try:
            return dumps(value.value)
        except TypeError:
            return dumps(repr(value.value))
    buffers: list[Any] = []
    return json.dumps(_encode(value, buffers)), buffers


def _encode(value: Any, buffers: list[Any]) -> Any:
    if isinstance(value, np.ndarray | np.generic | Tensor):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: "number", "text": json.dumps(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        buffers.append(value.tobytes() if isinstance(value, memoryview) else value)
        return {_TAG: "bytes", "index": len(buffers) - 1}
    if isinstance(value, dict):
        return {key: _encode(item, buffers) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item, buffers) for item in value]
    raise TypeError(
        f"cannot send a {type(value).__name__} to the page: "
        "send numbers, strings, bytes, NumPy arrays, tensors, lists and dicts"
    )

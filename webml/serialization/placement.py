"""Where a loaded tensor goes and what it becomes, whichever format it was read from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import webml
from webml.tensor import Tensor

Place = Callable[[str], Any]
"""Gives the device for a tensor, from the name of the one it was saved on."""


def placement(map_location: Any) -> Place:
    """Interpret the `map_location` argument of `webml.load`."""
    if isinstance(map_location, Mapping):
        mapped = {str(saved): webml.device(device) for saved, device in map_location.items()}
        # webml's own files call the GPU "webgpu", whatever the program that saved them called it.
        names = [name for name in ("webgpu", "cuda:0", "cuda", "mps:0", "mps") if name in mapped]
        if names:
            mapped["webgpu"] = mapped[names[0]]
            mapped.setdefault("cuda:0", mapped["webgpu"])
        return lambda saved: mapped.get(saved) or _same_kind(saved)
    if callable(map_location):
        return lambda saved: _ask(map_location, saved)
    if map_location is None:
        return _same_kind
    device = webml.device(map_location)
    return lambda saved: device


def _same_kind(saved: str) -> str:
    return saved if saved in ("cpu", "meta") else "webgpu"


def _ask(map_location: Callable[[Tensor, str], Tensor | None], saved: str) -> Any:
    # webml has no storage objects, so the function is shown an empty tensor to move.
    moved = map_location(webml.empty(0, device="cpu"), saved)
    return _same_kind(saved) if moved is None else moved.device


def finish_tensor(data: Tensor, requires_grad: bool, is_parameter: bool) -> Tensor:
    """Return a new leaf that shares the memory of `data`."""
    if requires_grad and not data.dtype.is_continuous:
        raise ValueError(f"a tensor of {data.dtype} that requires gradients")
    if is_parameter:
        return webml.nn.Parameter(data.detach(), requires_grad)
    return data.detach().requires_grad_(requires_grad)

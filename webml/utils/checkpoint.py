"""Activation checkpointing: trade a second forward pass for the memory of the first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import webml
from webml import Tensor
from webml.autograd.engine import autocast_region
from webml.autograd.graph import saved_tensors_hooks
from webml.ops.generator import KeyTape

__all__ = ["checkpoint", "checkpoint_sequential"]


class _Segment:
    """A call whose saved tensors were dropped. The graph keeps it alive for as long as it must."""

    def __init__(self, call: partial[Any], tape: KeyTape | None) -> None:
        self.call = call
        self.tape = tape
        self.autocast = autocast_region.get()
        arguments = (*call.args, *call.keywords.values())
        self.inputs = [(each, each._version) for each in arguments if isinstance(each, Tensor)]
        self.kinds: list[object] = []
        self.recomputed: dict[int, tuple[Tensor, int]] = {}

    def drop(self, tensor: Tensor) -> tuple[_Segment, int]:
        self.kinds.append((tensor.shape, tensor.dtype))
        return self, len(self.kinds) - 1

    def recompute(self) -> None:
        _check_unchanged(self.inputs)
        saved: list[tuple[Tensor, int]] = []
        keep = saved_tensors_hooks(lambda tensor: saved.append((tensor, tensor._version)), _restore)
        region = autocast_region.set(self.autocast)
        try:
            with webml.enable_grad(), keep, self.tape.replay() if self.tape else _NOTHING:
                self.call()
        finally:
            autocast_region.reset(region)
        if [(tensor.shape, tensor.dtype) for tensor, _ in saved] != self.kinds:
            raise RuntimeError("checkpoint: the function ran different ops the second time")
        _check_unchanged(saved)
        self.recomputed = dict(enumerate(saved))


_NOTHING = contextlib.nullcontext()


def _check_unchanged(tensors: Iterable[tuple[Tensor, int]]) -> None:
    if any(tensor._version != version for tensor, version in tensors):
        raise RuntimeError(
            "checkpoint: a tensor needed for gradient computation has been modified by an "
            "inplace operation"
        )


def _restore(handle: tuple[_Segment, int]) -> Tensor:
    segment, number = handle
    if number not in segment.recomputed:
        segment.recompute()
    return segment.recomputed.pop(number)[0]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, and run it again in backward in place of saving tensors.

    The second run draws the same random numbers. It always works as PyTorch's
    `use_reentrant=False` does, so gradients reach every parameter that the function uses.
    """
    if not webml.is_grad_enabled():
        return function(*args, **kwargs)
    tape = KeyTape() if preserve_rng_state else None
    segment = _Segment(partial(function, *args, **kwargs), tape)
    with saved_tensors_hooks(segment.drop, _restore), tape or _NOTHING:
        return segment.call()


def _chain(functions: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Run functions in order, in `segments` parts, and checkpoint all parts but the last."""
    listed = list(functions)
    size = len(listed) // segments
    for part in range(segments - 1):
        run = partial(_chain, listed[part * size : (part + 1) * size])
        input = checkpoint(run, input, preserve_rng_state=preserve_rng_state)
    return _chain(listed[(segments - 1) * size :], input)

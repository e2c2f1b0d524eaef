"""Ops with a backward function of the user's own."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import ref

from webml.autograd.aliasing import UNTRACKED, edge_of, opened, rewrite
from webml.autograd.grad_mode import enabled, no_grad
from webml.autograd.graph import Gradients, Leaf, Needs
from webml.autograd.record import named, needs_grad, record
from webml.core.storage import Storage
from webml.tensor import Tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """Carries values from `forward` to `backward`. Set any attribute, but save tensors."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as `saved_tensors`. Writing to one before the backward pass is an error."""
        if not all(each is None or isinstance(each, Tensor) for each in tensors):
            raise TypeError("save_for_backward takes tensors and None; set others as attributes")
        self.saved_tensors = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that `forward` writes to. It has to return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Name the outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, as by default, or None for an unused output."""
        self._materialize = value

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the context has no attribute {name!r}: set it in forward")


def _among(value: object, tensors: Sequence[object]) -> bool:
    return any(value is tensor for tensor in tensors)


def _original(saved: Any, reference: ref[Tensor] | None) -> Any:
    """Return the object that was saved, with its attributes and `.grad`, if it is unchanged."""
    original = None if reference is None else reference()
    if original is None or original._storage is not saved._storage:
        return saved
    return original if (original._layout, original._edge) == (saved._layout, saved._edge) else saved


class _Backward:
    """Calls a Function's `backward` in the way that the engine calls any other."""

    # It may turn recording on, and differentiate with respect to what it saved.
    sees_history = True

    def __init__(
        self, function: type[Function], context: FunctionCtx, results: Sequence[Any], count: int
    ) -> None:
        self.function = function
        self.context = context
        self.count = count
        self.originals = [None if each is None else ref(each) for each in context.saved_tensors]
        self.models = [
            (each.shape, each.dtype, each.device) if isinstance(each, Tensor) else None
            for each in results
        ]

    def __call__(self, needs: Needs, gradients: Gradients, *saved: Tensor | None) -> Gradients:
        some = next(each for each in gradients if each is not None)
        arriving = iter(gradients)
        arguments = []
        for model in self.models:
            gradient = None if model is None else next(arriving)
            if model is not None and gradient is None and self.context._materialize:
                gradient = some.new_zeros(model[0], dtype=model[1], device=model[2])
            arguments.append(gradient)
        context = copy.copy(self.context)
        context.saved_tensors = tuple(map(_original, saved, self.originals))
        returned = self.function.backward(context, *arguments)
        results = returned if isinstance(returned, tuple) else (returned,)
        name = f"{self.function.__name__}.backward"
        if len(results) < self.count or any(each is not None for each in results[self.count :]):
            counts = f"expected {self.count}, got {len(results)}"
            raise RuntimeError(f"{name} returned an incorrect number of gradients ({counts})")
        if not all(each is None or isinstance(each, Tensor) for each in results):
            raise TypeError(f"{name} must return a tensor or None for each input")
        return results[: self.count]


@contextmanager
def _trusting_data(context: FunctionCtx) -> Iterator[None]:
    """Overlook writes through `.data`, with which a solver fills a buffer that is already saved."""
    versions: dict[Storage, int] = {}
    token = opened.set(versions)
    try:
        yield
    finally:
        opened.reset(token)
    for storage in versions.keys() - {each._storage for each in context._dirty}:
        storage.version = versions[storage]


class Function:
    """Subclass this with static `forward(ctx, ...)` and `backward(ctx, ...)`, and call `apply`.

    `forward` runs without recording. `backward` gets a gradient for each output and returns one, or
    None, for each input. With a `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`.
    """

    forward: Callable[..., Any]
    setup_context: Callable[..., Any]

    @staticmethod
    def backward(*arguments: Any) -> Any:
        """Return the gradients of the inputs."""
        raise NotImplementedError("a Function needs a backward for its gradient")

    def __call__(self, *arguments: Any) -> Any:
        raise RuntimeError(f"call {type(self).__name__}.apply(...), not an instance")

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        """Run `forward`, and record `backward` if an input requires a gradient."""
        context = FunctionCtx(tuple(needs_grad(each) for each in inputs))
        with no_grad(), _trusting_data(context):
            if hasattr(cls, "setup_context"):
                output = cls.forward(*inputs)
                cls.setup_context(context, inputs, output)
            else:
                output = cls.forward(context, *inputs)
        if not any(context.needs_input_grad):
            return output
        results = _connect(cls, context, inputs, output if isinstance(output, tuple) else (output,))
        return tuple(results) if isinstance(output, tuple) else results[0]


def _connect(
    function: type[Function], context: FunctionCtx, inputs: Sequence[Any], outputs: Sequence[Any]
) -> list[Any]:
    """Return the outputs with their history."""
    for tensor in context._dirty:
        edge = edge_of(tensor if tensor._base is None else tensor._base)
        if edge is not None and isinstance(edge[0], Leaf):
            raise RuntimeError(
                "a leaf Variable that requires grad was used in an in-place operation"
            )
        if not _among(tensor, outputs):
            raise RuntimeError(f"{function.__name__}.forward must return what it marks as dirty")
    results = [each.detach() if isinstance(each, Tensor) else each for each in outputs]
    fresh = {
        id(output): result
        for output, result in zip(outputs, results, strict=True)
        if not _among(output, context._constant)
        and (_among(output, context._dirty) or not _among(output, inputs))
    }
    saved = [fresh.get(id(tensor), tensor) for tensor in context.saved_tensors]
    tensors = tuple(each for each in results if isinstance(each, Tensor))
    backward = _Backward(function, context, results, len(inputs))
    record(function.__name__, tensors, inputs, backward, *saved)
    for each in tensors:
        named(each, f"{function.__name__}Backward", *(x for x in inputs if isinstance(x, Tensor)))
        if each._edge is not None:
            each._edge[0].backward = backward  # A user's formula does its own conjugating.
    for position, output in enumerate(outputs):
        if _among(output, context._constant):
            results[position]._edge = None
        if _among(output, context._dirty):
            rewrite(output, results[position]._edge)
            results[position] = output
        elif isinstance(output, Tensor):
            # A write to an alias of an input would change that input behind its history's back.
            for each in inputs:
                if needs_grad(each) and each._storage is output._storage:
                    results[position]._base = each if each._base is None else each._base
                    results[position]._base_edge = UNTRACKED
    # The node holds the context, which must not hold the node through a tensor.
    context.saved_tensors = context._dirty = context._constant = ()
    return results


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that cannot be differentiated, so that `create_graph=True` raises."""

    @functools.wraps(backward)
    def checked(*arguments: Any) -> Any:
        if enabled.get():
            raise NotImplementedError(
                f"create_graph=True is not supported through {backward.__qualname__}"
            )
        return backward(*arguments)

    return checked


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """Return `data` without history, as older PyTorch programs expect."""
    return data.detach().requires_grad_(requires_grad)

"""Functions that run around a module's forward and backward."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import webml
from webml import Tensor
from webml.autograd import Function
from webml.nn.modules._hook_tables import Hook, hooks_around


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `module.forward` between its hooks."""
    hooks = hooks_around(module)
    after = [hook for hook in hooks if hook.stage == "forward"]
    result = None
    try:
        for hook in hooks:
            if hook.stage == "pre_forward":
                args, kwargs = _run_before(hook, module, args, kwargs)
        backward = None
        if webml.is_grad_enabled() and any(hook.stage.endswith("backward") for hook in hooks):
            backward = _BackwardHooks(module, hooks)
            args = backward.watch_inputs(args)
        result = module.forward(*args, **kwargs)
        while after:
            result = _run_after(after.pop(0), module, args, kwargs, result)
    except Exception:
        for hook in after:
            if hook.always_call:
                _run_after(hook, module, args, kwargs, result)
        raise
    return result if backward is None else backward.watch_result(result)


def _run_before(hook: Hook, module: Any, args: Any, kwargs: Any) -> Any:
    if hook.with_kwargs:
        return hook.function(module, args, kwargs) or (args, kwargs)
    changed = hook.function(module, args)
    if changed is not None:
        args = changed if isinstance(changed, tuple) else (changed,)
    return args, kwargs


def _run_after(hook: Hook, module: Any, args: Any, kwargs: Any, result: Any) -> Any:
    arguments = (args, kwargs) if hook.with_kwargs else (args,)
    changed = hook.function(module, *arguments, result)
    return result if changed is None else changed


class _Tap(Function):
    """Passes tensors on unchanged, and their gradients through a callback."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[..., Any], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return (None, *ctx.callback(gradients))


def _tap(values: tuple[Any, ...], callback: Callable[..., Any]) -> tuple[Any, ...]:
    """Give `callback` the gradients of `values`, with None for each that has none."""
    count = len(values)
    places = [
        place
        for place, value in enumerate(values)
        if isinstance(value, Tensor) and value.requires_grad
    ]
    if not places:
        return values

    def spread(gradients: tuple[Any, ...]) -> list[Any]:
        found = dict(zip(places, gradients, strict=True))
        changed = callback(tuple(found.get(place) for place in range(count)))
        if len(changed) != count:
            raise RuntimeError(f"a backward hook gave {len(changed)} gradients, expected {count}")
        return [changed[place] for place in places]

    tensors = _Tap.apply(spread, *(values[place] for place in places))
    tapped = dict(zip(places, tensors, strict=True))
    return tuple(tapped.get(place, value) for place, value in enumerate(values))


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: Any, hooks: list[Hook]) -> None:
        self.module = module
        self.hooks = hooks
        self.output_gradients: tuple[Any, ...] = ()
        self.untapped_inputs: int | None = None

    def _run(self, stage: str, gradients: Any, *others: Any) -> Any:
        for hook in self.hooks:
            if hook.stage == stage:
                changed = hook.function(self.module, gradients, *others)
                gradients = gradients if changed is None else changed
        return gradients

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tap(args, self._after)
        if tapped is args:
            self.untapped_inputs = len(args)
        return tapped

    def watch_result(self, result: Any) -> Any:
        if isinstance(result, tuple):
            tapped = _tap(result, self._before)
            return tapped if type(result) is tuple else type(result)(*tapped)
        if not isinstance(result, Tensor):
            kind = type(result).__name__
            raise TypeError(f"a backward hook needs a tensor or a tuple from forward, got {kind}")
        return _tap((result,), self._before)[0]

    def _before(self, gradients: tuple[Any, ...]) -> Any:
        self.output_gradients = gradients = self._run("pre_backward", gradients)
        if self.untapped_inputs is not None:
            self._after((None,) * self.untapped_inputs)
        return gradients

    def _after(self, gradients: tuple[Any, ...]) -> Any:
        output_gradients, self.output_gradients = self.output_gradients, ()
        return self._run("backward", gradients, output_gradients)

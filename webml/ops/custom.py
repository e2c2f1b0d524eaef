"""Elementwise ops from users' WGSL."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

from webml.backends.webgpu import backend
from webml.core import recording
from webml.core.dtype import float32
from webml.core.instructions import MAP
from webml.core.maps import CustomMap
from webml.core.views import broadcast_shapes
from webml.ops.base import Gradients, Needs, Value, emit, new, record_once
from webml.tensor import Tensor

_IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)


def _apply(function: CustomMap, inputs: Sequence[Value]) -> Tensor:
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    shapes = [each._layout.shape for each in tensors]
    shape = broadcast_shapes(*shapes)
    if shape is None:
        raise RuntimeError(f"{function.name}: the shapes {shapes} cannot be broadcast together")
    dtype = tensors[0].dtype
    is_half = dtype.is_widened and all(each.dtype is dtype for each in tensors)
    result = new(tensors[0], shape, dtype if is_half else float32)
    emit(MAP, (function, float32), inputs, (result,))
    return result


def _try_out(functions: Sequence[CustomMap], like: Tensor) -> None:
    """Compile on their own, so that a mistake raises here and spoils no other work."""
    backend.fence().result()
    sample = like.new_ones(1, dtype=float32)
    results = [_apply(function, [sample] * len(function.parameters)) for function in functions]
    results[-1].read().result()


def wgsl_op(
    name: str, inputs: Sequence[str], forward: str, backward: Mapping[str, str] | None = None
) -> Callable[..., Tensor]:
    """Return an elementwise op on GPU tensors and numbers, which is fused like the built-in ones.

    `forward` is the body of a WGSL function that takes the `inputs`, each an f32, and returns an
    f32. `backward` has such a body for each input that has a derivative. There, `gradient` is one
    more parameter: the gradient of the result. Arguments are broadcast.
    """
    parameters = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    for parameter in parameters:
        if not _IDENTIFIER.fullmatch(parameter) or (*parameters, "gradient").count(parameter) > 1:
            raise ValueError(f"{name}: {parameter!r} cannot be the name of an input")
    if unknown := set(backward or ()) - set(parameters):
        raise ValueError(f"{name}: backward names {sorted(unknown)}, which are not inputs")
    function = CustomMap(name, parameters, forward)
    derivatives = {
        parameter: CustomMap(f"{name}_backward", ("gradient", *parameters), body)
        for parameter, body in (backward or {}).items()
    }
    is_tried = False

    def differentiate(needs: Needs, gradient: Tensor, *values: Value) -> Gradients:
        wanted = [parameter for parameter, need in zip(parameters, needs, strict=True) if need]
        if missing := [parameter for parameter in wanted if parameter not in derivatives]:
            raise NotImplementedError(f"{name}: no backward was given for {missing[0]}")
        return [
            _apply(derivatives[parameter], (gradient, *values)) if parameter in wanted else None
            for parameter in parameters
        ]

    def op(*values: Value) -> Tensor:
        nonlocal is_tried
        tensors = [each for each in values if isinstance(each, Tensor)]
        are_values = all(isinstance(each, Tensor | int | float) for each in values)
        if len(values) != len(parameters) or not tensors or not are_values:
            raise TypeError(f"{name}({', '.join(parameters)}) takes a tensor or number for each")
        if any(each.is_cpu for each in tensors):
            raise NotImplementedError(f"{name}: WGSL runs on the GPU only; use .to('webgpu')")
        if not is_tried and recording.active is None and backend.device.executor.can_block():
            _try_out([function, *derivatives.values()], tensors[0])
            is_tried = True
        result = _apply(function, values)
        record_once(name, result, values, differentiate, *values)
        return result

    op.__name__ = op.__qualname__ = name
    return op

"""Normalization over the last dimensions: LayerNorm and RMSNorm."""

from __future__ import annotations

from collections.abc import Sequence

from webml.autograd.grad_mode import enabled
from webml.core import instructions
from webml.core.dtype import DType, float32
from webml.core.layout import Shape
from webml.ops.autocast import autocast_widens
from webml.ops.base import Gradients, Needs, emit, named, new, recomposed, record
from webml.ops.limits import finfo
from webml.ops.rows import require_float, row_shape, seen_as, widened
from webml.tensor import Tensor


def check_shapes(op: str, shape: Shape, **tensors: Tensor | None) -> None:
    """Raise unless each tensor that is given holds floats of one shape."""
    for name, tensor in tensors.items():
        if tensor is not None:
            dtype, found = tensor._layout[:2]
            if found != shape or not dtype.is_floating_point:
                raise RuntimeError(f"{op}: {name} must be {shape} floats, not {found} of {dtype}")


def moments(x: Tensor, dims: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, x less the mean, and the biased variance."""
    mean = x.mean(dims, keepdim=True)
    centered = x - mean
    return mean, centered, (centered * centered).mean(dims, keepdim=True)


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Scale and shift by whichever is given."""
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def result_dtype(input: Tensor) -> DType:
    """Return the dtype of a normalized tensor. Autocast keeps it wide."""
    dtype = input._layout.dtype
    return float32 if dtype.is_widened and autocast_widens(input) else dtype


def _checked_trailing(op: str, input: Tensor, normalized_shape: Sequence[int]) -> Shape:
    require_float(op, input)
    shape, trailing = input._layout.shape, tuple(normalized_shape)
    if not trailing or shape[-len(trailing) :] != trailing:
        raise RuntimeError(f"{op}: the input's shape {shape} does not end in {trailing}")
    return trailing


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Return `(x - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions."""
    trailing = _checked_trailing("layer_norm", input, normalized_shape)
    check_shapes("layer_norm", trailing, weight=weight, bias=bias)
    dtype = result_dtype(input)
    if input.is_cpu or 0 in input._layout.shape:
        y = composed_layer_norm(input, len(trailing), weight, bias, eps).to(dtype).contiguous()
        return named(y, "NativeLayerNormBackward0", input, weight, bias)
    return _fused("layer_norm", input, trailing, weight, bias, eps, dtype)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Return `x / sqrt(mean(x²) + eps) * weight` over the last dimensions."""
    trailing = _checked_trailing("rms_norm", input, normalized_shape)
    check_shapes("rms_norm", trailing, weight=weight)
    dtype = input._layout.dtype
    eps = finfo(dtype.computes_in).eps if eps is None else eps
    if input.is_cpu or 0 in input._layout.shape:
        return composed_rms_norm(input, len(trailing), weight, None, eps).to(dtype)
    return _fused("rms_norm", input, trailing, weight, None, eps, dtype)


def _fused(
    op: str,
    input: Tensor,
    trailing: Shape,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    dtype: DType,
) -> Tensor:
    shape, centers = input._layout.shape, op == "layer_norm"
    rows = row_shape(shape, len(trailing))
    x, scale, shift = seen_as(input, rows), weight, bias
    if len(trailing) > 1:
        scale, shift = (
            None if each is None else seen_as(each, rows[1:]) for each in (scale, shift)
        )
    y = new(input, shape, dtype)
    statistics = new(input, (rows[0], 2), float32)
    emit(
        instructions.LAYER_NORM,
        (centers,),
        (x, scale, shift, float(eps)),
        (seen_as(y, rows), statistics),
    )
    saved = (input, weight, statistics, trailing, eps, centers)
    record(op, y, (input, weight, bias), _layer_norm_backward, *saved)
    return y


def composed_layer_norm(
    x: Tensor, trailing: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Return what the kernel does, from plain ops."""
    _, centered, variance = moments(widened(x), tuple(range(-trailing, 0)))
    return affine(centered * (variance + eps).rsqrt(), weight, bias)


def composed_rms_norm(
    x: Tensor, trailing: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Return what the kernel does when it does not center, from plain ops."""
    x = widened(x)
    power = x.square().mean(tuple(range(-trailing, 0)), keepdim=True)
    return affine(x * (power + eps).rsqrt(), weight, bias)


def _layer_norm_backward(
    needs: Needs,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    stats: Tensor,
    trailing: Shape,
    eps: float,
    centers: bool,
) -> Gradients:
    if enabled.get():
        composed = composed_layer_norm if centers else composed_rms_norm

        def normalized(x: Tensor, weight: Tensor | None) -> Tensor:
            return composed(x, len(trailing), weight, None, eps)

        return *recomposed(needs, gradient, normalized, x, weight), gradient
    rows = row_shape(x._layout.shape, len(trailing))
    x, dy = seen_as(x, rows), seen_as(gradient, rows)
    if weight is not None and len(trailing) > 1:
        weight = seen_as(weight, rows[1:])
    dx = dweight = dbias = None
    if needs[1] or needs[2]:
        dweight, dbias = new(x, trailing, float32), new(x, trailing, float32)
        outputs = (seen_as(dweight, rows[1:]), seen_as(dbias, rows[1:]))
        emit(instructions.LAYER_NORM_PARAMETERS_BACKWARD, (), (x, stats, dy), outputs)
    if needs[0]:
        dx = new(x, gradient._layout.shape)
        emit(
            instructions.LAYER_NORM_BACKWARD,
            (centers,),
            (x, weight, stats, dy),
            (seen_as(dx, rows),),
        )
    return dx, dweight, dbias

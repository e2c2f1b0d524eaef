"""Softmax and its logarithm."""

from __future__ import annotations

from webml.autograd.grad_mode import enabled
from webml.core.dtype import DType, float32
from webml.core.instructions import SOFTMAX, SOFTMAX_BACKWARD
from webml.ops.autocast import autocast_widens
from webml.ops.base import Gradients, Needs, emit, named, new, record, wrap_dim
from webml.ops.rows import require_float, row_shape, seen_as, widened
from webml.tensor import Tensor


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Return `exp(x) / sum(exp(x))` along `dim`, after a conversion to `dtype` if that is given."""
    return _softmax("softmax", input, dim, dtype, log=False)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Return `x - log(sum(exp(x)))` along `dim`, which is exact where `softmax` underflows."""
    return _softmax("log_softmax", input, dim, dtype, log=True)


def _softmax(op: str, x: Tensor, dim: int, dtype: DType | None, log: bool) -> Tensor:
    if dtype is not None:
        x = x.to(dtype)
    require_float(op, x)
    dim = wrap_dim(dim, x.ndim)
    dtype = dtype or (float32 if autocast_widens(x) else x.dtype)
    if 0 in x._layout.shape:
        return x.to(dtype).clone()
    if x.is_cpu or not x.ndim:
        y = composed_softmax(x, dim, log).to(dtype)
    elif dim < x.ndim - 1:
        y = _fused(op, x.transpose(dim, -1), dtype, log).transpose(dim, -1)
    else:
        return _fused(op, x, dtype, log)
    return named(y.contiguous(), "LogSoftmaxBackward0" if log else "SoftmaxBackward0", x)


def composed_softmax(x: Tensor, dim: int, log: bool) -> Tensor:
    """Return what the kernel does, from plain ops."""
    x = widened(x)
    shifted = x - x.detach().amax(dim, keepdim=True)
    powers = shifted.exp()
    total = powers.sum(dim, keepdim=True)
    return shifted - total.log() if log else powers / total


def _fused(op: str, x: Tensor, dtype: DType, log: bool) -> Tensor:
    rows = row_shape(x._layout.shape)
    y = new(x, dtype=dtype)
    emit(SOFTMAX, (log,), (seen_as(x, rows),), (seen_as(y, rows),))
    record(op, y, (x,), _backward, y, log, x.dtype)
    return y


def _backward(needs: Needs, dy: Tensor, y: Tensor, log: bool, dtype: DType) -> Gradients:
    if enabled.get():
        if log:
            return (dy - y.exp() * dy.sum(-1, keepdim=True),)
        return (y * (dy - (dy * y).sum(-1, keepdim=True)),)
    rows = row_shape(y._layout.shape)
    dx = new(y, dtype=dtype)
    emit(SOFTMAX_BACKWARD, (log,), (seen_as(y, rows), seen_as(dy, rows)), (seen_as(dx, rows),))
    return (dx,)

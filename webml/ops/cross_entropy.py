"""Cross-entropy of logits (rows, classes) against class indices (rows,)."""

from __future__ import annotations

from typing import Protocol

from webml.autograd.grad_mode import enabled, no_grad
from webml.core.dtype import float32
from webml.core.instructions import CROSS_ENTROPY, CROSS_ENTROPY_BACKWARD, MATMUL
from webml.core.layout import contiguous
from webml.ops.autocast import autocast_dtype, half_weight
from webml.ops.base import Gradients, Needs, emit, needs_grad, new, recomposed, record, record_once
from webml.ops.maps import compute
from webml.ops.rows import new_aligned
from webml.ops.softmax import composed_softmax
from webml.tensor import Tensor

# The logits of one chunk: 1,024 rows of GPT-2's vocabulary, which keeps a large GPU busy.
_CHUNK_ELEMENTS = 52_000_000

# Lifts small probabilities clear of float16's underflow. The largest gradient, 1, still fits.
_HALF_SCALE = 2.0**14


def pick(log_probabilities: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Return each row's negated entry at its target, or 0 where that is `ignore_index`."""
    ignored = targets == ignore_index
    picked = log_probabilities.gather(1, targets.masked_fill(ignored, 0).unsqueeze(1))
    return (-picked.squeeze(1)).masked_fill(ignored, 0)


def _count(targets: Tensor, ignore_index: int, reduction: str) -> Tensor | None:
    """Return the divisor of a mean."""
    return (
        compute("ne", targets, ignore_index, dtype=float32).sum() if reduction == "mean" else None
    )


def _reduced(losses: Tensor, count: Tensor | None, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() if count is None else losses.sum() / count


def composed_cross_entropy(
    logits: Tensor, targets: Tensor, ignore_index: int, reduction: str
) -> Tensor:
    """Return what the kernel does, from plain ops."""
    losses = pick(composed_softmax(logits, 1, log=True), targets, ignore_index)
    return _reduced(losses, _count(targets, ignore_index, reduction), reduction)


def cross_entropy(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str) -> Tensor:
    """Return the loss, in float32 or wider. On the GPU no probability is stored."""
    if logits.is_cpu or 0 in logits._layout.shape:
        return composed_cross_entropy(logits, targets, ignore_index, reduction)
    losses, log_sum_exp = new(targets, dtype=float32), new(targets, dtype=float32)
    emit(CROSS_ENTROPY, (ignore_index,), (logits, targets), (losses, log_sum_exp))
    count = _count(targets, ignore_index, reduction)
    loss = _reduced(losses, count, reduction)
    saved = (logits, targets, log_sum_exp, count, ignore_index)
    record("cross_entropy", loss, (logits,), _cross_entropy_backward, *saved)
    return loss


def _share(gradient: Tensor, count: Tensor | None) -> Tensor:
    """Return one row's part of a gradient. If every row is ignored, it must still be finite."""
    return gradient if count is None else gradient / compute("maximum", count, 1.0)


def _cross_entropy_backward(
    needs: Needs,
    gradient: Tensor,
    logits: Tensor,
    targets: Tensor,
    log_sum_exp: Tensor,
    count: Tensor | None,
    ignore_index: int,
) -> Gradients:
    if enabled.get():

        def losses(logits: Tensor) -> Tensor:
            return composed_cross_entropy(logits, targets, ignore_index, "none")

        return recomposed(needs, _share(gradient, count).expand(targets.shape), losses, logits)
    dlogits = new(logits)
    inputs = (logits, targets, log_sum_exp, _share(gradient, count).expand(targets.shape))
    emit(CROSS_ENTROPY_BACKWARD, (ignore_index,), inputs, (dlogits,))
    return (dlogits,)


def _differentiate(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int,
    losses: Tensor,
    dlogits: Tensor | None,
    scale: Tensor,
) -> None:
    """Fill `losses`, and `dlogits` with `scale` times their gradient. The logits are spent."""
    if not logits.is_cpu:
        log_sum_exp = new(losses)
        emit(CROSS_ENTROPY, (ignore_index,), (logits, targets), (losses, log_sum_exp))
        if dlogits is not None:
            inputs = (logits, targets, log_sum_exp, scale.expand(targets.shape))
            emit(CROSS_ENTROPY_BACKWARD, (ignore_index,), inputs, (dlogits,))
        return
    ignored = (targets == ignore_index).unsqueeze(1)
    logits.sub_(logits.amax(1, keepdim=True))
    picked = pick(logits, targets, ignore_index).unsqueeze(1)
    total = logits.exp_().sum(1, keepdim=True)
    losses.copy_((picked + total.log()).masked_fill(ignored, 0).squeeze(1))
    if dlogits is not None:
        logits.scatter_add_(1, targets.unsqueeze(1).masked_fill(ignored, 0), -total)
        dlogits.copy_(logits.mul_((scale / total).masked_fill(ignored, 0)))


class _Frozen(Protocol):
    """A weight that is no tensor, such as a packed matrix, and that does its own products."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def multiply(
        self, a: Tensor, addend: Tensor | None, result: Tensor, transposed: bool
    ) -> None: ...


def _multiply(
    a: Tensor, weight: Tensor | _Frozen, bias: Tensor | None, result: Tensor, transposed: bool
) -> None:
    if isinstance(weight, Tensor):
        emit(MATMUL, (), (a, weight.T if transposed else weight, bias), (result,))
    else:
        weight.multiply(a, bias, result, transposed)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor | _Frozen,
    bias: Tensor | None,
    targets: Tensor,
    ignore_index: int,
    reduction: str,
    chunk: int | None,
) -> Tensor:
    """Return the loss of the logits `x @ weight.T + bias`, of which only a chunk ever exists.

    A chunk's gradients are computed while its logits are at hand, and the backward pass only
    scales them. So the reduction can be "none" only when no gradient is needed.
    """
    rows, classes = x.shape[0], weight.shape[0]
    chunk = min(rows, chunk or max(_CHUNK_ELEMENTS // classes // 128 * 128, 128))
    wide = x.dtype.computes_in
    dx, dweight, dbias = (
        new(each, dtype=wide) if isinstance(each, Tensor) and needs_grad(each) else None
        for each in (x, weight, bias)
    )
    inputs = (x, weight, bias)
    mixed = autocast_dtype(x)
    x = x.detach().to(mixed or x.dtype)
    half = x.dtype.is_widened
    if isinstance(weight, Tensor):
        weight = (half_weight(weight, mixed) if mixed else weight).detach()
        half = half and x.dtype is weight.dtype
    factor = _HALF_SCALE if half else 1.0
    losses = new(targets, dtype=wide)
    with no_grad():
        scale = losses.new_full((), factor)
        for start in range(0, rows, chunk):
            part = slice(start, start + chunk)
            features = x[part]
            logits = new_aligned(x, contiguous(wide, (len(features), classes)))
            _multiply(features, weight, bias, logits, transposed=True)
            if dx is dweight is dbias is None:
                _differentiate(logits, targets[part], ignore_index, losses[part], None, scale)
                continue
            dlogits = new_aligned(x, logits._layout._replace(dtype=x.dtype)) if half else logits
            _differentiate(logits, targets[part], ignore_index, losses[part], dlogits, scale)
            if dx is not None:
                _multiply(dlogits, weight, None, dx[part], transposed=False)
            if dweight is not None:
                emit(MATMUL, (), (dlogits.T, features, dweight if start else None), (dweight,))
            if dbias is not None:
                sums = dlogits.sum(0, dtype=wide)
                dbias = dbias + sums if start else sums
            # Frees this chunk before the next is allocated.
            del logits, dlogits
    count = _count(targets, ignore_index, reduction)
    loss = _reduced(losses, count, reduction)
    saved = (count, factor, dx, dweight, dbias)
    record_once("linear_cross_entropy", loss, inputs, _scale_gradients, *saved)
    return loss


def _scale_gradients(
    needs: Needs, gradient: Tensor, count: Tensor | None, factor: float, *sums: Tensor
) -> Gradients:
    share = _share(gradient, count) / factor
    return [each * share if wanted else None for wanted, each in zip(needs, sums, strict=True)]

"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import webml
from webml import Tensor
from webml.core.backend import Array
from webml.nn.functional._losses import choose_reduction
from webml.ops.padding import pad
from webml.ops.rows import require_float, widened

Lengths = Tensor | Sequence[int] | int

# The log of a probability of zero. An infinity would make the gradients NaN.
_IMPOSSIBLE = -1e30


def _lengths(name: str, lengths: Lengths, batch: int, most: int) -> Array:
    listed = np.ravel(
        lengths.tolist() if isinstance(lengths, Tensor) else list(map(int, np.ravel(lengths)))
    )
    if (
        len(listed) != batch
        or listed.dtype.kind != "i"
        or not 0 <= min(listed) <= max(listed) <= most
    ):
        raise RuntimeError(f"ctc_loss: {name} must be {batch} integer(s) from 0 to {most}")
    return listed


def _states(targets: Tensor, lengths: Array, blank: int) -> Tensor:
    """Return each target with a blank around each label, as (N, 2 * longest + 1)."""
    if targets.ndim == 1 and len(targets) == lengths.sum():
        starts = lengths.cumsum() - lengths
    elif targets.ndim == 2 and len(targets) == len(lengths):
        starts = np.arange(len(lengths)) * targets.shape[1]
    else:
        shape = tuple(targets.shape)
        raise RuntimeError(f"ctc_loss: targets of shape {shape} do not fit target_lengths")
    states = np.arange(2 * lengths.max() + 1)
    is_label = (states % 2 == 1) & (states // 2 < lengths[:, None])
    places = np.where(is_label, 1 + starts[:, None] + states // 2, 0)
    return pad(targets.flatten().long(), (1, 0), value=blank)[
        webml.tensor(places, device=targets.device)
    ]


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the negative log-probability of all the paths through (T, N, C) that spell a target.

    The targets are rows (N, S), or one after another. The mean first divides each loss by its
    target's length. Lengths are read by Python, so keep them on the CPU. As in PyTorch, the
    gradient is only right for `log_probs` that come from `log_softmax`.
    """
    choose_reduction(None, None, reduction)
    require_float("ctc_loss", log_probs)
    if log_probs.ndim not in (2, 3) or not log_probs.numel():
        raise RuntimeError(f"ctc_loss: expected (T, N, C) or (T, C), got {tuple(log_probs.shape)}")
    scores = widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    steps, batch, classes = scores.shape
    if not 0 <= blank < classes:
        raise RuntimeError(f"ctc_loss: blank {blank} is none of the {classes} classes")
    if log_probs.ndim == 2 and targets.ndim == 1:
        targets = targets.unsqueeze(0)
    device = scores.device
    durations = _lengths("input_lengths", input_lengths, batch, steps)
    sizes = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    states = _states(targets.to(device), sizes, blank)
    count = states.shape[1]
    is_running = webml.tensor(np.arange(steps)[:, None] < durations, device=device).unsqueeze(2)

    # A path may leave out the blank between two labels that differ.
    must_pause = states == pad(states, (2, 0), value=blank)[:, :count]
    emissions = scores.gather(2, states.expand(steps, -1, -1)).clamp(min=_IMPOSSIBLE)
    paths = pad(scores.new_zeros(batch, 1), (0, count - 1), value=_IMPOSSIBLE)
    for step, emission in enumerate(emissions.unbind(0)[: durations.max()]):
        shifted = pad(paths, (2, 0), value=_IMPOSSIBLE)
        ways = (paths, shifted[:, 1:-1], shifted[:, :-2].masked_fill(must_pause, _IMPOSSIBLE))
        paths = webml.where(is_running[step], webml.stack(ways).logsumexp(0) + emission, paths)
    ends = webml.tensor(2 * sizes[:, None] + (0, 1), device=device)
    losses = -pad(paths, (1, 0), value=_IMPOSSIBLE).gather(1, ends).logsumexp(1)

    # This adds nothing to the loss, and to its gradient what `log_softmax` takes away again.
    total = scores.masked_fill(~is_running, _IMPOSSIBLE).exp().sum((0, 2))
    losses = losses + (total - total.detach())
    losses = losses.masked_fill(losses > -_IMPOSSIBLE / 2, 0 if zero_infinity else math.inf)
    if reduction == "mean":
        losses = (losses / webml.tensor(sizes.clip(min=1), device=device)).mean()
    elif reduction == "sum" or log_probs.ndim == 2:
        losses = losses.sum()
    return losses.to(log_probs.dtype)

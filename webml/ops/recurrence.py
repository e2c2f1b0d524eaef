"""One layer of a recurrent network.

Its inputs are the rows of all time steps, one step after another. Step t has the first `sizes[t]`
sequences, so padded and packed batches are the same here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from webml.autograd.grad_mode import enabled
from webml.core.dtype import float32, join
from webml.core.instructions import RECURRENCE, RECURRENCE_BACKWARD, RECURRENT_CELLS
from webml.core.layout import Shape
from webml.ops.base import Gradients, Needs, emit, needs_grad, new, recomposed, record
from webml.ops.joining import cat, stack
from webml.ops.matmul import linear, product
from webml.ops.rows import packed, seen_as
from webml.tensor import Tensor

State = tuple[Tensor, ...]

# A step takes the projections of the input and of the hidden state, and the last state.


def _tanh_step(new: Tensor, old: Tensor, state: State) -> State:
    return ((new + old).tanh(),)


def _relu_step(new: Tensor, old: Tensor, state: State) -> State:
    return ((new + old).relu(),)


def _lstm_step(new: Tensor, old: Tensor, state: State) -> State:
    write, keep, candidate, show = (new + old).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_step(new: Tensor, old: Tensor, state: State) -> State:
    new_reset, new_keep, new_candidate = new.chunk(3, -1)
    old_reset, old_keep, old_candidate = old.chunk(3, -1)
    candidate = (new_candidate + (new_reset + old_reset).sigmoid() * old_candidate).tanh()
    return (candidate + (new_keep + old_keep).sigmoid() * (state[0] - candidate),)


STEPS = {"RNN_TANH": _tanh_step, "RNN_RELU": _relu_step, "LSTM": _lstm_step, "GRU": _gru_step}


class Weights(NamedTuple):
    """The parameters of one layer in one direction."""

    weight_ih: Tensor
    bias_ih: Tensor | None
    weight_hh: Tensor
    bias_hh: Tensor | None
    weight_hr: Tensor | None


def recur(
    mode: str, rows: Tensor, sizes: Shape, first: State, directions: Sequence[Weights]
) -> tuple[Tensor, State]:
    """Return each row's output and the last state. A state's parts are (directions, batch, H)."""
    if rows.is_cpu or 0 in rows._layout.shape or directions[0].weight_hr is not None:
        projected = [linear(rows, each.weight_ih, each.bias_ih) for each in directions]
        return _composed(mode, projected, sizes, first, [each[2:] for each in directions])
    weight_ih, bias_ih, weight_hh, bias_hh, _ = (
        each[0] if len(each) == 1 or each[0] is None else cat(each)
        for each in zip(*directions, strict=True)
    )
    y, last = _fused(mode, sizes, linear(rows, weight_ih, bias_ih), weight_hh, bias_hh, *first)
    return y, last.to(y.dtype).unbind(2)


def _sweep(
    mode: str, steps: Sequence[Tensor], state: State, weights: Sequence[Tensor | None]
) -> tuple[list[Tensor], State]:
    weight, bias, projection = weights
    assert weight is not None
    results = []
    for new_part in steps:
        size = new_part.shape[0]
        is_whole = size == state[0].shape[0]
        active = state if is_whole else tuple(part[:size] for part in state)
        active = STEPS[mode](new_part, linear(active[0], weight, bias), active)
        if projection is not None:
            active = (linear(active[0], projection), *active[1:])
        results.append(active[0])
        if not is_whole:
            pairs = zip(active, state, strict=True)
            active = tuple(cat([moved, idle[size:]]) for moved, idle in pairs)
        state = active
    return results, state


def _composed(
    mode: str,
    projected: Sequence[Tensor],
    sizes: Shape,
    first: State,
    weights: Sequence[Sequence[Tensor | None]],
) -> tuple[Tensor, State]:
    """Return what the kernel does, from plain ops. Each sequence has an item a direction."""
    outputs, ends = [], []
    for direction, rows in enumerate(projected):
        order = -1 if direction else 1
        start = tuple(part[direction] for part in first)
        results, end = _sweep(mode, rows.split(sizes)[::order], start, weights[direction])
        outputs.append(cat(results[::order]))
        ends.append(end)
    y = cat(outputs, 1) if len(outputs) > 1 else outputs[0]
    return y, tuple(stack(parts) for parts in zip(*ends, strict=True))


def _fused(
    mode: str, sizes: Shape, projected: Tensor, weight: Tensor, bias: Tensor | None, *first: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the outputs, and the last state as (directions, batch, parts, H)."""
    cell = RECURRENT_CELLS[mode]
    directions, batch, units = first[0]._layout.shape
    count = projected._layout.shape[0]
    state = new(projected, (directions, batch, cell.states, units), float32)
    for place, part in enumerate(first):
        state[:, :, place] = part.detach()
    last = new(state)
    y = new(projected, (count, directions * units), join(projected.dtype, first[0].dtype))
    inputs = (projected, weight, bias, *first)
    kept = (count, directions, cell.states + cell.kept, units)
    saved = [new(state, kept)] if needs_grad(*inputs) else []
    by_gate = (directions, cell.gates, units)
    operands = (
        state,
        seen_as(weight, (*by_gate, units)),
        None if bias is None else seen_as(bias, by_gate),
        seen_as(projected, (count, *by_gate)),
    )
    outputs = (last, seen_as(y, (count, directions, units)), *saved)
    emit(RECURRENCE, (mode, sizes), operands, outputs)
    record("recurrence", (y, last), inputs, _backward, (mode, sizes), *saved, *inputs)
    return y, last


def _differentiable_backward(
    needs: Needs, gradients: Gradients, options: tuple[str, Shape], *inputs: Tensor | None
) -> Gradients:
    def composed(projected: Tensor, weight: Tensor, bias: Tensor | None, *first: Tensor) -> Tensor:
        directions = len(first[0])
        biases = [None] * directions if bias is None else bias.chunk(directions)
        weights = [(*pair, None) for pair in zip(weight.chunk(directions), biases, strict=True)]
        y, last = _composed(options[0], projected.chunk(directions, 1), options[1], first, weights)
        pairs = zip((y, stack(last, 2)), gradients, strict=True)
        return cat([value.flatten() for value, gradient in pairs if gradient is not None])

    seed = cat([each.flatten() for each in gradients if each is not None])
    return recomposed(needs, seed, composed, *inputs)


def _backward(
    needs: Needs,
    gradients: Gradients,
    options: tuple[str, Shape],
    saved: Tensor,
    projected: Tensor,
    weight: Tensor,
    *rest: Tensor | None,
) -> Gradients:
    if enabled.get():
        return _differentiable_backward(needs, gradients, options, projected, weight, *rest)
    gates, states, _ = RECURRENT_CELLS[options[0]]
    count, directions, _, units = saved._layout.shape
    dy, dlast = gradients
    carried = saved.new_zeros((directions, options[1][0], gates + states, units))
    if dlast is not None:
        carried[:, :, gates:] = dlast
    dfirst = new(carried)
    dprojections = new(saved, (2 if options[0] == "GRU" else 1, count, directions, gates, units))
    operands = (
        carried,
        packed(seen_as(weight, (directions, 1, gates * units, units)).mT),
        saved,
        None if dy is None else seen_as(dy, (count, directions, units)),
    )
    emit(RECURRENCE_BACKWARD, options, operands, (dfirst, dprojections))

    dweight = dbias = None
    dold = dprojections[-1].view(count, directions, -1)
    if needs[1]:
        dweight = product(dold.permute(1, 2, 0), saved[:, :, 0].transpose(0, 1)).view(-1, units)
    if needs[2]:
        dbias = dold.sum(0).view(-1)
    return dprojections[0].view(count, -1), dweight, dbias, *dfirst[:, :, gates:].unbind(2)

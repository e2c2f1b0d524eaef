"""Padding, with a constant or with a tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence

from webml.ops.base import sizes
from webml.ops.creation import arange
from webml.tensor import Tensor


def _constant(input: Tensor, margins: list[tuple[int, int, int]], value: float) -> Tensor:
    shape = list(input.shape)
    source, target = [slice(None)] * input.ndim, [slice(None)] * input.ndim
    for dim, before, after in margins:
        size = shape[dim]
        if size + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad: ({before}, {after}) cuts more than the size {size}")
        shape[dim] += before + after
        source[dim] = slice(max(-before, 0), size + min(after, 0))
        target[dim] = slice(max(before, 0), shape[dim] - max(after, 0))
    result = input.new_full(shape, value)
    result[tuple(target)] = input[tuple(source)]
    return result


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Extend the last dimensions. `pad` holds (before, after) for each, starting with the last.

    The mode is "constant", "reflect", "replicate" or "circular". Negative amounts cut.
    """
    amounts = sizes((pad,))
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: {amounts} is not a pair each for at most {input.ndim} dimensions")
    pairs = enumerate(zip(amounts[::2], amounts[1::2], strict=True))
    margins = [(input.ndim - 1 - position, before, after) for position, (before, after) in pairs]
    if mode == "constant" or not margins:
        return _constant(input, margins, value or 0)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: unknown mode {mode!r}")
    if value:
        raise RuntimeError(f"pad: the mode {mode!r} takes no value")
    for dim, before, after in margins:
        if mode == "circular" and min(before, after) < 0:
            # What is cut off does not come round again.
            input = _constant(input, [(dim, min(before, 0), min(after, 0))], 0)
            before, after = max(before, 0), max(after, 0)
            if before == after == 0:
                continue
        size = input.size(dim)
        most = {"reflect": size - 1, "circular": size}.get(mode, max(before, after))
        if max(before, after) > most or size + before + after <= 0 or not size:
            raise RuntimeError(f"pad: cannot {mode} a size of {size} by ({before}, {after})")
        positions = arange(-before, size + after, device=input.device)
        if mode == "reflect":
            positions = size - 1 - (size - 1 - positions.abs()).abs()
        else:
            positions = positions % size if mode == "circular" else positions.clamp(0, size - 1)
        input = input.index_select(dim, positions)
    return input

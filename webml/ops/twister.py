"""The numbers that PyTorch draws on the CPU: a Mersenne Twister, and how each op spends its words.

Everything here is flat NumPy arrays, in the order of drawing. Two words make 64 bits, the first of
them the high half.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from webml.backends.cpu import simd
from webml.core.backend import Array
from webml.core.dtype import DType, float64

_WORDS = 624
# Normal numbers are made in blocks of this many, in which element j pairs with element j + 8.
_BLOCK = 16
# Long draws go in pieces whose temporaries stay in the processor's cache.
_PIECE = 1 << 14
# A shorter draw does not repay moving the state to the SIMD kernel and back.
_SIMD_COUNT = 1 << 13

# The bytes of `torch.get_rng_state()`. The gaps hold nothing that PyTorch still uses.
_STATE = np.dtype(
    {
        "names": ["seed", "left", "is_seeded", "next", "words", "spare", "has_spare"],
        "formats": ["<u8", "<i4", "<i4", "<u8", f"({_WORDS},)<u8", "<f8", "<i4"],
        "offsets": [0, 8, 12, 16, 24, 5024, 5040],
        "itemsize": 5056,
    }
)


def _pieces(values: Array) -> Iterator[Array]:
    return (values[start : start + _PIECE] for start in range(0, len(values), _PIECE))


def _box_muller(values: Array, mean: float, std: float) -> None:
    """Turn whole blocks of uniform numbers into normal ones, in place."""
    if simd.ran("box_muller", values, mean, std):
        return
    halves = values.reshape(-1, 2, _BLOCK // 2).swapaxes(0, 1)
    # NumPy's vector loops need a longer run than half a block.
    first, second = np.ascontiguousarray(halves)
    radius = np.sqrt(-2 * np.log(1 - first))
    angle = math.tau * second
    halves[0] = radius * np.cos(angle) * std + mean
    halves[1] = radius * np.sin(angle) * std + mean


class Twister:
    """A stream of 32-bit words, and the normal number that the last pair had to spare."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._source = np.random.RandomState(seed & 0xFFFFFFFF)
        self.spare: float | None = None

    def place(self) -> tuple[Array, int]:
        """Return the current block of words, and how many of them are spent."""
        current: Any = self._source.get_state()
        return current[1], current[2]

    def move_to(self, words: ArrayLike, position: int) -> None:
        """Go on from a `place`."""
        self._source.set_state(("MT19937", np.asarray(words).astype(np.uint32), position, 0, 0.0))

    def state(self) -> Array:
        """Return the bytes that PyTorch's generator would give."""
        words, position = self.place()
        is_unused = position == _WORDS and words[0] == self.seed & 0xFFFFFFFF
        data = np.zeros(_STATE.itemsize, np.uint8)
        counters = (_WORDS + 1 - position, True, 0 if is_unused else position)
        data.view(_STATE)[0] = (
            self.seed,
            *counters,
            words,
            self.spare or 0,
            self.spare is not None,
        )
        return data

    @staticmethod
    def restored(data: Array) -> Twister:
        """Return the twister whose `state` is `data`."""
        state = np.ascontiguousarray(data).view(_STATE)[0]
        if not (state["is_seeded"] and 0 < state["left"] <= _WORDS and state["next"] <= _WORDS):
            raise RuntimeError("set_state: these bytes are not the state of a generator")
        twister = Twister(int(state["seed"]))
        twister.move_to(state["words"], _WORDS + 1 - int(state["left"]))
        twister.spare = float(state["spare"]) if state["has_spare"] else None
        return twister

    def _bits(self, count: int, is_wide: bool) -> Array:
        if is_wide:
            return self._source.randint(0, 2**64, count, np.uint64)
        return self._source.randint(0, 2**32, count, np.uint32)

    def units(self, count: int, dtype: DType = float64) -> Array:
        """Return float32 or float64 numbers on [0, 1), from as many low bits as they can hold."""
        bits = self._bits(count, dtype is float64)
        bits &= (1 << dtype.digits) - 1
        # Signed integers convert several times faster.
        values: Array = bits.view(f"i{dtype.itemsize}").astype(dtype.numpy)
        values *= 2.0**-dtype.digits
        return values

    def _filled_by_simd(self, values: Array, low: float, high: float) -> bool:
        if len(values) < _SIMD_COUNT or not simd.module():
            return False
        words, position = self.place()
        if not simd.ran("twist", words, position, low, high, values):
            return False
        self.move_to(words, (position + len(values) - 1) % _WORDS + 1)
        return True

    def uniform(self, count: int, dtype: DType, low: float, high: float) -> Array:
        """Return float32 or float64 numbers on [low, high)."""
        values = np.empty(count, dtype.numpy)
        start, end = np.array([low, high], dtype.numpy)
        if self._filled_by_simd(values, start, end):
            return values
        for piece in _pieces(values):
            # PyTorch multiplies and adds with a single rounding, which float64 has room for.
            wide = self.units(len(piece), dtype).astype(np.float64, copy=False)
            wide *= end - start
            wide += start
            piece[:] = wide
            piece[piece == end] = start
        return values

    def coins(self, count: int, p: float) -> Array:
        """Return bools that are true at probability `p`."""
        values = np.empty(count, np.bool_)
        for piece in _pieces(values):
            np.less(self.units(len(piece)), p, out=piece)
        return values

    def exponential(self, count: int) -> Array:
        """Return float64 waiting times of rate 1."""
        return -np.log1p(-self.units(count))

    def normal_pairs(self, count: int) -> Array:
        """Return float64 standard normal numbers, two at a time, and keep an odd one for later."""
        kept = [] if self.spare is None else [self.spare]
        turn, distance = self.units((count - len(kept) + 1) // 2 * 2).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log1p(-distance)), math.tau * turn
        pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)
        values = np.concatenate([kept, pairs.ravel()])
        self.spare = float(values[-1]) if len(values) > count else None
        return values[:count]

    def normal(
        self, count: int, dtype: DType, mean: float, std: float, is_contiguous: bool
    ) -> Array:
        """Return the normal numbers of a tensor, in `dtype.computes_in`."""
        working = dtype.computes_in
        if count < _BLOCK or not is_contiguous:
            return (self.normal_pairs(count) * std + mean).astype(working.numpy)
        values = np.empty(count, working.numpy)
        rest = count % _BLOCK
        is_filled = self._filled_by_simd(values[: count - rest], 0, 1)
        for piece in _pieces(values[: count - rest]):
            if not is_filled:
                piece[:] = self.units(len(piece), working)
            _box_muller(piece, mean, std)
        if rest:
            # A last block overlaps the one before. Except for half floats, the rest is drawn twice.
            values[-_BLOCK:] = self.units(_BLOCK + rest * (dtype is working), working)[-_BLOCK:]
            _box_muller(values[-_BLOCK:], mean, std)
        return values

    def integers(self, count: int, low: int, high: int, is_wide: bool | None = None) -> Array:
        """Return int64 numbers on [low, high). By default a large range takes two words each."""
        span = high - low
        bits = self._bits(count, span >= 2**28 if is_wide is None else is_wide)
        values = (bits % span if span < 2**64 else bits).astype(np.int64)
        return values + low if span < 2**64 else values

    def permutation(self, count: int) -> Array:
        """Return the numbers below `count`, shuffled by Fisher and Yates's method."""
        order = np.arange(count, dtype=np.int64)
        places = order[:-1].copy()
        places += self._bits(len(places), False) % (count - places)
        # Python indexes a memoryview much faster than an array.
        items = order.data
        for here, there in enumerate(places.data):
            items[here], items[there] = items[there], items[here]
        return order

    def categories(self, weights: Array, count: int) -> Array:
        """Return `count` indices for each row of a matrix of weights, with replacement."""
        totals = weights.cumsum(1)
        totals /= totals[:, -1:].copy()
        drawn = np.empty((len(weights), count), np.int64)
        for row, bounds in zip(drawn, totals, strict=True):
            row[:] = bounds.searchsorted(self.units(count))
        return drawn

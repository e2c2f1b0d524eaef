"""Where random numbers come from.

Each random op draws one key of two words, and hashes it with the position of each element. So a
seed gives the same numbers on every device, and in eager and replayed steps alike.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token

import numpy as np

from webml._device import DeviceLike
from webml._device import device as Device
from webml.core import recording
from webml.core.backend import Array
from webml.core.dtype import int32, uint8
from webml.ops.base import feed
from webml.ops.conversion import from_numpy
from webml.tensor import Tensor

_MASK = 2**64 - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _scrambled(x: int) -> int:
    """The output function of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


class Generator:
    """A stream of random numbers: a seed and a count of draws. It serves both devices."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = Device(device or "cpu")
        recording.interrupt("makes a generator")
        self._seed = 0
        self._draws = 0

    def _restart(self, seed: int, draws: int) -> Generator:
        recording.interrupt("seeds a generator")
        self._seed, self._draws = seed & _MASK, draws
        return self

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream that belongs to `seed`."""
        return self._restart(int(seed), 0)

    def seed(self) -> int:
        """Start a stream that the operating system chooses, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """Return the seed."""
        recording.interrupt("reads a generator's seed")
        return self._seed

    def get_state(self) -> Tensor:
        """Return the position in the stream, as 16 bytes: the seed and the count of draws."""
        recording.interrupt("reads a generator's state")
        return from_numpy(np.array([self._seed, self._draws], "<u8").view(np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to what `get_state` returned."""
        if not isinstance(new_state, Tensor) or (new_state.dtype, new_state.shape) != (
            uint8,
            (16,),
        ):
            raise RuntimeError("set_state: expected the 16 bytes that webml's get_state returns")
        return self._restart(*np.frombuffer(bytes(new_state.tolist()), "<u8").tolist())

    def _next_key(self) -> Array:
        self._draws += 1
        key = _scrambled(_scrambled(self._seed) + self._draws * _GOLDEN_RATIO & _MASK)
        return np.frombuffer(key.to_bytes(8, "little"), np.int32)


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, which serves both devices."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """Return the seed of the default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """Return the state of the default generator."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore the state of the default generator."""
    default_generator.set_state(new_state)


# The tapes that are open, outermost first, each with the keys it has left if it is replaying.
_Open = tuple[tuple["KeyTape", Iterator[Tensor] | None], ...]
_tapes: ContextVar[_Open] = ContextVar("key_tapes", default=())


class KeyTape:
    """Keeps the keys drawn within it, so that code run again can draw the same numbers.

    Restoring a generator's state would do that too, but not in the replay of a captured step.
    """

    def __init__(self) -> None:
        self.keys: list[Tensor] = []
        self._tokens: list[Token[_Open]] = []

    def __enter__(self) -> KeyTape:
        self._tokens.append(_tapes.set((*_tapes.get(), (self, None))))
        return self

    def __exit__(self, *exception: object) -> None:
        _tapes.reset(self._tokens.pop())

    @contextmanager
    def replay(self) -> Iterator[None]:
        """Hand out the kept keys in order, and leave the generators alone."""
        token = _tapes.set(((self, iter(self.keys)),))
        try:
            yield
        finally:
            _tapes.reset(token)


def draw_key(like: Tensor, generator: Generator | None = None) -> Tensor:
    """Return the next key, int32 (2,), on the device of `like`."""
    if recording.active is not None and like.is_cpu:
        recording.interrupt("draws random numbers on the CPU. Draw them on the GPU")
    tapes = _tapes.get()
    if tapes and tapes[0][1] is not None:
        key = next(tapes[0][1], None)
        if key is None:
            raise RuntimeError("a recomputed function drew more random numbers than at first")
    else:
        key = feed(like, int32, (2,), (generator or default_generator)._next_key)
    for tape, replaying in tapes:
        if replaying is None:
            tape.keys.append(key)
    return key

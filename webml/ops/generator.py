"""Where random numbers come from.

Each random op draws one key of two words, and hashes it with the position of each element. So a
seed gives the same numbers on every device, and in eager and replayed steps alike.

Under the alias, ops on the CPU draw from a generator's second stream instead: PyTorch's twister.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from webml._device import DeviceLike
from webml._device import device as Device
from webml.core import flavor, recording
from webml.core.backend import Array
from webml.core.dtype import int32, uint8
from webml.ops.base import feed
from webml.ops.conversion import from_numpy
from webml.tensor import Tensor

if TYPE_CHECKING:
    from webml.ops.twister import Twister

Source = TypeVar("Source")

_MASK = 2**64 - 1
_PYTORCH_DEFAULT_SEED = 67280421310721
_OWN_STATE_BYTES, _PYTORCH_STATE_BYTES = 16, 5056
# PyTorch writes zeros there, which stand for the twister's own seed and no draws.
_UNUSED_WORDS = [627, 629]
_DRAWS_ON_THE_CPU = "draws random numbers on the CPU. Draw them on the GPU"
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _scrambled(x: int) -> int:
    """The output function of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


def _twister_class() -> type[Twister]:
    from webml.ops.twister import Twister  # Only the alias needs it.

    return Twister


class Generator:
    """A stream of random numbers: a seed and a count of draws. It serves both devices.

    Under the alias, a generator of the CPU gives PyTorch's numbers there, and has PyTorch's state.
    """

    # A twister, or its seed until it is needed. After a state of 16 bytes was loaded it is None,
    # and the CPU goes on with the stream that the state belongs to.
    _host: Twister | int | None = None

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = Device(device or "cpu")
        recording.interrupt("makes a generator")
        self._seed = 0
        self._draws = 0
        self._host = _PYTORCH_DEFAULT_SEED

    def _restart(self, seed: int, draws: int) -> Generator:
        recording.interrupt("seeds a generator")
        self._seed, self._draws = seed & _MASK, draws
        return self

    def _is_pytorchs(self) -> bool:
        return flavor.is_pytorch and self._host is not None and self.device.type == "cpu"

    def _twister(self) -> Twister:
        assert self._host is not None
        if isinstance(self._host, int):
            self._host = _twister_class()(self._host)
        return self._host

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream that belongs to `seed`."""
        self._host = self._restart(int(seed), 0)._seed
        return self

    def seed(self) -> int:
        """Start a stream that the operating system chooses, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """Return the seed."""
        recording.interrupt("reads a generator's seed")
        return self._twister().seed if self._is_pytorchs() else self._seed

    def get_state(self) -> Tensor:
        """Return the position in the stream, as 16 bytes: the seed and the count of draws.

        Under the alias, a generator of the CPU returns the 5056 bytes that PyTorch's does, with its
        position on the GPU in some that PyTorch leaves unused.
        """
        if not self._is_pytorchs():
            return self._own_state()
        recording.interrupt("reads a generator's state")
        twister = self._twister()
        state = twister.state()
        state.view("<u8")[_UNUSED_WORDS] = self._seed ^ twister.seed, self._draws
        return from_numpy(state)

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to what `get_state` returned."""
        if not flavor.is_pytorch or not _is_state(new_state, _PYTORCH_STATE_BYTES):
            self._set_own_state(new_state)
            self._host = None
        elif self.device.type == "cpu":
            state = np.ascontiguousarray(new_state.numpy())
            self._host = twister = _twister_class().restored(state)
            seed, draws = state.view("<u8")[_UNUSED_WORDS].tolist()
            self._restart(seed ^ twister.seed, draws)
        else:
            raise RuntimeError("set_state: a generator of the GPU cannot take the CPU's state")
        return self

    def clone_state(self) -> Generator:
        """Return a new generator that goes on as this one would."""
        recording.interrupt("reads a generator's state")
        return copy.deepcopy(self)

    __copy__ = clone_state

    def _own_state(self) -> Tensor:
        recording.interrupt("reads a generator's state")
        return from_numpy(np.array([self._seed, self._draws], "<u8").view(np.uint8))

    def _set_own_state(self, state: Tensor) -> None:
        if not _is_state(state, _OWN_STATE_BYTES):
            raise RuntimeError(
                "set_state: expected the 16 bytes that webml's get_state returns, or under "
                "alias_torch the 5056 of a generator of the CPU"
            )
        self._restart(*np.frombuffer(bytes(state.tolist()), "<u8").tolist())

    def _swap(self, other: Generator) -> None:
        """Exchange both streams with another generator."""
        recording.interrupt("seeds a generator")
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__

    def _next_key(self) -> Array:
        self._draws += 1
        key = _scrambled(_scrambled(self._seed) + self._draws * _GOLDEN_RATIO & _MASK)
        return np.frombuffer(key.to_bytes(8, "little"), np.int32)


def _is_state(state: object, size: int) -> bool:
    return isinstance(state, Tensor) and (state.dtype, state.shape) == (uint8, (size,))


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
_Open = tuple[tuple["KeyTape", Iterator[Any] | None], ...]
_tapes: ContextVar[_Open] = ContextVar("key_tapes", default=())


class KeyTape:
    """Keeps the keys drawn within it, so that code run again can draw the same numbers.

    Restoring a generator's state would do that too, but not in the replay of a captured step.
    For a draw from a twister, the key is the twister's state.
    """

    def __init__(self) -> None:
        self.keys: list[Tensor | Array] = []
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


def _taped(draw: Callable[[], Source]) -> Source:
    """Return `draw()`, or what it gave the first time if a tape is replaying."""
    tapes = _tapes.get()
    if tapes and tapes[0][1] is not None:
        key: Any = next(tapes[0][1], None)
        if key is None:
            raise RuntimeError("a recomputed function drew more random numbers than at first")
    else:
        key = draw()
    for tape, replaying in tapes:
        if replaying is None:
            tape.keys.append(key)
    return key  # type: ignore[no-any-return]


def draw_key(like: Tensor, generator: Generator | None = None) -> Tensor:
    """Return the next key, int32 (2,), on the device of `like`."""
    if recording.active is not None and like.is_cpu:
        recording.interrupt(_DRAWS_ON_THE_CPU)
    return _taped(lambda: feed(like, int32, (2,), (generator or default_generator)._next_key))


def follows_pytorch(like: Tensor | None = None, generator: Generator | None = None) -> bool:
    """Tell whether draws on the device of `like`, or else on the CPU, must be PyTorch's."""
    return (generator or default_generator)._is_pytorchs() and (like is None or like.is_cpu)


def draw_twister(like: Tensor, generator: Generator | None = None) -> Twister | None:
    """Return the twister for one op to draw from, or None if the op is to use keys."""
    if not follows_pytorch(like, generator):
        return None
    recording.interrupt(_DRAWS_ON_THE_CPU)
    twister = (generator or default_generator)._twister()
    if tapes := _tapes.get():
        state = _taped(twister.state)
        return twister if tapes[0][1] is None else twister.restored(state)
    return twister

"""Orders in which to visit a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import webml
from webml import Generator, Tensor
from webml.ops.generator import follows_pytorch

Index = TypeVar("Index", covariant=True)

# Programs ask for billions of samples to mean "for ever".
_DRAWS_AT_ONCE = 1 << 20
_PYTORCH_DRAWS_AT_ONCE = 32


class Sampler(Generic[Index]):
    """An order of indices. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


def _shuffled(count: int, generator: Generator | None) -> Any:
    return webml.randperm(count, generator=generator, device="cpu").tolist()


def draw_seed(generator: Generator | None) -> int:
    """Return a seed for another generator."""
    return int(webml.empty((), dtype=webml.int64, device="cpu").random_(generator=generator))


class RandomSampler(Sampler[int]):
    """Indices in a new random order on each pass."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator
        if self.num_samples <= 0 or not len(data_source):
            raise ValueError("RandomSampler: there are no samples to draw")

    @property
    def num_samples(self) -> int:
        """The number of indices in a pass."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        count, wanted = len(self.data_source), self.num_samples
        generator, at_once, end = self.generator, _DRAWS_AT_ONCE, wanted
        if follows_pytorch(generator=generator):
            generator = generator or Generator().manual_seed(draw_seed(None))
            # PyTorch shuffles once more for the rest of a pass, even if there is none. Only a
            # generator that was given can show that.
            at_once, end = _PYTORCH_DRAWS_AT_ONCE, wanted + (self.generator is not None)
        if self.replacement:
            for done in range(0, wanted, at_once):
                shape = (min(at_once, wanted - done),)
                yield from webml.randint(count, shape, generator=generator, device="cpu").tolist()
        else:
            for done in range(0, end, count):
                yield from _shuffled(count, generator)[: wanted - done]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new random order on each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        for place in _shuffled(len(self), self.generator):
            yield self.indices[place]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn with a probability in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = webml.as_tensor(weights, device="cpu").double()
        self.num_samples = num_samples
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        drawn = self.weights.multinomial(len(self), self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Yield lists of `size` items, and then the rest unless `drop_last`."""
    stream = iter(items)
    while batch := list(itertools.islice(stream, size)):
        if len(batch) == size or not drop_last:
            yield batch


class BatchSampler(Sampler[list[int]]):
    """Groups another sampler's indices into lists."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        if not isinstance(batch_size, int) or batch_size <= 0:
            raise ValueError(f"batch_size must be a positive integer, got {batch_size!r}")
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        spare = 0 if self.drop_last else self.batch_size - 1
        return (len(self.sampler) + spare) // self.batch_size

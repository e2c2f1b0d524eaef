"""Batches of samples."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic

import numpy as np

import webml
from webml import Generator, Tensor
from webml.ops.generator import follows_pytorch
from webml.utils.data.dataset import IterableDataset, Sample, Subset, TensorDataset
from webml.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    batched,
    draw_seed,
)
from webml.utils.data.workers import Worker


def _rebuild(like: Sequence[Any], parts: list[Any]) -> Any:
    named = isinstance(like, tuple) and hasattr(like, "_fields")
    return type(like)(*parts) if named else parts


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples into a batch, through any nesting of tuples, lists and dicts.

    Tensors, arrays and numbers become tensors. Strings stay as they are.
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return webml.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic):
        return webml.from_numpy(np.stack(batch))
    if isinstance(first, int | float):
        return webml.tensor(batch, dtype=webml.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise RuntimeError("default_collate: the samples differ in length; pass a collate_fn")
        return _rebuild(first, [default_collate(field) for field in zip(*batch, strict=True)])
    raise TypeError(f"default_collate: cannot batch {type(first).__name__}; pass a collate_fn")


def default_convert(data: Any) -> Any:
    """Turn the arrays in one sample into tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf":
        return webml.as_tensor(data)
    if isinstance(data, Mapping):
        return {key: default_convert(value) for key, value in data.items()}
    if isinstance(data, tuple | list):
        return _rebuild(data, [default_convert(part) for part in data])
    return data


def _is_plain_table(dataset: Any) -> bool:
    is_table = type(dataset) is TensorDataset
    return is_table and all(isinstance(column, Tensor) for column in dataset.tensors)


def _is_row_number(index: Any) -> bool:
    """Tell it from the other things that index a tensor, such as a list, a slice or a mask."""
    if isinstance(index, Tensor):
        return index.ndim == 0 and index.dtype in (webml.int64, webml.int32)
    return type(index) is int or isinstance(index, np.integer)


def _read_ahead(items: Iterator[Any], count: int) -> Iterator[Any]:
    """Take each item `count` turns early, so that a sampler draws when it would in PyTorch."""
    taken = deque(itertools.islice(items, count))

    def give() -> Iterator[Any]:
        while taken:
            taken.extend(itertools.islice(items, 1))
            yield taken.popleft()

    return give()


class DataLoader(Generic[Sample]):
    """Iterates over a dataset in batches.

    Samples are loaded in the calling thread, as a browser has no other, so workers bring no speed.
    They take turns, each with its own copy of the dataset and its own random states, and give the
    batches that PyTorch's processes would. Prefetching and pinned memory are hints.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if num_workers < 0:
            raise ValueError(f"num_workers must be 0 or more, got {num_workers}")
        ordered = shuffle or sampler is not None
        if isinstance(dataset, IterableDataset) and (ordered or batch_sampler is not None):
            raise ValueError("an IterableDataset has its own order: no shuffle and no sampler")
        if shuffle and sampler is not None:
            raise ValueError("give either shuffle or a sampler")
        if batch_sampler is not None and (ordered or batch_size != 1 or drop_last):
            raise ValueError("batch_sampler replaces batch_size, shuffle, sampler and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("drop_last needs a batch_size")
        if shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        elif sampler is None:
            sampler = SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.drop_last = drop_last
        self.generator = generator
        self.num_workers = num_workers
        self.worker_init_fn = worker_init_fn
        self.persistent_workers = persistent_workers
        self._kept_workers: list[Worker] = []
        self.prefetch_factor = prefetch_factor
        self.pin_memory = pin_memory
        default = default_convert if batch_sampler is None else default_collate
        self.collate_fn: Callable[[Any], Any] = collate_fn or default

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        is_stream = isinstance(self.dataset, IterableDataset)
        order = self.sampler if self.batch_sampler is None else self.batch_sampler
        is_pytorchs = follows_pytorch(generator=self.generator)
        # PyTorch starts the sampler before it draws a seed.
        indices = iter(order) if is_pytorchs and not is_stream else order
        if not self.num_workers:
            if is_pytorchs:
                draw_seed(self.generator)  # PyTorch draws the workers' seed even without workers.
            if is_stream:
                return self._stream(self.dataset, self.collate_fn)
            return map(partial(self._load, self.dataset, self.collate_fn), indices)
        workers = self._kept_workers or self._start_workers()
        if self.persistent_workers:
            self._kept_workers = workers
        if is_stream:
            return self._interleave(workers)
        if is_pytorchs:
            indices = _read_ahead(indices, self.num_workers * (self.prefetch_factor or 2))
        return map(self._load_in, itertools.cycle(workers), indices)

    def _base_seed(self) -> int:
        generator = self.generator or webml.default_generator
        if follows_pytorch(generator=generator):
            return draw_seed(generator)
        sampler = self.sampler
        if type(sampler) is RandomSampler and sampler.generator is self.generator:
            # Shuffling moves the generator on, and its order must not depend on the workers.
            generator = generator.clone_state()
        return int(webml.randint(2**62, (), generator=generator, device="cpu"))

    def _start_workers(self) -> list[Worker]:
        seed = self._base_seed()
        shared = (self.num_workers, seed, self.dataset, self.collate_fn, self.worker_init_fn)
        return [Worker(id, *shared) for id in range(self.num_workers)]

    def _stream(self, dataset: Any, collate_fn: Callable[[Any], Any]) -> Iterator[Any]:
        if self.batch_size is None:
            return map(collate_fn, dataset)
        return map(collate_fn, batched(dataset, self.batch_size, self.drop_last))

    def _interleave(self, workers: list[Worker]) -> Iterator[Any]:
        """Yield a batch of each worker's stream in turn, until all have ended."""
        streams: deque[tuple[Worker, Iterator[Any]]] = deque()
        for worker in workers:
            with worker.turn():
                streams.append((worker, self._stream(worker.dataset, worker.collate_fn)))
        while streams:
            worker, stream = streams.popleft()
            with worker.turn():
                batches = list(itertools.islice(stream, 1))
            if batches:
                streams.append((worker, stream))
                yield batches.pop()

    def _load_in(self, worker: Worker, indices: Any) -> Any:
        with worker.turn():
            return self._load(worker.dataset, worker.collate_fn, indices)

    def _load(self, dataset: Any, collate_fn: Callable[[Any], Any], indices: Any) -> Any:
        if self.batch_sampler is None:
            return collate_fn(dataset[indices])
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        if collate_fn is default_collate and _is_plain_table(dataset):
            indices = list(indices)
            if all(map(_is_row_number, indices)):
                # One gather for each tensor, in place of a view and a copy for each sample.
                return list(dataset[webml.from_numpy(np.fromiter(map(int, indices), np.int64))])
        if getattr(dataset, "__getitems__", None):
            return collate_fn(dataset.__getitems__(indices))
        return collate_fn([dataset[index] for index in indices])

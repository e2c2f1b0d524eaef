"""Batches of samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic

import numpy as np

import webml
from webml import Generator, Tensor
from webml.utils.data.dataset import IterableDataset, Sample, Subset, TensorDataset
from webml.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, batched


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


def get_worker_info() -> None:
    """Return None, as PyTorch does in the main process: there are no workers."""


class DataLoader(Generic[Sample]):
    """Iterates over a dataset in batches.

    Samples are loaded in the calling thread, as a browser has no other. The arguments about
    workers, prefetching and pinned memory are hints, and `worker_init_fn` is never called.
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
        self.pin_memory = pin_memory
        default = default_convert if batch_sampler is None else default_collate
        self.collate_fn: Callable[[Any], Any] = collate_fn or default

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            if self.batch_size is None:
                return map(self.collate_fn, self.dataset)
            return map(self.collate_fn, batched(self.dataset, self.batch_size, self.drop_last))
        if self.batch_sampler is None:
            return (self.collate_fn(self.dataset[index]) for index in self.sampler)
        return map(self._load, self.batch_sampler)

    def _load(self, indices: list[int]) -> Any:
        dataset = self.dataset
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        if type(dataset) is TensorDataset and self.collate_fn is default_collate:
            # One gather for each tensor, in place of a view and a copy for each sample.
            return list(dataset[webml.tensor([int(index) for index in indices], device="cpu")])
        if getattr(dataset, "__getitems__", None):
            return self.collate_fn(dataset.__getitems__(indices))
        return self.collate_fn([dataset[index] for index in indices])

"""Datasets, samplers and the loader."""

from collections import namedtuple

import numpy as np
import pytest
from side_by_side import agree, normal

import webml
from webml.utils import data

Pair = namedtuple("Pair", "left right")


def batches(torch, device):
    data = torch.utils.data

    class Records(data.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return {"name": str(index), "pair": Pair(index, index / 2), "row": normal(2) + index}

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    table = data.TensorDataset(torch.tensor(normal(7, 2), device=device), torch.arange(7))
    loaders = [
        data.DataLoader(table, batch_size=3),
        data.DataLoader(table, batch_size=3, drop_last=True),
        data.DataLoader(data.Subset(data.Subset(table, [6, 0, 3]), [2, 0]), batch_size=2),
        data.DataLoader(table + table, batch_sampler=[[0, 13], [8]]),
        data.DataLoader(table, sampler=[4, 1], collate_fn=len),
        data.DataLoader(Records(), batch_size=2),
        data.DataLoader(Records(), batch_size=None),
    ]
    streamed = list(data.DataLoader(Stream(), batch_size=2))
    dtypes = [str(each.dtype).partition(".")[2] for each in next(iter(loaders[5]))["pair"]]
    sizes = [len(part) for part in data.random_split(table, [0.5, 0.3, 0.2])]
    return [(len(loader), list(loader)) for loader in loaders], streamed, dtypes, sizes


@pytest.mark.backends("cpu")
def test_batches_agree_with_pytorch(run):
    agree(run, batches)


def batches_of_other_indices(torch, device):
    data = torch.utils.data
    table = data.TensorDataset(torch.tensor(normal(6, 2), device=device))
    samplers = [
        data.BatchSampler(range(6), 3, drop_last=False),
        [slice(0, 2), slice(3, 5)],
        [(4, 1), (2, 0)],
        torch.tensor([5, -2]),
        torch.tensor([[5], [2]]),
        np.array([5, 2]),
    ]
    return [list(data.DataLoader(table, batch_size=2, sampler=each)) for each in samplers]


@pytest.mark.backends("cpu")
def test_a_table_is_indexed_by_whatever_the_sampler_gives(run):
    agree(run, batches_of_other_indices)


def test_a_table_is_gathered_at_once_only_where_that_gives_the_same(monkeypatch):
    reads, read = [], data.TensorDataset.__getitem__
    monkeypatch.setattr(
        data.TensorDataset, "__getitem__", lambda *pair: reads.append(pair) or read(*pair)
    )
    table = data.TensorDataset(webml.arange(6))
    assert len(list(data.DataLoader(table, batch_size=3, shuffle=True))) == len(reads) == 2
    with pytest.raises(IndexError):
        list(data.DataLoader(table, sampler=[1.5]))
    ((batch,),) = data.DataLoader(data.TensorDataset(np.arange(3)), batch_size=3)
    assert isinstance(batch, webml.Tensor)


def test_shuffling_is_seeded_and_visits_each_sample_once():
    def passes(seed):
        generator = webml.Generator().manual_seed(seed)
        loader = data.DataLoader(range(50), 8, shuffle=True, generator=generator, num_workers=2)
        return [webml.cat(list(loader)).tolist() for _ in range(2)]

    first, second = passes(0)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert passes(0) == [first, second] != passes(1)


def test_random_splits_and_samplers():
    webml.manual_seed(0)
    train, held_out = data.random_split(range(20), [15, 5])
    assert sorted([*train, *held_out]) == list(range(20)) != [*train, *held_out]
    assert sorted(data.SubsetRandomSampler([9, 4, 7])) == [4, 7, 9]
    assert set(data.RandomSampler(range(3), replacement=True, num_samples=99)) == {0, 1, 2}
    counts = np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 2000)))
    np.testing.assert_allclose(counts / 2000, [0.25, 0, 0.75], atol=0.04)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="one length"):
        data.TensorDataset(webml.ones(2), webml.ones(3))
    with pytest.raises(ValueError, match="does not sum"):
        data.random_split(range(5), [2, 2])
    with pytest.raises(ValueError, match="either shuffle or a sampler"):
        data.DataLoader(range(5), shuffle=True, sampler=[0])
    with pytest.raises(ValueError, match="batch_size"):
        data.DataLoader(range(5), batch_size=0)
    with pytest.raises(RuntimeError, match="differ in length"):
        data.default_collate([[1], [1, 2]])


def test_an_endless_sampler_draws_only_what_is_asked_for():
    sampler = data.RandomSampler(range(5), replacement=True, num_samples=10**12)
    assert next(iter(sampler)) in range(5)
    count = 2**20 + 3
    assert len(list(data.RandomSampler(range(5), replacement=True, num_samples=count))) == count

"""A loader's workers, which take turns in one process, give the batches of PyTorch's."""

import random
import tracemalloc

import numpy as np
import pytest
from side_by_side import agree

import webml
from webml.utils import data

SHIFT = 0


def batches(torch, device):
    data = torch.utils.data

    class Numbers(data.Dataset):
        def __init__(self):
            self.values = np.arange(7)
            self.rows = [{"extra": 0} for _ in range(2000)]
            self.reads = 0

        def __len__(self):
            return 7

        def __getitem__(self, index):
            self.reads += 1
            value = int(self.values[index]) + self.rows[index]["extra"] + SHIFT
            return value, self.reads, data.get_worker_info().id

        def scale(self, worker):
            self.values *= worker + 2

    class Sharded(data.IterableDataset):
        start, stop = 0, 11

        def __iter__(self):
            return iter(range(self.start, self.stop))

    class Strided(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            yield from range(info.id, 9 + 4 * info.id, info.num_workers)

    def change_rows(worker):
        for row in data.get_worker_info().dataset.rows:
            row["extra"] += 10 * (worker + 1)

    def shard(worker):
        dataset = data.get_worker_info().dataset
        dataset.start, dataset.stop = [(0, 3), (3, 11)][worker]

    def set_names(worker):
        global SHIFT
        SHIFT += 100 * (worker + 1)
        numbers.reads = 50 * worker

    numbers = Numbers()
    loaders = [
        data.DataLoader(numbers, 2, num_workers=1, worker_init_fn=change_rows),
        data.DataLoader(numbers, 2, num_workers=2, worker_init_fn=numbers.scale),
        data.DataLoader(numbers, None, num_workers=2, worker_init_fn=set_names),
        data.DataLoader(numbers, 3, num_workers=2, persistent_workers=True),
        data.DataLoader(Sharded(), 2, num_workers=2, worker_init_fn=shard),
        data.DataLoader(Strided(), 2, num_workers=2, drop_last=True),
    ]
    passes = [list(loader) for loader in (*loaders, loaders[1], loaders[3])]
    untouched = numbers.values.tolist(), numbers.rows[0], numbers.reads, SHIFT
    return passes, untouched, data.get_worker_info() is None


@pytest.mark.backends("cpu")
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_give_pytorchs_batches(run):
    agree(run, batches)


class Noise(data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index, random.random(), np.random.rand(), webml.rand(()).item()


def seed_worker(worker):
    seed = webml.initial_seed() % 2**32
    assert webml.initial_seed() == data.get_worker_info().seed
    np.random.seed(seed)
    random.seed(seed)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("initialize", [None, seed_worker])
def test_each_worker_and_pass_has_its_own_repeatable_random_numbers(initialize, shuffle):
    def passes(workers):
        options = {"worker_init_fn": initialize, "generator": webml.Generator().manual_seed(0)}
        loader = data.DataLoader(Noise(), None, shuffle, num_workers=workers, **options)
        return np.array([*loader, *loader])

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), webml.get_rng_state().tolist()

    before = states()
    drawn = passes(2)
    assert states() == before
    assert len(np.unique(drawn[:, 1:])) == 24
    np.testing.assert_array_equal(passes(2), drawn)
    np.testing.assert_array_equal(passes(0)[:, 0], drawn[:, 0])


class Large(data.Dataset):
    closings = 0

    def __init__(self):
        self.array = np.zeros((2000, 1000), np.float32)
        self.tensor = webml.zeros(2000, 1000)
        self.rows = [[index] for index in range(20_000)]

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.array[index], self.tensor[index]

    def __del__(self):
        Large.closings += 1


def test_a_large_dataset_is_not_copied_or_closed():
    dataset, closings = Large(), Large.closings
    tracemalloc.start()
    try:
        assert len(list(data.DataLoader(dataset, num_workers=4, worker_init_fn=seed_worker))) == 4
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < dataset.array.nbytes / 4
    assert Large.closings == closings


@pytest.mark.parametrize("name", ["array", "tensor"])
def test_writing_to_what_the_workers_share_is_an_error(name):
    def write(_):
        getattr(data.get_worker_info().dataset, name)[0] = 1

    for options in ({"worker_init_fn": write}, {"collate_fn": write}):
        with pytest.raises(RuntimeError, match="which all workers share"):
            list(data.DataLoader(Large(), num_workers=1, **options))
    assert data.get_worker_info() is None

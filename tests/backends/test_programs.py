"""Random programs of views, writes, frees and flushes, against NumPy.

Released GPU buffers are filled with NaN, so that a use after a free cannot go unnoticed.
"""

import numpy as np
import pytest

import webml

SHAPES = [(6,), (4, 6), (6, 4), (4, 4), (2, 3, 4), (300,)]
# Values stay whole and small, so that every result is exact.
MODULUS = 31


class Machine:
    """Holds pairs of a tensor and the array that it should equal.

    A step is a method's name and three numbers, which choose among whatever exists by then.
    """

    def __init__(self, device):
        self.device = device
        self.pairs = []
        self.reads = []

    def pick(self, choice):
        if not self.pairs:
            self.create(choice, choice, choice)
        return self.pairs[-1 - choice % len(self.pairs)]

    def partner(self, array, choice):
        """Return a pair of the same shape, which is often a view of the same memory."""
        matches = [pair for pair in self.pairs if pair[1].shape == array.shape]
        return matches[-1 - choice % len(matches)]

    def create(self, a, b, c):
        shape = SHAPES[a % len(SHAPES)]
        array = ((np.arange(np.prod(shape)) * (b + 1) + c) % MODULUS).reshape(shape)
        array = array.astype(np.float32)
        self.pairs.append((webml.tensor(array, device=self.device), array))

    def slice(self, a, b, c):
        tensor, array = self.pick(a)
        dim = b % array.ndim
        half = array.shape[dim] // 2 or 1
        cuts = [slice(half), slice(-half, None), slice(None, None, 2), slice(1, None), slice(-1)]
        key = (slice(None),) * dim + (cuts[c % len(cuts)],)
        if array[key].size:
            self.pairs.append((tensor[key], array[key]))

    def select(self, a, b, c):
        tensor, array = self.pick(a)
        if array.ndim > 1:
            dim = b % array.ndim
            key = (slice(None),) * dim + (c % array.shape[dim],)
            self.pairs.append((tensor[key], array[key]))

    def transpose(self, a, b, c):
        tensor, array = self.pick(a)
        self.pairs.append(
            (tensor.transpose(b % array.ndim, -1), array.swapaxes(b % array.ndim, -1))
        )

    def flatten(self, a, b, c):
        tensor, array = self.pick(a)
        flat = tensor.reshape(-1)
        is_view = flat.data_ptr() == tensor.data_ptr()
        expected = array.reshape(-1) if is_view else array.flatten()
        assert not is_view or np.shares_memory(expected, array)
        self.pairs.append((flat, expected))

    def combine(self, a, b, c):
        tensor, array = self.pick(a)
        other, values = self.partner(array, b)
        self.pairs.append(((tensor * c + other) % MODULUS, (array * c + values) % MODULUS))

    def reduce(self, a, b, c):
        tensor, array = self.pick(a)
        total = tensor.sum(b % array.ndim, keepdim=True)
        expected = array.sum(b % array.ndim, keepdims=True)
        self.pairs.append(((tensor + total) % MODULUS, (array + expected) % MODULUS))

    def multiply(self, a, b, c):
        tensor, array = self.pick(a)
        if array.ndim == 2:
            other, values = self.partner(array, b)
            self.pairs.append((tensor @ other.t() % MODULUS, array @ values.T % MODULUS))

    def add_in_place(self, a, b, c):
        tensor, array = self.pick(a)
        other, values = self.partner(array, b)
        tensor.add_(other).remainder_(MODULUS)
        array[...] = (array + values) % MODULUS

    def copy(self, a, b, c):
        tensor, array = self.pick(a)
        other, values = self.partner(array, b)
        tensor.copy_(other[c % len(array)] if c % 2 else other)
        array[...] = np.array(values[c % len(array)] if c % 2 else values)

    def shift(self, a, b, c):
        tensor, array = self.pick(a)
        tensor[1:] = tensor[:-1]
        array[1:] = array[:-1].copy()

    def fill(self, a, b, c):
        tensor, array = self.pick(a)
        tensor.fill_(b)
        array[...] = b

    def scatter(self, a, b, c):
        tensor, array = self.pick(a)
        other, values = self.partner(array, b)
        rows = [c % len(array)]
        tensor[rows] = other[:1]
        array[rows] = values[:1].copy()

    def free(self, a, b, c):
        if self.pairs:
            del self.pairs[-1 - a % len(self.pairs)]

    def flush(self, a, b, c):
        if self.device == "webgpu":
            (webml.webgpu.synchronize if a % 3 else webml.webgpu.empty_cache)()

    def read(self, a, b, c):
        tensor, array = self.pick(a)
        self.reads.append((tensor.read(), array.copy()))

    def finish(self):
        self.reads += [(tensor.read(), array) for tensor, array in self.pairs]
        for read, expected in self.reads:
            np.testing.assert_array_equal(read.result(), expected)


STEPS = [
    *(
        "create",
        "slice",
        "slice",
        "select",
        "transpose",
        "flatten",
        "combine",
        "reduce",
        "multiply",
    ),
    *("add_in_place", "copy", "shift", "fill", "scatter", "free", "free", "free", "flush", "read"),
]


def execute(device, program):
    from webml.backends.webgpu import backend

    backend.poison_released = True
    try:
        machine = Machine(device)
        for name, *choices in program:
            getattr(machine, name)(*choices)
        machine.finish()
    finally:
        backend.poison_released = False


def try_programs(run, count):
    from hypothesis import HealthCheck, given, seed, settings
    from hypothesis import strategies as st

    choice = st.integers(0, 11)
    steps = st.tuples(st.sampled_from(STEPS), choice, choice, choice)

    @seed(0)
    @settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=[*HealthCheck]
    )
    @given(st.lists(steps, min_size=12, max_size=40))
    def attempt(program):
        run(execute, program)

    attempt()


@pytest.mark.backends("cpu", "wgpu", "chromium")
def test_random_programs(run):
    try_programs(run, {"cpu": 200, "wgpu": 40, "chromium": 20}[run.backend])


@pytest.mark.slow
def test_many_random_programs(run):
    try_programs(run, 1000 if run.backend == "chromium" else 10_000)

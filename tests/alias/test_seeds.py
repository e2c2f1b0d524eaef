"""Under the alias, a seed gives PyTorch's numbers on the CPU, and leaves PyTorch's state."""

import copy
import pickle
import random

import numpy as np
import pytest

import webml
from webml.core import flavor
from webml.models.seeding import seed_portably
from webml.utils.checkpoint import checkpoint


def lines_of(text):
    """Return one expression for each line. An indented line continues the one before."""
    return text.replace("\n    ", " ").strip().splitlines()


# These are equal bit for bit.
EXACT = lines_of("""
torch.rand(3, 700), torch.rand(5, dtype=torch.float64), torch.rand(0), torch.rand(())
empty(40000).uniform_(-0.3, 0.77), empty(4, 6).T.uniform_(), empty(4, 6)[:, ::2].uniform_()
torch.rand(9000, dtype=torch.float16), empty(9000).half().uniform_(-0.3, 0.77)
torch.rand_like(empty(2, 3, 4).permute(2, 0, 1)), torch.rand_like(empty(3, 1).expand(3, 4))
torch.rand_like(empty(3, 4).T, memory_format=torch.contiguous_format)
[torch.randint(high, (5,)) for high in (1, 10, 2**28 - 1, 2**28, 2**32, 2**40, 2**63 - 1)]
torch.randint(-7, 9, (5,), dtype=torch.int32), torch.randint_like(empty(3, 4).T, 2, 9)
torch.randint(-(2**30) - 3, 2**30, (5,), dtype=torch.float32), empty(9).half().random_(5000)
[empty(5, dtype=each).random_() for each in (torch.float16, torch.float32, torch.float64)]
[empty(5, dtype=each).random_() for each in (torch.bool, torch.uint8, torch.int32, torch.int64)]
empty(5).random_(3, 8), empty(5).random_(3, None), empty(5).int().random_(3, None)
empty(5).long().random_(-(2**63), None), empty(5).long().random_(-5, None)
[torch.randperm(count) for count in (0, 1, 2, 1000)], torch.randperm(9, dtype=torch.float32)
[weights.multinomial(1), weights.multinomial(1, True), weights.multinomial(4),
    weights.T.multinomial(2)]
weights.multinomial(50, True), weights[0].double().multinomial(50, True),
    weights.half().multinomial(3)
torch.bernoulli(weights), weights.double().bernoulli(), weights.T.bernoulli(),
    weights.bernoulli(0.3)
empty(3, 8).T.bernoulli_(0.4), empty(3, 8).bernoulli_(weights[0]), empty(9).bool().bernoulli_(1.0)
F.dropout(weights, 0.3), F.dropout(weights.T, 0.3), F.dropout(weights, 1.0), F.dropout(weights, 0.0)
F.dropout(weights.half(), 0.3), F.dropout(weights.clone(), 0.3, inplace=True)
F.dropout1d(weights[None]), F.dropout2d(weights.view(2, 3, 2, 2))
init.xavier_uniform_(empty(5, 7)), init.kaiming_uniform_(empty(5, 7, 2)), init.uniform_(empty(3))
torch.rand(3, generator=torch.Generator()), torch.rand(3, generator=generator(-5))
empty(3, 4).T.geometric_(0.1), empty(5).int().geometric_(0.5)
torch.poisson(weights * 4), torch.poisson(weights.T.double() * 90), torch.poisson(empty(0))
torch.poisson(torch.arange(900.0)), torch.binomial(torch.arange(900.0), torch.rand(900))
torch.binomial(torch.full((3,), 9.0), torch.tensor([0, 1, 0.5]))
torch.rand(624), torch.tensor(torch.initial_seed())
[list(data.RandomSampler(range(7), *each)) for each in ((), (True, 70), (False, 16))]
list(data.RandomSampler(range(7), generator=(own := generator(1)))), own.get_state()
next(iter(data.RandomSampler(range(7), True, 99, own := generator(1)))), own.get_state()
list(data.SubsetRandomSampler([3, 5, 8, 9])), list(data.WeightedRandomSampler([1, 2, 3.0], 9))
list(data.WeightedRandomSampler([1, 2, 3.0], 2, False))
[part.indices for part in data.random_split(range(10), [0.7, 0.3])]
[list(data.DataLoader(range(7), 3, shuffle)) for shuffle in (True, False, True)]
list(data.DataLoader(range(6), 3, True, generator=(own := generator(1)))), own.get_state()
list(zip(data.DataLoader(range(6), 2, True), data.DataLoader(range(6), 2, True, drop_last=True)))
list(data.DataLoader(Noisy(), 2, True, num_workers=2))
next(iter(data.DataLoader(range(9), 1, True, num_workers=1,
    generator=(own := generator(1))))), own.get_state()
""")

# These pass through a logarithm or a cosine, and are equal but for rounding.
CLOSE = lines_of("""
[torch.randn(count) for count in (0, 1, 3, 0, 15, 16, 17, 1, 40007)], torch.randn(())
[torch.randn(count, dtype=torch.float64) for count in (3, 16, 21)]
[torch.randn(count, dtype=torch.float16) for count in (3, 16, 21)]
empty(4, 5).T.normal_(2, 3), empty(4, 10)[:, ::2].normal_(), empty(33).normal_(2, 3)
torch.randn_like(empty(4, 5).T), torch.randn_like(empty(4, 5)), torch.normal(1, 2, (20,))
torch.normal(weights, 2.0), torch.normal(1.0, weights.T), torch.normal(weights[0], weights)
empty(3, 8).T.exponential_(2), empty(5).double().exponential_()
empty(3, 8).T.cauchy_(1, 2), empty(21).log_normal_(), empty(2).double().log_normal_(0, 1)
[torch.view_as_real(draw(9, dtype=torch.complex64)) for draw in (torch.rand, torch.randn)]
init.xavier_normal_(empty(5, 7)), init.kaiming_normal_(empty(5, 7)), init.normal_(empty(3))
[init.trunc_normal_(empty(4, 5), 0, 1, -bound, bound) for bound in (0.1, 0.38, 0.39, 2)]
init.trunc_normal_(empty(40), 1, 2, 2, 3), init.trunc_normal_(empty(4, 5).T, std=0.02)
init.orthogonal_(empty(3, 7)), init.orthogonal_(empty(7, 2, 2).double(), 2)
init.sparse_(empty(6, 3), 0.4), init.sparse_(empty(6, 3), 0.4, generator=generator(1))
F.gumbel_softmax(weights.T), F.alpha_dropout(weights.T, 0.3, True)
F.scaled_dot_product_attention(*torch.rand(3, 2, 5, 3, 4).transpose(2, 3), dropout_p=0.3,
    is_causal=True)
used(nn.Linear(5, 3), (2, 5)), used(nn.Bilinear(3, 4, 2), (2, 3), (2, 4))
F.rrelu(weights - 0.48, training=True), F.rrelu(weights.T - 0.5, 0.1, 0.9, True)
F.dropout3d(weights.view(2, 3, 2, 2, 1)), F.feature_alpha_dropout(weights.view(2, 3, 4), 0.4, True)
F.fractional_max_pool2d(torch.rand(2, 2, 9, 9), 2, 5), nn.EmbeddingBag(9, 4).weight
used(nn.Conv3d(2, 2, 2), (1, 2, 3, 3, 3)), used(nn.LazyLinear(3), (2, 5))
nn.Embedding(9, 4, 2).weight, nn.Embedding(3, 2).weight
used(nn.Conv1d(2, 4, 3), (2, 2, 5)), used(nn.Conv2d(4, 4, 3, groups=2), (2, 4, 5, 5))
used(nn.ConvTranspose2d(2, 3, 2), (2, 2, 3, 3)), used(nn.ConvTranspose1d(2, 3, 2), (2, 2, 3))
used(nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)), (2, 2, 6, 6))
[used(layer(3, 4, 3, dropout=0.4), (5, 2, 3)) for layer in (nn.RNN, nn.LSTM, nn.GRU)]
[used(layer(3, 4, 2, batch_first=True, dropout=0.4, bidirectional=True), (2, 5, 3))
    for layer in (nn.LSTM, nn.GRU)]
used(nn.LSTM(3, 4, proj_size=2), (5, 2, 3)), used(nn.LSTMCell(3, 4), (2, 3)),
    used(nn.GRUCell(3, 4), (2, 3))
[used(nn.MultiheadAttention(4, 2, 0.3, batch_first=first), *[(3, 5, 4)] * 3)
    for first in (False, True)]
used(nn.MultiheadAttention(4, 2, add_bias_kv=True, kdim=3, vdim=2), (5, 2, 4), (5, 2, 3), (5, 2, 2))
[used(nn.Transformer(4, 2, 2, 2, 8, batch_first=first), (3, 3, 4), (3, 3, 4))
    for first in (False, True)]
used(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=True), (2, 3, 4))
[F.dropout(layer(torch.rand(2, 4, 3).mT))
    for layer in (nn.LayerNorm(4), nn.Linear(4, 4), nn.Softmax(-1), nn.GELU())]
[F.dropout(layer(torch.rand(2, 4, 3).mT))
    for layer in (nn.BatchNorm1d(3), nn.GroupNorm(1, 3), nn.Conv1d(3, 2, 1))]
F.dropout(nn.MaxPool1d(2)(torch.rand(2, 4, 3).mT))
torch.rand(999, dtype=torch.bfloat16).float(), torch.randn(37, dtype=torch.bfloat16).float()
F.dropout(weights.bfloat16(), 0.3).float(), empty(9, dtype=torch.int8).random_()
F.dropout(nn.Embedding(9, 4)(torch.randint(9, (3, 5)).T)), F.dropout(torch.cat([weights.T] * 2, 1))
F.dropout(torch.einsum("bij,bkj->bki", *torch.rand(2, 2, 3, 4))), F.dropout(weights.T[[2, 0, 1]])
F.dropout(weights.T.masked_fill(weights.T > 0.5, 0)), F.dropout(weights.T @ weights)
""")


class Noisy:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index, self.torch.rand(2), np.random.rand(), random.random()


def flattened(value):
    if isinstance(value, tuple | list):
        return [array for each in value for array in flattened(each)]
    return [value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)]


def drawn(torch, line):
    """Return the arrays that a line gives after a seed, and last the generator's state."""

    def used(layer, *shapes):
        result = layer(*map(torch.rand, shapes))
        first = result[0] if isinstance(result, tuple) else result
        return list(layer.parameters()), torch.nn.functional.dropout(first)

    names = {
        "torch": torch,
        "nn": torch.nn,
        "F": torch.nn.functional,
        "init": torch.nn.init,
        "data": torch.utils.data,
        "empty": torch.empty,
        "weights": torch.arange(1, 25).view(3, 8) * 7 % 25 / 25,
        "generator": lambda seed: torch.Generator().manual_seed(seed),
        "used": used,
        "Noisy": type("Noisy", (Noisy,), {"torch": torch}),
    }
    torch.manual_seed(2**40 + 123)
    return flattened([eval(line, names), torch.get_rng_state()])


def assert_same(ours, theirs, is_exact):
    spare = slice(5024, 5032)  # The normal number that is kept for the next draw.
    for arrays in (ours, theirs):
        arrays[-1:] = np.delete(arrays[-1], spare), arrays[-1][spare].view(np.float64)
    np.testing.assert_allclose(ours.pop(), theirs.pop(), 1e-12)
    for found, expected in zip(ours, theirs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if is_exact or found.dtype.kind != "f":
            np.testing.assert_array_equal(found, expected)
        else:
            tolerance = {2: 1e-3, 4: 2e-5, 8: 1e-12}[found.itemsize]
            np.testing.assert_allclose(found, expected, tolerance, tolerance)


@pytest.fixture
def torch(monkeypatch):
    """Real PyTorch, while webml draws as it does under the alias."""
    import torch

    monkeypatch.setattr(flavor, "is_pytorch", True)
    return torch


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", EXACT + CLOSE)
def test_a_seed_gives_pytorchs_numbers_and_state(torch, line):
    assert_same(drawn(webml, line), drawn(torch, line), line in EXACT)


def draw_in_a_tab(lines):
    return [drawn(webml, line) for line in lines]


def test_a_tab_draws_the_same(torch, aliased_tab):
    lines = EXACT[:17] + CLOSE[:8]
    lines += ["list(data.DataLoader(range(7), 3, True))", "torch.poisson(weights * 30)"]
    for line, ours in zip(lines, aliased_tab.call(draw_in_a_tab, lines), strict=True):
        assert_same(ours, drawn(torch, line), line in EXACT)


@pytest.mark.parametrize("count", [0, 3, 624])
def test_each_library_loads_the_others_state(torch, count):
    for source, target in ((torch, webml), (webml, torch)):
        source.manual_seed(5)
        source.rand(count), source.randn(count % 4)
        webml.default_generator._restart(9, count)  # The GPU's stream must not disturb PyTorch.
        target.set_rng_state(target.from_numpy(source.get_rng_state().numpy()))
        assert target.initial_seed() == 5
        np.testing.assert_allclose(target.randn(5), source.randn(5), 1e-6)
    with pytest.raises(RuntimeError, match="not the state"):
        webml.set_rng_state(webml.zeros(5056, dtype=webml.uint8))
    with pytest.raises(RuntimeError, match="cannot take the CPU's"):
        webml.Generator("webgpu").set_state(webml.get_rng_state())


def test_a_state_of_16_bytes_goes_on_with_its_own_stream(torch):
    webml.set_rng_state(webml.tensor([7, *[0] * 15], dtype=webml.uint8))
    assert webml.randint(1000, (4,)).tolist() == [831, 864, 454, 194]
    assert webml.get_rng_state().tolist() == [7, *[0] * 7, 1, *[0] * 7]
    seed_portably(7)
    assert webml.randint(1000, (4,)).tolist() == [831, 864, 454, 194]
    webml.manual_seed(7), torch.manual_seed(7)
    assert webml.rand(3).tolist() == torch.rand(3).tolist()


def test_copies_of_a_generator_are_independent(torch):
    generator = webml.Generator().manual_seed(1)
    webml.rand(1, generator=generator)
    copies = [copy.copy(generator), generator.clone_state(), pickle.loads(pickle.dumps(generator))]
    assert len({webml.rand(1, generator=each).item() for each in (generator, *copies)}) == 1


def test_a_recomputed_function_draws_the_same_and_leaves_the_generator(torch):
    def block(x):
        return webml.nn.functional.dropout(x * webml.randn(9)).square()

    results = []
    for function in (block, lambda x: checkpoint(lambda y: checkpoint(block, y) * 1, x)):
        webml.manual_seed(0)
        x = webml.ones(9, requires_grad=True)
        (function(x) * webml.rand(9)).sum().backward()
        results.append((x.grad.tolist(), webml.randn(3).tolist()))
    assert results[0] == results[1]


def check_the_gpu_keeps_its_own_stream():
    import torch

    def draw():
        return torch.randint(1000, (4,), device="cuda").tolist()

    torch.manual_seed(7)
    torch.rand(5)
    on_cpu = torch.get_rng_state()
    with torch.random.fork_rng():
        assert draw() == [831, 864, 454, 194]
        torch.rand(5)
    assert draw() == [831, 864, 454, 194]
    torch.cuda.manual_seed_all(7)
    assert draw() == [831, 864, 454, 194]
    torch.set_rng_state(on_cpu)
    with torch.random.fork_rng([]):
        assert draw() == [831, 864, 454, 194]
    assert draw() != [831, 864, 454, 194]
    assert torch.equal(torch.get_rng_state()[:5016], on_cpu[:5016])

    x = torch.zeros(1, device="cuda")
    on_gpu = torch.capture(lambda x: x + torch.rand_like(x))
    assert len({on_gpu(x).item() for _ in range(6)}) == 6
    on_host = torch.capture(lambda x: x + torch.rand(1).item())
    with pytest.warns(match="draws random numbers on the CPU"):
        assert len({on_host(x).item() for _ in range(6)}) == 6


def test_the_gpu_keeps_its_own_stream_and_capture_notices_the_cpus(aliased_tab):
    aliased_tab.call(check_the_gpu_keeps_its_own_stream)

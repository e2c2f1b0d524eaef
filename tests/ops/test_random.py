"""Random numbers: their distributions, and that a seed decides them on every device."""

import math

import numpy as np
import pytest
from checks import close, each_check, live_bytes

import webml
import webml.nn.functional as F

COUNT = 20_000


def follows(samples, cdf):
    """The Kolmogorov-Smirnov test, at a level of about 1 in 10,000."""
    values = np.sort(samples.numpy().ravel().astype(np.float64))
    gaps = np.vectorize(cdf)(values) - (np.arange(len(values)) + 0.5) / len(values)
    return np.abs(gaps).max() < 2.2 / math.sqrt(len(values))


def has_frequencies(samples, expected):
    found = np.bincount(samples.long().numpy().ravel(), minlength=len(expected))
    expected = np.array(expected) * samples.numel()
    return (np.abs(found - expected) <= 4.5 * np.sqrt(expected)).all()


def normal_cdf(x):
    return 0.5 + 0.5 * math.erf(x / math.sqrt(2))


def check_continuous_distributions(device):
    webml.manual_seed(0)
    x = webml.empty(COUNT, device=device)
    assert follows(webml.rand(COUNT, device=device), lambda u: u)
    assert not follows(webml.rand_like(x) * 0.97, lambda u: u)
    assert follows(x.uniform_(-2, 6), lambda u: (u + 2) / 8)
    assert follows(webml.randn(COUNT, device=device), normal_cdf)
    assert follows(x.normal_(3, 0.5), lambda z: normal_cdf((z - 3) / 0.5))
    assert follows(webml.normal(x, 2.0) - x, lambda z: normal_cdf(z / 2))
    assert follows(webml.normal(1, 2, (COUNT,), device=device), lambda z: normal_cdf((z - 1) / 2))
    assert follows(x.exponential_(2), lambda t: 1 - math.exp(-2 * t))
    first, second = (webml.randn_like(x).numpy() for _ in range(2))
    assert np.abs(np.corrcoef([first[1:], second[1:], first[:-1]]) - np.eye(3)).max() < 0.03
    assert webml.rand(COUNT, dtype=webml.float16, device=device).numpy().max() < 1


def check_discrete_distributions(device):
    webml.manual_seed(0)
    x = webml.empty(COUNT, device=device)
    assert has_frequencies(
        webml.randint(2, 5, (COUNT,), device=device), [0, 0, 1 / 3, 1 / 3, 1 / 3]
    )
    assert has_frequencies(webml.randint_like(x, 2), [0.5, 0.5])
    assert has_frequencies(x.random_(1, 3), [0, 0.5, 0.5])
    span = 3 * 2**29
    assert follows(webml.randint(high=span, size=(COUNT,), device=device), lambda n: n / span)
    assert has_frequencies(x.bernoulli_(0.2), [0.8, 0.2])
    assert has_frequencies(webml.bernoulli(x.fill_(0.9)), [0.1, 0.9])
    order = webml.randperm(300, device=device).tolist()
    assert order != sorted(order) == list(range(300))


def check_rarer_fills(device):
    webml.manual_seed(0)
    x = webml.empty(COUNT, device=device)
    assert follows(x.cauchy_(1, 2), lambda z: 0.5 + math.atan((z - 1) / 2) / math.pi)
    assert follows(x.log_normal_(1, 0.5), lambda t: normal_cdf((math.log(t) - 1) / 0.5))
    assert has_frequencies(x.long().geometric_(0.5).clamp(max=4), [0, 0.5, 0.25, 0.125, 0.125])


def follows_counts(samples, log_weight):
    """Compare with the distribution of these weights, which lies within the samples' range."""
    found = np.bincount((samples - samples.min()).long().numpy())
    weights = np.array([log_weight(samples.min().item() + k) for k in range(len(found))])
    weights = np.exp(weights - weights.max())
    gaps = found.cumsum() / found.sum() - weights.cumsum() / weights.sum()
    return np.abs(gaps).max() < 2.2 / math.sqrt(found.sum())


def draw_poisson_and_binomial(device):
    webml.manual_seed(0)
    column = lambda values: webml.tensor(values, device=device)[:, None].expand(-1, 4000)  # noqa: E731
    rates = [0.0, 0.3, 9.9, 10, 77, 3e4]
    nothing, *rows = webml.poisson(column(rates)).cpu()
    assert not nothing.any()
    for row, rate in zip(rows, rates[1:], strict=True):
        assert follows_counts(row, lambda k, rate=rate: k * math.log(rate) - math.lgamma(k + 1))
        assert abs(row.mean() - rate) < 4.5 * math.sqrt(rate / 4000)
    counts, chances = (
        [0.0, 7, 7, 1, 19, 20, 300, 300, 1e5],
        [0.5, 0, 1, 0.3, 0.5, 0.5, 0.99, 0.8, 0.1],
    )
    rows = webml.binomial(column(counts), column(chances)).cpu()
    assert not rows[:2].any() and (rows[2] == 7).all()
    for row, n, p in list(zip(rows, counts, chances, strict=True))[3:]:

        def log_weight(k, n=n, p=p):
            return k * math.log(p / (1 - p)) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

        assert follows_counts(row, log_weight)
        assert abs(row.mean() - n * p) < 4.5 * math.sqrt(n * p * (1 - p) / 4000)


def check_multinomial(device):
    webml.manual_seed(0)
    weights = webml.tensor([0, 1.0, 0, 3, 6, 0], device=device)
    expected = [0, 0.1, 0, 0.3, 0.6, 0]
    assert has_frequencies(webml.multinomial(weights, COUNT, replacement=True), expected)
    assert has_frequencies(weights.expand(5000, 6).multinomial(1), expected)
    drawn = weights.expand(500, 6).multinomial(3)
    assert has_frequencies(drawn[:, 0], expected)
    assert (np.sort(drawn.numpy()) == [1, 3, 4]).all()
    for bad in (weights - 1, weights * 0, weights / 0):
        with pytest.raises((RuntimeError, IndexError)):
            bad.multinomial(1).tolist()


def check_dropout_regenerates_its_mask(device):
    webml.manual_seed(0)
    x = webml.ones(100, 200, device=device, requires_grad=True)
    before = live_bytes(device)
    y = F.dropout(x.t(), 0.25)
    assert live_bytes(device) - before < 1.5 * x.nbytes
    y.sum().backward()
    assert has_frequencies(y.detach() > 0, [0.25, 0.75])
    close(y.max(), 4 / 3)
    close(x.grad.t(), y.numpy(force=True))
    assert F.dropout(x, 0.25, training=False) is x and not F.dropout(x, 1.0).any()


def check_a_seed_gives_the_same_numbers_on_every_device(device):
    def draw(place):
        generator = webml.Generator(place).manual_seed(2**63 + 5)
        options = {"generator": generator, "device": place}
        return (
            webml.rand(3, 99, **options),
            webml.randint(999, (9,), **options),
            webml.randn(999, **options),
        )

    ours, reference = draw(device), draw("cpu")
    assert ours[0].tolist() == reference[0].tolist() and ours[1].tolist() == reference[1].tolist()
    close(ours[2], reference[2].numpy(), 1e-4)


def check_a_replayed_step_draws_what_an_eager_one_does(device):
    def step(x):
        return F.dropout(x, 0.5) + webml.rand_like(x)

    x = webml.ones(9, device=device)
    runs = []
    for function in (step, webml.capture(step)):
        webml.manual_seed(1)
        runs.append([function(x).tolist() for _ in range(6)])
    assert runs[0] == runs[1] and runs[0][-1] != runs[0][-2]


@each_check(globals())
def test_random_numbers(run, check):
    run(check)


@pytest.mark.backends("cpu")
def test_poisson_and_binomial(run):
    run(draw_poisson_and_binomial)


def test_state_and_seeds():
    webml.manual_seed(7)
    # A saved state must go on meaning the same numbers.
    assert webml.randint(1000, (4,)).tolist() == [831, 864, 454, 194]
    state = webml.get_rng_state()
    assert state.tolist() == [7, *[0] * 7, 1, *[0] * 7]
    expected = webml.rand(3).tolist()
    assert webml.seed() == webml.initial_seed() != 7 and webml.rand(3).tolist() != expected
    webml.set_rng_state(state)
    webml.rand(3, generator=webml.Generator())
    assert webml.rand(3).tolist() == expected
    with pytest.raises(RuntimeError, match="16 bytes"):
        webml.set_rng_state(state[1:])


def test_wide_integers_on_the_cpu():
    webml.manual_seed(0)
    assert follows(webml.randint(2**40, (COUNT,)), lambda n: n / 2**40)
    assert follows(webml.empty(COUNT, dtype=webml.int64).random_(), lambda n: n / 2**63)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: webml.randint(3, 3, (1,)),
        lambda: webml.randint(300, (1,), dtype=webml.uint8),
        lambda: webml.rand(2, dtype=webml.int64),
        lambda: webml.ones(2).uniform_(1, 0),
        lambda: webml.ones(2).cauchy_(0, 0),
        lambda: webml.ones(2).geometric_(1),
        lambda: webml.ones(2).log_normal_(0, -1),
        lambda: webml.poisson(-webml.ones(2)),
        lambda: webml.binomial(webml.ones(2), webml.ones(2) * 2),
        lambda: webml.normal(0, -webml.ones(2)),
        lambda: webml.ones(2).normal_(0, -1),
        lambda: webml.bernoulli(webml.tensor([1.5])),
        lambda: webml.ones(2).multinomial(3),
    ],
)
def test_impossible_requests_raise(draw):
    with pytest.raises(RuntimeError):
        draw()

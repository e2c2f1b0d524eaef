"""Distributions: PyTorch's formulas, gradients and seeded samples, and sound draws of our own."""

import math
import pickle

import numpy as np
import pytest
from side_by_side import agree, assert_same, plain

import webml
from webml import distributions
from webml.core import flavor

# `x` and `y` are positive, of shapes (2, 3) and (3,), and `p` is a probability like `x`.
CONTINUOUS = [
    "Normal(x - 1, y)",
    "LogNormal(x - 1, y / 3)",
    "HalfNormal(x)",
    "Uniform(-x, y)",
    "Exponential(x)",
    "Laplace(x, y)",
    "Cauchy(x, y)",
    "HalfCauchy(x)",
    "Gumbel(x, y)",
    "Gamma(x, y)",
    "Chi2(x)",
    "Beta(x, y)",
    "StudentT(x * 2, y, p)",
    "RelaxedBernoulli(y[1], p)",
    "TransformedDistribution(Normal(p, 0.5), [TanhTransform(), AffineTransform(y, -2.0)])",
    "TransformedDistribution(Normal(y[0], 1), "
    "ComposeTransform([AffineTransform(p, y), SigmoidTransform()]))",
    "TransformedDistribution(Exponential(x), [ExpTransform().inv, SoftplusTransform()])",
]
VECTORS = [
    "Dirichlet(x)",
    "TransformedDistribution(Normal(p, y / 3), StickBreakingTransform())",
    "MultivariateNormal(x, y.diag() + p.T @ p)",
    "MultivariateNormal(y, precision_matrix=x.diag_embed() + p.T @ p)",
    "MultivariateNormal(x, scale_tril=(y.diag() + p.T @ p).tril())",
    "RelaxedOneHotCategorical(y[1], logits=x)",
    "Independent(Normal(x, y), 1)",
    "TransformedDistribution(Normal(x, y), AffineTransform(p, y, event_dim=1))",
    "MixtureSameFamily(Categorical(p), Normal(x, y))",
    "MixtureSameFamily(Categorical(logits=y[:2]), Independent(Laplace(x, y), 1))",
]
DISCRETE = [
    "Bernoulli(p)",
    "Bernoulli(logits=x - 1)",
    "Binomial(7, p)",
    "Binomial(torch.tensor([3, 40, 90], device=x.device), logits=x - 1)",
    "Poisson(x * 9)",
    "Geometric(p)",
    "Geometric(logits=x - 1)",
    "NegativeBinomial(y, p)",
    "Categorical(x)",
    "Categorical(logits=x)",
    "OneHotCategorical(logits=x)",
    "OneHotCategoricalStraightThrough(x)",
    "Multinomial(5, x)",
]
FAMILIES = CONTINUOUS + VECTORS + DISCRETE
# PyTorch approximates the gradient of these draws.
IMPLICIT = ("Gamma", "Chi2", "Beta", "Dirichlet", "StudentT")


def build(torch, source, device="cpu", shift=0.0):
    values = {
        "x": [[0.4, 1.3, 2.5], [0.9, 0.6, 4.0]],
        "y": [0.7, 1.1, 2.0],
        "p": [[0.1, 0.5, 0.7], [0.3, 0.8, 0.25]],
    }
    leaves = {
        name: torch.tensor(np.float32(each) + shift, device=device, requires_grad=True)
        for name, each in values.items()
    }
    family = eval(source, {**vars(torch.distributions), "torch": torch, **leaves})
    return family, list(leaves.values())


def attempt(function):
    try:
        return function()
    except NotImplementedError:
        return None


def with_gradients(torch, result, leaves):
    if result is None or not result.requires_grad or not result.isfinite().all():
        return result
    weights = torch.arange(result.numel(), device=result.device).view(result.shape).cos()
    found = torch.autograd.grad(
        (result * weights).sum(), leaves, retain_graph=True, allow_unused=True
    )
    return result, [
        leaf * 0 if each is None else each for each, leaf in zip(found, leaves, strict=True)
    ]


def formulas(torch, device, source, values):
    family, leaves = build(torch, source, device)
    other, _ = build(torch, source, device, 0.1)
    value = torch.tensor(values, device=device)
    larger = family.expand((4, *family.batch_shape))
    questions = {
        **{name: lambda name=name: getattr(family, name) for name in ("mean", "mode", "stddev")},
        "entropy": family.entropy,
        "log_prob": lambda: family.log_prob(value),
        "cdf": lambda: family.cdf(value).detach(),
        "icdf": lambda: family.icdf(torch.tensor(0.3, device=device)),
        "support": family.enumerate_support,
        "kl": lambda: torch.distributions.kl_divergence(family, other),
        "expanded": lambda: larger.log_prob(value[0]),
        "expanded mean": lambda: larger.mean,
    }
    answers = {
        name: with_gradients(torch, attempt(each), leaves) for name, each in questions.items()
    }
    shapes = (larger.batch_shape, larger.event_shape, larger.sample((2,)).shape)
    return answers, [tuple(shape) for shape in shapes], family.has_rsample, family.support.event_dim


def sampled_by_pytorch(source):
    import torch

    torch.manual_seed(0)
    return build(torch, source)[0].sample((2,)).numpy()


@pytest.mark.parametrize("source", FAMILIES)
def test_formulas_and_their_gradients(source):
    agree(None, formulas, source, sampled_by_pytorch(source), tolerance=2e-4)


@pytest.mark.slow
@pytest.mark.backends("wgpu")
@pytest.mark.parametrize("source", FAMILIES)
def test_formulas_on_the_gpu(run, source):
    agree(run, formulas, source, sampled_by_pytorch(source), tolerance=5e-4)


@pytest.mark.parametrize("source", FAMILIES)
def test_seeded_samples_are_pytorchs(source, monkeypatch):
    import torch

    def draw(torch):
        torch.manual_seed(1)
        family, leaves = build(torch, source)
        samples = [family.sample(), family.sample((3, 2))]
        moving = family.rsample((2,)) if family.has_rsample else None
        return plain([samples, torch.rand(1)]), plain(with_gradients(torch, moving, leaves))

    monkeypatch.setattr(flavor, "is_pytorch", True)
    ours, theirs = draw(webml), draw(torch)
    assert_same(ours[0], theirs[0], 1e-4)
    assert_same(ours[1], theirs[1], 3e-3 if source.startswith(IMPLICIT) else 1e-4)


def check_moments(device, sources):
    count = 4000
    webml.manual_seed(0)
    for source in sources:
        family, _ = build(webml, source, device)
        samples = family.sample((count,))
        assert family.support.check(samples).all(), source
        scores = ((samples - family.mean) / family.stddev).numpy(force=True)
        assert np.abs(scores.mean(0)).max() < 4.5 / math.sqrt(count), source
        squares = scores**2
        assert (abs(squares.mean(0) - 1) < 5 * squares.std(0) / math.sqrt(count) + 1e-3).all(), (
            source
        )


def test_own_samples_have_the_right_moments():
    lacking = ("Cauchy", "HalfCauchy", "Student", "Relaxed", "Transformed", "Categorical")
    check_moments("cpu", [each for each in FAMILIES if not each.startswith(lacking)])


def check_gamma_draws_and_slopes(device):
    """The mean of a gamma number is its shape, so the slope of a draw is 1 on average."""
    webml.manual_seed(0)
    shapes = np.float32([0.05, 0.7, 1, 3, 2000])
    leaf = webml.tensor(np.tile(shapes, (4000, 1)), device=device, requires_grad=True)
    draws = distributions.Gamma(leaf, 1.0).rsample()
    draws.sum().backward()
    slopes = leaf.grad.numpy()
    assert (abs(draws.numpy(force=True).mean(0) - shapes) < 4.5 * np.sqrt(shapes / 4000)).all()
    assert (abs(slopes.mean(0) - 1) < 4.5 * slopes.std(0) / math.sqrt(4000)).all()


@pytest.mark.backends("cpu")
def test_gamma_draws_and_slopes(run):
    run(check_gamma_draws_and_slopes)


@pytest.mark.parametrize("shape", [0.02, 0.5, 1.0, 9.0, 900.0])
def test_a_gamma_draw_keeps_its_quantile(shape):
    import torch

    webml.manual_seed(0)
    leaf = webml.full((50,), shape, dtype=webml.float64, requires_grad=True)
    draws = distributions.Gamma(leaf, 1.0).rsample()
    draws.sum().backward()
    x, a = torch.tensor(draws.numpy(force=True)), torch.tensor(shape, dtype=torch.float64)
    step = 1e-4 * min(shape, 1)
    change = (torch.igamma(a + step, x) - torch.igamma(a - step, x)) / (2 * step)
    expected = -change / torch.distributions.Gamma(a, 1.0).log_prob(x).exp()
    np.testing.assert_allclose(leaf.grad, expected, 1e-4)


def across_families(torch, device):
    pairs = [(f"{name}(x, y)", "Normal(p, y)") for name in ("Beta", "Gamma", "Gumbel", "Laplace")]
    pairs += [("Uniform(p, 3)", "Normal(p, y)"), ("Exponential(x)", "Normal(p, y)")]
    pairs += [("Beta(x, y)", "Exponential(p)"), ("Chi2(x)", "Exponential(p)")]
    pairs += [("Normal(x, y)", "Laplace(p, y)"), ("Exponential(x)", "Gamma(p, y)")]
    pairs += [
        ("Uniform(-x, x)", "Uniform(-y, y)"),
        ("Bernoulli(p.round())", "Bernoulli((p * 3).floor() / 2)"),
    ]
    return [
        torch.distributions.kl_divergence(*(build(torch, each)[0] for each in pair))
        for pair in pairs
    ]


def test_divergences_across_families():
    agree(None, across_families, tolerance=1e-4)


def test_subclasses_and_their_divergences():
    class Squashed(distributions.TransformedDistribution):
        def __init__(self, loc):
            tanh = distributions.TanhTransform(cache_size=1)
            super().__init__(distributions.Normal(loc, 1.0), [tanh])

    far = Squashed(webml.tensor([30.0]))
    assert far.log_prob(far.rsample()).isfinite().all()
    assert far.expand((2, 1)).sample().shape == (2, 1)
    assert distributions.kl_divergence(far, Squashed(webml.tensor([28.0]))).item() == 2
    with pytest.raises(NotImplementedError, match="Squashed and Normal"):
        distributions.kl_divergence(far, far.base_dist)
    distributions.register_kl(Squashed, distributions.Normal)(lambda p, q: 7)
    assert distributions.kl_divergence(far, far.base_dist) == 7


def test_a_distribution_can_be_pickled():
    with webml.no_grad():
        family, _ = build(webml, "TransformedDistribution(Normal(x, y), AffineTransform(p, y, 1))")
    value = family.sample()
    assert pickle.loads(pickle.dumps(family)).log_prob(value).equal(family.log_prob(value))


def check_a_replayed_step_draws_anew(device):
    def step(x):
        families = [distributions.Normal(x, 1.0), distributions.Beta(x, x)]
        families += [distributions.Categorical(x), distributions.Poisson(x)]
        return sum(family.log_prob(family.sample()) for family in families)

    x = webml.tensor([1.0, 2, 30], device=device)
    runs = []
    for function in (step, webml.capture(step)):
        webml.manual_seed(1)
        runs.append([function(x).tolist() for _ in range(6)])
    np.testing.assert_allclose(*runs, 1e-4)
    assert runs[1][-1] != runs[1][-2]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::webml.CaptureWarning")
def test_a_replayed_step_draws_anew(run_gpu):
    run_gpu(check_a_replayed_step_draws_anew)


def test_a_sample_does_not_cut_later_gradients():
    logits = webml.zeros(3, requires_grad=True)
    for family in (
        distributions.Categorical(logits=logits),
        distributions.Bernoulli(logits=logits),
    ):
        with webml.no_grad():
            family.sample()
        assert family.probs.requires_grad


@pytest.mark.parametrize(
    "source",
    [
        *("Normal(x, -y)", "Uniform(x, x)", "Beta(x, 0)", "Bernoulli(x)", "Bernoulli(p, p)"),
        *("Binomial(2.5, p)", "Geometric(p * 0)", "Categorical(x - 1)", "Dirichlet(x[0, 0])"),
        *("MultivariateNormal(x, -y.diag())", "MultivariateNormal(x, scale_tril=p.T @ p)"),
        *("Independent(Normal(x, y), 3)", "MixtureSameFamily(Categorical(y[:2]), Normal(x, y))"),
        *("Exponential(x).log_prob(-x)", "Normal(x, y).log_prob(x.T)", "Poisson(x).log_prob(p)"),
        *("Dirichlet(x).log_prob(x)", "LogNormal(x, -y)"),
        "Categorical(x, validate_args=True).log_prob(y[2] + 1)",
    ],
)
def test_bad_arguments_and_values_raise(source):
    import torch

    for library in (torch, webml):
        with pytest.raises(ValueError):
            build(library, source)


def test_validation_can_be_turned_off():
    assert distributions.Exponential(1.0, validate_args=False).log_prob(webml.tensor(-2.0)) == 2
    distributions.Distribution.set_default_validate_args(False)
    try:
        assert distributions.Normal(0.0, -1.0).scale == -1
    finally:
        distributions.Distribution.set_default_validate_args(True)
    assert repr(distributions.Normal(0.0, 1.0)) == "Normal(loc: 0.0, scale: 1.0)"


def test_the_released_families_check_values_only_when_asked():
    observed = webml.tensor([0.0, webml.nan])
    assert distributions.Normal(0.0, 1.0).log_prob(observed).isnan().tolist() == [False, True]
    with pytest.raises(ValueError, match="the value"):
        distributions.Normal(0.0, 1.0, validate_args=True).log_prob(observed)

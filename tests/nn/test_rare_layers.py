"""Lazy modules, parametrizations, pruning and fusion, against PyTorch."""

import copy
import importlib
import pickle
import subprocess
import sys
import warnings

import pytest
from side_by_side import agree, assert_same, normal, plain

import webml
import webml.nn.functional as F
from webml import nn

LAZY = [
    (nn.LazyLinear, (5,), {}, (2, 4)),
    (nn.LazyConv1d, (6, 2), {"groups": 2}, (4, 3)),
    (nn.LazyConv2d, (6, 2), {"bias": False}, (2, 4, 3, 3)),
    (nn.LazyConv3d, (6, 2), {}, (2, 4, 3, 3, 3)),
    (nn.LazyConvTranspose1d, (6, 2), {"groups": 2}, (2, 4, 3)),
    (nn.LazyConvTranspose2d, (6, 2, 2), {}, (4, 3, 3)),
    (nn.LazyConvTranspose3d, (6, 2), {}, (2, 4, 3, 3, 3)),
    (nn.LazyBatchNorm1d, (), {}, (2, 4)),
    (nn.LazyBatchNorm2d, (), {"affine": False}, (2, 4, 3, 3)),
    (nn.LazyBatchNorm3d, (), {"affine": False, "track_running_stats": False}, (2, 4, 3, 3, 3)),
    (nn.LazyInstanceNorm1d, (), {"affine": True, "track_running_stats": True}, (4, 3)),
    (nn.LazyInstanceNorm2d, (), {"affine": True, "track_running_stats": True}, (2, 4, 3, 3)),
    (nn.LazyInstanceNorm3d, (), {"affine": True, "track_running_stats": True}, (4, 3, 3, 3)),
]


@pytest.mark.parametrize(("kind", "sizes", "options", "shape"), LAZY)
def test_a_lazy_layer_becomes_the_plain_one_with_the_same_draws(kind, sizes, options, shape):
    x = webml.tensor(normal(*shape))
    webml.manual_seed(0)
    lazy = kind(*sizes, **options)
    result = lazy(x)
    webml.manual_seed(0)
    layer = getattr(nn, kind.__name__.removeprefix("Lazy"))(4, *sizes, **options)
    assert_same(plain([result, lazy.state_dict()]), plain([layer(x), layer.state_dict()]), 0)
    assert (type(lazy), repr(lazy)) == (type(layer), repr(layer))
    assert vars(lazy).keys() == vars(layer).keys()
    assert not lazy._hook_tables


def fill(torch, module):
    """Load fixed values, which the two libraries would otherwise draw differently."""
    state = module.state_dict()
    values = {k: torch.tensor(normal(*v.shape)) for k, v in state.items() if v.is_floating_point()}
    module.load_state_dict(state | values)
    return module


def lazy_training(torch, device):
    model = torch.nn.Sequential(torch.nn.LazyLinear(3), torch.nn.LazyBatchNorm1d()).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    before = repr(list(model.state_dict().values())[:-1])
    with pytest.raises(ValueError, match=r"[uU]ninitialized"):
        model[0].weight.numel()
    x = torch.tensor(normal(5, 4), device=device)
    model(x)
    fill(torch, model)(x).sin().sum().backward()
    optimizer.step()
    loaded = torch.nn.Sequential(torch.nn.LazyLinear(3), torch.nn.LazyBatchNorm1d())
    loaded.load_state_dict(model.state_dict())
    return before, model.state_dict(), loaded(x.cpu()), loaded[0].in_features


def test_an_optimizer_made_before_the_first_call_trains_a_lazy_model(run):
    agree(run, lazy_training, tolerance=1e-4)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_a_lazy_layer_learn_their_own_sizes(clone):
    layer = nn.LazyLinear(2).double()
    twin = clone(layer)
    twin(webml.ones(3, dtype=webml.float64))
    layer(webml.ones(5, dtype=webml.float64))
    assert (twin.weight.shape, layer.weight.shape) == ((2, 3), (2, 5))
    assert not twin._forward_pre_hooks


@pytest.mark.parametrize(
    "drop",
    [
        nn.Dropout3d(),
        nn.FeatureAlphaDropout(),
        F.dropout3d,
        lambda x: F.feature_alpha_dropout(x, training=True),
    ],
)
def test_whole_channels_are_dropped(drop):
    webml.manual_seed(0)
    channels = drop(webml.ones(20, 20, 2, 2, 2)).flatten(2)
    assert (channels == channels[..., :1]).all()
    assert 0.4 < (channels <= 0).float().mean() < 0.6


def utilities(torch, name):
    return importlib.import_module(f"{torch.__name__}.nn.utils.{name}")


def normalized(torch, device, name, is_older, options):
    layer = torch.nn.ConvTranspose1d(3, 4, 2)
    with warnings.catch_warnings(action="ignore"):
        getattr(torch.nn.utils if is_older else torch.nn.utils.parametrizations, name)(
            layer, **options
        )
    fill(torch, layer).to(device)
    x = torch.tensor(normal(2, 3, 5), device=device)
    (layer(x).sin() + layer(2 * x)).sum().backward()
    state = layer.state_dict()
    results = plain(
        [list(state), state, dict(state._metadata), [p.grad for p in layer.parameters()]]
    )
    if is_older:
        getattr(torch.nn.utils, f"remove_{name}")(layer)
    else:
        torch.nn.utils.parametrize.remove_parametrizations(layer.eval(), "weight")
    return results, type(layer).__name__, layer.state_dict(), layer(x)


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("weight_norm", {"dim": 1}),
        ("weight_norm", {"dim": None}),
        ("spectral_norm", {"n_power_iterations": 2}),
    ],
)
def test_normalized_weights_agree_with_pytorch(name, is_older, options):
    agree(None, normalized, name, is_older, options, tolerance=1e-4)


def test_the_newer_weight_norm_loads_the_older_names():
    older = nn.utils.weight_norm(nn.Linear(3, 2))
    newer = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))
    newer.load_state_dict(older.state_dict())
    assert newer(webml.ones(3)).tolist() == older(webml.ones(3)).tolist()


def parametrized(torch, device):
    parametrize, calls = torch.nn.utils.parametrize, []

    class Doubled(torch.nn.Module):
        def forward(self, x):
            calls.append(1)
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    layer = fill(torch, torch.nn.Linear(3, 3))
    weight = layer.weight
    for name in ("weight", "bias", "weight"):
        parametrize.register_parametrization(layer, name, Doubled())
    with pytest.raises(ValueError, match="unsafe"):
        parametrize.register_parametrization(layer, "bias", torch.nn.Unflatten(0, (1, 3)))
    layer.bias = torch.ones(3)
    calls.clear()
    with parametrize.cached():
        results = plain([layer.weight, layer.weight, len(calls), layer.state_dict()])
    results += [type(layer).__name__, copy.deepcopy(layer).bias]
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    return results, layer.weight is weight, layer.state_dict(), parametrize.is_parametrized(layer)


def test_parametrizations_stack_cache_and_come_off_as_in_pytorch():
    agree(None, parametrized)


def orthogonal(torch, device, shape, options):
    layer = fill(torch, torch.nn.Linear(*shape))
    torch.nn.utils.parametrizations.orthogonal(layer, **options)
    first, state = plain(layer.weight), layer.state_dict()
    for name in state:
        state[name] = torch.tensor(normal(*state[name].shape))
    state["parametrizations.weight.original"].fill_diagonal_(-1)
    layer.load_state_dict(state)
    layer.weight.sin().sum().backward()
    return first, layer.weight, layer.parametrizations.weight.original.grad


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 3), {}),
        ((4, 2), {}),
        ((2, 4), {"orthogonal_map": "cayley"}),
        ((2, 4), {"use_trivialization": False}),
    ],
)
def test_orthogonal_weights_agree_with_pytorch(shape, options):
    agree(None, orthogonal, shape, options, tolerance=1e-4)


def pruned(torch, device):
    prune = utilities(torch, "prune")
    model = fill(torch, torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.Linear(6, 4)))
    prune.l1_unstructured(model[0], "weight", 0.3)
    for _ in range(2):
        prune.ln_structured(model[0], "weight", 0.34, 2, 0)
    prune.identity(model[0], "bias")
    prune.global_unstructured([(each, "weight") for each in model], prune.L1Unstructured, amount=9)
    model(torch.ones(5)).sum().backward()
    results = plain([model.state_dict(), model[0].weight_orig.grad, prune.is_pruned(model)])
    prune.remove(model[0], "weight")
    other = prune.random_structured(torch.nn.Linear(4, 4), "weight", 1, 1)
    prune.random_unstructured(other, "weight", 0.5)
    return results, model.state_dict(), other.weight_mask.sum()


def test_pruning_agrees_with_pytorch():
    agree(None, pruned)


def test_a_fused_layer_does_the_work_of_both():
    norm = fill(webml, nn.BatchNorm1d(4)).eval()
    norm.running_var.abs_()
    x = webml.tensor(normal(2, 3, 5))
    for layer, fuse, input in [
        (nn.Conv1d(3, 4, 2, bias=False), nn.utils.fuse_conv_bn_eval, x),
        (nn.ConvTranspose1d(3, 4, 2), lambda *pair: nn.utils.fuse_conv_bn_eval(*pair, True), x),
        (nn.Linear(5, 4), nn.utils.fuse_linear_bn_eval, x[0]),
    ]:
        assert_same(plain(fuse(layer.eval(), norm)(input)), plain(norm(layer(input))))


def test_skip_init_draws_nothing():
    state = webml.get_rng_state()
    layer = nn.utils.skip_init(nn.Linear, 3, 2)
    assert (layer.weight.shape, layer.weight.device.type) == ((2, 3), "cpu")
    assert webml.equal(webml.get_rng_state(), state)


def captured_training(device, captured):
    """A lazy layer, two parametrizations, an optimizer's hook and an average."""
    webml.manual_seed(0)
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    norms = nn.utils.parametrizations
    layers = (norms.spectral_norm(first), norms.weight_norm(second))
    average = webml.optim.swa_utils.AveragedModel(second.to(device))
    model = nn.Sequential(*layers, nn.LazyLinear(4)).to(device)
    optimizer = webml.optim.SGD(model.parameters(), lr=0.1)
    x = webml.tensor(normal(4, 4), device=device)

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    step = webml.capture(step) if captured else step
    for number in range(14):
        if number == 7:
            optimizer.register_step_post_hook(lambda *_: average.update_parameters(second))
        webml.webgpu.synchronize()
        before = webml.webgpu.stats()["bridge_calls"]
        with warnings.catch_warnings(action="error"):
            step()
    assert not captured or webml.webgpu.stats()["bridge_calls"] == before + 1
    return plain([model.state_dict(), average.state_dict()])


@pytest.mark.slow
def test_a_replay_follows_hooks_and_parametrizations(run_gpu):
    assert_same(run_gpu(captured_training, True), run_gpu(captured_training, False))


@pytest.mark.slow
def test_a_function_may_load_while_a_step_is_recorded():
    program = """
import warnings, webml, webml.nn.functional as F
warnings.simplefilter("error", webml.CaptureWarning)
x = webml.ones(1, 4, 2, device="webgpu")
step = webml.capture(lambda: F.channel_shuffle(x, 2))
assert [step().sum().item() for _ in range(5)] == [8] * 5
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_rare_layers_load_on_first_use():
    program = """
import sys, webml.nn as nn, webml.optim as optim
rare = {"webml.nn.modules._volumes", "webml.nn.functional._volumes", "webml.optim.lbfgs"}
assert not rare & sys.modules.keys() and "Conv3d" in dir(nn)
from webml.nn import *
from webml.nn.functional import *
assert Conv3d is nn.modules.Conv3d and conv3d and optim.LBFGS and rare <= sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)

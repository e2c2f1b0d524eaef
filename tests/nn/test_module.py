"""Modules: registration, state dicts, hooks, containers and initial values."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from side_by_side import agree, normal, on_webml, plain

import webml
from webml import nn


def network(torch):
    nn = torch.nn
    model = nn.ModuleDict(
        {
            "embedding": nn.Embedding(5, 3),
            "stack": nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.BatchNorm1d(3)),
            "heads": nn.ModuleList([nn.Linear(3, 5, bias=False), nn.LayerNorm(3)]),
            "listed": nn.ParameterList([torch.ones(2), nn.Parameter(torch.zeros(1))]),
            "named": nn.ParameterDict({"b": torch.ones(1), "a": torch.zeros(1)}),
        }
    )
    model.heads[0].weight = model.embedding.weight
    model.again = model.stack
    model.register_buffer("scratch", torch.ones(2), persistent=False)
    model.kept = nn.Buffer(torch.ones(2))
    return model


def names(torch, device):
    model = network(torch)
    visited = []
    model.apply(lambda module: visited.append(type(module).__name__))
    walks = [
        model.named_parameters(),
        model.named_parameters(prefix="model", remove_duplicate=False),
        model.stack[0].named_parameters(recurse=False),
        model.named_buffers(),
        model.named_children(),
        model.named_modules(),
        model.named_modules(remove_duplicate=False),
        model.state_dict().items(),
    ]
    return visited, [[name for name, _ in walk] for walk in walks]


def test_members_have_pytorchs_names_and_order():
    agree(None, names)


def edit_containers(torch, device):
    nn = torch.nn
    sequence = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid())
    sequence.insert(1, nn.GELU()).append(nn.SiLU())
    sequence[-1] = nn.Mish()
    del sequence[0]
    listed = nn.ModuleList(sequence[1:]) + nn.ModuleList([nn.ELU()])
    listed.pop(0)
    listed += [nn.SELU()]
    named = nn.ModuleDict([("b", nn.ReLU()), ("a", nn.Tanh())])
    named.update({"c": named.pop("b")})
    containers = (sequence, sequence[1:], listed, listed[::2], named)
    return [[(name, type(m).__name__) for name, m in c.named_children()] for c in containers]


def test_containers_are_edited_as_in_pytorch():
    agree(None, edit_containers)


def test_attributes_follow_the_registries():
    model = nn.Sequential(nn.Linear(2, 2))
    layer = model[0]
    layer._parameters["weight"] = replacement = nn.Parameter(webml.ones(2, 2))
    assert layer.weight is replacement is model.get_parameter("0.weight")
    layer.bias = None
    assert list(layer.state_dict()) == ["weight"]
    del layer.weight
    layer.weight = webml.zeros(2, 2)
    assert list(model.parameters()) == []
    model._modules.pop("0")
    assert not hasattr(model, "0")


def test_bad_members_are_refused():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match="'weight' must be a Parameter"):
        layer.weight = webml.ones(2, 2)
    with pytest.raises(KeyError, match="dot"):
        layer.register_buffer("a.b", webml.ones(1))
    with pytest.raises(KeyError, match="already exists"):
        layer.add_module("forward", nn.ReLU())
    with pytest.raises(AttributeError, match="super"):
        nn.Module.__new__(nn.Module).child = layer
    with pytest.raises(NotImplementedError, match="no forward"):
        nn.Module()(1)
    with pytest.raises(TypeError, match="floating point"):
        layer.to(webml.int64)
    assert layer.bfloat16().weight.dtype is webml.bfloat16


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_keeps_ties(clone):
    model = network(webml)
    twin = clone(model)
    assert twin.heads[0].weight is twin.embedding.weight
    assert isinstance(twin.embedding.weight, nn.Parameter)
    assert twin.embedding.weight.requires_grad
    assert twin.embedding.weight.tolist() == model.embedding.weight.tolist()
    nn.init.zeros_(twin.embedding.weight)
    twin.stack[0].bias = None
    assert model.embedding.weight.abs().sum() > 0
    assert model.stack[0].bias is not None
    assert "stack.0.bias" not in twin.state_dict()


def test_a_dropped_model_is_freed_without_the_collector():
    gc.disable()
    try:
        model = network(webml)
        model.stack.register_forward_hook(lambda *arguments: None)
        weight = weakref.ref(model.stack[0].weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_a_refused_state_dict_changes_nothing():
    model = network(webml)
    before = plain(model.state_dict())
    state = {name: value + 1 for name, value in model.state_dict().items()}
    state["heads.1.bias"] = webml.zeros(4)
    state["stack.0.extra"] = state.pop("heads.1.weight")
    with pytest.raises(RuntimeError) as caught:
        model.load_state_dict(state)
    for part in ("size mismatch for heads.1.bias", '"heads.1.weight"', '"stack.0.extra"'):
        assert part in str(caught.value)
    np.testing.assert_equal(plain(model.state_dict()), before)

    del state["heads.1.bias"], state["stack.2.num_batches_tracked"]
    address = model.embedding.weight.data_ptr()
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert (missing, unexpected) == (["heads.1.weight", "heads.1.bias"], ["stack.0.extra"])
    assert model.embedding.weight.data_ptr() == address
    np.testing.assert_equal(plain(model.embedding.weight), before["embedding.weight"] + 1)


def test_assign_takes_the_given_tensors():
    layer, weight = nn.Linear(2, 2, bias=False), webml.ones(2, 2, dtype=webml.float64)
    layer.load_state_dict({"weight": weight}, assign=True)
    assert layer.weight.data_ptr() == weight.data_ptr()
    assert layer.weight.requires_grad


def move(device):
    model = network(webml)
    weight = model.embedding.weight
    weight.sum().backward()
    model.to(device).half()
    assert model.heads[0].weight is weight
    for tensor in (weight, weight.grad, model.scratch, model.stack[2].running_var):
        assert (tensor.device.type, tensor.dtype) == (device, webml.float16)
    counter = model.stack[2].num_batches_tracked
    assert (counter.device.type, counter.dtype) == (device, webml.int64)
    model.float().zero_grad()
    weight.sum().backward()
    assert weight.grad.tolist() == [[1] * 3] * 5


def test_moving_keeps_parameters_ties_and_gradients(run):
    run(move)


def hooks(torch, device):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh())
    model.load_state_dict({"0.weight": torch.tensor(normal(2, 3)), "0.bias": torch.zeros(2)})
    seen = []
    first, last = model
    first.register_forward_pre_hook(lambda module, args: args[0] * 2)
    first.register_forward_hook(lambda module, args, result: result + 1)
    first.register_forward_hook(lambda module, args, result: result * 3, prepend=True)
    first.register_full_backward_pre_hook(lambda module, outputs: (outputs[0] * 5,))
    first.register_full_backward_hook(lambda module, *gradients: seen.append(plain(gradients)))
    last.register_full_backward_hook(lambda module, inputs, outputs: (-inputs[0],))
    last.register_forward_hook(lambda *arguments: seen.append(len(arguments)), with_kwargs=True)
    with last.register_forward_hook(lambda module, args, result: result * 0):
        seen.append(model(torch.ones(3)))
    x = torch.tensor(normal(4, 3) / 9, requires_grad=True)
    model(x).sum().backward()
    return seen, x.grad, first.weight.grad


def test_hooks_see_and_change_what_pytorchs_do():
    agree(None, hooks)


def test_recurrent_layers_have_pytorchs_base_classes():
    assert all(issubclass(layer, nn.RNNBase) for layer in (nn.RNN, nn.LSTM, nn.GRU))
    assert all(issubclass(cell, nn.RNNCellBase) for cell in (nn.RNNCell, nn.LSTMCell, nn.GRUCell))


def test_layers_are_also_found_in_the_modules_package():
    assert nn.modules.Linear is nn.Linear and nn.modules.module.Module is nn.modules.Module
    with pytest.raises(AttributeError, match="does not support 'Missing'"):
        nn.modules.Missing()


def test_repr_shows_the_tree():
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 3, bias=False)), nn.ReLU(inplace=True))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): Linear(in_features=2, out_features=3, bias=False)",
        "  )",
        "  (1): ReLU(inplace=True)",
        ")",
    ]


def summary(tensor):
    values = tensor.detach().numpy()
    return np.quantile(values, [0.1, 0.3, 0.5, 0.7, 0.9]) / max(values.std(), 1e-3), np.log(
        values.std() + 1e-6
    )


def initial_distributions(torch, device):
    torch.manual_seed(0)
    nn, init = torch.nn, torch.nn.init
    layers = [
        nn.Linear(3, 9000),
        nn.Bilinear(2, 3, 9000),
        nn.Embedding(200, 100),
        nn.Conv2d(4, 9000, 2, groups=2),
        nn.ConvTranspose2d(2, 9000, 1),
        nn.LSTM(100, 100, bias=False),
        nn.GRUCell(100, 90, bias=False),
        nn.MultiheadAttention(100, 2),
        nn.Transformer(100, 2, 1, 1, 100, bias=False, batch_first=True),
        nn.BatchNorm2d(3),
        nn.PReLU(),
    ]
    tensors = [parameter for layer in layers for parameter in layer.parameters()]
    for fill in (
        lambda x: init.uniform_(x, -1, 3),
        lambda x: init.normal_(x, 1, 2),
        lambda x: init.trunc_normal_(x, 0.5, 2, -1, 3),
        lambda x: init.trunc_normal_(x, std=0.02),
        lambda x: init.xavier_uniform_(x, init.calculate_gain("tanh")),
        init.xavier_normal_,
        lambda x: init.kaiming_uniform_(x, a=2),
        lambda x: init.kaiming_normal_(x, mode="fan_out", nonlinearity="relu"),
        lambda x: init.orthogonal_(x, 2),
        lambda x: init.sparse_(x.flatten(1), 0.3),
    ):
        tensors.append(fill(torch.empty(300, 20, 3)))
    return [summary(tensor) for tensor in tensors]


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_initial_values_have_pytorchs_distributions():
    # Quantiles of 9,000 draws, in deviations, differ by about 0.025 between two seeds.
    agree(None, initial_distributions, tolerance=0.07)


def fixed_initial_values(torch, device):
    init = torch.nn.init
    wide = init.orthogonal_(torch.empty(3, 5, device=device))
    return (
        wide @ wide.T,
        (init.sparse_(torch.empty(10, 3, device=device), 0.25) == 0).sum(0),
        init.eye_(torch.empty(2, 3, device=device)),
        init.dirac_(torch.empty(6, 2, 3, 3, device=device), groups=2),
        init.constant_(torch.empty(2, device=device, requires_grad=True), 3),
        torch.nn.Embedding(3, 2, padding_idx=-1, device=device).weight[2],
    )


def test_structured_initial_values():
    agree(None, fixed_initial_values)


def checkpointed(device):
    from webml.utils.checkpoint import checkpoint, checkpoint_sequential

    webml.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 8)).to(device)
    calls = []
    model[0].register_forward_hook(lambda *arguments: calls.append(1))
    gradients = []
    for forward in (
        model,
        lambda x: checkpoint(model, x),
        lambda x: checkpoint_sequential(model, 2, x),
    ):
        webml.manual_seed(1)
        model.zero_grad()
        forward(webml.tensor(normal(8, 8), device=device)).sum().backward()
        gradients.append([each.grad.tolist() for each in model.parameters()])
    assert gradients[0] == gradients[1] == gradients[2]
    assert len(calls) == 5


@pytest.mark.backends("cpu")
def test_checkpoint_recomputes_with_the_same_dropout(run):
    run(checkpointed)


def test_checkpoint_keeps_no_activation_and_notices_a_changed_input():
    from webml.backends.cpu import backend

    def live():
        backend.collect()
        return len(backend.buffers)

    x = webml.ones(3, requires_grad=True) * 2
    before = live()
    y = webml.utils.checkpoint.checkpoint(lambda x: x.sin().exp().tanh().sum(), x)
    assert live() == before + 1
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def distributions(torch, device):
    from_numpy = lambda *shape: torch.tensor(normal(*shape), device=device, requires_grad=True)  # noqa: E731
    family = torch.distributions
    logits, mean = from_numpy(3, 4), from_numpy(3)
    soft = family.Categorical(logits=logits)
    hard = family.Categorical(torch.tensor([1.0, 0, 2, 5], device=device))
    bell, other = family.Normal(mean, mean.exp()), family.Normal(mean * 2, 3.0)
    value = torch.tensor([[0, 3, 2], [2, 2, 0]], device=device)
    results = [
        *(each.log_prob(value) for each in (soft, hard, bell)),
        *(each.entropy() for each in (soft, hard, bell)),
        family.kl_divergence(hard, soft),
        family.kl_divergence(bell, other),
        other.icdf(other.cdf(value)),
        soft.probs,
    ]
    sum(each.square().sum() for each in results).backward()
    shapes = [tuple(each.sample((2, 5)).shape) for each in (soft, hard, bell)]
    return results, logits.grad, mean.grad, shapes


@pytest.mark.backends("cpu")
def test_distributions_agree_with_pytorch(run):
    agree(run, distributions, tolerance=2e-4)


def draws(torch, device):
    torch.manual_seed(0)
    classes = torch.distributions.Categorical(torch.tensor([[1.0, 0, 3], [0, 1, 0]])).sample(
        (4000,)
    )
    scale = torch.tensor(2.0, requires_grad=True)
    values = torch.distributions.Normal(1.0, scale).rsample((4000,))
    values.std().backward()
    return nn.functional.one_hot(classes, 3).float().mean(0), values.mean(), scale.grad


def test_samples_follow_their_distributions():
    shares, mean, slope = on_webml("cpu", draws)
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], [0, 1, 0]], atol=0.03)
    np.testing.assert_allclose([mean, slope], [1, 1], atol=0.1)
    with pytest.raises(ValueError, match="scale must satisfy GreaterThan"):
        webml.distributions.Normal(0.0, -1.0)

"""Subclasses of Tensor, other types with `__torch_function__`, and modes, against PyTorch."""

import copy
import gc
import inspect

import pytest
from same_program import like_pytorch

import webml


@pytest.fixture(autouse=True, scope="module")
def forget_the_classes():
    yield
    gc.collect()  # While they live, every other test's ops would be relayed.


def kinds(*values):
    return [type(value).__name__ for value in values]


@like_pytorch
def test_a_subclass_passes_through_ops_and_layers(torch, nn, F):
    linear = F.linear

    class Marked(torch.Tensor):
        pass

    class Finer(Marked):
        pass

    class Other(torch.Tensor):
        pass

    plain = torch.ones(2, 2, requires_grad=True)
    x = plain.as_subclass(Marked)
    y = linear(x, plain).relu()
    (y * 2).sum().backward()
    with pytest.raises(TypeError):
        x + Other([1.0])
    with pytest.raises(TypeError, match="add"):
        torch.add(x, Other([1.0]))
    found = (x + 1, 1 - x, plain @ x, plain.mul(x), torch.cat([plain, x]), x[0], x.T, x.data, y)
    found += (x + Finer([1.0]), *x.max(0), *x, x.detach(), x.shape, nn.LayerNorm(2)(x), Marked(2))
    found += (torch.linalg.norm(x), torch.zeros_like(x), Marked(plain), plain.grad, plain + 1)
    return (
        kinds(*found),
        plain.grad.tolist(),
        Marked(plain).requires_grad,
        x.max(0).indices.tolist(),
    )


@like_pytorch
def test_ways_to_construct_a_subclass(torch, nn, F):
    class Image(torch.Tensor):
        def __new__(cls, data, *, scale=1):
            return (torch.as_tensor(data) * scale).as_subclass(cls)

    class Tagged(torch.Tensor):
        def __new__(cls, data, tag):
            return super().__new__(cls, data)

        def __init__(self, data, tag):
            super().__init__()
            self.tag = tag

    class Counted(torch.Tensor):
        def __init__(self, data):
            self.count = len(data)

    class Frozen(nn.Parameter):
        def __new__(cls, data, bits=8):
            self = torch.Tensor._make_subclass(cls, data, False)
            self.bits = bits
            return self

    class Scaled(nn.Parameter):
        def __new__(cls, data, requires_grad=True, scale=2):
            return super().__new__(cls, data * scale, requires_grad)

    made = [Image([1, 2], scale=3), Tagged([1.0], "a"), Counted([1, 2])]
    made += [Frozen(torch.ones(1), bits=4), Scaled(torch.ones(1), scale=5)]
    made += [copy.deepcopy(made[4]), nn.Parameter(Counted([3.0]))]
    module = nn.Module()
    module.first, module.second = made[3], made[6]
    facts = [(x.tolist(), x.requires_grad, isinstance(x, nn.Parameter)) for x in made]
    notes = made[1].tag, made[2].count, made[3].bits, len(list(module.parameters()))
    return kinds(*made, *(x * 2 for x in made)), facts, notes


@like_pytorch
def test_a_subclass_chooses_what_keeps_its_class(torch, nn, F):
    keeping = {torch.Tensor.clone, torch.Tensor.to, torch.Tensor.detach}
    owner = torch.overrides if torch is webml else torch._C
    seen = []

    class Boxes(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func.__name__, func is F.linear, func is torch.add, sorted(kwargs or {})))
            with owner.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs or {})
            return result.as_subclass(cls) if func in keeping else result

    x = torch.ones(2, 2).as_subclass(Boxes)
    found = (x.clone(), x.to(torch.float64), x.sum(dim=0), torch.add(x, 1), x.add(1))
    return kinds(*found, nn.Linear(2, 2)(x), F.mse_loss(x.clone(), x).item()), seen[:6]


@like_pytorch
def test_a_type_that_is_no_tensor(torch, nn, F):
    class Diagonal:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return handled[func](*args, **kwargs or {}) if func in handled else NotImplemented

    def double(x):
        if torch.overrides.has_torch_function((x,)):
            return torch.overrides.handle_torch_function(double, (x,), x)
        return 2 * x

    handled = {torch.mean: lambda x, dim=None: dim, torch.add: kinds, torch.cat: len}
    handled[double] = lambda x: "doubled"
    d, x = Diagonal(), torch.ones(1)
    with pytest.raises(TypeError, match="mul"):
        torch.mul(d, 2)
    found = torch.mean(d, dim=3), torch.add(x, d), torch.cat([x, d]), double(d), double(x).item()
    return found, torch.overrides.is_tensor_like(d), torch.is_tensor(d)


@like_pytorch
def test_modes_see_the_outermost_calls(torch, nn, F):
    seen = []

    class Log(torch.overrides.TorchFunctionMode):
        def __init__(self, label):
            self.label = label

        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append((self.label, func.__name__))
            return func(*args, **kwargs or {})

    with Log("outer"), Log("inner"):
        x = torch.ones(2, requires_grad=True)
        F.softplus(x + 1).sum().backward()
    x.exp()
    return seen


def test_an_initialiser_may_pass_its_data_on():
    class Tagged(webml.Tensor):
        def __init__(self, tag, data):
            super().__init__(data)
            self.tag = tag

    assert (Tagged("a", [1.0, 2.0]).tolist(), Tagged("a", [1.0]).tag) == ([1, 2], "a")


def test_ops_are_relayed_only_while_a_subclass_exists():
    def state():
        functions = (webml.Tensor.add, webml.sum, webml.nn.functional.linear)
        return [each.__code__ for each in functions], [inspect.signature(x) for x in functions]

    gc.collect()
    before = state()

    class Weight(webml.nn.Parameter):
        pass

    assert state() == before

    class Marked(webml.Tensor):
        pass

    assert state()[0] != before[0] and state()[1] == before[1]
    del Marked
    gc.collect()
    assert state() == before


def test_torch_dispatch_is_not_passed_over():
    class Deep(webml.Tensor):
        __torch_dispatch__ = None

    with pytest.raises(NotImplementedError, match="Deep: __torch_dispatch__"):
        Deep([1.0]) + 1

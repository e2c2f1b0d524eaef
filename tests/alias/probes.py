"""Small programs that must do the same under PyTorch and under the alias.

Each probe yields values, which are compared by their repr. Run as a script, this turns the alias
on and writes what each probe gave, so that all of them share one process.
"""

import collections
import copy
import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import operator
import os
import pickle
import sys
import tempfile
import typing
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

if __name__ == "__main__":
    import webml

    webml.alias_torch()

import torch
from torch import nn

PROBES = {}


def probe(function):
    PROBES[function.__name__] = lambda: [repr(each) for each in function()]


def raised(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return type(error).__name__
    return "nothing"


@probe
def version():
    yield torch.__version__.partition("+")[0], importlib.metadata.version("torch")[:6]
    yield importlib.util.find_spec("torch").name, importlib.util.find_spec("torch.absent")
    yield "torch" in importlib.metadata.packages_distributions()["torch"]
    for other in ("2.0", "2.9.1", "1.13.1+cu117", "2.13.0a0", "2.13.1", "10", (2, 2), (2, 14, 0)):
        tests = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
        yield other, [test(torch.__version__, other) for test in tests]


@probe
def types():
    x = torch.ones(2, 3)
    yield from (type(each) for each in (x, x.shape, x.dtype, x.device, nn.Parameter(x), x.max(0)))
    yield x.shape, x.shape[1:], x.shape * 2, (1,) + x.shape, x.shape + (1,)  # noqa: RUF005
    yield x.dtype, str(torch.bfloat16), x.type(), torch.LongTensor, torch.channels_last
    yield x.type("torch.LongTensor"), raised(x.type, "Long"), torch.cuda.FloatTensor
    yield (
        [torch.typename(each) for each in (x, 1, nn.ReLU())],
        torch.get_device_module("cpu").__name__,
    )
    yield x.device, str(x.device), x.device.index, x.is_xpu, x.is_mps, x.get_device()
    for device in map(torch.device, ("cuda", "cuda:0", torch.device("cuda", 0))):
        yield device, str(device), f"{device}", device.type, device.index, json.dumps(device.type)
        yield pickle.loads(pickle.dumps(device)), type(copy.deepcopy(device.type))
    yield [torch.finfo(each) for each in (torch.half, torch.float8_e4m3fn, torch.float8_e5m2)]
    yield torch.finfo(torch.float8_e4m3fnuz), torch.iinfo(torch.int32)
    yield pickle.loads(pickle.dumps([x, x.shape, x.dtype, nn.ReLU(), tuple(x.max(0))]))
    yield typing.get_type_hints(nn.Linear).keys() <= {*dir(nn.Linear(1, 1))}


@probe
def tensors():
    random = np.random.default_rng(0)
    for shape in [(), (0,), (2, 0), (5,), (40,), (3, 14), (2, 2, 3), (2000,), (40, 3, 40)]:
        for scale in (1, 1e-6, 1e3, 1e10):
            values = torch.tensor(random.normal(size=shape) * scale)
            yield from (values, values.float(), values.float().round(), values.long(), values > 0)
        small = torch.tensor(random.normal(size=shape) * 9)
        yield from (small.to(each) for each in (torch.half, torch.bfloat16, torch.int8))
        yield from (torch.complex(each, each.cos()) for each in (small, small.float().round()))
        yield small.float().to("meta"), small.long().to("meta")
    odd = torch.tensor([[1.5, torch.nan, torch.inf], [-0.0, -torch.inf, 100]])
    yield odd, odd.round(), odd[0, 1], f"{odd[0, 0]:.2f} {odd[0]}"
    for size in range(1, 12):
        yield nn.Parameter(torch.full((size,), 0.5)), 2 * torch.ones(size).double().requires_grad_()

    class Image(torch.Tensor):
        pass

    yield odd.as_subclass(Image)
    x = torch.tensor([[1.0, 5, 2], [4, 3, 9]])
    yield x.max(1), x.min(dim=0), x.sort(), x.topk(1), torch.topk(x, 2), x.median(1), x.mode()
    yield x.kthvalue(2), x.cummax(0), x.cummin(1), torch.aminmax(x)
    yield isinstance(x.max(1), torch.return_types.max), isinstance(x.sort(), torch.return_types.max)


LAYERS = """
Conv2d(4, 4, 3, 2, 1, 2, 2, False, "reflect"), Conv2d(4, 4, 3, padding=(0, 1))
Conv1d(1, 1, 1, padding="same"), ConvTranspose2d(4, 4, 3, 2, 1, 1)
LSTM(1, 3, 2, False, True, 0.1, True, 2), GRU(2, 3, dropout=0.0), RNN(1, 2, nonlinearity="relu")
RNNCell(1, 2, False, "relu"), Embedding(3, 4, 1, 1.0, 1.0, True), Embedding(3, 4, padding_idx=0)
Upsample(scale_factor=2), Upsample(3), UpsamplingNearest2d(scale_factor=(2, 3))
ReLU6(True), Hardswish(True), Hardsigmoid(True), Threshold(1, 2, True), LeakyReLU(0.2, True)
GroupNorm(1, 2, affine=False), BatchNorm2d(2, affine=False), LayerNorm((2, 3), bias=False)
Unflatten(1, (2, 2)), Linear(1, 2, bias=False), MaxPool2d((2, 3), 1), AvgPool1d(3, 2, 1)
ModuleList([ReLU(), ReLU(), Tanh(), *[Sequential(ReLU())] * 3]), ModuleList(), Sequential()
ModuleDict({"a": Sequential(Linear(1, 1), Dropout(0.1))})
ParameterList([Parameter(torch.ones(2, 3))] * 2), ParameterDict({"a": Parameter(torch.ones(2))})
Transformer(4, 2, 2, 2, 8, batch_first=True), Linear(1, 1).load_state_dict({}, strict=False)
"""


def exported(module, base):
    """Return the subclasses of `base` that webml has in a module, from either side."""
    own = importlib.import_module(module.__name__.replace("torch", "webml"))
    found = (getattr(module, name) for name in sorted(own.__all__))
    return [each for each in found if inspect.isclass(each) and issubclass(each, base)]


@probe
def modules():
    for line in LAYERS.strip().splitlines():
        yield from eval(line, {"torch": torch, **{name: getattr(nn, name) for name in dir(nn)}})
    for kind in exported(nn, nn.Module):
        yield kind
        if any(word in kind.__name__ for word in SPECIAL):
            continue
        # The first number of arguments that it takes, each of them 4.
        count = next(n for n in range(5) if raised(kind, *[4] * n) == "nothing")
        yield kind(*[4] * count)


SPECIAL = ("Transformer", "Unflatten", "Base", "LogSoftmaxWithLoss", "Fractional")


@probe
def optimizers():
    for kind in exported(torch.optim, torch.optim.Optimizer):
        yield kind
        if kind is not torch.optim.Optimizer:
            yield kind([nn.Parameter(torch.ones(2, 2))])


@probe
def paths():
    yield from exported(torch.distributions, object)
    yield from exported(torch.utils.data, object)
    for line in [
        "nn.modules.instancenorm InstanceNorm2d _InstanceNorm",
        "nn.modules Module Linear",
        "nn.parameter Parameter",
        "optim.adamw AdamW",
        "distributions.kl kl_divergence",
        "utils.data.dataloader DataLoader default_collate",
        "autograd.grad_mode no_grad",
        "autograd.function once_differentiable",
        "functional einsum",
        "serialization load",
        "nn.utils.clip_grad clip_grad_norm_",
    ]:
        path, *names = line.split()
        module = importlib.import_module(f"torch.{path}")
        yield module.__name__, [callable(getattr(module, name)) for name in names]
    for path in ("core", "ops.maps", "_capture", "nn.modules._state", "backends.webgpu"):
        yield path, raised(importlib.import_module, f"torch.{path}")
    yield hasattr(torch, "core"), hasattr(nn.init, "webml"), hasattr(torch.autograd, "engine")
    namespace = {}
    exec("from torch import *\nfrom torch.nn import *", namespace)
    yield namespace["ones"](1), namespace["ReLU"]()


@probe
def patches():
    with mock.patch("torch.nn.init.normal_", lambda tensor: tensor.data.fill_(7)):
        yield nn.Embedding(1, 2).weight
    yield (nn.Embedding(1, 2).weight == 7).any()
    for _ in range(2):  # The second must not bring the first back.
        with mock.patch("torch.nn.init.dirac_"):
            yield callable(nn.init.dirac_)
    yield isinstance(nn.init.dirac_, mock.Mock)
    with mock.patch("torch.nn.functional.linear", return_value="patched"):
        yield nn.Linear(1, 1)(torch.ones(1))
    with mock.patch.object(nn.Module, "register_parameter", autospec=True) as register:
        nn.Module().weight = nn.Parameter(torch.ones(1))
    yield register.call_args.args[1:]


@probe
def pytree():
    from torch.utils import _pytree as trees

    Point = collections.namedtuple("Point", "x y")
    Box = type("Box", (), {"__init__": lambda self, item: vars(self).update(item=item)})
    trees.register_pytree_node(Box, lambda box: ([box.item], None), lambda items, _: Box(*items))
    tree = {
        "b": [1, (2, None), Point(3, 4), torch.Size([5])],
        "a": collections.OrderedDict(z=collections.deque([6], 2)),
        "c": collections.defaultdict(list, k=7.0),
    }
    leaves, spec = trees.tree_flatten(tree)
    yield leaves, spec.num_leaves, spec.num_nodes, trees.tree_unflatten(range(8), spec)
    yield spec == trees.tree_structure(tree), spec == trees.tree_structure([tree])
    yield trees.tree_map_only(float, str, tree), trees.tree_map(str, Box([1])).item
    yield trees.tree_map(operator.add, {"a": 1, "b": 2}, {"b": 10, "a": 20})
    yield trees.tree_leaves(tree, is_leaf=lambda node: isinstance(node, tuple))
    yield [trees.keystr(path) for path, _ in trees.tree_flatten_with_path(tree)[0]]
    yield raised(trees.tree_unflatten, [1], spec), raised(trees.tree_map, max, [1], [1, 2])


@probe
def a_group_of_one():
    import torch.distributed as dist
    from torch.nn.parallel import DistributedDataParallel
    from torch.utils.data.distributed import DistributedSampler

    yield dist.is_available(), dist.is_initialized(), raised(dist.get_rank)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"),
    ):
        dist.init_process_group("gloo", f"file://{folder}/meet", world_size=1, rank=0)
        x, gathered, objects = torch.arange(3.0), [torch.zeros(3)], [None]
        dist.all_reduce(x, dist.ReduceOp.SUM, async_op=True).wait()
        dist.broadcast(x, 0)
        dist.all_gather(gathered, x)
        dist.all_gather_object(objects, {"a": 1})
        yield x, gathered, objects, dist.get_rank(), dist.get_world_size(), dist.get_backend()
        model = DistributedDataParallel(nn.PReLU())
        with model.no_sync():
            model(x - 2).sum().backward()
        yield model, model.state_dict().keys(), model.module.weight.grad
        sampler = DistributedSampler(range(7), seed=3)
        sampler.set_epoch(2)
        yield list(sampler), len(sampler)
        dist.destroy_process_group()
    yield dist.is_initialized(), raised(DistributedSampler, range(7), 2, 2)
    for options in ({}, {"drop_last": True}, {"shuffle": False}):
        yield [
            list(DistributedSampler(range(n), 3, rank, **options))
            for rank in range(3)
            for n in (1, 7)
        ]


@probe
def hub():
    from torch.utils import model_zoo

    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, TORCH_HOME=name):
        folder = Path(name)
        torch.save({"w": torch.ones(2)}, folder / "saved")
        digest = hashlib.sha256((folder / "saved").read_bytes()).hexdigest()[:8]
        for promised in ("00000000", digest):
            source = folder / f"w-{promised}.pt"
            source.write_bytes((folder / "saved").read_bytes())
            yield raised(
                torch.hub.load_state_dict_from_url, source.as_uri(), None, None, False, True
            )
            yield len(list(Path(torch.hub.get_dir(), "checkpoints").iterdir()))
        source.unlink()
        yield model_zoo.load_url(source.as_uri()), torch.hub.get_dir() == f"{name}/hub"


@probe
def ops_of_libraries():
    @torch.library.custom_op("probes::scaled", mutates_args=())
    def scaled(x: torch.Tensor, factor: float = 3.0) -> torch.Tensor:
        return x * factor

    x = torch.ones(2, requires_grad=True)
    yield raised(scaled(x).sum().backward)
    torch.library.register_autograd(
        "probes::scaled",
        lambda context, gradient: (gradient * context.factor * 10, None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
    )
    yield torch.autograd.grad(torch.ops.probes.scaled(x).sum(), x)

    a, b = [torch.tensor([1.0, -4]), torch.tensor(9.0)], [torch.tensor([2.0, 3]), torch.tensor(5.0)]
    yield torch._foreach_add(a, b, alpha=2), torch._foreach_mul(a, [2, 3]), torch._foreach_norm(a)
    yield torch._foreach_maximum_(a, 2), torch._foreach_addcdiv_(a, b, b, [1, 2]), a
    yield torch._foreach_lerp(a, b, 0.5), torch._foreach_pow(2, a), torch._foreach_minimum(a, b)
    yield raised(torch._assert, False, "no"), raised(torch._check, False), torch._check(True)
    yield torch._C._nn._parse_to("cpu", torch.half, True), torch._shape_as_tensor(a[0])

    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

    with torch.autocast("cpu"):
        yield Product.apply(torch.ones(2, 2).bfloat16())


@probe
def layers_as_functions_of_torch():
    torch.manual_seed(0)
    x, scale, shift = torch.randn(2, 2, 2, 3), torch.rand(2), torch.rand(2)
    yield torch.conv2d(x, x[..., :2], shift, 1, (0, 1)), torch.max_pool2d(x, 2, 1)
    yield torch.layer_norm(x, [3], None, None, 0.1, False), torch.group_norm(x, 1, scale, shift)
    mean, variance = torch.zeros(2), torch.ones(2)
    yield torch.batch_norm(x, scale, shift, mean, variance, True, 0.3, 0.1, False), mean, variance
    yield torch.dropout(x, 0.5, train=True), torch.dropout(x, 0.5, train=False)
    table = torch.rand(3, 2, requires_grad=True)
    for padding in (-1, 1):
        rows = torch.embedding(table, torch.tensor([2, 1]), padding)
        yield torch.autograd.grad(rows.sum(), table)


@probe
def older_spellings():
    yield torch.range(0, 3), torch.range(1, 0, -0.25), torch.range(0, 1, 0.3), torch.range(2, 2)
    yield torch.Generator, pickle.loads(pickle.dumps(torch.manual_seed(3))).initial_seed()
    yield torch.range(1, 8, 3, dtype=torch.int64), raised(torch.range, 1, 0)
    torch.manual_seed(0)
    yield nn.init.xavier_uniform(torch.empty(2, 2)), nn.init.constant(torch.empty(2), 3)
    layer = nn.Linear(2, 1).share_memory()
    layer(torch.ones(2)).backward()
    yield nn.utils.clip_grad_norm(layer.parameters(), 1), layer.weight.grad


@probe
def sharing_with_arrays():
    values = np.zeros(2, np.int32)
    shared, copied = torch.asarray(values), torch.asarray(values, copy=True)
    packed = torch.from_dlpack(values)
    values[0] = 5
    yield shared, copied, packed, torch.asarray([1.5]), torch.asarray(values, dtype=torch.float64)
    yield torch.asarray(bytearray(b"ab"), dtype=torch.uint8), torch.asarray(1.0, requires_grad=True)
    yield raised(torch.asarray, shared, dtype=torch.int64, copy=False), raised(shared.resize_, 9)
    yield torch.asarray(torch.ones(1, requires_grad=True) * 2)


@probe
def a_lesson_on_storage():
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    x.storage()[1] = 7
    yield x[1].storage(), len(x[1].storage()), x.T.storage()[2], x.share_memory_()
    yield x.clone().apply_(lambda each: each**2), x.T.clone().map_(x[0], max)
    yield raised(x.requires_grad_().apply_, abs), raised(x.resize_, 9)


@probe
def joined_datasets():
    class Count(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(2))

    stack = torch.utils.data.StackDataset
    yield list(Count() + Count()), stack("ab", [1, 2])[1], stack(x="ab", y=[1, 2])[0]
    yield len(stack("ab")), raised(stack, "ab", "c"), raised(stack, "a", y="b")


@probe
def unconstrained_parameters():
    sets = torch.distributions.constraints
    x = torch.tensor([[0.5, -1.0], [2.0, 0.25]])
    bounded = [sets.greater_than_eq(2), sets.less_than(x[0]), sets.interval(-1, 3), sets.positive]
    for each in (*bounded, sets.real_vector, sets.independent(sets.positive, 1), sets.simplex):
        transform = torch.distributions.biject_to(each)
        y = transform(x)
        yield y, transform.inv(y).allclose(x, atol=1e-5), transform.log_abs_det_jacobian(x, y)
    for each in (sets.simplex, sets.lower_cholesky):
        transform = torch.distributions.transform_to(each)
        yield transform(x), transform.inv(transform(x))
    yield raised(torch.distributions.biject_to, sets.boolean)


@probe
def a_backward_function_sees_the_history_of_what_it_saved():
    seen = []

    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            y = (x * weight).sin()
            ctx.save_for_backward(x, weight, y)
            return y

        @staticmethod
        def backward(ctx, gradient):
            x, weight, y = ctx.saved_tensors
            seen.append((x.requires_grad, x.is_leaf, weight is parameter, y.requires_grad))
            with torch.enable_grad():
                x = x.detach().requires_grad_(x.requires_grad)
                return torch.autograd.grad((x * weight).sin(), (x, weight), gradient)

    source, parameter = torch.ones(2, requires_grad=True), nn.Parameter(torch.tensor([1.0, 2.0]))
    Recomputed.apply(source * 3, parameter).sum().backward()
    yield seen, source.grad, parameter.grad


@probe
def a_custom_function_fills_a_buffer_that_is_saved():
    class Store(torch.autograd.Function):
        @staticmethod
        def forward(ctx, rows, row, place, is_hidden):
            ctx.place = place
            (rows.data if is_hidden else rows)[place] = row
            return rows

        @staticmethod
        def backward(ctx, gradient):
            return gradient, gradient[ctx.place], None, None

    for is_hidden in (True, False):
        x = torch.tensor([1.0, 2.0], requires_grad=True)
        rows = Store.apply(torch.zeros(2, 2), x, 0, True)
        rows = Store.apply(rows, rows[0] * x, 1, is_hidden)
        yield raised(rows.sum().backward), x.grad if is_hidden else None


def only_under_the_alias():
    """Check what has no counterpart in PyTorch."""
    import pytest

    from webml._alias import catalog

    for path in catalog.walk():
        module = importlib.import_module(path)
        exported, real, *others = catalog.by_class(path)
        classes = [exported | real, *others]
        for name in catalog.entries(path):
            assert sum(name in each for each in classes) == 1, f"{path}.{name} is in two classes"
            value = getattr(module, name)
            if name in classes[-1] and not isinstance(value, torch.dtype):
                with pytest.raises(NotImplementedError, match=f"{path}.{name} is not"):
                    type("Derived", (value,), {})() if inspect.isclass(value) else value()
        assert not hasattr(module, "invented")
    assert (torch.Tensor, torch.capture, torch.webgpu.info) == (
        webml.Tensor,
        webml.capture,
        webml.webgpu.info,
    )
    assert (torch.models.GPT2, torch.training.Trainer) == (
        webml.models.GPT2,
        webml.training.Trainer,
    )
    assert (webml.cuda, webml.compile) == (torch.cuda, torch.compile)
    assert inspect.getsource(nn.Linear).startswith("class Linear(")
    objects = [
        torch.ones(1),
        nn.Linear(1, 1),
        torch.Size([2]),
        torch.Generator(),
        torch.device("cpu"),
    ]
    assert b"torch" not in pickle.dumps(objects)
    assert list(map(type, pickle.loads(pickle.dumps(objects)))) == list(map(type, objects))
    assert torch.__version__ == "2.13" and webml.__version__ != "2.13.0"
    layer = nn.ReLU()
    assert (
        torch.jit.trace(layer, torch.ones(1))
        is torch.compile(model=layer)
        is torch.jit.ignore(True)(layer)
        is layer
    )
    for visible, count in (("", 0), ("-1", 0), ("0", 1)):
        has_adapter = mock.patch.object(webml.webgpu, "is_available", lambda: True)
        with has_adapter, mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=visible):
            assert torch.cuda.device_count() == torch.cuda.is_available() == count
    ranks = []
    torch.multiprocessing.spawn(ranks.append)
    assert ranks == [0]
    with pytest.raises(NotImplementedError, match="one process"):
        torch.multiprocessing.spawn(print, nprocs=2)
    with mock.patch.dict(os.environ, WORLD_SIZE="2"), pytest.raises(NotImplementedError):
        torch.distributed.init_process_group("gloo")
    return [path for path in catalog.walk() if not catalog.mirrored(path)]


def outcome(function):
    import traceback

    try:
        with warnings.catch_warnings(action="ignore"):
            return function()
    except BaseException:
        return traceback.format_exc()


if __name__ == "__main__":
    outcomes = {name: outcome(each) for name, each in PROBES.items()}
    json.dump({**outcomes, "own": outcome(only_under_the_alias)}, sys.stdout)

"""`autograd.functional`, `func`, anomaly detection and the profiler."""

import importlib
import json
import sys

import pytest
from same_program import like_pytorch

import webml
from webml import profiler


def numbers(torch, *shape):
    return torch.arange(1.0, 1 + torch.Size(shape).numel()).sin().view(shape)


@like_pytorch
def test_products_with_jacobians_and_hessians(torch, nn, F):
    functional = importlib.import_module(f"{torch.__name__}.autograd.functional")
    x, y, v = numbers(torch, 2, 3), numbers(torch, 3) + 2, numbers(torch, 2, 3).cos()

    def pair(x, y):
        return (x * y).exp(), y.sum()

    def single(x, y):
        return (x**3 / y).sum()

    found = [functional.vjp(pair, (x, y), (v, y[0])), functional.jvp(pair, (x, y), (v, y))]
    found += [functional.vhp(single, (x, y), (v, y)), functional.hvp(single, (x, y), (v, y))]
    found += [functional.jacobian(pair, (x, y), vectorize=True), functional.hessian(single, (x, y))]
    found += [functional.vjp(torch.sum, x), functional.hessian(torch.sum, y)]
    tracked = functional.jvp(torch.tanh, x.requires_grad_(), v, create_graph=True)[1]
    for call in (
        lambda: functional.jacobian(pair, (x, y), strict=True),
        lambda: functional.vjp(torch.exp, x),
        lambda: functional.jvp(torch.exp, x, y),
        lambda: functional.hvp(torch.exp, x, v),
    ):
        with pytest.raises(RuntimeError):
            call()
    return found, torch.autograd.grad(tracked.sum(), x)


@like_pytorch
def test_transforms_compose(torch, nn, F):
    func, x, y = torch.func, numbers(torch, 3), numbers(torch, 2, 3) + 2
    outside = numbers(torch, 3).requires_grad_()

    def loss(named, scale):
        return (named["a"] * named["b"][0]).sin().sum() * scale, {"twice": named["a"] * 2}

    def pair(x, y):
        return x * y, y.log().sum(0)

    found = [func.grad(func.grad(torch.sin))(x[0]), func.grad(lambda a, b: a @ b, (0, 1))(x, x)]
    found += [func.grad_and_value(loss, has_aux=True)({"a": x, "b": [y]}, 3)]
    found += [func.jvp(pair, (x, y), (x, y)), func.hessian(lambda x: x.prod().exp())(x)]
    found += [each(pair, (0, 1))(x, y) for each in (func.jacrev, func.jacfwd)]
    found += [func.jacfwd(func.jacfwd(torch.tanh))(x), func.jacrev(func.grad(torch.prod))(x)]
    found += [func.grad(lambda a: func.grad(lambda b: (a * b * b).sum())(x).sum())(x)]
    found += [func.jvp(func.grad(torch.prod), (x,), (x,))]
    value, product = func.vjp(pair, x, y)
    with torch.no_grad():
        found += [func.grad(lambda x: (x * outside).sum())(x)]
    slope = func.grad(lambda x: (x * outside).sin().sum())(x)
    with pytest.raises(RuntimeError):
        func.grad(torch.sin)(x)
    return found, value, product((y, x)), slope, torch.autograd.grad(slope.sum(), outside)


@like_pytorch
def test_vmap_and_modules_as_functions(torch, nn, F):
    func, x = torch.func, numbers(torch, 4, 2)
    models = [nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)) for _ in range(2)]
    for number, model in enumerate(models):
        model[2].weight = model[0].weight
        for each in model.parameters():
            each.data = numbers(torch, *each.shape) + number
    given = {name: each.detach() * 2 for name, each in models[0].named_parameters()}

    def call(given, x):
        return func.functional_call(models[0], given, x)

    found = [func.vmap(func.grad(lambda given, x: call(given, x).sum()), (None, 0))(given, x)]
    found += [func.vmap(call, (0, None))(func.stack_module_state(models)[0], x), models[0](x)]
    found += [
        torch.vmap(lambda d: (d["a"] * d["b"], d["b"]), ({"a": 1, "b": None},), (1, 0))(
            {"a": x, "b": x[:, 0]}
        )
    ]
    for randomness in ("same", "different"):
        drawn = func.vmap(lambda x: torch.rand(()), randomness=randomness)(x)
        found.append(len(set(drawn.tolist())))
    with pytest.raises(RuntimeError, match="random"):
        func.vmap(lambda x: x + torch.rand(2))(x)
    with pytest.raises(ValueError):
        func.vmap(torch.add)(x, x.T)
    with pytest.raises(RuntimeError):
        func.functional_call(models[0], {}, x, strict=True)
    return found


def test_an_anomaly_names_the_op_and_its_line():
    x = webml.zeros(1, requires_grad=True)
    with pytest.warns(UserWarning, match="Anomaly"), webml.autograd.detect_anomaly():
        root, line = x.sqrt(), sys._getframe().f_lineno
        with pytest.raises(RuntimeError, match=f"'SqrtBackward0'.*transforms.py, line {line}") as e:
            (root * 0).backward()
        assert e.value.__notes__[0].rstrip().endswith("sys._getframe().f_lineno")
        with webml.autograd.set_detect_anomaly(True, check_nan=False):
            (x.sqrt() * 0).backward()
        assert webml.is_anomaly_enabled()
    assert x.grad.isnan() and not webml.is_anomaly_enabled()


def test_a_schedule_is_pytorchs():
    import torch

    options = {"wait": 1, "warmup": 2, "active": 2, "repeat": 2, "skip_first": 3}
    ours, theirs = profiler.schedule(**options), torch.profiler.schedule(**options)
    assert [ours(step).name for step in range(20)] == [theirs(step).name for step in range(20)]


def profiled(device, path):
    layer, x = webml.nn.Linear(3, 2, device=device), webml.ones(4, 3, device=device)
    cycles = []
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=1, active=2, repeat=2),
        on_trace_ready=lambda done: cycles.append(done.key_averages(group_by_input_shape=True)),
        record_shapes=True,
    ) as profile:
        for _ in range(7):
            with profiler.record_function("forward"):
                loss = layer(x).sum()
            loss.backward()
            profile.step()
    profile.export_chrome_trace(path)
    is_timed = device != "cpu" and "timestamp-query" in webml.webgpu.info()["features"]
    return cycles, cycles[0].table(sort_by="self_cuda_time_total"), is_timed


def test_a_profile_holds_what_ran(run, tmp_path):
    cycles, table, is_timed = run(profiled, tmp_path / "trace.json")
    assert len(cycles) == 2
    events = {event.key: event for event in cycles[1]}
    names = ["ProfilerStep*", "forward", "webml::linear", "webml::backward", "AddmmBackward0"]
    assert [events[name].count for name in names] == [2] * 5
    assert events["webml::linear"].input_shapes == [[4, 3], [2, 3], [2]]
    assert events["webml::linear"].device_time_total is None and "AddmmBackward0" in table
    step = events["ProfilerStep*"]
    assert cycles[1].self_cpu_time_total == pytest.approx(step.cpu_time_total)
    kernels = sum(event.self_device_time_total or 0 for event in cycles[1])
    assert (step.device_time_total or 0) == pytest.approx(kernels)
    assert (events["forward"].device_time_total is not None) == is_timed == ("Self GPU" in table)
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in trace].count("forward") == 2


def test_the_older_profiler():
    with webml.autograd.profiler.profile() as profile:
        webml.ones(2).float()[0]
    assert [x.key[7:] for x in profile.function_events] == ["ones", "float", "__getitem__"]
    with pytest.raises(NotImplementedError, match="profile_memory"):
        webml.autograd.profiler.profile(profile_memory=True)


def offloaded(device):
    x = webml.ones(2, device=device, requires_grad=True)
    with webml.autograd.graph.save_on_cpu():
        y = x * 3
        loss = (y * y).sum()
    if device != "cpu":
        y.detach().zero_()
    loss.backward()
    return x.grad.tolist()


def test_saved_tensors_can_wait_on_the_cpu(run):
    assert run(offloaded) == [18, 18]

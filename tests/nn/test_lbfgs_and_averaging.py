"""LBFGS, weight averaging and the hooks of optimizers, against PyTorch."""

import copy

import pytest
from side_by_side import agree, assert_same, normal, plain

import webml


def valley(torch, device, options, dtype):
    """Rosenbrock's function. Halfway, a new optimizer takes the state over."""
    dtype = getattr(torch, dtype)
    x, unused = (
        torch.tensor(normal(n), dtype=dtype, device=device).requires_grad_() for n in (4, 2)
    )
    optimizer, losses = torch.optim.LBFGS([x, unused], **options), []

    def closure():
        x.grad = None
        loss = (30 * (x[1:] - x[:-1].square()).square() + (1 - x[:-1]).square()).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    first = optimizer.step(closure)
    saved = copy.deepcopy(optimizer.state_dict())
    optimizer = torch.optim.LBFGS([x, unused])
    optimizer.load_state_dict(saved)
    optimizer.step(closure)
    state = optimizer.state_dict()
    state["state"][0]["t"] = float(state["state"][0]["t"])
    return first, losses, x, state if dtype is torch.float64 else None


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.5, "max_iter": 8, "history_size": 3},
        {"max_iter": 10, "line_search_fn": "strong_wolfe"},
        {"lr": 0.001, "max_iter": 6, "max_eval": 30, "line_search_fn": "strong_wolfe"},
        {"lr": 40, "max_iter": 9, "max_eval": 17, "line_search_fn": "strong_wolfe"},
        {"max_iter": 90, "tolerance_grad": 1e-3, "line_search_fn": "strong_wolfe"},
    ],
)
def test_lbfgs_tries_the_points_that_pytorch_tries(options):
    agree(None, valley, options, "float64", tolerance=1e-6)


@pytest.mark.slow
def test_lbfgs_runs_on_a_gpu(run_gpu):
    agree(
        run_gpu,
        valley,
        {"max_iter": 3, "line_search_fn": "strong_wolfe"},
        "float32",
        tolerance=1e-3,
    )


def test_a_failed_line_search_leaves_the_parameters_where_they_were():
    x = webml.ones(2, requires_grad=True)

    def closure():
        if x.grad is not None:
            raise KeyError
        x.square().sum().backward()
        return x.square().sum()

    with pytest.raises(KeyError):
        webml.optim.LBFGS([x], line_search_fn="strong_wolfe").step(closure)
    assert x.tolist() == [1, 1]


def averaging(torch, device, kind, strategy):
    swa = torch.optim.swa_utils
    options = {
        "equal": {},
        "moving": {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.75), "use_buffers": True},
        "own": {"avg_fn": lambda average, value, count: average.maximum(value) / count},
    }[kind]
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    schedule = swa.SWALR(optimizer, 0.05, *strategy)
    average, rates = swa.AveragedModel(model, **options), []
    batches = [torch.tensor(normal(4, 3, seed=seed)) for seed in range(5)]
    for batch in batches:
        model(batch).exp().mean().backward()
        optimizer.step()
        rates += schedule.get_last_lr()
        schedule.step()
        average.update_parameters(model)
    before = plain(average.state_dict())
    swa.update_bn([(batch, None) for batch in batches], average.eval())
    return rates, before, average(batches[0]), average.training, average.module[0].momentum


@pytest.mark.parametrize(
    ("kind", "strategy"), [("equal", (3, "cos")), ("moving", (2, "linear")), ("own", (0,))]
)
def test_averages_agree_with_pytorch(kind, strategy):
    agree(None, averaging, kind, strategy)


def hooked(torch, device):
    x, seen = torch.ones(2, requires_grad=True), []
    optimizer = torch.optim.AdamW([x])
    x.grad = torch.ones(2)
    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7}))
    with optimizer.register_step_post_hook(lambda *_: seen.append(plain(x))):
        seen.append(optimizer.step())
    optimizer.step()
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("last"))
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: {"inner": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["inner"])
    optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    return seen


def test_hooks_run_as_pytorchs_do():
    agree(None, hooked)


def test_radams_length_does_not_cancel_in_float32():
    from webml.optim.radam import _reciprocal_gap

    z = webml.tensor([1e-5, 5e-4, 0.24, 0.26, 3.0, 200.0])
    assert_same(plain(_reciprocal_gap(z)), plain(1 / z.double() - 1 / z.double().expm1()), 1e-6)

"""Seeded sweeps of the rules that have too many cases for rows. They are the same on any device."""

import itertools
import random
import warnings

import numpy as np
import pytest

import webml

DTYPES = ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def outcome(function, library):
    """Return the arrays that `function(library)` gives, or None if it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            results = function(library)
    except (RuntimeError, IndexError, TypeError, ValueError):
        return None
    results = results if isinstance(results, (tuple, list)) else [results]
    return [each.detach().numpy() for each in results]


def agree(ours, theirs, tolerance=1e-9):
    if ours is None or theirs is None:
        return ours is theirs
    return len(ours) == len(theirs) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, tolerance, tolerance, True)
        for a, b in zip(ours, theirs, strict=True)
    )


def test_type_promotion(torch):
    kinds = [*itertools.product(DTYPES, [(), (1,)]), True, 3, 2.5]

    def make(library, kind):
        if isinstance(kind, tuple):
            return library.full(kind[1], 3, dtype=getattr(library, kind[0]))
        return kind

    ops = {
        "add": lambda library, a, b: a + b,
        "div": lambda library, a, b: a / b,
        "pow": lambda library, a, b: a**b,
        "less": lambda library, a, b: a < b,
        "where": lambda library, a, b: library.where(library.tensor(True), a, b),
        "mul_": lambda library, a, b: a.mul_(b),
    }
    wrong = []
    for (name, op), first, second in itertools.product(ops.items(), kinds, kinds):
        if isinstance(first, tuple) or (isinstance(second, tuple) and name != "mul_"):

            def apply(library, op=op, first=first, second=second):
                return op(library, make(library, first), make(library, second))

            theirs = outcome(apply, torch)
            if (theirs or name == "mul_") and not agree(outcome(apply, webml), theirs, 1e-3):
                wrong.append((name, first, second))
    assert not wrong, "\n".join(map(str, wrong))


def test_methods_on_every_dtype_and_on_tiny_shapes(torch):
    from webml.ops.methods import Methods

    unspecified = {"bernoulli", "new", "new_empty", "type", "cuda", "read", "numpy", "item"}
    unspecified |= {"tolist", "is_contiguous", "pin_memory", "bfloat16", "multinomial", "unique"}
    names = [name for name in vars(Methods) if "_" not in (name[0], name[-1])]
    wrong = []
    for name, dtype, shape, arguments in itertools.product(
        sorted(set(names) - unspecified), DTYPES, [(), (0,), (1, 3), (2, 0)], [(), (0,), (-1,)]
    ):

        def apply(library, name=name, dtype=dtype, shape=shape, arguments=arguments):
            values = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
            return getattr(library.tensor(values), name)(*arguments)

        if not hasattr(torch.Tensor, name) or (dtype in ("bool", "uint8") and arguments == (-1,)):
            continue
        # On empty tensors PyTorch skips these ops' checks of dtype and sign.
        if 0 in shape and name in ("softmax", "log_softmax", "repeat", "tile", "median"):
            continue
        theirs = outcome(apply, torch)
        if theirs and not agree(outcome(apply, webml), theirs, 2e-3):
            wrong.append((name, dtype, shape, arguments))
    assert not wrong, "\n".join(map(str, wrong))


def random_key(draw, shape):
    """Return a subscript with arrays in place of tensors. Index arrays do not repeat."""
    key, dim = [], 0
    while dim < len(shape) and draw.random() < 0.85:
        size = shape[dim]
        kind = draw.choice(
            ["int", "slice", "slice", "none", "array", "column", "mask", "wide mask"]
        )
        span = shape[dim : dim + (2 if kind == "wide mask" else 1)]
        bound = [None, *range(-size - 1, size + 2)]
        key.append(
            {
                "int": draw.randrange(-size, size),
                "slice": slice(draw.choice(bound), draw.choice(bound), draw.choice([None, 2])),
                "none": None,
                "array": np.array(draw.sample(range(-size, 0), 2)),
                "column": np.array(draw.sample(range(size), 2))[:, None],
            }.get(kind, np.random.RandomState(draw.randrange(99)).rand(*span) < 0.5)
        )
        dim += 0 if kind == "none" else len(span)
    return tuple(key)


def test_subscripts(torch):
    shape = (2, 3, 4, 2)
    for seed in range(600):
        key = random_key(random.Random(seed), shape)

        def apply(library, key=key):
            x = library.arange(48.0).reshape(shape).requires_grad_()
            index = tuple(library.tensor(k) if isinstance(k, np.ndarray) else k for k in key)
            picked = x[index]
            weights = library.arange(picked.numel()).reshape(picked.shape) + 100.0
            written, filled = x * 2, x.detach().clone()
            written[index] = picked * weights
            filled[index] = -1
            return picked, written, filled, *library.autograd.grad(written.square().sum(), x)

        assert agree(outcome(apply, webml), outcome(apply, torch), 1e-6), key


def test_which_reshapes_are_views(torch):
    shapes = [(24,), (2, 12), (6, 4), (4, 6), (2, 3, 4), (3, 1, 8), (2, 2, 3, 2), (1, 12, 2, 1)]
    for order, cut, shape in itertools.product(itertools.permutations(range(4)), range(3), shapes):

        def apply(library, order=order, cut=cut, shape=shape):
            x = library.arange(96).view(2, 2, 3, 8)
            x = [x[:, :1, :, :4], x[:1, :, :, ::2], x[:, :1, :1, :4].expand(2, 1, 3, 4)][cut]
            return x.permute(order).view(shape)

        assert agree(outcome(apply, webml), outcome(apply, torch)), (order, cut, shape)


def views_and_writes(library, seed):
    """Run a random program of views and writes, and return values and two orders of gradient."""
    draw = random.Random(seed)
    values = np.random.RandomState(seed).randn(2, 4, 4)
    leaves = [library.tensor(each, requires_grad=True) for each in values]
    pool = [leaves[0] * 1, leaves[1].t().clone(), library.ones(4, 4, dtype=library.float64)]
    for _ in range(8):
        x = draw.choice(pool)
        other = draw.choice([each for each in pool if each.shape == x.shape]).clone()
        steps = [
            lambda x, other: x.transpose(0, -1),
            lambda x, other: x[: max(len(x) // 2, 1)],
            lambda x, other: x[..., -2:],
            lambda x, other: x[-1] if x.ndim > 1 else x[None],
            lambda x, other: x.diagonal() if x.ndim > 1 else x.view(x.shape),
            lambda x, other: x.view(-1) if x.is_contiguous() else x.unsqueeze(0).squeeze(0),
            lambda x, other: x.clone() * other,
            lambda x, other: x.add_(other),
            lambda x, other: x.mul_(other),
            lambda x, other: x.copy_(other.sin()),
            lambda x, other: x.index_fill_(0, library.tensor([0]), 2),
        ]
        x.grad_fn  # noqa: B018 (PyTorch takes a view for a leaf until this refreshes it)
        pool.append(draw.choice(steps)(x, other))
    loss = sum((each.clone() * (n + 1)).sin().sum() for n, each in enumerate(pool))
    first = library.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
    total = (first[0] * leaves[1]).sum() + (first[1] * leaves[0]).sum()
    return [*pool, *first, *library.autograd.grad(total, leaves)]


def test_gradients_through_views_and_writes(torch):
    for seed in range(300):
        theirs = [each.detach().numpy() for each in views_and_writes(torch, seed)]
        assert agree([each.detach().numpy() for each in views_and_writes(webml, seed)], theirs), (
            seed
        )


def test_a_power_that_overflows_float16_may_have_a_gradient_that_does_not():
    base, exponent = (webml.tensor([x], dtype=webml.float16, requires_grad=True) for x in (8, 7))
    (base**exponent).backward(webml.tensor([2**-10], dtype=webml.float16))
    assert base.grad.item() == 7 * 8**6 / 2**10
    assert exponent.grad.item() == pytest.approx(8**7 * np.log(8) / 2**10, rel=1e-3)


def test_a_product_that_overflows_float16_may_have_a_gradient_that_does_not():
    index = webml.zeros(4, dtype=webml.int64)
    for product in (
        lambda x: x.prod(),
        lambda x: x.new_ones(1).scatter_reduce(0, index, x, "prod").sum(),
    ):
        x = webml.full((4,), 64, dtype=webml.float16, requires_grad=True)
        product(x).backward(webml.tensor(2**-10, dtype=webml.float16))
        assert x.grad.tolist() == [256] * 4


def test_the_norm_of_order_zero_counts_nan(torch):
    values = [0, np.nan, 2, -np.inf]
    assert webml.tensor(values).norm(0).item() == torch.tensor(values).norm(0).item() == 3


def test_out_may_be_an_input():
    x = webml.tensor([5.0, 6, 7])
    webml.gather(x, 0, webml.tensor([2, 0, 1]), out=x)
    assert x.tolist() == [7, 5, 6]

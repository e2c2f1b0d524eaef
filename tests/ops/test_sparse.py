"""What the op table cannot compare of sparse tensors."""

import copy

import pytest
from same_program import like_pytorch

import webml


@like_pytorch
def test_sparse_tensors_print_and_copy(torch, nn, F):
    values = torch.tensor([3.0, 4, 5], requires_grad=True)
    made = torch.sparse_coo_tensor([[0, 1, 1], [2, 0, 0]], values, check_invariants=True)
    fixed = copy.deepcopy(made.detach())
    shown = (made, made.coalesce(), fixed.double(), torch.ones(2, 2).to_sparse(1))
    return [repr(each).replace("webml", "torch") for each in shown]


def test_what_is_unsupported_is_named():
    x = webml.eye(2).to_sparse()
    calls = {"cumsum": lambda: x.cumsum(0), "sigmoid": lambda: webml.sigmoid(x)}
    calls |= {"layer_norm": lambda: webml.nn.LayerNorm(2)(x), "add_": lambda: webml.eye(2).add_(x)}
    for name, call in calls.items():
        with pytest.raises(NotImplementedError, match=f"^{name} is not supported for sparse"):
            call()


@like_pytorch
def test_a_sparse_buffer_loads_from_a_state_dict(torch, nn, F):
    module, saved = nn.Module(), torch.ones(2, 2).double().to_sparse()
    module.register_buffer("edges", torch.eye(2).to_sparse())
    module.load_state_dict({"edges": saved})
    saved.values().mul_(2)
    return module.edges.to_dense(), module.edges.dtype is torch.float32


def coalesce_on(device):
    from webml.ops.rare import host

    host._announced.clear()
    edges = webml.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (2,), device=device)
    with pytest.warns(match="sparse tensor has no GPU kernel"):
        assert edges.coalesce().values().tolist() == [3]


def test_sorting_indices_says_that_it_leaves_the_gpu(run_gpu):
    run_gpu(coalesce_on)

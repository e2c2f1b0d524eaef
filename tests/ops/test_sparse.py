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

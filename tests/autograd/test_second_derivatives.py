"""Gradient penalties on a GPU, where the fused backward kernels give way to compositions."""

import numpy as np
import pytest

import webml
from webml import nn
from webml.nn import functional as F


def penalty_gradients(device):
    webml.manual_seed(0)
    norms = (nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(4))
    critic = nn.Sequential(nn.Conv2d(1, 4, 3), *norms, nn.MaxPool2d(2, 1)).to(device)
    x = webml.randn(2, 1, 6, 6).to(device).requires_grad_()
    heads = critic(x)
    mixed = F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.25, is_causal=True)
    loss = F.cross_entropy(mixed.flatten(1), webml.tensor([3, 20], device=device))
    (slope,) = webml.autograd.grad(loss, x, create_graph=True)
    (slope.flatten(1).norm(dim=1) - 1).square().mean().backward()
    return np.concatenate([each.grad.numpy().ravel() for each in (x, *critic.parameters())])


@pytest.mark.slow
def test_a_gradient_penalty_equals_the_cpus(run_gpu):
    expected = penalty_gradients("cpu")
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(run_gpu(penalty_gradients), expected, rtol=1e-3, atol=1e-4)

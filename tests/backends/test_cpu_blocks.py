"""The CPU computes long bfloat16 maps in blocks, which must not show in the results."""

import pytest

import webml
from webml.backends.cpu import memory


@pytest.mark.parametrize(
    "source",
    [
        "x + x[0]",
        "x.T.float() * x.T",
        "x[:, ::2] > 0.5",
        "x.add_(x[:, :1], alpha=3)",
        "(x[::2, 1:].exp_(), x)[1]",
        "(x[1:].copy_(x[:-1]), x)[1]",
        "x.fill_(0.3)",
        "x.uniform_()",
    ],
)
def test_blocks_give_what_the_whole_gives(monkeypatch, source):
    results = []
    for size in (10**6, 16):
        monkeypatch.setattr(memory, "BLOCK", size)
        webml.manual_seed(0)
        results.append(eval(source, {"x": webml.randn(9, 13).bfloat16()}).tolist())
    assert results[0] == results[1]

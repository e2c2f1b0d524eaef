"""Runs one program under webml and under PyTorch."""

import importlib
from itertools import zip_longest

import pytest


def plain(value):
    """Return nested values as flat plain ones, with each tensor's shape and `requires_grad`."""
    if isinstance(value, dict):
        return plain(list(value.items()))
    if isinstance(value, (tuple, list)):
        return [len(value), *(part for each in value for part in plain(each))]
    if hasattr(value, "requires_grad"):
        return [str(tuple(value.shape)), value.requires_grad, *value.flatten().tolist()]
    return [value]


def like_pytorch(program):
    """Make a test of a function of (library, nn, F), which must return the same under both."""

    def outcome(name):
        parts = ("", ".nn", ".nn.functional")
        return plain(program(*(importlib.import_module(name + part) for part in parts)))

    def test():
        ours, theirs = outcome("webml"), outcome("torch")
        expected = [
            pytest.approx(each, rel=1e-5, abs=1e-6) if isinstance(each, float) else each
            for each in theirs
        ]
        assert ours == expected, next(x for x in zip_longest(ours, expected) if x[0] != x[1])

    return test

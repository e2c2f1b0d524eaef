"""Runs one program on webml and on PyTorch, and compares what it returns."""

import numpy as np

import webml


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def plain(value):
    """Return a copy of nested results, with arrays in place of tensors."""
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy().copy()
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def assert_same(found, expected, tolerance=1e-5, path="result"):
    __tracebackhide__ = True
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected:
            assert_same(found[key], expected[key], tolerance, f"{path}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{place}]")
    elif isinstance(expected, np.ndarray | np.floating | float):
        assert np.shape(found) == np.shape(expected), path
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=path)
    else:
        assert found == expected, path


def on_webml(device, program, *arguments):
    return plain(program(webml, device, *arguments))


def agree(run, program, *arguments, tolerance=1e-5):
    """Check `program(torch, device, *arguments)` on a backend, or with no `run` on the CPU."""
    __tracebackhide__ = True
    import torch

    expected = plain(program(torch, "cpu", *arguments))
    found = run(on_webml, program, *arguments) if run else on_webml("cpu", program, *arguments)
    assert_same(found, expected, tolerance)

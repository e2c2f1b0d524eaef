"""Helpers for tests that are functions of a device, to be passed to the `run` fixture."""

import contextlib
import gc

import numpy as np
import pytest

import webml


def each_check(namespace):
    """Parametrize a test over the module's functions whose names start with `check_`."""
    checks = [value for name, value in namespace.items() if name.startswith("check_")]
    return pytest.mark.parametrize("check", checks, ids=lambda check: check.__name__[6:])


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual.numpy(force=True), expected, tolerance, tolerance)


@contextlib.contextmanager
def collector_off():
    """Within this, only reference counts free anything."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def live_bytes(device):
    if device == "webgpu":
        webml.webgpu.synchronize()
        return webml.webgpu.stats()["live_bytes"]
    from webml.backends.cpu import backend

    backend.collect()
    return sum(buffer.nbytes for buffer in backend.buffers.values())


@contextlib.contextmanager
def emitted(device):
    """Collect the instructions that are submitted, as a kind or as the name of a map."""
    from webml._device import backend_of

    backend, names = backend_of(device), []
    submit = backend.submit

    def spy(instruction):
        names.append(instruction.options[0] if instruction.kind == "map" else instruction.kind)
        submit(instruction)

    backend.submit = spy
    try:
        yield names
    finally:
        del backend.submit

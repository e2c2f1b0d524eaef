"""The fixtures that every other test relies on really run code where they say."""

import sys

import numpy as np
import pytest


def where(device, array):
    return device, sys.platform, array * 2


async def fail_after_waiting(device):
    with pytest.raises(ValueError, match="expected"):
        raise ValueError("something else")


def test_run_calls_the_function_on_its_backend(run):
    device, platform, doubled = run(where, np.arange(3))
    assert device == ("cpu" if run.backend == "cpu" else "webgpu")
    assert (platform == "emscripten") == (run.backend == "chromium")
    np.testing.assert_array_equal(doubled, [0, 2, 4])


def test_a_failed_check_inside_the_function_fails_the_test(run):
    with pytest.raises(AssertionError, match="did not match"):
        run(fail_after_waiting)

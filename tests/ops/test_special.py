"""The special functions keep their relative precision in float32, far into their tails."""

import math

import numpy as np
import pytest

import webml

SIZES = np.geomspace(1e-6, 1e6, 241)
TO_NINE = np.linspace(-9, 9, 181)
WHOLES = np.arange(1.0, 30)
SHAPES, POINTS = np.meshgrid(np.geomspace(1e-3, 1e4, 15), np.geomspace(0.3, 3, 16))
EDGES = [0.0, -0.0, 1, -1, 2, -2, math.inf, -math.inf, math.nan]

# Each function's arguments, its relative tolerance, and an absolute one if it has zeros.
CASES = {
    "gammaln": ([[*SIZES, *WHOLES, 0.9999, 1.0001, 1.9999, *EDGES]], 2e-6, 0),
    "digamma": ([[*SIZES, *TO_NINE, *EDGES]], 3e-6, 1e-6),
    "zeta": ([[[1.001], [2], [3.5], [20]], np.geomspace(0.1, 50, 40)], 2e-5, 0),
    "gammainc": ([SHAPES, POINTS * SHAPES**0.9], 1e-4, 0),
    "gammaincc": ([SHAPES, POINTS * SHAPES], 1e-4, 0),
    "erfc": ([[*TO_NINE, *EDGES]], 2e-5, 0),
    "erfcx": ([[*SIZES, *TO_NINE, *EDGES]], 2e-5, 0),
    "log_ndtr": ([[*-SIZES, *TO_NINE, *EDGES]], 2e-5, 0),
    "ndtri": ([[*np.geomspace(1e-37, 0.5), *np.linspace(0, 1, 101), *EDGES]], 3e-6, 0),
    "i0e": ([[*SIZES, *TO_NINE, *EDGES]], 2e-6, 0),
    "i1e": ([[*SIZES, *TO_NINE, *EDGES]], 2e-6, 0),
    "scaled_modified_bessel_k1": ([[*SIZES, *EDGES]], 3e-6, 0),
    "bessel_y0": ([[*SIZES, *TO_NINE]], 2e-6, 1e-6),
    "airy_ai": ([TO_NINE], 1e-5, 2e-6),
}


def evaluate(device, name, arguments):
    tensors = [webml.tensor(each, device=device) for each in arguments]
    return getattr(webml.special, name)(*tensors).numpy()


@pytest.mark.parametrize("name", CASES)
def test_float32_is_close_to_pytorchs_float64(run, name):
    import torch

    arguments, relative, absolute = CASES[name]
    arguments = [np.array(each, np.float32) for each in arguments]
    expected = getattr(torch.special, name)(*(torch.tensor(each).double() for each in arguments))
    actual = run(evaluate, name, arguments)
    np.testing.assert_allclose(actual, expected.float().numpy(), relative, max(absolute, 1e-36))

"""What the op table cannot show of the solvers: warnings, capture, and awkward gradients."""

import warnings

import numpy as np
import pytest

import webml
from webml.ops.rare import host


def warnings_of_solvers(device):
    host._announced.clear()
    matrix = webml.tensor([[2.0, 1], [1, 3]], device=device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert webml.linalg.inv(matrix).device == matrix.device
            webml.linalg.solve_triangular(matrix, matrix, upper=True)
    return device, [(str(each.message), each.filename == __file__) for each in caught]


def test_an_op_warns_once_that_it_left_the_gpu(run):
    device, found = run(warnings_of_solvers)
    message = "linalg.inv has no GPU kernel: it waits for the GPU and runs on the CPU"
    assert found == ([] if device == "cpu" else [(message, True)])


def captured_determinants(device):
    step = webml.capture(lambda x: webml.linalg.det(x * 2))
    with warnings.catch_warnings(action="ignore"):
        values = [step(webml.eye(2, device=device) * n).item() for n in range(1, 7)]
    return values, step.why_not_replayed()


def test_a_captured_step_with_a_solver_runs_eagerly(run_gpu):
    values, reason = run_gpu(captured_determinants)
    assert values == pytest.approx([4 * n * n for n in range(1, 7)])
    assert "linalg.det" in reason


def test_the_gradient_of_a_singular_determinant_is_the_cofactors():
    matrix = webml.tensor([[1.0, 2], [2, 4]], requires_grad=True)
    matrix.det().backward()
    np.testing.assert_allclose(matrix.grad, [[4, -2], [-2, 1]], atol=1e-5)


def test_a_failure_names_its_matrix():
    batch = webml.stack([webml.eye(3), webml.diag(webml.tensor([1.0, -1, 1]))])
    with pytest.raises(webml.linalg.LinAlgError, match=r"element 1.*minor of order 2"):
        webml.linalg.cholesky(batch)


def test_solvers_keep_their_precision_under_autocast():
    matrix = webml.tensor([[3.0, 0.123456], [0.123456, 1]])
    solvers = (webml.linalg.pinv, webml.matrix_exp, webml.cholesky_inverse)
    with webml.autocast("cpu", dtype=webml.bfloat16):
        results = [solve(matrix) for solve in solvers]
    assert all(result.equal(solve(matrix)) for result, solve in zip(results, solvers, strict=True))


@pytest.mark.parametrize(
    "function",
    [lambda x: x.as_strided_scatter(x[:2] * 2, (2,), (3,), 1), lambda x: x.logcumsumexp(0)],
)
def test_gradients_that_differ_from_pytorchs_are_right(function):
    x = webml.tensor([0.3, -1.2, 2000, 0.5, 2000.5], dtype=webml.float64, requires_grad=True)
    assert webml.autograd.gradcheck(function, (x,))

"""The samples of PyTorch's own tests. `opinfo.py` runs the same checks as a command.

PyTorch takes many seconds to import its OpInfos, so only a test that runs imports them.
"""

import pytest

import webml

pytestmark = pytest.mark.slow

# Nearly every sample needs a shader of its own, which a software GPU is slow to compile.
SAMPLES_ON_A_GPU = 3


def outcomes_of(only="", **options):
    from opinfo_checks import check, present_and_absent

    return [each for op in present_and_absent(only)[0] for each in check(op, **options)]


def assert_none_differs(outcomes):
    differing = [str(each) for each in outcomes if each.kind == "differs"]
    assert not differing, "\n".join(differing)
    # A sample that raises or is skipped cannot differ, so most must do neither.
    assert sum(each.kind == "agrees" for each in outcomes) > 0.85 * len(outcomes)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8", "bool"])
def test_no_sample_differs_on_the_cpu(dtype):
    assert_none_differs(outcomes_of(dtype=dtype))


def test_few_samples_raise_and_none_differs_without_gradients():
    outcomes = outcomes_of(gradients=False)
    assert_none_differs(outcomes)
    assert sum(each.kind == "raises" for each in outcomes) < 0.02 * len(outcomes)


def test_no_sample_differs_on_wgpu():
    assert_none_differs(outcomes_of(device="webgpu", most=SAMPLES_ON_A_GPU))


def test_what_pytorch_refuses_is_refused():
    assert_none_differs(outcomes_of(dtype="errors"))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda x: x.exp() * 1.001, "result 0"),
        (lambda x: x.exp().double(), "float64"),
        (lambda x: x.exp()[None], "float32[1"),
        (lambda x: x.exp().detach() + (x - x.detach()), "gradient 0"),
        (lambda x: (x.clone().exp(), x.detach().zero_())[0], "input afterwards"),
    ],
)
def test_faults_are_noticed(monkeypatch, fault, complaint):
    monkeypatch.setattr(webml, "exp", fault)
    differing = [each.detail for each in outcomes_of("^exp$") if each.kind == "differs"]
    assert differing and all(complaint in detail for detail in differing)


def test_a_missing_error_is_noticed(monkeypatch):
    monkeypatch.setattr(webml, "trace", lambda x: x.sum())
    assert {each.kind for each in outcomes_of("^trace$", dtype="errors")} == {"differs"}

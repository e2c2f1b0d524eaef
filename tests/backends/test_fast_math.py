"""Masks and the loss scaler on a GPU that gets infinities wrong, and the self-test of a device."""

import contextlib
import dataclasses
import re
import warnings

import numpy as np
import pytest
from fast_math_cases import CASES
from lowering import TARGETS, posing_as

import webml
from webml import webgpu
from webml.backends.webgpu import backend, self_test

# Every kernel here is compiled anew, which Chromium does slowly.
pytestmark = pytest.mark.backends("wgpu")

FAST_MATH = """
fn is_special(x: f32) -> bool { return (bitcast<u32>(x) & 0x7f800000u) == 0x7f800000u; }
fn loose(x: f32) -> f32 { return select(x, 7.0, is_special(x)); }
fn loose4(x: vec4f) -> vec4f { return vec4f(loose(x.x), loose(x.y), loose(x.z), loose(x.w)); }
fn loose_exp(x: f32) -> f32 { return exp(loose(x)); }
fn loose_exp4(x: vec4f) -> vec4f { return exp(loose4(x)); }
"""
# What is computed comes out as 7 in place of an infinity or NaN.
REWRITES = {
    r"return exp\(x\);": "return loose_exp4(x);",
    r"\bexp\(": "loose_exp(",
    r"\ba [+*/] b\b(?!;\n  raise_if|;\n  //|;\n\})": r"loose(\g<0>)",
    r"(?<=let )(value\d+ = )(\w+ [-+*] [\w.]+);": r"\1loose(\2);",
    r"result \+= (.*);": r"result = loose(result + \1);",
    r"x - total.x - float_log\(total.y\)": r"loose(\g<0>)",
    r"float_log\(total.y\) - \(x - total.x\)": r"loose(\g<0>)",
    r"get_x\(place.tensor, item\) \* factor": r"loose_value(\g<0>)",
}


def under_fast_math(source):
    for pattern, replacement in REWRITES.items():
        source = re.sub(pattern, replacement, source)
    loose_value = "loose4(" if "alias Value = vec4f" in source else "loose("
    return source.replace("loose_value(", loose_value) + FAST_MATH


@contextlib.contextmanager
def on_a_mac():
    """Apple's kernels without the unrolling, which only takes longer to compile."""
    apple = TARGETS["apple"]
    style = apple.style._replace(unrolls=False, maps_in_quads=False)
    adapter = dataclasses.replace(apple.adapter, vendor="fast math")  # No plan is cached for it.
    programs = backend.device.programs
    compile_shader = programs._pipeline

    def compile_loosely(shader, message):
        return compile_shader(shader._replace(source=under_fast_math(shader.source)), message)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "_pipeline", compile_loosely)
        with posing_as(dataclasses.replace(apple, adapter=adapter, style=style)):
            yield


def check_case(device, name):
    with on_a_mac():
        found = [each.detach().cpu().numpy() for each in CASES[name](device)]
    for number, (actual, expected) in enumerate(zip(found, CASES[name]("cpu"), strict=True)):
        np.testing.assert_allclose(actual, expected.detach(), 1e-4, 1e-5, err_msg=str(number))


@pytest.mark.parametrize("name", CASES)
def test_results_do_not_depend_on_arithmetic_with_infinities(run_gpu, name):
    run_gpu(check_case, name)


async def check_self_test(device):
    await webgpu.reset()
    with warnings.catch_warnings(action="error"):
        await webgpu.wait()
    assert webgpu.info()["self_test"] == "passed"
    used = {name: count for name, count in webgpu.stats().items() if count and name != "live_bytes"}
    assert used == {"submits": 1, "bridge_calls": 1}

    launch = self_test.launch_for(backend.device.target)
    source = launch.shader.source.replace("p.huge * p.three", "loose(p.huge * p.three)")
    faulty = launch._replace(shader=launch.shader._replace(source=source + FAST_MATH))
    mistake = "whether a float32 overflow is noticed gave 0 instead of 1"
    try:
        with (
            pytest.MonkeyPatch.context() as patch,
            pytest.warns(RuntimeWarning, match=f"self-test: {mistake}. Results"),
        ):
            patch.setattr(self_test, "launch_for", lambda target: faulty)
            await webgpu.reset()
            assert await webml.tensor(2.0, device=device).read() == 2
        assert webgpu.info()["self_test"] == f"failed: {mistake}"
    finally:
        await webgpu.reset()


@pytest.mark.backends("wgpu", "chromium")
def test_a_device_that_gets_a_known_answer_wrong_says_so(run_gpu):
    run_gpu(check_self_test)

"""What whole models at their real sizes become on each kind of GPU, checked without one."""

import dataclasses
import functools

import pytest
import shader_forms
from lowering import TARGETS, lowered_for, tuned
from op_samples import launches_by_sample, samples_for_a_gpu

import webml
from webml import nn
from webml.backends.webgpu import backend
from webml.backends.webgpu.adapter import Adapter, Limits
from webml.backends.webgpu.protocol import Binding
from webml.backends.webgpu.target import Target
from webml.models import GPT2, GPT2Config


@functools.cache
def training_step(name, in_half=False):
    """Return the launches of a step of GPT-2 with two of its layers, and of a convolution."""
    with lowered_for(TARGETS[name]) as launches:
        model = GPT2(GPT2Config(n_layer=2), device="webgpu", initialize=False)
        images = nn.Sequential(nn.Conv2d(3, 64, 7, 2), nn.BatchNorm2d(64)).to("webgpu")
        optimizer = webml.optim.AdamW([*model.parameters(), *images.parameters()])
        ids = webml.zeros(4, 1024, dtype=webml.int64, device="webgpu")
        with webml.autocast("webgpu", enabled=in_half):
            loss = model.loss(ids, ids) + images(ids.new_ones(32, 3, 224, 224).float()).mean()
        loss.backward()
        optimizer.step()
    return launches


def text_of(name, in_half=False):
    return "\n".join(shader_forms.sources_of(training_step(name, in_half)))


@pytest.mark.parametrize("name", TARGETS)
def test_every_dispatch_keeps_within_its_targets_limits(name):
    adapter, tuning = TARGETS[name].adapter, TARGETS[name].tuning
    for launch in training_step(name):
        storage = [kind for kind in launch.shader.bindings if kind is not Binding.UNIFORM]
        assert len(storage) <= adapter.bindings, launch.name
        assert max(size for _, _, size in launch.bindings) <= adapter.binding_bytes, launch.name
        assert launch.cost <= tuning.submit_cost, launch.name


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("software", ["TILE_ROWS = 32u", "// unroll", " map("], ["TILE_ROWS = 64u", " map4("]),
        ("apple", ["TILE_ROWS = 64u", " map4("], ["// unroll", "THREAD_ROWS = 8u"]),
        ("nvidia", ["TILE_ROWS = 128u", " map4("], ["// unroll", "STREAMED = 64u"]),
        ("h100", ["STREAMED = 64u"], ["subgroupMatrix"]),
        ("default limits", ["_data_1"], ["STREAMED = 64u"]),
    ],
)
def test_each_target_gets_its_own_kernels(name, has, lacks):
    assert [piece for piece in has + lacks if piece in text_of(name)] == has


def test_float16_goes_to_tensor_cores_only_where_there_are_some():
    names = {launch.name.split()[0] for launch in training_step("h100", in_half=True)}
    assert "matmul_tensor_cores" in names and "matmul" not in names
    assert "subgroupMatrix" not in text_of("nvidia", in_half=True)


def product_on(target):
    with lowered_for(target) as launches:
        x = webml.empty(1024, 1024, device="webgpu")
        _kept = x @ x
    return [launch.shader for launch in launches]


def test_an_unrolled_product_stays_short_since_compiling_it_delays_the_first_step():
    assert max(len(launch.shader.source) for launch in training_step("h100")) < 100_000


def test_a_target_is_a_value():
    def make():
        return Target.of(Adapter("some GPU", "nvidia", False, frozenset(), Limits()))

    target = make()
    assert target == make() and hash(target) == hash(make())
    with pytest.raises(dataclasses.FrozenInstanceError):
        target.tuning = None
    before = product_on(target)
    assert product_on(tuned(target, matmul=target.tuning.matmul[-1:])) != before
    assert product_on(make()) == before


def every_source():
    steps = [training_step(name, in_half) for name in TARGETS for in_half in (False, True)]
    # `make test-slow` compiles and runs the other variants.
    samples = [each for (*_, variant), each in launches_by_sample().items() if variant == "plain"]
    launches = [launch for each in steps + samples for launch in each]
    return sorted(x for x in shader_forms.sources_of(launches) if "subgroupMatrix" not in x)


# Parsing and checking a shader takes a hundredth of the time that compiling it does.
VALIDATE = """async (sources) => {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const checks = sources.map(async (code) => {
    const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
    return messages.filter(({ type }) => type === "error").map(({ message }) => message);
  });
  return (await Promise.all(checks)).flat();
}"""


def test_chromium_accepts_the_shaders_that_it_does_not_run(tab):
    assert len(tab.evaluate(VALIDATE, ["fn broken("])) == 1
    run = shader_forms.sources_of(
        x for each in samples_for_a_gpu() for x in launches_by_sample()[each]
    )
    assert tab.evaluate(VALIDATE, [source for source in every_source() if source not in run]) == []


@pytest.mark.xdist_group("tab")  # That worker has lowered the op table already.
def test_wgpu_accepts_every_shader():
    import wgpu

    create = backend.device.executor.device.create_shader_module
    with pytest.raises(wgpu.GPUError):
        create(code="fn broken(")
    for source in every_source():
        create(code=source)


def test_a_deep_product_is_split_to_fit_lavapipes_loops():
    lavapipe = dataclasses.replace(TARGETS["software"].adapter, name="llvmpipe")
    with lowered_for(Target.of(lavapipe)) as launches:
        for rows, depth, columns in ((32, 9216, 128), (64, 18432, 288), (512, 7500, 512)):
            left = webml.ones(rows, depth, device="webgpu")
            (left @ left.new_ones(depth, columns)).sum().item()
    assert sum("matmul" in launch.name for launch in launches) >= 3


@pytest.mark.parametrize(
    ("build", "shape", "kernel"),
    [
        (lambda: webml.nn.Conv2d(512, 1, 7), (1, 512, 7, 7), "convolution"),
        (lambda: webml.nn.Conv2d(3, 768, 7), (1, 3, 16, 16), "transposed_convolution"),
        (lambda: webml.nn.LSTM(16, 2048), (2, 4, 16), "lstm recurrence_backward"),
    ],
)
def test_a_deep_layer_is_split_to_fit_lavapipes_loops(build, shape, kernel):
    lavapipe = dataclasses.replace(TARGETS["software"].adapter, name="llvmpipe")
    with lowered_for(Target.of(lavapipe)) as launches, webml.device("webgpu"):
        x = webml.ones(shape, requires_grad=True)
        build()(x)[0].sum().backward()
    assert any(launch.name.startswith(kernel) for launch in launches)

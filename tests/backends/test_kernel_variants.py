"""The kernels that only real GPUs get: their tiles, unrolled loops, quads and tensor cores."""

import dataclasses
from typing import NamedTuple

import fast_math_cases
import numpy as np
import pytest
import shader_forms
import subgroup_emulation
from lowering import TARGETS, lowered_for, posing_as, tuned
from op_samples import launches_by_sample, samples_for_a_gpu

import webml
import webml.nn.functional as F
from webml.backends.webgpu import backend, self_test, tuning
from webml.backends.webgpu.builder import tensor_core_probe
from webml.backends.webgpu.target import SOFTWARE_STYLE, Target
from webml.core.packing import pack
from webml.ops.packed import PackedMatrix

TUNINGS = [each for each in vars(tuning).values() if isinstance(each, tuning.Tuning)]
MATMUL_TILES = [*dict.fromkeys(timed.tile for each in TUNINGS for timed in each.matmul)]
TENSOR_CORE_TILES = [timed.tile for timed in tuning.NVIDIA.tensor_core_matmul]
ATTENTION_TILES = [
    *dict.fromkeys(tile for each in TUNINGS for tile in each.attention + each.attention_backward)
]
# Unrolled, the emulation of tensor cores would take minutes to compile.
EMULATED = dataclasses.replace(TARGETS["h100"], style=SOFTWARE_STYLE)
ROOMY = TARGETS["software"]
SUBGROUPED = dataclasses.replace(
    tuned(EMULATED, prefers_subgroups=True),
    adapter=dataclasses.replace(TARGETS["nvidia"].adapter, features=frozenset(["subgroups"])),
)


def random(*shape, dtype=webml.float32):
    return webml.randn(shape).to(dtype)


def outcome(function, inputs, convert, has_gradients):
    leaves = [convert(x).requires_grad_() for x in inputs]
    y = function(*leaves)
    if not has_gradients:
        return [y.detach()]
    weights = webml.randn(y.shape, generator=webml.Generator().manual_seed(1)).to(inputs[0].dtype)
    return [y.detach(), *webml.autograd.grad(y, leaves, convert(weights))]


def assert_same(function, inputs, device, tolerance, has_gradients=True):
    """Compare a function's value and gradients with those in float64 on the CPU."""
    found = outcome(function, inputs, lambda x: x.to(device), has_gradients)
    wanted = outcome(function, inputs, lambda x: x.double(), has_gradients)
    for actual, expected in zip(found, wanted, strict=True):
        expected = expected.numpy()
        bound = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(actual.cpu().numpy(), expected, rtol=0, atol=bound)


class Case(NamedTuple):
    """A function that runs on one tile, and some text in the name or source of its kernel."""

    target: Target
    function: object
    shapes: list
    evidence: str
    dtype: webml.dtype = webml.float32
    tolerance: float = 1e-5
    has_gradients: bool = True
    # Only wgpu lets a kernel have more workgroup memory than a software adapter offers.
    backend: str = "chromium"

    def inputs(self):
        return [random(*shape, dtype=self.dtype) for shape in self.shapes]


def transposed_product(x, y):
    return x.T @ y


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def packed_product(x):
    words = pack(np.random.default_rng(0).normal(size=(72, 40)), 4)
    matrix = PackedMatrix(*(webml.from_numpy(each).to(x.device) for each in words), 40, x.dtype)
    return matrix.linear(x + matrix.look_up(webml.arange(len(x), device=x.device)))


def matmul_case(turn, tile):
    """The tiles take turns at the layouts, since each layout is a shader of its own."""
    timed = (tuning.TimedTile(tile, 1, 1),)
    changes = {"matmul": timed, "tensor_core_matmul": timed, "cores": 1, "busy_threads": 1}
    function, shapes = [
        (F.linear, [(140, 37), (72, 37), (72,)]),
        (transposed_product, [(64, 140), (64, 131)]),
    ][turn % 2]
    case = Case(tuned(TARGETS["nvidia"], **changes), function, shapes, f"ROWS = {tile.rows}u")
    if isinstance(tile, tuning.TensorCoreTile):
        half = {"dtype": webml.float16, "tolerance": 2e-3, "evidence": "subgroupMatrixLoad"}
        case = case._replace(target=tuned(EMULATED, **changes), **half)
    return case._replace(has_gradients=False)


def attention_case(tile):
    target = tuned(TARGETS["nvidia"], attention=(tile,), attention_backward=(tile,))
    case = Case(target, causal_attention, [(1, 2, 75, 20)] * 3, f"STREAMED = {tile.streamed}u")
    if tile.column_threads <= 8:
        return case
    roomier = dataclasses.replace(target, adapter=TARGETS["h100"].adapter)
    return case._replace(target=roomier, shapes=[(1, 1, 75, 36)] * 3, backend="wgpu")


def along_rows(x, weight):
    hidden = F.layer_norm(x, x.shape[-1:]).softmax(-1) * 50 + F.rms_norm(x, x.shape[-1:])
    return F.linear(hidden[:2], weight)


def label(kind, tile):
    return f"{kind} {'x'.join(map(str, tile))}"


CASES = {
    **{label("matmul", x): matmul_case(turn, x) for turn, x in enumerate(MATMUL_TILES)},
    **{label("tensor cores", x): matmul_case(turn, x) for turn, x in enumerate(TENSOR_CORE_TILES)},
    **{label("attention", tile): attention_case(tile) for tile in ATTENTION_TILES},
    "attention that keeps its scores' gradients": Case(
        ROOMY, causal_attention, [(1, 2, 261, 20)] * 3, "fn kept_quad"
    ),
    "subgroups": Case(SUBGROUPED, along_rows, [(5, 301), (9, 301)], "subgroupShuffleXor"),
    "packed weights on tensor cores": Case(
        EMULATED, packed_product, [(70, 40)], "tensor_cores", webml.float16, 2e-3, False
    ),
    "attention on tensor cores": Case(
        EMULATED,
        causal_attention,
        [(1, 1, 75, 20)] * 3,
        "attention_key_gradients on tensor cores",
        webml.float16,
        tolerance=4e-3,
        backend="wgpu",
    ),
}


def check_case(device, name, **changes):
    case = CASES[name]._replace(**changes)
    with posing_as(case.target), webml.profile() as profile:
        assert_same(case.function, case.inputs(), device, case.tolerance, case.has_gradients)
    assert any(case.evidence in kernel.name + kernel.source for kernel in profile.kernels)


def cases_on(backend):
    return [name for name, case in CASES.items() if case.backend == backend]


@pytest.mark.parametrize("name", cases_on("chromium"))
def test_a_tile_agrees_with_the_cpu(run_gpu, name):
    run_gpu(check_case, name)


@pytest.mark.parametrize("name", cases_on("wgpu"))
def test_a_tile_too_large_for_a_software_adapter_agrees_with_the_cpu(name):
    check_case("webgpu", name)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.has_gradients])
def test_a_matmul_tile_gives_a_linear_layers_gradients(run_gpu, name):
    shapes = [(140, 37), (72, 37), (72,)]
    run_gpu(check_case, name, function=F.linear, shapes=shapes, has_gradients=True)


def unrolled_kept_gradients(device):
    check_case(device, "attention that keeps its scores' gradients", target=TARGETS["nvidia"])


@pytest.mark.slow
def test_unrolled_attention_keeps_its_scores_gradients_without_stalling_the_compiler(run_gpu):
    run_gpu(unrolled_kept_gradients)


@pytest.mark.xdist_group("tab")  # That worker has lowered the op table already.
def test_every_declaration_in_shaders_is_run():
    launches = [x for sample in samples_for_a_gpu() for x in launches_by_sample()[sample]]
    for case in CASES.values():
        with lowered_for(case.target) as lowered:
            _kept = outcome(
                case.function, case.inputs(), lambda x: x.to("webgpu"), case.has_gradients
            )
        launches += lowered
    # test_fast_math.py runs these.
    launches.append(self_test.launch_for(TARGETS["software"]))
    with lowered_for(TARGETS["apple"]) as lowered:
        _kept = [case("webgpu") for case in fast_math_cases.CASES.values()]
    launches += lowered
    # The probe is only ever compiled, to see whether a browser has tensor cores.
    probed = shader_forms.names_in(tensor_core_probe(TARGETS["h100"].adapter))
    assert shader_forms.declared() - shader_forms.forms_of(launches) - probed == set()


def eager_and_captured_products(device):
    x, weight = random(70, 200).to(device), random(200, 50).to(device)
    tiles = tuple(tuning.TimedTile(tuning.MatmulTile(n, n, 16, 4, 4), n + 99, 0) for n in (32, 64))
    with posing_as(tuned(EMULATED, matmul=tiles)), webml.profile() as profile:
        eager, captured = (x @ weight).cpu(), webml.capture(lambda: x @ weight)().cpu()
    assert len({each.source for each in profile.kernels if each.name.startswith("matmul ")}) == 2
    assert webml.equal(eager, captured)


def test_the_tile_of_a_captured_step_gives_the_same_bits(run_gpu):
    run_gpu(eager_and_captured_products)


def check_subgroup_width(device, width):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subgroup_emulation, "WIDTH", width)
        for length in (3, 21, 301):
            check_case(device, "subgroups", shapes=[(5, length), (9, length)], has_gradients=False)


@pytest.mark.slow
@pytest.mark.parametrize("width", [8, 32, 64, 128])
def test_subgroups_may_have_any_width(run_gpu, width):
    run_gpu(check_subgroup_width, width)


def check_split(device):
    left, right, bias = random(9, 3001), random(3001, 11), random(11)
    with webml.profile() as profile:
        result = (webml.addmm(bias.to(device), left.to(device), right.to(device))).relu().cpu()
    np.testing.assert_allclose(result, (left.double() @ right.double() + bias).relu(), atol=1e-3)
    assert "matmul_parts+relu" in [kernel.name for kernel in profile.kernels]


def test_a_long_depth_is_split_and_the_parts_take_the_fused_maps(run_gpu):
    run_gpu(check_split)


def check_conditions(device):
    def chain(y):
        for _ in range(5):
            y = (y > 0.3) * y % 3
        return y

    x = webml.arange(64.0).view(8, 8) % 5
    with webml.profile() as profile:
        result = chain(x.to(device) @ x.T.to(device)).tolist()
    assert result == chain(x @ x.T).tolist()
    assert max(kernel.name.count("remainder") for kernel in profile.kernels) == 5


def test_a_long_chain_of_conditions_compiles(run_gpu):
    run_gpu(check_conditions)


def check_quads(device):
    def chain(x, row, column):
        return F.gelu(x * row, approximate="tanh") / column.abs().sqrt()

    with posing_as(TARGETS["apple"]), webml.profile() as profile:
        assert_same(chain, [random(12, 8).T, random(12), random(8, 1)], device, 1e-5)
        whole = webml.arange(1.0, 257, device=device)
        assert (whole * 3 / 3 == whole).all()
        assert (whole.square().sqrt() == whole).all()
    assert any("map4(" in kernel.source for kernel in profile.kernels)


def test_maps_in_quads_agree_with_the_cpu(run_gpu):
    run_gpu(check_quads)


def check_tensor_cores(device):
    """Use the real ones, at sizes that reach every tile, where there are any."""
    is_real = backend.device.adapter.has_tensor_cores
    sizes = [(70, 37, 44), *([(1031, 67, 2053), (1536, 96, 1536), (64, 9000, 64)] * is_real)]
    with posing_as(backend.device.target if is_real else EMULATED), webml.profile() as profile:
        for rows, depth, columns in sizes:
            shapes = [(rows, depth), (columns, depth), (columns,)]
            assert_same(F.linear, [random(*s, dtype=webml.float16) for s in shapes], device, 2e-3)
        for shape in [(1, 1, 75, 20), (2, 3, 333, 64), (1, 2, 130, 128)] * is_real:
            inputs = [random(*shape, dtype=webml.float16) for _ in "qkv"]
            assert_same(causal_attention, inputs, device, 4e-3)
    names = [kernel.name for kernel in profile.kernels]
    assert names
    assert not [name for name in names if name.startswith("matmul ")]
    assert ("attention_key_gradients on tensor cores" in names) == is_real


@pytest.mark.slow
def test_products_in_float16_go_to_tensor_cores(run_gpu):
    run_gpu(check_tensor_cores)

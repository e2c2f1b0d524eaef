"""Every example of the docs and of the playground's gallery runs in Chromium.

Compiling their kernels takes minutes, so `make test` runs them as a browser without WebGPU does, on
NumPy. The slow tests run them on the GPU.
"""

import dataclasses
import re

import pytest

from webml._resources import folder

EXAMPLES = folder("examples")
# The pretrained example needs the hub's own models, and has a test of its own.
GALLERY = {p.name: p for p in sorted(EXAMPLES.glob("[!_]*.py")) if p.name != "pretrained.py"}
# These use what only a GPU has, so they have no run on NumPy.
NEED_A_GPU = {
    "half-precision.md",
    "tutorials/capture.md",
    "tutorials/kernel.md",
    "custom_kernel.py",
}
# This only writes a file.
WITHOUT_TENSORS = {"invented_facts.py"}


def on_devices(programs):
    """Return the cases of a test that takes ``device`` and a program, given each one by name."""
    cases = []
    for name, program in programs.items():
        if name not in NEED_A_GPU:
            cases.append(pytest.param("numpy", program, id=f"{name}-numpy"))
        marks = () if name in NEED_A_GPU else pytest.mark.slow
        cases.append(pytest.param("gpu", program, id=f"{name}-gpu", marks=marks))
    return cases


def pytest_generate_tests(metafunc):
    if "examples" in metafunc.fixturenames:
        from webml.cli import docs

        pages = {
            path.relative_to(folder("docs")).as_posix(): examples
            for path in sorted(folder("docs").rglob("*.md"))
            if (examples := list(docs.examples(path.read_text("utf-8"))))
        }
        metafunc.parametrize(("device", "examples"), on_devices(pages))


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    """Make every name on the hub a random GPT-2 that a software adapter can run."""
    from small_gpt import CONFIG, random_weights, write_model

    from webml.cli import hub_mirror

    # The head size is that of the examples' own models, so attention is compiled once.
    shape = {"n_positions": 128, "n_layer": 1, "n_embd": 32}
    weights = random_weights(dataclasses.replace(CONFIG, **shape))
    path = write_model(tmp_path_factory.mktemp("model"), weights, **shape)

    def fetch(repository, revision, name, progress):
        return path / name if (path / name).exists() else None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub_mirror, "fetch", fetch)
        yield


@pytest.fixture
def cells(aliased_tab, small_model, device):
    """The shared tab, ready to run cells on ``device``."""
    aliased_tab.call(prepare, device)
    yield aliased_tab
    aliased_tab.call(prepare, "gpu")


async def prepare(device):
    from webml._device import ALIASES
    from webml._host import cells

    assert (await cells.prepare())["adapter"]
    if device == "numpy":
        ALIASES.update(webgpu="cpu", cuda="cpu", mps="cpu")
    else:
        ALIASES.update(cuda="webgpu", mps="webgpu")
        ALIASES.pop("webgpu", None)


async def run_page(examples):
    from webml._host import cells

    cells.clear()
    for number, source in enumerate(examples, 1):
        if failure := await cells.run(source, f"<example {number}>", lambda figure: None):
            return failure["traceback"]
    return None


async def run_entry(source, helpers):
    from webml._host import cells

    for name, text in helpers.items():
        (cells.FILES / name).write_text(text)
    # A software adapter needs a second for each step and each sampled token.
    source = re.sub(r"\btokens=\d+", "tokens=2", source)
    if "--steps" in source:
        source = "import sys; sys.argv += ['--steps', '1']; " + source
    outcome = await cells.run_script(source, "main.py", lambda figure: None, profile=True)
    return outcome["error"], len(outcome["kernels"])


def test_a_pages_examples_run_in_order(cells, examples):
    traceback = cells.call(run_page, examples)
    assert traceback is None, traceback


@pytest.mark.parametrize("device", ["numpy"])
def test_a_broken_example_is_noticed(cells):
    assert "NameError: name 'y'" in cells.call(run_page, ["x = 1", "x + y"])


@pytest.mark.parametrize(("device", "path"), on_devices(GALLERY))
def test_a_gallery_entry_runs(cells, device, path):
    helpers = {each.name: each.read_text("utf-8") for each in EXAMPLES.glob("_*.py")}
    error, kernels = cells.call(run_entry, path.read_text("utf-8"), helpers)
    assert error is None, error["traceback"]
    assert (kernels > 0) == (device == "gpu" and path.name not in WITHOUT_TENSORS)


@pytest.mark.parametrize("device", ["numpy", pytest.param("gpu", marks=pytest.mark.slow)])
def test_the_playgrounds_starter_runs(cells):
    source = (folder("site") / "playground/starter.py").read_text("utf-8")
    assert cells.call(run_page, [source]) is None


@pytest.mark.parametrize("device", ["gpu"])
def test_a_gpu_fault_belongs_to_its_own_cell_and_the_next_one_runs(cells):
    ones = "import webml\nones = webml.ones(3, device='webgpu')"
    unread = "picked = ones[webml.tensor([3], device='webgpu')]"
    assert "IndexError" in cells.call(run_page, [ones, unread])
    lose = "webml.backends.webgpu.backend.device.executor.close()\nones.sum().item()"
    assert "DeviceLostError" in cells.call(run_page, [ones, lose])
    assert cells.call(run_page, [ones, "assert ones.sum().item() == 3"]) is None

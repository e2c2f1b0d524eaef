"""Real libraries, unmodified, give on the alias what they give on PyTorch.

One process has PyTorch, and one has the alias and no PyTorch. All tests share the two.
"""

import os
import re
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from architectures import ARCHITECTURES
from library_process import Process, packages_without_pytorch

pytestmark = pytest.mark.xdist_group("libraries")

QUICK = """llama bert t5 vit whisper mixtral test_resnet squeezenet1_1 greedy_and_beams sampling
    saving_and_loading lora einops_functions_and_layers safetensors_files
    safetensors_models_with_tied_weights transforms_of_floats boxes_masks_and_batches
    data_sets_and_grids"""
ON_A_GPU = """llama bert t5 vit whisper mixtral test_resnet greedy_and_beams caches lora trainer
    saving_and_loading half_precision_loading device_maps einops_functions_and_layers
    safetensors_files transforms_of_floats boxes_masks_and_batches data_sets_and_grids
    mixture_of_experts sentiment"""
# What fetches values in PyTorch too, since Python or the result's shape depends on them.
READING_OPS = {"item", "tolist", "truth", "as_int", "as_index", "nonzero"}

EXAMPLES = os.environ.get("WEBML_PYTORCH_EXAMPLES")
EXAMPLE_ARGUMENTS = {
    "mnist": "--no-accel --epochs 2 --batch-size 16 --log-interval 1 --save-model",
    "vae": "--no-accel --epochs 2 --batch-size 16 --log-interval 1",
    # After three steps, even two of PyTorch's own kernels for convolution begin to drift apart.
    "dcgan": "--dataset mnist --dataroot ../data --manualSeed 1 --niter 1 --batchSize 16 --ngf 8 "
    "--ndf 8",
}

MODELS = {
    name: (library, name, options)
    for library, table in ARCHITECTURES.items()
    for name, options in table.items()
}
# This process must not import them, so their functions are found in their text.
USES = {
    name: f"{file.stem}.{name}"
    for file in sorted(Path(__file__).parent.glob("uses_*.py"))
    for name in re.findall(r"^def ([a-z]\w+)\(device\)", file.read_text(), re.MULTILINE)
}


def on_the_cpu(names):
    marks = {name: [] if name in QUICK.split() else [pytest.mark.slow] for name in names}
    return [pytest.param(name, "cpu", marks=marks[name]) for name in names]


def on_both(names):
    chosen = [name for name in ON_A_GPU.split() if name in names]
    return on_the_cpu(names) + [
        pytest.param(name, "cuda", marks=pytest.mark.slow) for name in chosen
    ]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    alias = Process("alias", packages_without_pytorch(tmp_path_factory.mktemp("packages")))
    pytorch = Process("pytorch", sysconfig.get_path("purelib"))
    yield alias, pytorch
    alias.close()
    pytorch.close()


def received(*processes):
    replies = [each.receive() for each in processes]
    for _, failure in replies:
        assert failure is None, failure
    return [result for result, _ in replies]


def both(processes, function, device, *arguments):
    """Return a function's results on the alias on a device, and on PyTorch on the CPU."""
    for process, place in zip(processes, (device, "cpu"), strict=True):
        process.send(function, place, *arguments)
    return received(*processes)


def assert_close(found, expected, floor=1e-7, path="result"):
    """Allow a ten-thousandth of each array's largest element, and one step for a pixel."""
    __tracebackhide__ = True
    if isinstance(expected, list):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected:
            assert_close(found[key], expected[key], floor, f"{path}[{key!r}]")
    elif isinstance(expected, np.ndarray | float):
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), path
        margin = int(expected.dtype == np.uint8)
        if expected.dtype.kind == "f":
            margin = floor + 1e-4 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(1.0 * found, 1.0 * expected, rtol=0, atol=margin, err_msg=path)
    else:
        assert found == expected, path


@pytest.mark.parametrize(("name", "device"), on_both(MODELS))
def test_outputs_and_gradients(processes, name, device):
    # In training, the GPU's dropout differs, and so small a batch makes BatchNorm magnify rounding.
    has_training = device == "cpu" and MODELS[name][0] == "transformers"
    for is_training in {False, has_training}:
        function = "small_models.outputs_and_gradients"
        found, expected = both(processes, function, device, *MODELS[name], is_training)
        gradients = expected.pop("gradients")
        # Some gradients are zero but for rounding, as that of the bias of attention's keys is.
        floor = 1e-6 * max(np.abs(each).max() for each in gradients.values())
        assert_close(found.pop("gradients"), gradients, floor)
        assert_close(found, expected)


@pytest.mark.parametrize(("name", "device"), on_the_cpu(MODELS))
def test_a_step_stays_on_the_gpu(processes, name, device):
    processes[0].send("small_models.reads_on_a_gpu", *MODELS[name])
    [(kernels, reads)] = received(processes[0])
    assert kernels > 20
    assert reads <= READING_OPS


@pytest.mark.parametrize(("name", "device"), on_both(USES))
def test_use(processes, name, device):
    assert_close(*both(processes, USES[name], device))


@pytest.mark.slow
@pytest.mark.skipif(not EXAMPLES, reason="WEBML_PYTORCH_EXAMPLES names no copy of pytorch/examples")
@pytest.mark.parametrize("name", EXAMPLE_ARGUMENTS)
def test_pytorchs_example_prints_the_same_losses(processes, name):
    script = Path(EXAMPLES, name, "main.py").resolve()
    found, expected = both(processes, "programs.run", "cpu", script, EXAMPLE_ARGUMENTS[name])
    assert found["files"] == expected["files"]
    assert len(expected["losses"]) >= 6
    np.testing.assert_allclose(found["losses"], expected["losses"], rtol=1e-3)

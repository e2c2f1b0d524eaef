"""Plain PyTorch programs under `alias_torch`: the examples, ResNet-18, and device queries."""

import contextlib
import importlib
import importlib.metadata
import io
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from paths import ROOT
from side_by_side import normal, plain

import webml

EXAMPLES = ["autoencoder", "char_lstm", "cnn", "gpt", "llama"]


def load(folder, name):
    sys.path.insert(0, str(ROOT / folder))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(str(ROOT / folder))


def with_weights(model, weights, device):
    import torch

    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model.to(device)


def run_example(name, weights, device):
    example = load("examples", name)
    model = with_weights(example.Model(), weights, device)
    losses = list(example.train(model, 4, device))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        example.show(model, device, **({"tokens": 3} if hasattr(example, "decode") else {}))
    return losses, output.getvalue()


# Each model has kernels of its own, which a software adapter takes up to a minute to compile.
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_pytorchs_losses_in_chromium(aliased_tab, name, device):
    import torch

    torch.manual_seed(0)
    weights = plain(load("examples", name).Model().state_dict())
    expected, their_output = run_example(name, weights, "cpu")
    losses, output = aliased_tab.call(run_example, name, weights, device)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    # Samples are random, and a picture's grey levels may round the other way.
    assert len(output) == len(their_output)
    assert name not in ("cnn", "llama") or output == their_output


def queries():
    import torch
    import torch.backends.cudnn as cudnn
    import torch.nn.functional as F
    from torch.cuda.amp import GradScaler, autocast
    from torch.distributions.normal import Normal
    from torch.nn.modules.batchnorm import _BatchNorm
    from torch.optim.lr_scheduler import StepLR
    from torch.utils.data import DataLoader

    assert importlib.metadata.version("torch") == torch.__version__ == "2.13.0"
    assert F.relu is webml.nn.functional.relu
    assert (Normal, DataLoader) == (webml.distributions.Normal, webml.utils.data.DataLoader)
    assert StepLR is webml.optim.lr_scheduler.StepLR
    assert issubclass(torch.nn.BatchNorm2d, _BatchNorm)

    assert torch.cuda.is_available() and torch.backends.mps.is_available()
    assert (torch.cuda.device_count(), torch.cuda.is_bf16_supported()) == (1, True)
    assert torch.cuda.get_device_name(0) == webml.webgpu.info()["name"]
    assert torch.accelerator.current_accelerator() == torch.device("mps") == "webgpu"
    assert not (
        torch.distributed.is_initialized() or torch.xpu.is_available() or torch.version.cuda
    )
    assert importlib.import_module("torch.optim.rmsprop").RMSprop is torch.optim.RMSprop
    with pytest.warns(UserWarning, match="scatter"):
        torch.use_deterministic_algorithms(True)
    cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    torch.set_float32_matmul_precision("high")
    torch.cuda.manual_seed_all(0)
    torch.cuda.set_device(0)
    assert torch.compile(abs) is torch.compile(mode="max-autotune")(abs) is abs

    layer = torch.nn.PReLU().cuda()
    x = torch.ones(2).pin_memory().to("cuda:0", non_blocking=True)
    with autocast():
        assert torch.is_autocast_enabled()
    assert GradScaler(init_scale=4.0).scale(layer(x)).tolist() == [4, 4]
    torch.cuda.synchronize()
    assert 0 < torch.cuda.memory_allocated() <= torch.cuda.max_memory_allocated()

    assert x.device.type == "cuda" and x.device.type == "webgpu" and x.device.type in {"cuda"}
    assert [x.device.type != name for name in ("webgpu", "cuda", "cpu")] == [False, False, True]
    assert (repr(x), x.type(), x.get_device()) == (
        "tensor([1., 1.], device='cuda:0')",
        "torch.cuda.FloatTensor",
        0,
    )
    assert (repr(x.device), str(torch.device("cuda"))) == ("device(type='cuda', index=0)", "cuda")
    assert isinstance(x, torch.cuda.FloatTensor) and not isinstance(x, torch.FloatTensor)
    assert torch.cuda.LongTensor([1]).is_cuda and torch.ones(1).type(x.type()).is_cuda
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        assert torch.nn.DataParallel(torch.nn.PReLU())(torch.ones(2)).is_cuda
        end.record()
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0

    # webml's own files call the GPU by one name, whoever wrote them.
    webml.save({"x": x, "device": x.device}, file := io.BytesIO())
    assert b"cuda" not in file.getvalue()

    step = torch.capture(lambda x: torch.nn.functional.relu(torch.sub(x, 3)))
    assert [step(x + number).tolist()[0] for number in range(6)] == [0, 0, 0, 1, 2, 3]
    with mock.patch("torch.sub", torch.add):
        assert step(x).tolist() == [4, 4]

    for name, use in {
        "total_memory": lambda: torch.cuda.get_device_properties(0).total_memory,
        "torch.tensor": lambda: importlib.import_module("torch.tensor"),
        "cuda:1": lambda: x.to("cuda:1"),
    }.items():
        with pytest.raises((ImportError, AttributeError, RuntimeError), match=name):
            use()


def test_imports_queries_and_hints(aliased_tab):
    aliased_tab.call(queries)


def test_an_imported_pytorch_is_never_replaced():
    import torch

    with pytest.raises(RuntimeError, match="already imported"):
        webml.alias_torch()
    assert sys.modules["torch"] is torch
    assert not hasattr(webml, "cuda")


def test_on_the_desktop_the_alias_wins_over_an_installed_pytorch(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("from torch import nn\nprint(nn.ReLU.forward.__module__)")
    command = [sys.executable, "-m", "webml", "run", "--torch", script]
    assert subprocess.check_output(command, text=True).startswith("webml.nn.")


def resnet_logits(path, size, device):
    import torch

    model = with_weights(load("benchmarks", "resnet").ResNet18(), np.load(path), device).eval()
    with torch.no_grad():
        return plain(model(torch.tensor(normal(2, 3, size, size), device=device)))


@pytest.mark.slow
def test_pretrained_resnet_gives_pytorchs_logits_in_chromium(aliased_tab, tmp_path):
    from huggingface_hub import hf_hub_download

    weights = webml.safetensors.load_file(
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    )
    path = tmp_path / "weights.npz"
    np.savez(path, **plain(weights))
    expected = resnet_logits(path, 224, "cpu")
    aliased_tab.timeout = 900
    found = aliased_tab.call(resnet_logits, path, 224, "cuda")
    print(f"largest difference {abs(found - expected).max():.2g}, deviation {expected.std():.2g}")
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)

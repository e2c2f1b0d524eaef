"""safetensors, webml.save and webml.load, and PyTorch's own files."""

import asyncio
import io
import math
import pickle
from collections import OrderedDict

import numpy as np
import pytest
from paths import FIXTURES
from systems import posix_only

import webml
from webml import safetensors
from webml._files.archive import Export
from webml.serialization import FormatError, tensor_file

ARRAYS = {
    "matrix": np.arange(35, dtype=np.float32).reshape(5, 7),
    "flags": np.array([True, False, True]),
    "bytes": np.array([0, 255, 7], np.uint8),
    "ids": np.array([[-1, 2**31 - 1]], np.int64),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
}


def copy_file(device, source, destination):
    whole = tensor_file.PIECE_BYTES
    tensor_file.PIECE_BYTES = 60  # Several pieces for one tensor.
    try:
        tensors = safetensors.load_file(source, device=device)
        assert {tensor.device.type for tensor in tensors.values()} == {device}
        safetensors.save_file(
            tensors | {"view": tensors["matrix"].t()[1:]}, destination, {"a": "b"}
        )
    finally:
        tensor_file.PIECE_BYTES = whole


def test_safetensors_both_ways_with_the_library(run, tmp_path):
    from safetensors import safe_open
    from safetensors.numpy import save_file

    save_file(ARRAYS, tmp_path / "in")
    run(copy_file, tmp_path / "in", tmp_path / "out")
    with safe_open(tmp_path / "out", "numpy") as file:
        assert file.metadata() == {"a": "b"}
        for name, expected in (ARRAYS | {"view": ARRAYS["matrix"].T[1:]}).items():
            np.testing.assert_array_equal(file.get_tensor(name), expected, strict=True)


def test_narrow_types_are_widened_without_loss(tmp_path):
    import torch
    from safetensors.torch import save_file

    values = torch.tensor([-3.0, 100, 0])
    kinds = {"bfloat16": "float32", "float16": "float16", "int8": "int32", "int16": "int32"}
    save_file({kind: values.to(getattr(torch, kind)) for kind in kinds}, tmp_path / "file")
    for kind, tensor in safetensors.load_file(tmp_path / "file").items():
        assert (tensor.dtype.name, tensor.tolist()) == (kinds[kind], [-3, 100, 0])


def nested_example(device="cpu"):
    weight = webml.nn.Parameter(webml.arange(6.0, device=device).view(2, 3))
    return {
        "model": OrderedDict(first=weight, tied=weight.detach()),
        "state": {0: {"step": webml.tensor(3.0)}, (1, "b"): None},
        "plain": [1, 2**70, -0.5, math.inf, "é", b"\xff", True, (1, [2]), {3}],
        "types": [webml.int64, webml.device("cpu"), webml.Size([2, 3])],
        "numpy": [np.arange(3, dtype=np.uint32), np.float32(1.5)],
    }


def check_nested(loaded, device):
    expected = nested_example(device)
    assert repr(loaded) == repr(expected)
    first, tied = loaded["model"].values()
    assert isinstance(first, webml.nn.Parameter)
    tied.zero_()
    return first.sum().item(), first.device.type, loaded["state"][0]["step"].device.type


def save_and_load(device, path):
    webml.save(nested_example(device), path)
    check_nested(webml.load(path, map_location={"cuda:0": "cpu"}), "cpu")
    moved = webml.load(path, map_location="cpu")
    return check_nested(webml.load(path), device), check_nested(moved, "cpu")


def test_nested_data_keep_types_ties_and_devices(run, tmp_path):
    kept, moved = run(save_and_load, tmp_path / "checkpoint.pt")
    assert (kept, moved) == ((0, run.device, "cpu"), (0, "cpu", "cpu"))


def test_version_1_still_loads():
    assert check_nested(webml.load(FIXTURES / "nested-v1.safetensors"), "cpu")[0] == 0


def test_a_later_version_asks_for_an_upgrade():
    data = (FIXTURES / "nested-v1.safetensors").read_bytes()
    with pytest.raises(FormatError, match="version '2'.*upgrade"):
        webml.load(io.BytesIO(data.replace(b'"version":"1"', b'"version":"2"')))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    webml.save([1], path)
    with pytest.raises(TypeError, match=r"obj\['model'\] is a Linear.*state_dict"):
        webml.save({"model": webml.nn.Linear(1, 1)}, path)
    with pytest.raises(TypeError, match="datetime64"):
        webml.save(np.zeros(1, "datetime64[s]"), path)
    assert webml.load(path) == [1]
    assert list(tmp_path.iterdir()) == [path]


@posix_only
@pytest.mark.parametrize("size", [1, 1000], ids=["shrinking", "growing"])
@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
@pytest.mark.parametrize("writer", ["torch", "webml", "safetensors"])
def test_saving_keeps_links_and_modes_as_pytorch_does(tmp_path, writer, link, size):
    import torch

    real, other = tmp_path / "real", tmp_path / "other"
    real.write_bytes(bytes(2000))
    real.chmod(0o600)
    getattr(other, link)(real)
    if writer == "torch":
        torch.save({"a": torch.ones(size)}, other)
    else:
        save = webml.save if writer == "webml" else safetensors.save_file
        save({"a": webml.ones(size)}, other)
    assert other.samefile(real)
    assert webml.load(real)["a"].tolist() == [1] * size
    assert real.stat().st_mode & 0o777 == 0o600
    assert sorted(tmp_path.iterdir()) == [other, real]


def test_saving_through_a_dangling_link_creates_its_file_whatever_the_name(tmp_path):
    real = tmp_path / ("long" * 63)
    (tmp_path / "link").symlink_to(real.name)
    webml.save(3, tmp_path / "link")
    assert webml.load(real) == 3


def test_no_file_of_an_export_is_replaced_until_all_are_whole(tmp_path):
    async def export():
        async with Export(tmp_path).open() as files:
            await files.write("weights", b"new")
            raise OSError("the disk is full")

    (tmp_path / "weights").write_bytes(b"old")
    with pytest.raises(OSError, match="full"):
        asyncio.run(export())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def resume_from_pytorch(device, path):
    saved = webml.load(path, map_location=device)
    model = webml.nn.Sequential(webml.nn.Linear(3, 2), webml.nn.BatchNorm1d(2)).to(device)
    model.load_state_dict(saved.pop("model"))
    optimizer = webml.optim.Adam(model.parameters())
    optimizer.load_state_dict(saved.pop("optimizer"))
    model[0](webml.ones(1, 3, device=device)).square().sum().backward()
    optimizer.step()
    saved["base"][1, 1] = -1
    return model[0].weight.tolist(), saved["view"].tolist(), saved["half"].tolist(), saved["plain"]


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
@pytest.mark.backends("cpu")
def test_pytorch_checkpoints_load(run, tmp_path, zipped):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        model[0](torch.ones(1, 3)).square().sum().backward()
        optimizer.step()

    step()
    base = torch.arange(6).view(2, 3)
    plain = [2**40, 0.5, "é", b"\xff", None, (1, 2, 3, 4), {5}]
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "plain": plain}
    saved |= {"base": base, "view": base.t()[1:], "half": torch.tensor([1.5]).bfloat16()}
    torch.save(saved, tmp_path / "file.pt", _use_new_zipfile_serialization=zipped)
    step()
    weight, *rest = run(resume_from_pytorch, tmp_path / "file.pt")
    np.testing.assert_allclose(weight, model[0].weight.detach(), atol=1e-6)
    assert rest == [[[1, -1], [2, 5]], [1.5], plain]


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("writer", ["zip", "legacy", "pickle"])
def test_code_in_a_file_is_never_run(tmp_path, writer):
    import torch

    content = {"weights": MakesAFile(tmp_path / "ran")}
    file = io.BytesIO()
    if writer == "pickle":
        pickle.dump(content, file)
    else:
        torch.save(content, file, _use_new_zipfile_serialization=writer == "zip")
    file.seek(0)
    with pytest.raises(FormatError, match="refers to _?io.open"):
        webml.load(file, weights_only=False)
    assert not (tmp_path / "ran").exists()

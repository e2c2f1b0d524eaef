"""The substitute for `safetensors` and the real package read each other's files."""

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

import webml
from webml._files.folders import FileSource
from webml._host.substitutes.safetensors import SafetensorError, safe_open
from webml._host.substitutes.safetensors import numpy as our_numpy
from webml._host.substitutes.safetensors import torch as our_torch

ARRAYS = {
    "block": np.arange(120, dtype=np.float32).reshape(6, 5, 4),
    "small": np.array([-3, 4], np.int8),
    "scalar": np.array(7, np.int64),
    "empty": np.zeros((0, 3), np.float16),
    "flags": np.array([True, False]),
}
INDICES = [np.s_[...], np.s_[2], np.s_[-1, 1:3], np.s_[1:5:2, :, 1], np.s_[..., :2], np.s_[4:]]


@pytest.fixture
def file(tmp_path):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "file", {"format": "pt"})
    return tmp_path / "file"


def assert_same(found):
    assert found.keys() == ARRAYS.keys()
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(np.asarray(found[name]), expected, strict=True)


@pytest.mark.parametrize("framework", ["pt", "np"])
def test_an_open_file(file, framework):
    with safe_open(file, framework) as ours, safetensors.safe_open(file, framework) as theirs:
        for question in ("keys", "offset_keys", "metadata"):
            assert getattr(ours, question)() == getattr(theirs, question)()
        assert_same(ours.get_tensors())
        block = ours.get_slice("block")
        assert (block.get_shape(), block.get_dtype()) == ([6, 5, 4], "F32")
        for index in INDICES:
            expected = ARRAYS["block"][index]
            np.testing.assert_array_equal(np.asarray(block[index]), expected, strict=True)
        assert ours.get_slice("scalar")[...] == 7
        with pytest.raises(SafetensorError, match="no tensor 'absent'"):
            ours.get_tensor("absent")
    with pytest.raises(SafetensorError, match="closed"):
        ours.keys()


def test_a_slice_reads_only_its_rows(file, monkeypatch):
    block, sizes, read = safe_open(file, "pt").get_slice("block"), [], FileSource._read
    monkeypatch.setattr(FileSource, "_read", lambda *given: sizes.append(given[2]) or read(*given))
    block[2:4, 1]
    assert sizes == [2 * 5 * 4 * 4]


def test_saving_and_loading(file):
    assert_same(our_numpy.load(file.read_bytes()))
    assert_same(safetensors.numpy.load(our_numpy.save(our_numpy.load_file(file))))
    our_torch.save_file(our_torch.load_file(file), file, {"key": "value"})
    assert_same(safetensors.torch.load_file(file))
    assert safetensors.safe_open(file, "pt").metadata() == {"key": "value"}
    halves = our_torch.load(
        safetensors.torch.save({"a": torch.tensor([1.5], dtype=torch.bfloat16)})
    )
    assert safetensors.torch.load(our_torch.save(halves))["a"].dtype == torch.bfloat16


def test_a_damaged_file_is_refused(file):
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(SafetensorError, match="truncated"):
        safe_open(file, "pt")


def tied(framework):
    model = framework.nn.Sequential(framework.nn.Linear(2, 2), framework.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    return model


def test_tied_weights_are_saved_once(file):
    original, theirs, ours = tied(webml), tied(torch), tied(webml)
    our_torch.save_model(original, file)
    assert safe_open(file, "pt").metadata() == {"1.weight": "0.weight"}
    safetensors.torch.load_model(theirs, file)
    safetensors.torch.save_model(theirs, file)
    assert our_torch.load_model(ours, file) == (set(), [])
    assert ours[1].weight.tolist() == original[1].weight.tolist()
    ours[1].weight = webml.nn.Parameter(webml.zeros(2, 2))
    with pytest.raises(RuntimeError, match=r"lacks \['1.weight'\]"):
        our_torch.load_model(ours, file)

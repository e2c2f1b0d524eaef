"""`torch.save` and `torch.load` in a tab under the alias, against PyTorch on the desktop."""

import argparse
import collections
import copy
import io
import pickle
import zipfile

import numpy as np
import pytest
from paths import FIXTURES

import webml

DTYPES = """bool uint8 int8 int16 uint16 int32 uint32 int64 float16 bfloat16 float32 float64
    complex64""".split()  # noqa: SIM905
Point = collections.namedtuple("Point", "x y")


def checkpoint(device="cpu"):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    base = torch.arange(6.0).to(device).view(2, 3)
    marked = torch.nn.Parameter(torch.ones(1), requires_grad=False)
    marked.note = base.note = "kept"
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "views": [base, base.t()[1:], base[1, 2], base[:0], base[0].expand(2, 3)],
        "leaves": [marked, torch.nn.Parameter(torch.ones(2)), torch.ones(1, requires_grad=True)],
        "dtypes": [torch.arange(3).to(getattr(torch, name)) for name in DTYPES],
        "plain": [torch.int16, torch.Size([2]), torch.device("cuda:0"), b"\xff", {1}, 2j],
    }


def described(value):
    """Return all that a file should keep, as plain data."""
    import torch

    if isinstance(value, torch.Tensor):
        # webml's optimizers keep all of their step counts in one storage.
        offset = value.storage_offset() if value.ndim else None
        layout = (tuple(value.shape), value.stride(), offset, str(value.dtype))
        numbers = np.round(np.array(value.tolist(), complex), 5).tolist()
        return type(value).__name__, layout, numbers, value.requires_grad, vars(value)
    if isinstance(value, dict):
        items = {key: described(item) for key, item in value.items()}
        return type(value).__name__, items, getattr(value, "_metadata", None)
    return list(map(described, value)) if isinstance(value, list) else repr(value)


def save_checkpoint(path, device="cpu", **options):
    import torch

    torch.save(checkpoint(device), path, **options)


def load_checkpoint(path, **options):
    import torch

    loaded = torch.load(path, **options)
    description = described(loaded)
    loaded["views"][0][1, 2] = -1
    return description, loaded["views"][1][1, 1].item()


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_a_checkpoint_crosses_both_ways(aliased_tab, tmp_path, zipped):
    options = {"_use_new_zipfile_serialization": zipped}
    ours, theirs = tmp_path / "ours.pt", tmp_path / "theirs.pt"
    save_checkpoint(theirs)
    expected = load_checkpoint(theirs)
    assert expected[1] == -1
    aliased_tab.call(save_checkpoint, ours, **options)
    for path in (ours, theirs):
        for weights_only in (None, False):
            assert aliased_tab.call(load_checkpoint, path, weights_only=weights_only) == expected
    if zipped:  # PyTorch cannot read even its own legacy files of unsigned integers.
        assert load_checkpoint(ours, weights_only=True) == expected
        assert load_checkpoint(ours, mmap=True) == expected


def move_through_a_buffer():
    import torch

    file = io.BytesIO()
    torch.save(torch.arange(4.0).cuda().bfloat16()[1:], file)
    places = (None, "cpu", {"cuda:0": "cpu"}, {"webgpu": "cpu"}, lambda storage, _: storage, "meta")
    loaded = [torch.load(io.BytesIO(file.getvalue()), place) for place in places]
    return file.getvalue(), [str(each.device.type) for each in loaded], loaded[0].tolist()


def test_a_gpu_tensor_goes_where_map_location_says(aliased_tab):
    import torch

    data, devices, values = aliased_tab.call(move_through_a_buffer)
    assert (devices, values) == (["cuda", "cpu", "cpu", "cpu", "cpu", "meta"], [1, 2, 3])
    assert torch.load(io.BytesIO(data), {"cuda:0": "cpu"}).tolist() == values
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        assert (member.header_offset + 30 + len(member.filename) + len(member.extra)) % 64 == 0


def layers():
    from torch import nn

    tied = nn.Linear(4, 4)
    lists = [nn.ParameterList([tied.bias]), nn.ParameterDict({"a": tied.bias})]
    return nn.ModuleDict(
        {
            "convolutions": nn.Sequential(
                nn.Conv1d(3, 3, 3, padding=1, padding_mode="reflect"),
                nn.BatchNorm1d(3),
                nn.ConvTranspose1d(3, 3, 2),
                nn.MaxPool1d(2),
                nn.Flatten(),
            ),
            "tied": nn.Sequential(tied, nn.ReLU6(), tied, nn.RNNCell(4, 4), nn.RMSNorm(4)),
            "lstm": nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2),
            "encoder": nn.TransformerEncoder(
                nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True), 1
            ),
            "lists": nn.ModuleList(lists),
        }
    ).eval()


def outputs(model):
    import torch

    model.double()
    x = torch.linspace(-1, 1, 24, dtype=torch.float64).view(2, 3, 4)
    results = [model["convolutions"](x), model["tied"](x[0]), model["encoder"](x)]
    results += [model["lstm"](x)[0], *model["lists"][0], model["lists"][1]["a"]]
    assert model["lists"][0][0] is model["tied"][2].bias
    return [each.tolist() for each in results]


def save_layers(path):
    import torch

    model = layers()
    torch.save(model, path)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert outputs(copies[0]) == outputs(copies[1]) == outputs(model)
    return outputs(model)


def load_layers(path):
    import torch

    with pytest.raises(pickle.UnpicklingError, match="ModuleDict"):
        torch.load(path)
    return outputs(torch.load(path, weights_only=False))


@pytest.mark.parametrize("writer", ["webml", "pytorch"])
def test_whole_modules_cross_both_ways(aliased_tab, tmp_path, writer):
    path = tmp_path / "model.pt"
    expected = aliased_tab.call(save_layers, path) if writer == "webml" else save_layers(path)
    for found in (load_layers(path), aliased_tab.call(load_layers, path)):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9)


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def load_with_permission(folder):
    import torch
    from torch import serialization

    for name in ("code", "options", "score"):
        for options in ({}, {"weights_only": True}):
            with pytest.raises(pickle.UnpicklingError, match="add_safe_globals"):
                torch.load(folder / name, **options)
    assert not (folder / "ran").exists()
    unsafe = serialization.get_unsafe_globals_in_checkpoint(folder / "options")
    numpy = [np._core.multiarray.scalar, np.dtype, np.dtypes.Float32DType]
    with serialization.safe_globals([argparse.Namespace, *numpy]):
        allowed = [torch.load(folder / name) for name in ("options", "score")]
    with pytest.raises(pickle.UnpicklingError):
        torch.load(folder / "options")
    torch.load(folder / "code", weights_only=False).close()
    (folder / "ran").unlink()
    return unsafe, repr(allowed), repr(torch.load(folder / "score", weights_only=False))


def test_a_file_names_code_only_with_permission(aliased_tab, tmp_path):
    import torch

    torch.save(MakesAFile(tmp_path / "ran"), tmp_path / "code")
    torch.save(argparse.Namespace(rate=torch.ones(1)), tmp_path / "options")
    torch.save(np.float32(0.5), tmp_path / "score")
    assert aliased_tab.call(load_with_permission, tmp_path) == load_with_permission(tmp_path)


def what_the_release_took(library):
    counts = collections.defaultdict(list, a=[library.ones(1)])
    return [np.float32(0.5), np.arange(2, dtype=np.uint16), Point(1, 2), counts, frozenset([3])]


AS_THE_RELEASE_GAVE_IT = (
    "[np.float32(0.5), array([0, 1], dtype=uint16), (1, 2), {'a': [tensor([1.])]}, frozenset({3})]"
)


def save_as_before(folder):
    import torch

    torch.save(what_the_release_took(torch), folder / "new")
    with pytest.warns(UserWarning, match="PyTorch cannot open"):
        torch.save(collections.defaultdict(lambda: 0, version=torch.__version__), folder / "odd")
    with pytest.raises((pickle.PicklingError, AttributeError)):
        torch.save(lambda: 0, folder / "new")
    old = torch.load(FIXTURES / "nested-v1.safetensors")["numpy"][1]
    return repr(torch.load(folder / "new")), torch.load(folder / "odd"), old


def test_what_the_release_saved_still_loads_without_flags(aliased_tab, tmp_path):
    import torch

    found = aliased_tab.call(save_as_before, tmp_path)
    assert found == (AS_THE_RELEASE_GAVE_IT, {"version": "2.13.0"}, 1.5)
    assert torch.load(tmp_path / "new", weights_only=False)[2] == Point(1, 2)
    for path in (tmp_path / "new", FIXTURES / "plain-record-v1.pt"):
        assert repr(webml.load(path)) == AS_THE_RELEASE_GAVE_IT


def save_other_tensors(path):
    import torch

    conjugate = torch.tensor([1 + 2j]).conj()
    parts = torch.view_as_real(torch.tensor([3 + 4j]))
    torch.save([torch.eye(2).to_sparse(), conjugate, parts, torch.ones(2, device="meta")], path)


def load_other_tensors(path):
    import torch

    return repr(torch.load(path))


def test_sparse_complex_and_meta_tensors_cross_both_ways(aliased_tab, tmp_path):
    ours, theirs = tmp_path / "ours.pt", tmp_path / "theirs.pt"
    aliased_tab.call(save_other_tensors, ours)
    save_other_tensors(theirs)
    expected = load_other_tensors(theirs)
    assert load_other_tensors(ours) == aliased_tab.call(load_other_tensors, theirs) == expected


def save_a_lazy_layer():
    import io

    import torch

    torch.save(torch.nn.LazyLinear(2), file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)(torch.ones(3)).shape


def test_a_lazy_layer_is_saved_before_its_first_call(aliased_tab):
    assert aliased_tab.call(save_a_lazy_layer) == (2,)

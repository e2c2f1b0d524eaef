"""The meta device, and what tensors show of their memory."""

import copy
import ctypes
import pickle

import numpy as np
import pytest
from checks import live_bytes
from side_by_side import agree

import webml
from webml._alias.spellings import asarray


def built_on_meta(torch, device):
    nn = torch.nn

    def build():
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        return nn.Sequential(nn.Embedding(11, 8), layer, nn.BatchNorm1d(5), nn.Conv1d(5, 2, 3))

    with torch.device("meta"):
        model = build()
        ids = torch.randint(11, (3, 5))
    output = model(ids)
    output.sum().backward()
    found = [repr(output.detach()), repr(ids), repr(model[0].weight.grad), output.is_cuda]
    found += [repr(each) for each in (copy.deepcopy(ids), pickle.loads(pickle.dumps(ids)))]
    found.append(repr(torch.ones(2, 3).to("meta", torch.bfloat16).T * torch.tensor(2.0)))

    state = {name: torch.ones_like(x, device=device) for name, x in model.state_dict().items()}
    emptied = copy.deepcopy(model).to_empty(device=device)
    emptied.load_state_dict(state)
    model.load_state_dict(state, assign=True)
    for each in (model, emptied):
        found.append([(x.is_meta, x.requires_grad, x.sum().item()) for x in each.parameters()])
    found.append(model[0].weight.data_ptr() == state["0.weight"].data_ptr())
    return [each.replace("torch.", "webml.") if isinstance(each, str) else each for each in found]


@pytest.mark.backends("cpu")
def test_a_model_is_built_on_meta_as_in_pytorch(run):
    agree(run, built_on_meta)


def test_loading_into_meta_without_assign_warns():
    with pytest.warns(UserWarning, match="weight is a meta tensor"):
        layer = webml.nn.Linear(1, 1, bias=False, device="meta")
        layer.load_state_dict({"weight": webml.ones(1, 1)})


def test_meta_takes_no_memory_and_no_random_numbers():
    before, state = live_bytes("cpu"), webml.get_rng_state().tolist()
    layer = webml.nn.Linear(10**6, 10**6, device="meta")
    for name in ("normal_", "trunc_normal_", "xavier_uniform_", "orthogonal_", "eye_"):
        getattr(webml.nn.init, name)(layer.weight)
    spectrum = webml.fft.rfft(layer(webml.randn(2, 10**6, device="meta"))[:, :1000])
    assert spectrum.shape == (2, 501) and layer.weight.untyped_storage().nbytes() == 4 * 10**12
    assert live_bytes("cpu") <= before and webml.get_rng_state().tolist() == state


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.item(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: webml.ones(1).copy_(x),
        lambda x: webml.ones(1) + x,
        lambda x: webml.cat([webml.ones(1), x]),
    ],
)
def test_meta_has_no_values(use):
    with pytest.raises(RuntimeError, match="meta"):
        use(webml.ones(1, device="meta"))


def test_memory_on_the_cpu_is_shared_with_buffers():
    buffer = bytearray(9)
    x = webml.frombuffer(buffer, dtype=webml.bfloat16, offset=1)
    x[1] = 1
    assert buffer == ctypes.string_at(x.data_ptr() - 1, 9) == b"\0\0\0\x80\x3f\0\0\0\0"
    assert x[2:].untyped_storage().data_ptr() == x.data_ptr() != x.clone().data_ptr()


def test_a_storage_maps_a_file(tmp_path):
    path = tmp_path / "bytes"
    path.write_bytes(bytes(range(8)))
    for is_shared, stored in ((False, 3), (True, 9)):
        storage = webml.UntypedStorage.from_file(path, shared=is_shared, nbytes=6)
        asarray(storage[3:5], dtype=webml.int16, copy=False).fill_(9)
        assert (len(storage), storage[3], storage[4], path.read_bytes()[3]) == (6, 9, 0, stored)
    assert asarray(storage[1:5], dtype=webml.float32).data_ptr() % 4 == 0
    with pytest.raises(RuntimeError, match="9 bytes of a file of 8"):
        webml.UntypedStorage.from_file(path, nbytes=9)


def refused_on_the_gpu(device):
    x = webml.ones(4, device=device)
    with pytest.raises(NotImplementedError, match="cannot see float32 as uint8"):
        x.view(webml.uint8)
    with pytest.raises(NotImplementedError, match="tanh: not supported for complex"):
        (x * 1j).tanh()
    with pytest.warns(np.exceptions.ComplexWarning):
        return (x * (2 + 1j)).float().tolist()


def test_the_gpu_names_what_it_cannot_do(run_gpu):
    assert run_gpu(refused_on_the_gpu) == [2, 2, 2, 2]

"""The table of dtypes against PyTorch's, and the narrow dtypes in files and in training."""

import itertools
import pickle
import re

import numpy as np
import pytest
from lowering import TARGETS, lowered_for
from side_by_side import agree, normal

import webml
import webml.safetensors
from webml.core import dtype as dtypes

NAMES = list(dtypes.BY_NAME)
# PyTorch only stores and converts these.
WIDE_UNSIGNED = ("uint16", "uint32", "uint64")
ORDINARY = [name for name in NAMES if name not in WIDE_UNSIGNED]


def name_of(dtype):
    return str(dtype).partition(".")[2]


def facts(torch, name):
    dtype = getattr(torch, name)
    found = [dtype.itemsize, dtype.is_floating_point, dtype.is_complex, dtype.is_signed]
    found.append(torch.empty(1, dtype=dtype).type().partition(".")[2])
    if dtype.is_floating_point or dtype.is_complex:
        limits = torch.finfo(dtype)
        found += [limits.bits, limits.min, limits.max, limits.eps, limits.tiny]
        found.append(f"{limits.resolution:g}")
    elif name != "bool":
        limits = torch.iinfo(dtype)
        found += [limits.bits, limits.min, limits.max]
    return found


@pytest.mark.parametrize("name", NAMES)
def test_facts_agree_with_pytorch(name):
    import torch

    assert facts(webml, name) == facts(torch, name)


def promotions(torch, first, second):
    """Return what two tensors give, and a tensor with a 0-d one or a number."""
    a, b = getattr(torch, first), getattr(torch, second)
    vector, other = torch.ones(2, dtype=a), torch.ones(2, dtype=b)
    operands = (other, other[0], other[0].item())
    results = [torch.promote_types(a, b), *(torch.result_type(vector, each) for each in operands)]
    # webml has no complex dtype of 32 bits.
    names = [re.sub("b?complex32", "complex64", name_of(each)) for each in results]
    return [*names, torch.can_cast(a, b)]


def test_every_pair_is_promoted_as_in_pytorch():
    import torch

    for pair in itertools.product(ORDINARY, repeat=2):
        assert promotions(webml, *pair) == promotions(torch, *pair), pair
    with pytest.raises(RuntimeError, match="uint64 and int8"):
        webml.promote_types(webml.uint64, webml.int8)


def test_promotion_does_not_depend_on_the_order_of_operands():
    for a, b, c in itertools.product(map(dtypes.from_name, ORDINARY), repeat=3):
        assert dtypes.join(dtypes.join(a, b), c) is dtypes.join(a, dtypes.join(c, b))


@pytest.mark.parametrize("name", [name for name in ORDINARY if "complex" not in name])
def test_each_row_has_its_public_names(name):
    dtype = getattr(webml, name)
    cast = getattr(webml.ones(1), dtype.label.lower())()
    assert cast.dtype is dtype is dtypes.BY_NAME[name]
    assert isinstance(cast, getattr(webml, f"{dtype.label}Tensor"))


def test_a_pickle_names_the_dtype():
    assert pickle.loads(b"cwebml.core.dtype\nfrom_name\n(Vfloat16\ntR.") is webml.float16
    for dtype in (*dtypes.ALL, *dtypes.ABSENT.values()):
        assert pickle.loads(pickle.dumps(dtype)) is dtype


@pytest.mark.parametrize("name", dtypes.ABSENT)
def test_an_absent_dtype_has_its_size_and_raises_by_name(name):
    import torch

    dtype = getattr(webml, name)
    assert isinstance(dtype, webml.dtype) and dtype.itemsize == getattr(torch, name).itemsize
    uses = [webml.ones(1).to, lambda dtype: webml.zeros(1, dtype=dtype)]
    if name in ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"):  # Libraries ask on import.
        ours, theirs = webml.finfo(dtype), torch.finfo(getattr(torch, name))
        for limit in ("bits", "eps", "max", "min", "tiny"):
            assert getattr(ours, limit) == getattr(theirs, limit)
    else:
        uses.append(webml.finfo)
    for use in uses:
        with pytest.raises(TypeError, match=name):
            use(dtype)


def rounded_to_bfloat16(torch, device):
    """Round many upper halves, with each kind of lower half: none, below, at and above a tie."""
    edges = [0x7F7F, 0x7F80, 0x7FFF, 0xFF7F, 0xFF80, 0xFFFF]
    uppers = np.array([*range(0, 1 << 16, 37), *edges], np.uint32)[:, None] << 16
    values = (uppers | np.array([0, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    # A GPU may flush subnormal numbers to zero.
    with np.errstate(invalid="ignore"):
        x = torch.from_numpy(np.where(np.abs(values) < 2**-126, 0, values))
    on_device = x.to(device)
    ways = (on_device.bfloat16(), on_device[1:].bfloat16(), x.bfloat16().to(device))
    return [each.cpu().float() for each in ways]


def test_bfloat16_rounds_as_in_pytorch(run):
    agree(run, rounded_to_bfloat16, tolerance=0)


def trained_in_bfloat16(torch, device, is_mixed):
    F = torch.nn.functional
    dtype = torch.float32 if is_mixed else torch.bfloat16
    weights = [
        torch.tensor(normal(*shape) / 2, device=device).to(dtype).requires_grad_()
        for shape in ((13, 16), (48, 16), (16,))
    ]
    table, projection, gain = weights
    ids = (torch.arange(18, device=device) * 5 % 13).view(2, 9)
    optimizer = torch.optim.AdamW(weights, lr=0.03)
    losses = []
    for _ in range(5):
        with torch.autocast(device, dtype=torch.bfloat16, enabled=is_mixed):
            x = F.embedding(ids[:, :-1], table)
            heads = F.linear(F.layer_norm(x, (16,), gain), projection).view(2, 8, 6, 8)
            y = F.scaled_dot_product_attention(*heads.transpose(1, 2).chunk(3, 1), is_causal=True)
            logits = F.linear(x + F.gelu(y.transpose(1, 2).reshape(2, 8, 16)), table)
            loss = F.cross_entropy(logits.view(-1, 13), ids[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses, [name_of(each.dtype) for each in (y, logits, loss, table.grad)]


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("is_mixed", [True, False])
def test_a_transformer_trains_in_bfloat16_as_in_pytorch(run, is_mixed):
    agree(run, trained_in_bfloat16, is_mixed, tolerance=2e-2)


def test_bfloat16_gets_the_tiles_of_float32():
    def launches(dtype):
        with lowered_for(TARGETS["nvidia"]) as found:
            x = webml.empty(2048, 384, dtype=dtype, device="webgpu")
            (x @ x.T).read()
        return [(launch.name, launch.groups) for launch in found]

    assert launches(webml.bfloat16) == launches(webml.float32) != []


def test_every_dtype_comes_back_from_a_file_as_it_was(tmp_path):
    from safetensors.torch import load_file

    tensors = {name: webml.tensor([0, 1, 100]).to(getattr(webml, name)) for name in NAMES}
    webml.save(tensors, tmp_path / "nested")
    copies = [webml.load(tmp_path / "nested"), pickle.loads(pickle.dumps(tensors))]
    for copy in copies:
        webml.testing.assert_close(copy, tensors, rtol=0, atol=0)
    del tensors["complex128"]  # The safetensors library has no such type.
    webml.safetensors.save_file(tensors, tmp_path / "flat")
    for load in (webml.safetensors.load_file, load_file):
        found = {name_of(x.dtype): x.tolist() for x in load(tmp_path / "flat").values()}
        assert found == {name: x.tolist() for name, x in tensors.items()}

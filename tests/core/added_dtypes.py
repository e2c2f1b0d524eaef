"""Rows and codecs for dtypes that webml does not have, and a program that uses those dtypes.

test_dtypes.py runs this file on a copy of webml that has them, and compares with PyTorch.
"""

import itertools
import math
import pickle
import sys
from pathlib import Path

# int16 is here because it is what int8 and uint8 promote to.
NAMES = ("bfloat16", "int8", "int16")

ROWS = """
    "bfloat16": _Row(16, 8, "float32", "float32", "BFloat16", "BF16", (1.6e-2, 1e-5)),
    "int8": _Row(8, 7, "int8", "int8", "Char", "I8"),
    "int16": _Row(16, 15, "int16", "int16", "Short", "I16"),
"""

CODECS = """
def _upper_half(values):
    words = values.view(np.uint32).astype(np.uint64)
    nearest = (words + 0x7FFF + ((words >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, nearest).astype(np.uint16)


CODECS[dtypes.from_name("int8")] = Codec(_WORD, narrow="extractBits({}, 0u, 8u)")
CODECS[dtypes.from_name("int16")] = Codec(_WORD, narrow="extractBits({}, 0u, 16u)")
CODECS[dtypes.from_name("bfloat16")] = Codec(
    np.dtype(np.uint16),
    narrow="unpack_upper(upper_bits({})).x",
    pairs=Pairs("upper_bits({})", "unpack_upper({})", "pack_uppers({})", "unpack_uppers({})"),
    bits=Bits(_upper_half, lambda bits: (bits.astype(np.uint32) << 16).view(np.float32)),
)
"""

WGSL = """
fn upper_bits(x: f32) -> u32 {
  let word = bitcast<u32>(x);
  return select((word + 0x7fffu + ((word >> 16) & 1)) >> 16, 0x7fc0u, is_nan(x));
}

fn unpack_upper(word: u32) -> vec2f {
  return bitcast<vec2f>(vec2u(word << 16, word & 0xffff0000u));
}

fn pack_uppers(x: vec4f) -> vec2u {
  let low = vec2u(upper_bits(x.x), upper_bits(x.z));
  return low | (vec2u(upper_bits(x.y), upper_bits(x.w)) << vec2u(16));
}

fn unpack_uppers(words: vec2u) -> vec4f {
  return vec4f(unpack_upper(words.x), unpack_upper(words.y));
}
"""


def name_of(dtype):
    return str(dtype).partition(".")[2]


def facts(torch, dtype):
    found = [dtype.itemsize, dtype.is_floating_point, dtype.is_signed]
    found.append(torch.empty(1, dtype=dtype).type().partition(".")[2])
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        found += [limits.bits, limits.min, limits.max, limits.eps, limits.tiny]
        found.append(f"{limits.resolution:g}")
    elif name_of(dtype) != "bool":
        limits = torch.iinfo(dtype)
        found += [limits.bits, limits.min, limits.max]
    return found


def promotions(torch, dtypes):
    """Return, for each pair, what two tensors give, and a tensor with a 0-d one or a number."""
    found = {}
    for (first, a), (second, b) in itertools.product(dtypes.items(), repeat=2):
        vector, other = torch.ones(2, dtype=a), torch.ones(2, dtype=b)
        operands = (other, other[0], other[0].item())
        results = [torch.promote_types(a, b), *((vector * each).dtype for each in operands)]
        found[first, second] = [*map(name_of, results), torch.can_cast(a, b)]
    return found


def samples(torch, dtypes, device):
    rows = {
        "bfloat16": [[0.1, -2.7, 1.00390625, 3.0], [1.01171875, 100.5, -0.3, 7.0]],
        "int8": [[100, -128, 7, 3], [-5, 127, 64, 0]],
        "int16": [[30000, -32768, 7, 3], [-5, 200, 64, 0]],
    }
    return {name: torch.tensor(rows[name], dtype=dtypes[name], device=device) for name in NAMES}


def computed(torch, x):
    """Return results that must be exact, since each is rounded or wrapped once from exact sums."""
    index = torch.tensor([1, 1, 0], device=x.device)
    written = x.clone()
    written[:, 1:2] = 5
    return [
        x,
        torch.full((3,), 100, dtype=x.dtype, device=x.device),
        torch.arange(5, dtype=x.dtype, device=x.device),
        *(x.to(dtype) for dtype in (torch.float32, torch.float16, torch.int64, torch.bool)),
        (x.float() * 0.777).to(x.dtype),
        (x.long() * 101).to(x.dtype),
        (x + x) * x - x,
        x + torch.full((4,), 200, dtype=torch.uint8, device=x.device),
        x == 0.1,
        *(x.sum(), x.sum(0), x.amax(1), x.argmax(), x.sort().values, x[index], written),
        x @ x.t(),
        pickle.loads(pickle.dumps(x)),
    ]


def floats(torch, x):
    special = x.new_tensor([1e30, -1e-30, math.inf, math.nan])
    index = torch.tensor([1, 1, 0, 1], device=x.device)
    weight = x.float().requires_grad_()
    with torch.autocast(x.device.type, dtype=x.dtype):
        product = torch.nn.functional.linear(x, weight)
    leaf = x.clone().requires_grad_()
    (leaf * x).sum().backward()
    sums = x.new_zeros(2).scatter_add_(0, index, x.new_ones(4))
    return [special * 3, special.nan_to_num(), product, leaf.grad, sums]


def results(torch, dtypes, device):
    tensors = samples(torch, dtypes, device)
    values = {name: computed(torch, x) for name, x in tensors.items()}
    values["floats"] = floats(torch, tensors["bfloat16"])
    return {
        "facts": [facts(torch, dtypes[name]) for name in NAMES],
        "promotions": promotions(torch, dtypes),
        **{name: [[name_of(x.dtype), x.tolist()] for x in each] for name, each in values.items()},
    }


def main(device):
    import webml
    import webml.safetensors
    from webml.core.dtype import BY_NAME

    Path("results.pickle").write_bytes(pickle.dumps(results(webml, BY_NAME, device)))
    tensors = samples(webml, BY_NAME, device)
    webml.safetensors.save_file(tensors, "saved.safetensors")
    loaded = webml.safetensors.load_file("saved.safetensors", device=device)
    webml.testing.assert_close(loaded, tensors, rtol=0, atol=0)


if __name__ == "__main__":
    main(sys.argv[1])

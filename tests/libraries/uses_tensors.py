"""What people do with einops and safetensors. Each function must match PyTorch."""

from pathlib import Path

import einops
import safetensors.torch
import torch
from einops.layers.torch import EinMix, Rearrange, Reduce
from small_models import floats


def einops_functions_and_layers(device):
    x = floats(2, 3, 4, 6).to(device).requires_grad_()
    layers = torch.nn.Sequential(
        Rearrange("b c h w -> b (h w) c"),
        EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=3, d=5),
        Reduce("b t d -> b d", "mean"),
    ).to(device)
    packed, shapes = einops.pack([x, x[:, 0]], "b * w")
    results = [
        einops.rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2),
        einops.rearrange([x, x], "n b ... -> b n ..."),
        einops.repeat(x, "b c h w -> b c (h 2) w n", n=2),
        einops.einsum(x, x, "b c h w, b d h w -> b c d"),
        *(einops.reduce(x, "b c h w -> b c", each) for each in ("min", "max", "sum", "prod")),
        *einops.unpack(packed, shapes, "b * w"),
        layers(x),
    ]
    sum(each.sum() for each in results).backward()
    return [results, x.grad, einops.parse_shape(x, "b _ h w"), einops.asnumpy(x)]


def safetensors_files(device):
    names = ["float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    tensors = {name: (floats(3, 4).abs() * 9).to(device, getattr(torch, name)) for name in names}
    tensors |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 2), "rest": floats(4, 2)[1:]}
    safetensors.torch.save_file(tensors, "file", metadata={"format": "pt"})
    loaded = [safetensors.torch.load_file("file", device=device)]
    assert {each.device.type for each in loaded[0].values()} == {device}
    loaded.append(safetensors.torch.load(safetensors.torch.save(tensors)))
    with safetensors.safe_open("file", framework="pt", device=device) as file:
        loaded.append({name: file.get_tensor(name) for name in names})
        loaded.append({name: file.get_slice(name)[1:, :2] for name in names})
    # Writing to what was loaded must leave the file as it is.
    loaded[0]["float32"].add_(1)
    described = [{k: [str(v.dtype), v.float()] for k, v in each.items()} for each in loaded]
    return [described, Path("file").read_bytes()]


def safetensors_models_with_tied_weights(device):
    def tied():
        model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5)).to(device)
        model[1].weight = model[0].weight
        return model

    safetensors.torch.save_model(tied(), "file")
    again = tied()
    missing, unexpected = safetensors.torch.load_model(again, "file", device=device)
    return [
        list(missing),
        unexpected,
        again.state_dict(),
        list(safetensors.torch.load_file("file")),
    ]

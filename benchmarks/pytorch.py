"""The workloads' view of PyTorch: eager, with fused attention and AdamW, and TF32 off."""

import gc
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from webml._benchmark.framework import Framework
from webml._benchmark.inputs import GPT, Noise, llama_matrices
from webml.core.packing import pack, unpack
from webml.models import LlamaConfig


def _import_peft() -> Any:
    """peft lies among the libraries that make installs apart, unless the environment has it."""
    # transformers would import the torchvision beside it, which needs PyTorch's CUDA build.
    sys.modules.setdefault("torchvision", None)  # type: ignore[arg-type]
    if (libraries := str(Path(sys.prefix) / "libraries")) not in sys.path:
        sys.path.append(libraries)
    return importlib.import_module("peft")


def attend_causally(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1 = nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x: Tensor, attend: Callable[..., Tensor] = attend_causally) -> Tensor:
        parts = self.attn["c_attn"](self.ln_1(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = attend(query, key, value)
        x = x + self.attn["c_proj"](mixed.transpose(1, 2).flatten(2))
        hidden = F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        output: Tensor = x + self.mlp["c_proj"](hidden)
        return output


class Transformer(nn.Module):
    """GPT-2 for training, with less Python in a step than transformers has."""

    def __init__(self, sizes: GPT) -> None:
        super().__init__()
        self.wte = nn.Embedding(sizes.vocabulary, sizes.width)
        self.wpe = nn.Embedding(sizes.context, sizes.width)
        self.h = nn.Sequential(*(Block(sizes.width, sizes.heads) for _ in range(sizes.layers)))
        self.ln_f = nn.LayerNorm(sizes.width)

    def forward(self, ids: Tensor) -> Tensor:
        features = self.ln_f(self.h(self.wte(ids) + self.wpe.weight[: ids.shape[1]]))
        return F.linear(features, self.wte.weight)

    def loss(self, ids: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self(ids).flatten(0, 1), targets.flatten())


class PyTorch(Framework):
    """On CUDA if there is one, and else on the CPU, where it still serves to check results."""

    library = torch

    def __init__(self, *, decodes: bool, adapts: bool = False) -> None:
        super().__init__(blocks=True)
        self._is_cuda = torch.cuda.is_available()
        self.device = "cuda" if self._is_cuda else "cpu"
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        # What takes seconds to load does so now, while the other contenders start too.
        torch.optim.AdamW([torch.zeros(1, device=self.device, requires_grad=True)])
        if adapts:
            _import_peft()
        if decodes:
            importlib.import_module("transformers.models.gpt2.modeling_gpt2")

    def describe(self) -> str:
        if not self._is_cuda:
            return f"PyTorch {torch.__version__} on the CPU (no CUDA device)"
        return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, TF32 off"

    async def wait(self) -> None:
        if self._is_cuda:
            torch.cuda.synchronize()

    async def read(self, tensor: Tensor) -> NDArray[Any]:
        return tensor.cpu().numpy()

    def gpt(self, sizes: GPT, matrices: list[Noise]) -> Transformer:
        with torch.device(self.device):
            model = Transformer(sizes)
        self.load(model, matrices)
        return model

    def generator(self, sizes: GPT, matrices: list[Noise]) -> Any:
        transformers = importlib.import_module("transformers")
        config = transformers.GPT2Config(
            vocab_size=sizes.vocabulary,
            n_positions=sizes.context,
            n_embd=sizes.width,
            n_layer=sizes.layers,
            n_head=sizes.heads,
            bos_token_id=None,
            eos_token_id=None,
        )
        with torch.device(self.device):
            model = transformers.GPT2LMHeadModel(config)
        self.load(model.transformer, matrices, transposed=False)
        return model.eval()

    def llama(self, config: LlamaConfig, quantize: str | None = None) -> Any:
        """Return transformers' model. With `quantize`, it has the floats that 8 bits stand for."""
        transformers = importlib.import_module("transformers")
        fields = config.to_json() | {"bos_token_id": None}
        with torch.device(self.device):
            model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(fields))
        matrices = llama_matrices(config)
        self.load(model.model, matrices, transposed=False)
        for noise in matrices if quantize else ():
            rounded = unpack(*pack(noise.array(), 8), noise.shape[1])
            model.model.get_parameter(noise.name).detach().copy_(torch.from_numpy(rounded))
        return model.eval()

    def add_adapters(
        self, model: Any, rank: int, *, checkpointing: bool
    ) -> dict[str, tuple[Any, Any]]:
        peft = _import_peft()
        if checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        options = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        peft.get_peft_model(model.train(), options)  # It changes the model in place.
        return {
            name: (layer.lora_A.default.weight.detach(), layer.lora_B.default.weight.detach())
            for name, layer in model.model.named_modules()
            if isinstance(layer, peft.tuners.lora.LoraLayer)
        }

    def loss(self, model: Any, ids: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(model(ids, use_cache=False).logits.flatten(0, 1), targets.flatten())

    async def generate(self, model: Any, prompt: Tensor, count: int) -> Any:
        mask = torch.ones_like(prompt)
        return model.generate(prompt, attention_mask=mask, max_new_tokens=count, do_sample=False)

    def logits(self, model: Any, ids: Tensor) -> Any:
        return model(ids).logits

    @property
    def half_dtype(self) -> torch.dtype:
        return torch.bfloat16

    def scaler(self, scale: float, *, enabled: bool) -> Any:
        """Return one that does nothing, since bfloat16 has float32's range."""
        return torch.GradScaler(self.device, enabled=False)

    def capture(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return step

    async def release_memory(self) -> None:
        gc.collect()
        if self._is_cuda:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int | None:
        """Return the peak of the tensors alone. Unlike webml's, it leaves cached blocks out."""
        return torch.cuda.max_memory_allocated() if self._is_cuda else None

    def counters(self) -> dict[str, int]:
        return {}

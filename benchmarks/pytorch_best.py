"""PyTorch at its best: without Python in a step, through CUDA graphs and `torch.compile`."""

import abc
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch import PyTorch, Transformer
from webml._benchmark.inputs import GPT, Noise

Attend = Callable[..., Tensor]

# The first calls create the optimizer's state and the libraries' workspaces.
_EAGER_CALLS = 3
# The fused attention kernels want a mask's rows aligned.
_CACHE_ALIGNMENT = 16


class Graph:
    """Replays a function under a CUDA graph. Every call must pass the same tensors."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls = 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Any) -> Any:
        self._calls += 1
        if self._calls <= _EAGER_CALLS:
            return self._function(*arguments)
        if self._calls == _EAGER_CALLS + 1:
            with torch.cuda.graph(self._graph):
                self._result = self._function(*arguments)
        self._graph.replay()
        return self._result


class Decoder(abc.ABC):
    """Greedy decoding in which every shape is fixed, and the position stays on the device."""

    def __init__(self, table: nn.Embedding, layers: int, heads: int, length: int) -> None:
        self.table = table
        room = -(-length // _CACHE_ALIGNMENT) * _CACHE_ALIGNMENT
        with table.weight.device:
            self.ids = torch.zeros(1, length, dtype=torch.int64)
            self.position = torch.zeros(1, dtype=torch.int64)
            self.slots = torch.arange(room)
            shape = (1, heads, room, table.embedding_dim // heads)
            self.caches = [(torch.zeros(shape), torch.zeros(shape)) for _ in range(layers)]

    @abc.abstractmethod
    def features(self, x: Tensor, positions: Tensor, attentions: list[Attend]) -> Tensor:
        """Return what the head sees of the last token, given the tokens' embeddings."""

    @torch.no_grad()
    def advance(self, count: int) -> None:
        """Read the next `count` ids, and write the one that follows them."""
        positions = self.position + self.slots[:count]
        mask = (self.slots <= positions[:, None])[None, None]

        def attend(cache: tuple[Tensor, Tensor], query: Tensor, *new: Tensor) -> Tensor:
            keys = cache[0].index_copy_(2, positions, new[0])
            values = cache[1].index_copy_(2, positions, new[1])
            return F.scaled_dot_product_attention(query, keys, values, mask)

        x = self.table(self.ids.index_select(1, positions))
        features = self.features(x, positions, [partial(attend, cache) for cache in self.caches])
        self.position.add_(count)
        self.ids.index_copy_(1, self.position, F.linear(features, self.table.weight).argmax(-1))


class GPTDecoder(Decoder):
    def __init__(self, model: Transformer, length: int) -> None:
        super().__init__(model.wte, len(model.h), model.h[0].heads, length)
        self.model = model

    def features(self, x: Tensor, positions: Tensor, attentions: list[Attend]) -> Tensor:
        x = x + self.model.wpe(positions)
        for block, attend in zip(self.model.h, attentions, strict=True):
            x = block(x, attend)
        normalized: Tensor = self.model.ln_f(x[:, -1:])
        return normalized


class LlamaDecoder(Decoder):
    """For transformers' Llama with a tied head. It calls the layers, but keeps its own cache."""

    def __init__(self, model: Any, length: int) -> None:
        config, self.body = model.config, model.model
        self.heads, self.head_width = config.num_attention_heads, config.head_dim
        super().__init__(self.body.embed_tokens, config.num_hidden_layers, self.heads, length)
        self.cosines, self.sines = self.body.rotary_emb(self.table.weight, self.slots[None])

    def features(self, x: Tensor, positions: Tensor, attentions: list[Attend]) -> Tensor:
        cosines, sines = (each.index_select(1, positions) for each in (self.cosines, self.sines))

        def rotated(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, -1)
            return heads * cosines + torch.cat([-second, first], -1) * sines

        for block, attend in zip(self.body.layers, attentions, strict=True):
            attention, normalized = block.self_attn, block.input_layernorm(x)
            layers = attention.q_proj, attention.k_proj, attention.v_proj
            query, key, value = (self._heads(layer(normalized)) for layer in layers)
            mixed = attend(rotated(query), rotated(key), value)
            x = x + attention.o_proj(mixed.transpose(1, 2).flatten(2))
            x = x + block.mlp(block.post_attention_layernorm(x))
        last: Tensor = self.body.norm(x[:, -1:])
        return last

    def _heads(self, x: Tensor) -> Tensor:
        """Repeat grouped heads, which the fused attention kernel for float32 does not take."""
        heads = x.unflatten(-1, (-1, 1, self.head_width))
        return (
            heads.expand(-1, -1, -1, self.heads // heads.shape[2], -1).flatten(2, 3).transpose(1, 2)
        )


class Replaying(PyTorch):
    """Replays captured steps and decoding under CUDA graphs. It `compiles` a GPT's forward pass.

    On the CPU it only shows that the results are right: nothing is replayed, and no code is built.
    """

    def __init__(self, *, compiles: bool) -> None:
        super().__init__(decodes=False)
        self._compiles = compiles

    def describe(self) -> str:
        return super().describe() + (", with torch.compile" if self._compiles else "")

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self._compiles:
            return function
        return torch.compile(function, backend="inductor" if self._is_cuda else "aot_eager")

    def capture(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return Graph(step) if self._is_cuda else step

    def adamw(self, *arguments: Any, **options: Any) -> Any:
        return super().adamw(*arguments, **options, capturable=self._is_cuda)

    def gpt(self, sizes: GPT, matrices: list[Noise]) -> Transformer:
        model = super().gpt(sizes, matrices)
        model.loss = self._compile(model.loss)
        return model

    def generator(self, sizes: GPT, matrices: list[Noise]) -> Any:
        return self.gpt(sizes, matrices).eval()

    async def generate(self, model: Any, prompt: Tensor, count: int) -> Any:
        if not hasattr(model, "recorded"):  # It is kept there so that it goes with the model.
            model.recorded = self._record(model, prompt, count)
        return model.recorded()

    def _record(self, model: Any, prompt: Tensor, count: int) -> Callable[[], Tensor]:
        length = prompt.shape[1]
        kind = GPTDecoder if isinstance(model, Transformer) else LlamaDecoder
        decoder = kind(model, length + count)
        decoder.ids[:, :length] = prompt
        read_prompt = self.capture(lambda: decoder.advance(length))
        next_token = self.capture(self._compile(lambda: decoder.advance(1)))

        def generate() -> Tensor:
            decoder.position.zero_()
            read_prompt()
            for _ in range(count - 1):
                next_token()
            return decoder.ids

        for _ in range(_EAGER_CALLS):
            generate()
        return generate

    def logits(self, model: Any, ids: Tensor) -> Any:
        return model(ids) if isinstance(model, Transformer) else super().logits(model, ids)

"""PyTorch at its best: without Python in a step, through CUDA graphs and `torch.compile`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.pytorch import PyTorch, Transformer
from webml._benchmark.inputs import GPT, Noise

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


class Decoder:
    """Greedy decoding in which every shape is fixed, and the position stays on the device."""

    def __init__(self, model: Transformer, length: int) -> None:
        self.model = model
        heads, width = model.h[0].heads, model.wte.embedding_dim
        room = -(-length // _CACHE_ALIGNMENT) * _CACHE_ALIGNMENT
        with model.wte.weight.device:
            self.ids = torch.zeros(1, length, dtype=torch.int64)
            self.position = torch.zeros(1, dtype=torch.int64)
            self.slots = torch.arange(room)
            shape = (1, heads, room, width // heads)
            self.caches = [(torch.zeros(shape), torch.zeros(shape)) for _ in model.h]

    @torch.no_grad()
    def advance(self, count: int) -> None:
        """Read the next `count` ids, and write the one that follows them."""
        model = self.model
        positions = self.position + self.slots[:count]
        mask = (self.slots <= positions[:, None])[None, None]

        def attend(cache: tuple[Tensor, Tensor], query: Tensor, *new: Tensor) -> Tensor:
            keys = cache[0].index_copy_(2, positions, new[0])
            values = cache[1].index_copy_(2, positions, new[1])
            return F.scaled_dot_product_attention(query, keys, values, mask)

        x = model.wte(self.ids.index_select(1, positions)) + model.wpe(positions)
        for block, cache in zip(model.h, self.caches, strict=True):
            x = block(x, partial(attend, cache))
        logits = F.linear(model.ln_f(x[:, -1:]), model.wte.weight)
        self.position.add_(count)
        self.ids.index_copy_(1, self.position, logits.argmax(-1))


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

    def _record(self, model: Transformer, prompt: Tensor, count: int) -> Callable[[], Tensor]:
        length = prompt.shape[1]
        decoder = Decoder(model, length + count)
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
        return model(ids)

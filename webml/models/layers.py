"""The layers that model families are made of.

They differ from those of `nn` in two ways. They draw no initial weights, since a model draws or
loads all of its own. And they can be built on the device `NOWHERE`, where they take no memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import webml
import webml.nn.functional as F
from webml import Tensor, nn
from webml.models.base import ModelConfig

NOWHERE = object()
"""In place of a device: parameters get their shapes, but no memory."""

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"),
        partial(F.gelu, approximate="tanh"),
    ),
    "gelu": F.gelu,
    "gelu_python": F.gelu,
    "gelu_10": lambda x: F.gelu(x).clamp(-10, 10),
    "quick_gelu": lambda x: x * (1.702 * x).sigmoid(),
    "relu": F.relu,
    "relu2": lambda x: F.relu(x).square(),
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "silu": F.silu,
    "swish": F.silu,
    "hardswish": F.hardswish,
    "mish": F.mish,
    "sigmoid": webml.sigmoid,
    "tanh": webml.tanh,
    "linear": lambda x: x,
}
"""The activation functions, by the names that a config.json gives them."""


_are_matrices_hollow = ContextVar("are_matrices_hollow", default=False)


@contextmanager
def hollow_matrices() -> Iterator[None]:
    """Within it, a new matrix repeats one element, for a caller that will replace it."""
    token = _are_matrices_hollow.set(True)
    try:
        yield
    finally:
        _are_matrices_hollow.reset(token)


def is_hollow(weight: Tensor) -> bool:
    """Tell whether a parameter has a shape but no memory."""
    return 0 in weight.stride()


def new_parameter(
    *shape: int, fill: float | None = None, device: Any = None, dtype: Any = None
) -> nn.Parameter:
    """Return a parameter that holds `fill` everywhere, or without it is left unset."""
    if device is NOWHERE:
        return nn.Parameter(webml.empty((), device="cpu", dtype=dtype).expand(shape))
    if len(shape) == 2 and _are_matrices_hollow.get():
        return nn.Parameter(webml.empty((), device=device, dtype=dtype).expand(shape))
    values = webml.empty(shape, device=device, dtype=dtype)
    return nn.Parameter(values if fill is None else values.fill_(fill))


def repeat_block(
    block: Callable[..., nn.Module], config: ModelConfig, *, device: Any, dtype: Any
) -> nn.ModuleList:
    """Return `block(config, device=, dtype=)` once for each of the model's layers.

    On `NOWHERE` one block stands for all, since a configuration may claim any number of them.
    """
    count = 1 if device is NOWHERE else config.layers
    return nn.ModuleList(block(config, device=device, dtype=dtype) for _ in range(count))


class Linear(nn.Linear):
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, **factory: Any
    ) -> None:
        nn.Module.__init__(self)
        self.in_features = in_features
        self.out_features = out_features
        self.weight = new_parameter(out_features, in_features, **factory)
        self.register_parameter("bias", new_parameter(out_features, **factory) if bias else None)

    def reset_parameters(self) -> None:
        """Do nothing: the model draws or loads all its weights itself."""


class JoinedLinear(Linear):
    """Several linear layers of one input as one product, which saves dispatches.

    `parts` has the name and the number of outputs of each. Files hold them as that many layers
    beside each other, and LoRA gives each an adapter of its own.
    """

    def __init__(self, in_features: int, parts: dict[str, int], bias: bool, **factory: Any) -> None:
        super().__init__(in_features, sum(parts.values()), bias, **factory)
        self.parts = parts


class Embedding(nn.Embedding):
    def __init__(self, count: int, width: int, padding: int | None = None, **factory: Any) -> None:
        super().__init__(count, width, padding, _weight=new_parameter(count, width, **factory))

    def reset_parameters(self) -> None:
        """Do nothing: the model draws or loads all its weights itself."""


class LayerNorm(nn.LayerNorm):
    def __init__(self, width: int, eps: float, **factory: Any) -> None:
        super().__init__(width, eps, elementwise_affine=False)
        self.elementwise_affine = True
        self.weight = new_parameter(width, fill=1, **factory)
        self.bias = new_parameter(width, fill=0, **factory)


class RMSNorm(nn.RMSNorm):
    """Takes an input that may be wider than its weight, and gives the weight's dtype."""

    weight: nn.Parameter

    def __init__(self, width: int, eps: float, **factory: Any) -> None:
        super().__init__(width, eps, elementwise_affine=False)
        self.elementwise_affine = True
        self.weight = new_parameter(width, fill=1, **factory)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).to(self.weight.dtype)


def joined_rows(layer: nn.Module) -> dict[str, slice]:
    """Return the rows of each part of a `JoinedLinear`, or of a layer that stands in for one."""
    parts: dict[str, int] = getattr(layer, "parts", {})
    bounds = pairwise(accumulate(parts.values(), initial=0))
    return {name: slice(*rows) for name, rows in zip(parts, bounds, strict=True)}

"""Looking inside a model: what it expected, and where it attended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

import webml
from webml import Tensor, nn
from webml.models.attention import Heads, attend, attention_weights
from webml.models.base import ModelBase, evaluating
from webml.models.tokenizer import Tokenizer

_TOKENS_AT_ONCE = 64  # Bounds the logits in memory.


async def token_probabilities(
    model: ModelBase, tokenizer: Tokenizer, ids: Sequence[int], alternatives: int = 5
) -> list[dict[str, Any]]:
    """Return, for each id, how likely the model found it after those before it.

    Each item has `id`, `text`, `probability` (None for the first) and `alternatives`: the likeliest
    tokens at that place, each with `id`, `text` and `probability`. These are the model's own
    probabilities, before temperature, top-k and top-p. Past the context, each token is judged on at
    least half a context.
    """
    ids = list(ids)
    context = model.config.context
    items: list[dict[str, Any]] = [
        {"id": token, "text": text, "probability": None, "alternatives": []}
        for token, text in zip(ids, tokenizer.pieces(ids), strict=True)
    ]
    tokens = webml.tensor(ids, dtype=webml.int64, device=model.device)
    done = 1
    while done < len(ids):
        start = 0 if done == 1 else done - context // 2 - 1
        stop = min(start + context + 1, len(ids))
        with evaluating(model):
            features = model.features(tokens[start : stop - 1].unsqueeze(0))[0]
        for first in range(done, stop, _TOKENS_AT_ONCE):
            last = min(first + _TOKENS_AT_ONCE, stop)
            with webml.no_grad():
                logits = model.head(features[first - 1 - start : last - 1 - start])
                probabilities = logits.float().softmax(-1)
                chosen = probabilities.gather(1, tokens[first:last].unsqueeze(1))
                spelled = probabilities[:, : tokenizer.vocab_size]
                likeliest = spelled.topk(min(alternatives, spelled.shape[1]))
            reads = [tensor.read() for tensor in (chosen, *likeliest)]
            rows = [(await read).tolist() for read in reads]
            for item, (probability,), values, others in zip(items[first:last], *rows, strict=True):
                item["probability"] = probability
                item["alternatives"] = [
                    {"id": other, "text": tokenizer.decode([other]), "probability": value}
                    for other, value in zip(others, values, strict=True)
                ]
        done = stop
    return items


async def attention_maps(model: ModelBase, ids: Sequence[int], layer: int) -> NDArray[Any]:
    """Return one layer's attention weights as an array (heads, queries, keys).

    Of more ids than the context holds, the last are used. Each row sums to 1.
    """
    if not 0 <= layer < model.config.layers:
        raise IndexError(f"attention_maps: no layer {layer} in a model of {model.config.layers}")
    window = list(ids)[-model.config.context :]
    tokens = webml.tensor([window], dtype=webml.int64, device=model.device)
    with evaluating(model):
        weights = attention_weights(_observe(model, tokens, layer))[0]
    maps: NDArray[Any] = await weights.read()
    return maps


class _Reached(Exception):
    """Ends a forward pass at the layer that was asked for, since the later ones cannot matter."""

    def __init__(self, heads: Heads) -> None:
        self.heads = heads


class _Observer:
    """A cache that keeps nothing, and stops the forward pass after `skipped` layers."""

    def __init__(self, positions: Tensor, skipped: int) -> None:
        self.positions = positions
        self._remaining = skipped

    def attend(self, layer: nn.Module, heads: Heads) -> Tensor:
        if self._remaining == 0:
            raise _Reached(heads)
        self._remaining -= 1
        return attend(layer, heads, None)


def _observe(model: ModelBase, tokens: Tensor, layer: int) -> Heads:
    """Return what the attention of one layer is given in the model's own forward pass."""
    positions = webml.arange(tokens.shape[1], device=tokens.device)
    try:
        model.features(tokens, _Observer(positions, layer))
    except _Reached as reached:
        return reached.heads
    raise RuntimeError(f"attention_maps: layer {layer} of {type(model).__name__} did not attend")

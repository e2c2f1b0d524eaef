"""Looking inside a model: what it expected, and where it attended."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

import webml
from webml.models.gpt2 import GPT2
from webml.models.tokenizer import Tokenizer

_TOKENS_AT_ONCE = 64  # Bounds the logits in memory.


@contextmanager
def evaluating(model: GPT2) -> Iterator[None]:
    """Turn off dropout and gradients. Other tasks may use the model, so never await inside."""
    was_training = model.training
    model.eval()
    try:
        with webml.no_grad():
            yield
    finally:
        model.train(was_training)


async def token_probabilities(
    model: GPT2, tokenizer: Tokenizer, ids: Sequence[int], alternatives: int = 5
) -> list[dict[str, Any]]:
    """Return, for each id, how likely the model found it after those before it.

    Each item has `id`, `text`, `probability` (None for the first) and `alternatives`: the likeliest
    tokens at that place, each with `id`, `text` and `probability`. These are the model's own
    probabilities, before temperature, top-k and top-p. Past the context, each token is judged on at
    least half a context.
    """
    ids = list(ids)
    context = model.config.n_positions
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


async def attention_maps(model: GPT2, ids: Sequence[int], layer: int) -> NDArray[Any]:
    """Return one layer's attention weights as an array (heads, queries, keys).

    Of more ids than the context holds, the last are used. Each row sums to 1.
    """
    if not 0 <= layer < model.config.n_layer:
        raise IndexError(f"attention_maps: no layer {layer} in a model of {model.config.n_layer}")
    window = list(ids)[-model.config.n_positions :]
    blocks = list(model.h)
    with evaluating(model):
        x = model.embed(webml.tensor([window], dtype=webml.int64, device=model.device))
        for earlier in blocks[:layer]:
            x = earlier(x, 0.0)
        projected = blocks[layer].attn.project(blocks[layer].ln_1(x))
        query, key, _ = projected[0].float().permute(1, 2, 0, 3).unbind(0)
        scores = query @ key.transpose(1, 2) / math.sqrt(query.shape[-1])
        places = webml.arange(len(window), device=model.device)
        weights = scores.masked_fill(places > places.unsqueeze(1), -math.inf).softmax(-1)
    maps: NDArray[Any] = await weights.read()
    return maps

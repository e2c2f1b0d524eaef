"""How good a model is: its loss on the validation data, and a sample of what it writes."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import webml
from webml import Tensor
from webml.models import LanguageModel, Tokenizer, stream_text
from webml.models.base import evaluating
from webml.training.conversation_encoding import PLAIN_END
from webml.training.dataset import Dataset
from webml.training.settings import Settings
from webml.training.step import compute_loss, countable

SAMPLE_TEMPERATURE = 0.8


async def validation_loss(
    model: LanguageModel,
    data: Dataset,
    settings: Settings,
    max_tokens: int,
    is_abandoned: Callable[[], bool],
) -> float | None:
    """Return the mean loss on about `max_tokens` tokens at most, or None if it is abandoned."""
    size = settings.micro_batch_size or settings.batch_size
    pending: deque[Awaitable[Any]] = deque()
    total = 0.0
    total_weight: float | Tensor = 0
    for ids, targets in data.validation_batches(size, max_tokens, model.device):
        if is_abandoned():
            return None
        weight = data.weigh(targets)
        with evaluating(model):
            loss = compute_loss(model, settings, ids, countable(targets, weight))
        pending.append((loss * weight).read())
        total_weight = total_weight + weight
        if len(pending) > 1:  # The GPU works on one batch while the loss of another travels back.
            total += float(await pending.popleft())
        await asyncio.sleep(0)
    total += float(await pending.pop())
    if isinstance(total_weight, Tensor):
        total_weight = float(await total_weight.read())
    if not total_weight:
        raise ValueError("every target of the validation batches is ignored, so they have no loss")
    return total / total_weight


async def sample(
    model: LanguageModel, tokenizer: Tokenizer, settings: Settings, is_abandoned: Callable[[], bool]
) -> str | None:
    """Return what the model writes after the prompt, or None if it is abandoned."""
    stream = stream_text(
        model,
        tokenizer,
        settings.sample_prompt,
        settings.sample_tokens,
        SAMPLE_TEMPERATURE,
        seed=settings.seed,
    )
    text = ""
    async with aclosing(aiter(stream)) as pieces:
        async for piece in pieces:
            if is_abandoned():
                return None
            text += piece
    return text


async def reply(
    model: LanguageModel, tokenizer: Tokenizer, settings: Settings, is_abandoned: Callable[[], bool]
) -> str | None:
    """Return the model's likeliest reply to the prompt, or None if it is abandoned."""
    unknown = tokenizer.unknown_characters(settings.sample_prompt)
    question = settings.sample_prompt.translate(dict.fromkeys(map(ord, unknown)))
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    stream = model.stream(
        webml.tensor([prompt], device="cpu"),
        settings.sample_tokens,
        temperature=0,
        window_stride=max(1, model.config.context // 4),
    )
    ids = []
    async with aclosing(aiter(stream)) as tokens:
        async for (token,) in tokens:
            if is_abandoned():
                return None
            if token in tokenizer._special:
                break
            ids.append(token)
    text = tokenizer.decode(ids)
    return text if tokenizer._special else text.partition(PLAIN_END)[0]

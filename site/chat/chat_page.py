"""What the chat page calls in its worker. Nothing here needs JSPI.

The page has the messages, so that they outlast a lost GPU and a dead interpreter. Here are only
the models and their caches, one for each side: "model", and "base" for what a run started from.
"""

import asyncio
import copy
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from training_page import Data, Progress, _revive_device, _store, _throttled, model_files

import webml
from webml import models
from webml.models import Conversation, LanguageModel, LoRALinear, Tokenizer
from webml.models.families import outline, read_config
from webml.models.hub import open_model
from webml.training.conversation_encoding import PLAIN_END
from webml.training.memory import estimate
from webml.training.run import files_of

_BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int8": 8, "int4": 4}


@dataclass
class _Side:
    model: LanguageModel
    tokenizer: Tokenizer
    conversation: Conversation
    step: int | None


class NoTemplateError(ValueError):
    """The model only continues texts. The page has the words for that."""


_sides: dict[str, _Side] = {}
_loading: set[asyncio.Task[Any]] = set()


async def load(side: str, source: Data, progress: Progress) -> None:
    """Give a side the model that `Source` in picker.js describes."""
    # Two models may not fit at once, and a base belongs to its run.
    _sides.pop("base", None)
    _sides.pop(side, None)
    task = asyncio.current_task()
    assert task is not None
    _loading.add(task)
    try:
        if source["device"] == "webgpu":
            await _revive_device()
            webml.webgpu.empty_cache()
        step = await _step(source) if source["kind"] == "run" else None
        read = _read_base if side == "base" else _read_model
        model, tokenizer = await read(source, _throttled(progress))
    finally:
        _loading.discard(task)
    _sides[side] = _Side(model, tokenizer, Conversation(model, tokenizer), step)


async def footprint(sources: list[Data]) -> int:
    """Return about how much memory the weights of these models take."""
    total = 0
    for source in sources:
        if source["kind"] == "run":
            manifest = (await files_of(await _store().get(source["name"])).read()).manifest
            total += estimate(manifest.settings, manifest.config)["weights"]
        else:
            config = await read_config(await _open(source, lambda *_: None))
            total += outline(config).parameters * _BITS[source["precision"]] // 8
    return total


async def _step(source: Data) -> int | None:
    """Another tab may have trained on since the page listed the run."""
    summary = await (await _store().get(source["name"])).summary()
    step: int | None = summary["best_step" if source["checkpoint"] == "best" else "step"]
    return step


async def _read_model(source: Data, progress: Progress) -> tuple[LanguageModel, Tokenizer]:
    if source["kind"] == "run":
        run = await _store().get(source["name"])
        model, tokenizer = await run.load_model(source["checkpoint"], source["device"])
        _require_template(tokenizer)
        return model, tokenizer
    files = await _open(source, progress)
    tokenizer = await models.load_tokenizer_async(files, progress=progress)
    _require_template(tokenizer)  # Before the weights are downloaded.
    return await _read_weights(files, source, progress), tokenizer


async def _read_base(source: Data, progress: Progress) -> tuple[LanguageModel, Tokenizer]:
    tuned = _sides["model"]
    if source["kind"] == "frozen":
        return without_adapters(tuned.model), tuned.tokenizer
    model = await _read_weights(await _open(source, progress), source, progress)
    if _shapes(model) != _shapes(tuned.model):
        raise ValueError(f"the run did not start from {source['name']}: their sizes differ")
    # The run's tokenizer has the template that a base such as GPT-2 lacks.
    return model, tuned.tokenizer


async def _open(source: Data, progress: Progress) -> Any:
    location = await model_files(source.get("files")) or source["name"]
    return await open_model(location, progress, source.get("revision"))


async def _read_weights(files: Any, source: Data, progress: Progress) -> LanguageModel:
    precision = source["precision"]
    is_quantized = precision in ("int8", "int4")
    return await models.load_model_async(
        files,
        source["device"],
        dtype=None if is_quantized else getattr(webml, precision),
        quantize=precision if is_quantized else None,
        progress=progress,
    )


def _require_template(tokenizer: Tokenizer) -> None:
    if tokenizer.chat_template is None:
        raise NoTemplateError


def _shapes(model: LanguageModel) -> list[webml.Size]:
    return [weight.shape for weight in model.parameters()]


def without_adapters(model: LanguageModel) -> LanguageModel:
    """Return the model that LoRA froze. It shares every weight, and so takes no memory."""
    copies: dict[int, Any] = {id(each): each for each in (*model.parameters(), *model.buffers())}
    for layer in model.modules():
        if isinstance(layer, LoRALinear):
            copies[id(layer)] = layer._current_base()
    return copy.deepcopy(model, copies)


async def reply(
    side: str, messages: list[Data], options: Data, on_text: Callable[[str], None]
) -> Data:
    """Stream the answer to the last of `messages`. `options` are attributes of a `Conversation`."""
    chat = _sides[side]
    conversation = chat.conversation
    vars(conversation).update(options)
    conversation.messages = messages
    answer = conversation.regenerate()
    # A vocabulary of characters has no end token, so the trainer's template ends a reply in text.
    ends_in_text = not chat.tokenizer._special
    has_ended = False
    began, uncounted = 0.0, 0
    async with aclosing(aiter(answer)) as pieces:
        async for piece in pieces:
            if not began:  # Reading the prompt is left out of the speed.
                began, uncounted = time.perf_counter(), len(answer.ids)
            if has_ended := ends_in_text and answer.text.endswith(PLAIN_END):
                break
            on_text(piece)
    seconds = began and time.perf_counter() - began
    return {
        "text": answer.text.removesuffix(PLAIN_END) if has_ended else answer.text,
        "reason": "end" if has_ended else answer.finish_reason,
        "step": chat.step,
        "tokens": len(answer.ids),
        "prompt_tokens": len(answer.prompt_ids),
        "reused_tokens": answer.reused_tokens,
        "context": chat.model.config.context,
        "tokens_per_second": seconds and (len(answer.ids) - uncounted) / seconds,
    }


def stop() -> None:
    """Give up loading, and end a reply where it is."""
    for task in _loading:
        task.cancel()
    for side in _sides.values():
        side.conversation.stop()

"""What the training page's prompt box calls. Without a `source`, each uses the open run."""

from collections.abc import Callable
from contextlib import aclosing

from training_page import (
    Data,
    Progress,
    _cancellable,
    _revive_device,
    _state,
    _tasks,
    _throttled,
    _trainer,
    model_files,
)

import webml
from webml import models
from webml.models import LanguageModel, Tokenizer
from webml.training import Settings, estimate_memory

_is_writing = False


async def generate(
    source: Data | None,
    prompt: str,
    options: Data,
    progress: Progress,
    on_text: Callable[[str], None],
) -> Data:
    global _is_writing
    with _cancellable("prompt"):
        model, tokenizer = await _model(source, progress)
    stream = models.stream_text(model, tokenizer, prompt, **options)
    _is_writing = True
    async with aclosing(aiter(stream)) as pieces:
        async for piece in pieces:
            on_text(piece)
            if not _is_writing:
                break
    return {
        "ids": stream.prompt_ids + stream.ids,
        "prompt_length": len(stream.prompt_ids),
        "layers": model.config.layers,
        "heads": model.config.heads,
        "notices": stream.notices,
    }


def stop() -> None:
    global _is_writing
    _is_writing = False
    if "prompt" in _tasks:
        _tasks["prompt"].cancel()


async def probabilities(source: Data | None, ids: list[int]) -> list[Data]:
    return await models.token_probabilities(*await _model(source), ids)


async def attention(source: Data | None, ids: list[int], layer: int) -> Data:
    """Return a layer's maps for the first of `ids` that fit the context, and their labels."""
    model, tokenizer = await _model(source)
    ids = ids[: model.config.context]
    return {"labels": tokenizer.pieces(ids), "maps": await models.attention_maps(model, ids, layer)}


async def footprint_of(source: Data) -> int:
    """Return the memory that a pretrained model's weights would take."""
    estimate = await estimate_memory(
        Settings(init=source["name"]), await model_files(source["files"])
    )
    return estimate["parameters"] * getattr(webml, source["precision"]).itemsize


async def _model(
    source: Data | None, progress: Progress | None = None
) -> tuple[LanguageModel, Tokenizer]:
    if source is None:
        return _trainer().model, _trainer().tokenizer
    if _state.pretrained is None or _state.pretrained[0] != source:
        _state.pretrained = None
        if source["device"] == "webgpu":
            await _revive_device()
        origin = await model_files(source["files"]) or source["name"]
        report = _throttled(progress) if progress else False
        tokenizer = await models.load_tokenizer_async(origin, progress=report)
        dtype = getattr(webml, source["precision"])
        model = await models.load_model_async(
            origin, source["device"], dtype=dtype, progress=report
        )
        _state.pretrained = source, model, tokenizer
    return _state.pretrained[1:]

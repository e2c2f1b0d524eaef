"""What the training page calls in its worker. Nothing here needs JSPI.

Files cross as blob URLs, in both directions, so that a model is never copied whole into the heap.
"""

import asyncio
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import js

import webml
from webml import models, training
from webml._host.worker import emit
from webml.models import LanguageModel, Tokenizer
from webml.models.families import outline
from webml.training import Conversations, RunStore, Settings, Text, Trainer
from webml.training.conversations import read_training_files
from webml.training.description import label_of
from webml.training.errors import SizeError
from webml.training.fit import fitting_estimate
from webml.training.presets import for_conversations
from webml.training.preview import Preview
from webml.training.text import MAX_TEXT_BYTES

Data = dict[str, Any]
Progress = Callable[[str, int, int], None]

_PREVIEW_CHARACTERS = 400
_PROGRESS_SECONDS = 0.1


@dataclass
class _State:
    store: RunStore | None = None
    text: Text | Conversations | None = None
    preview: Preview | None = None
    trainer: Trainer | None = None
    pretrained: tuple[object, LanguageModel, Tokenizer] | None = None
    is_writing: bool = False


_state = _State()
_tasks: dict[str, asyncio.Task[Any]] = {}


async def prepare() -> Data:
    """Open the GPU and the storage, and describe what this browser has."""
    warnings.showwarning = _show_warning
    adapter = storage_error = None
    with suppress(webml.webgpu.UnavailableError):
        await webml.webgpu.init()
        adapter = webml.webgpu.info()
    try:
        _state.store = await RunStore.open()
    except training.StorageUnavailableError as error:
        storage_error = str(error)
    devices = ["cpu", "webgpu"] if adapter else ["cpu"]
    return {
        "adapter": adapter,
        "storage_error": storage_error,
        "text_limit": MAX_TEXT_BYTES,
        "preset": training.default_preset(devices[-1]),
        "recipes": {device: _recipes(device, conversations=False) for device in devices},
        "chat_recipes": {device: _recipes(device, conversations=True) for device in devices},
    }


def _recipes(device: str, *, conversations: bool) -> Data:
    recipes = {
        name: for_conversations(preset) if conversations else preset
        for name, preset in training.PRESETS.items()
        if preset.init is None
    }
    pretrained = training.PRESETS["finetune"].init
    for name in ("full", "lora"):
        recipes[name] = training.default_settings(
            device, pretrained, lora=name == "lora", conversations=conversations
        )
    return {name: settings.to_dict() for name, settings in recipes.items()}


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, UserWarning):
        emit("warning", str(message))
    else:
        js.console.warn(f"{category.__name__}: {message}")


def choose_text(files: list[tuple[str, bytes]], encoding: str | None, is_raw: bool) -> Data:
    """Take the text or the conversations for new runs: these files, or without any the example."""
    read = training.read_text if is_raw else read_training_files
    text = read(files, encoding) if files else Text(training.default_text())
    _state.text = text
    _state.preview = Preview(text) if isinstance(text, Conversations) else None
    return {
        "kind": text.kind,
        "count": len(text.content if isinstance(text, Text) else text),
        "preview": text.content[:_PREVIEW_CHARACTERS],
        "notices": text.notices,
    }


async def preview(settings: Data, files: list[Data] | None) -> Data:
    """Show one of the chosen conversations as a run with these settings would see it."""
    if (chosen := _state.preview) is None:
        raise ValueError("no conversations are chosen")
    return await chosen.show(Settings.from_dict(settings), await _receive(files), files)


async def estimate(settings: Data, device: str, files: list[Data] | None) -> Data:
    """Estimate the memory of a run that has not started, or say why it cannot fit."""
    with _naming_fields():
        return await fitting_estimate(Settings.from_dict(settings), device, await _receive(files))


@contextmanager
def _naming_fields() -> Iterator[None]:
    try:
        yield
    except SizeError as error:
        raise ValueError(error.worded(lambda name: label_of(Settings, name))) from None


def script(plan: Data | None) -> str:
    """Return the Python of a plan, or else of the open run."""
    if plan is None:
        return _trainer().script()
    settings = Settings.from_dict(plan["settings"])
    return training.script(settings, plan["text_names"], plan["text_encoding"], kind=plan["kind"])


async def start(plan: Data, progress: Progress) -> Data:
    """Make a new run the open one."""
    with _cancellable("run"), _naming_fields():
        assert _state.text is not None
        await _make_room(plan["device"])
        trainer = await Trainer.create(
            _state.text,
            Settings.from_dict(plan["settings"]),
            device=plan["device"],
            run=await _store().create(plan["name"]) if plan["keep"] else None,
            files=await _receive(plan["files"]),
            progress=_throttled(progress),
        )
    # The page has shown these since the text was chosen.
    trainer.notices = [notice for notice in trainer.notices if notice not in _state.text.notices]
    return _adopt(trainer)


async def resume(
    name: str, device: str, steps: int | None, salvage: bool, progress: Progress
) -> Data:
    """Make a saved run the open one, at its last checkpoint."""
    with _cancellable("run"):
        await _make_room(device)
        run = await _store().get(name)
        trainer = await Trainer.resume(
            run, device=device, steps=steps, salvage=salvage, progress=_throttled(progress)
        )
        return _adopt(trainer)


async def _make_room(device: str) -> None:
    _state.pretrained = None
    if device == "webgpu":
        await _revive_device()
        webml.webgpu.empty_cache()


async def _revive_device() -> None:
    try:
        await webml.webgpu.wait()
    except webml.webgpu.DeviceLostError:
        _state.pretrained = None
        await webml.webgpu.reset()


def _adopt(trainer: Trainer) -> Data:
    close()
    _state.trainer = trainer
    return {
        "name": trainer.run and trainer.run.name,
        "settings": trainer.settings.to_dict(),
        "device": trainer.device.type,
        "parameters": outline(trainer.model.config, trainer.settings.lora_rank).parameters,
        "kind": trainer._kind,
        "history": trainer.history,
        "notices": trainer.notices,
    }


async def train(on_event: Callable[[Data], None]) -> str:
    """Train the open run. A failure closes it, since its weights may be half updated."""
    try:
        return await _trainer().train(on_event)
    except BaseException:
        close()
        raise


def stop() -> None:
    """Stop training, or give up opening a run."""
    if "run" in _tasks:
        _tasks["run"].cancel()
    elif _state.trainer is not None:
        _state.trainer.stop()


def close() -> None:
    """Free the open run's memory, and let other tabs have it."""
    if _state.trainer is not None:
        _state.trainer.close()
        _state.trainer = None


async def stored() -> Data:
    """List the saved runs and the downloaded models."""
    return {"runs": await _store().list(), "models": await models.cached_models()}


async def delete_run(name: str) -> None:
    await _store().delete(name)


async def delete_model(name: str) -> None:
    await models.remove_cached_model(name)


async def import_run(files: list[Data], progress: Progress) -> str:
    return (await _store().import_run(await _receive(files), _throttled(progress))).name


async def export(name: str | None, what: str, format: str, progress: Progress) -> str:
    """Return the URL of a zip: the "open" run's model, a saved "last" or "best", or the "run"."""
    report = _throttled(progress)
    if what == "open":
        blob = await _trainer().export_model(progress=report, format=format)
    else:
        assert name is not None
        run = await _store().get(name)
        if what == "run":
            blob = await run.export_run(progress=report)
        else:
            blob = await run.export_model(which=what, progress=report, format=format)
    return str(js.URL.createObjectURL(blob))


async def generate(
    source: Data | None,
    prompt: str,
    options: Data,
    progress: Progress,
    on_text: Callable[[str], None],
) -> Data:
    """Stream from a pretrained model, or without `source` from the open run."""
    with _cancellable("prompt"):
        model, tokenizer = await _model(source, progress)
    stream = models.stream_text(model, tokenizer, prompt, **options)
    _state.is_writing = True
    async with aclosing(aiter(stream)) as pieces:
        async for piece in pieces:
            on_text(piece)
            if not _state.is_writing:
                break
    return {
        "ids": stream.prompt_ids + stream.ids,
        "prompt_length": len(stream.prompt_ids),
        "layers": model.config.layers,
        "heads": model.config.heads,
        "notices": stream.notices,
    }


def stop_generating() -> None:
    _state.is_writing = False
    if "prompt" in _tasks:
        _tasks["prompt"].cancel()


async def probabilities(source: Data | None, ids: list[int]) -> list[Data]:
    return await models.token_probabilities(*await _model(source), ids)


async def attention(source: Data | None, ids: list[int], layer: int) -> Data:
    """Return a layer's maps for the first of `ids` that fit the context, and their labels."""
    model, tokenizer = await _model(source)
    ids = ids[: model.config.context]
    return {"labels": tokenizer.pieces(ids), "maps": await models.attention_maps(model, ids, layer)}


async def _model(
    source: Data | None, progress: Progress | None = None
) -> tuple[LanguageModel, Tokenizer]:
    if source is None:
        return _trainer().model, _trainer().tokenizer
    if _state.pretrained is None or _state.pretrained[0] != source:
        _state.pretrained = None
        if source["device"] == "webgpu":
            await _revive_device()
        origin = await _receive(source["files"]) or source["name"]
        report = _throttled(progress) if progress else False
        tokenizer = await models.load_tokenizer_async(origin, progress=report)
        dtype = getattr(webml, source["precision"])
        model = await models.load_model_async(
            origin, source["device"], dtype=dtype, progress=report
        )
        _state.pretrained = source, model, tokenizer
    return _state.pretrained[1:]


def forget_device() -> None:
    """Drop the models of a device that was lost. The next one to be loaded opens a new device."""
    _state.pretrained = None
    if _state.trainer is not None and _state.trainer.device.type == "webgpu":
        with suppress(RuntimeError):  # A trainer at work is about to fail, and is closed then.
            close()


def _trainer() -> Trainer:
    if _state.trainer is None:
        raise RuntimeError("no run is open; train one, or open a saved one")
    return _state.trainer


def _store() -> RunStore:
    assert _state.store is not None
    return _state.store


async def _receive(files: list[Data] | None) -> Any:
    if files is None:
        return None
    blobs = [await (await js.fetch(file["url"])).blob() for file in files]
    return [
        js.File.new(js.Array.of(blob), file["name"])
        for blob, file in zip(blobs, files, strict=True)
    ]


@contextmanager
def _cancellable(name: str) -> Iterator[None]:
    task = asyncio.current_task()
    assert task is not None
    _tasks[name] = task
    try:
        yield
    finally:
        del _tasks[name]


def _throttled(progress: Progress) -> Progress:
    last_label, last_time = "", 0.0

    def report(label: str, done: int, total: int) -> None:
        nonlocal last_label, last_time
        if label != last_label or time.monotonic() - last_time > _PROGRESS_SECONDS:
            last_label, last_time = label, time.monotonic()
            progress(label, done, total)

    return report

"""What the training page and the chat page share in their workers: the GPU and the storage.

Nothing in the pages' modules needs JSPI. Files cross as blob URLs, in both directions, so that a
model is never copied whole into the heap.
"""

import asyncio
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import js

import webml
from webml import models, training
from webml._files.archive import open_location
from webml._host.worker import emit
from webml.models import LanguageModel, Tokenizer
from webml.models.weight_files import CONFIG_FILE
from webml.training import Conversations, RunStore, Text, Trainer
from webml.training.manifest import MANIFEST
from webml.training.presets import for_conversations
from webml.training.text import MAX_TEXT_BYTES

Data = dict[str, Any]
Progress = Callable[[str, int, int], None]

_PROGRESS_SECONDS = 0.1


# Each is an export that was chosen as a model. The pages have the words for them.
class RunNotModelError(ValueError):
    """The files are a whole run."""


class AdapterNotModelError(ValueError):
    """The files are LoRA's adapters without their base."""


class GGUFNotModelError(ValueError):
    """The file is in llama.cpp's format."""


@dataclass
class _State:
    store: RunStore | None = None
    text: Text | Conversations | None = None
    trainer: Trainer | None = None
    pretrained: tuple[object, LanguageModel, Tokenizer] | None = None
    opening: str | None = None
    """The name of the saved run that is about to be the open one."""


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


async def stored() -> Data:
    """List the saved runs, each with whether another tab has it, and the downloaded models."""
    # Listing takes a while, in which this tab may take a run or let go of one.
    held = _held_runs()
    runs = await _store().list()
    held |= _held_runs()
    for run in runs:
        run["is_elsewhere"] = run["in_use"] and run["name"] not in held
    # An estimate fetches config.json, which nobody would call a download.
    kept = [model for model in await models.cached_models() if model["holds"] != "config"]
    return {"runs": runs, "models": kept}


def _held_runs() -> set[str | None]:
    run = _state.trainer and _state.trainer.run
    return {_state.opening, run and run.name}


async def _revive_device() -> None:
    try:
        await webml.webgpu.wait()
    except webml.webgpu.DeviceLostError:
        _state.pretrained = None
        await webml.webgpu.reset()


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


async def model_files(links: list[Data] | None) -> Any:
    """Return the files of a model, if it is a local one."""
    if links is None:
        return None
    files = await _receive(links)
    folder = await open_location(files)
    if await folder.open(MANIFEST) is not None:
        raise RunNotModelError
    if await folder.open(CONFIG_FILE) is None:
        if await folder.open("adapter_config.json") is not None:
            raise AdapterNotModelError
        if any(link["name"].lower().endswith(".gguf") for link in links):
            raise GGUFNotModelError
    return files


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

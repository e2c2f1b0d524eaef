"""What the training page calls to start, train and keep runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import js
from training_form import naming_fields
from training_page import (
    Data,
    Progress,
    _cancellable,
    _receive,
    _revive_device,
    _state,
    _store,
    _tasks,
    _throttled,
    _trainer,
    model_files,
)

import webml
from webml import models
from webml._files.archive import open_location
from webml.models.families import outline
from webml.models.weight_files import CONFIG_FILE
from webml.training import Run, Settings, Trainer, default_text
from webml.training.fit import footprint
from webml.training.manifest import MANIFEST
from webml.training.run import files_of

_TELLING_TOKENS = 20


class NoRunError(ValueError):
    """The files that were to be imported hold no run. The page has the words for that."""


class ModelNotRunError(NoRunError):
    """They are a model's."""


async def start(plan: Data, progress: Progress) -> Data:
    """Make a new run the open one."""
    with _cancellable("run"), naming_fields():
        assert _state.text is not None
        await _make_room(plan["device"])
        run = await _store().create(plan["name"]) if plan["keep"] else None
        with _opening(run):
            trainer = await Trainer.create(
                _state.text,
                Settings.from_dict(plan["settings"]),
                device=plan["device"],
                run=run,
                files=await model_files(plan["files"]),
                progress=_throttled(progress),
            )
    # The page has shown these since the text was chosen.
    trainer.notices = [notice for notice in trainer.notices if notice not in _state.text.notices]
    return _adopt(trainer)


async def resume(name: str, device: str, options: Data, progress: Progress) -> Data:
    """Make a saved run the open one, at its last checkpoint. `options` are `Trainer.resume`'s."""
    with _cancellable("run"), naming_fields():
        await _make_room(device)
        with _opening(run := await _store().get(name)):
            report = _throttled(progress)
            return _adopt(await Trainer.resume(run, device=device, progress=report, **options))


async def footprint_of(name: str, device: str) -> int:
    """Return the memory that a saved run would take."""
    manifest = (await files_of(await _store().get(name)).read()).manifest
    return footprint(manifest.settings, manifest.config, device)


@contextmanager
def _opening(run: Run | None) -> Iterator[None]:
    _state.opening = run and run.name
    try:
        yield
    finally:
        _state.opening = None


async def _make_room(device: str) -> None:
    _state.pretrained = None
    if device == "webgpu":
        await _revive_device()
        webml.webgpu.empty_cache()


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


def forget_device() -> None:
    """Drop the models of a device that was lost. The next one to be loaded opens a new device."""
    _state.pretrained = None
    if _state.trainer is not None and _state.trainer.device.type == "webgpu":
        with suppress(RuntimeError):  # A trainer at work is about to fail, and is closed then.
            close()


def script() -> str:
    trainer = _trainer()
    beginning = trainer.tokenizer.decode(trainer.data.tokens[:_TELLING_TOKENS])
    if trainer._text_names or default_text().startswith(beginning):
        return trainer.script()
    return f"# The run was on another text than today's default_text().\n{trainer.script()}"


async def delete_run(name: str) -> None:
    await _store().delete(name)


async def delete_model(name: str) -> None:
    await models.remove_cached_model(name)


async def import_run(links: list[Data], progress: Progress) -> str:
    files = await _receive(links)
    contents = await open_location(files)
    if await contents.open(MANIFEST) is None:
        raise NoRunError if await contents.open(CONFIG_FILE) is None else ModelNotRunError
    return (await _store().import_run(files, _throttled(progress))).name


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

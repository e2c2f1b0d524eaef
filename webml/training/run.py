"""A run as it is stored: all that is needed to go on with it, in a folder or in a browser."""

from __future__ import annotations

import json
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from webml._files.archive import Export, Location, open_location
from webml._files.errors import FormatError, LockedError, check_version
from webml._files.folders import (
    LOCK_FILE,
    Folder,
    LocalFolder,
    Progress,
    Readable,
    Release,
    Writable,
)
from webml._files.progress import resolve_progress
from webml.models import GPT2, GPT2Config, Tokenizer, add_lora
from webml.models.config import from_transformers, to_transformers
from webml.models.tokenizer_files import read_tokenizer, write_tokenizer
from webml.models.weights import load_parameters, module_shapes, write_model
from webml.serialization.tensor_file import Entry, read_header, write_tensors
from webml.training.checkpoint import Checkpoint, History, write_checkpoint
from webml.training.settings import Settings
from webml.training.step import Optimization, trainable

Destination = str | os.PathLike[str] | None

STATE_FOLDER = "checkpoints"
_VERSION = 1
_MANIFEST = "run.json"
_TOKENS = "tokens.safetensors"
_FROZEN = "frozen.safetensors"
_CHECKPOINTS = {"last": "last.safetensors", "best": "best.safetensors"}
# The manifest is written last, so that a run exists only once it is whole. The tokens come first
# and go last, which tells the remains of a run from another program's files of the same names.
_FILES = (_TOKENS, "tokenizer.json", _FROZEN, *_CHECKPOINTS.values(), _MANIFEST)


@dataclass(frozen=True)
class Manifest:
    """What does not change from step to step."""

    settings: Settings
    config: GPT2Config
    text_names: tuple[str, ...]
    created: float

    def to_json(self) -> bytes:
        fields = {
            "format": "webml-run",
            "version": _VERSION,
            "created": self.created,
            "text_names": self.text_names,
            "settings": self.settings.to_dict(),
            "config": to_transformers(self.config),
        }
        return json.dumps(fields, indent=2).encode()

    @classmethod
    async def read(cls, files: Readable) -> Manifest:
        if (source := await files.open(_MANIFEST)) is None:
            raise FileNotFoundError(f"{files.name} holds no run: there is no {_MANIFEST}")
        fields = await source.read_json()
        if fields.get("format") != "webml-run":
            raise FormatError(f"{source.name} does not describe a webml run")
        check_version(source.name, fields.get("version"), _VERSION)
        try:
            settings = Settings.from_dict(fields["settings"])
            config = from_transformers(source.name, fields["config"])
            names = tuple(map(str, fields["text_names"]))
            if settings.context > config.n_positions:
                raise ValueError("the context is longer than the model's")
            return cls(settings, config, names, float(fields["created"]))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise FormatError(f"{source.name} is damaged: {error}") from None


class Run:
    """The stored state of one training run, in the subfolder `checkpoints` of `folder`.

    In a browser, get one from a `RunStore`. Anyone may read a run, but only one trainer writes it.
    """

    def __init__(self, folder: str | os.PathLike[str] | Folder) -> None:
        self._home = folder if isinstance(folder, Folder) else LocalFolder(folder)
        self._folder = self._home.child(STATE_FOLDER)
        self.name = self._home.name

    async def exists(self) -> bool:
        """Whether there is something to resume."""
        return await self._folder.open(_MANIFEST) is not None

    async def summary(self) -> dict[str, Any]:
        """Return plain data for a list of runs. `error` is None, or why the run is unreadable."""
        unknown = ("step", "steps", "best_step", "best_loss", "settings", "text_names", "error")
        summary: dict[str, Any] = {
            "name": self.name,
            "size": sum((await self._folder.file_sizes()).values()),
            "in_use": await self._folder.is_locked(),
            "created": 0.0,
            "updated": 0.0,
            **dict.fromkeys(unknown),
        }
        try:
            manifest = await self._manifest()
            last = await self._checkpoint("last")
            best = await self._best()
        except (FormatError, OSError) as error:
            return summary | {"error": str(error)}
        return summary | {
            "step": last.step,
            "steps": manifest.settings.steps,
            "best_step": best and best.step,
            "best_loss": best and best.validation_loss,
            "created": manifest.created,
            "updated": last.saved,
            "settings": manifest.settings.to_dict(),
            "text_names": list(manifest.text_names),
        }

    async def load_model(self, which: str = "last", device: Any = None) -> tuple[GPT2, Tokenizer]:
        """Return the "last" or the "best" model, in eval mode, and its tokenizer."""
        manifest = await self._manifest()
        checkpoint = await self._checkpoint(which)
        model = await self._model(manifest, checkpoint, device, resolve_progress(None))
        return model.eval(), await read_tokenizer(self._folder)

    async def export_model(
        self, destination: Destination = None, which: str = "last", progress: Progress | None = None
    ) -> Any:
        """Write a checkpoint's model for transformers, with LoRA merged in.

        `destination` is a folder or a path that ends in .zip. In a tab, None returns a zip Blob.
        """
        return await export_model(*await self.load_model(which, "cpu"), destination, progress)

    async def export_run(
        self, destination: Destination = None, progress: Progress | None = None
    ) -> Any:
        """Write the whole run, its text included, for `import_from` or `RunStore.import_run`."""
        await self._manifest()
        export = Export(destination)
        async with export.open() as files:
            await _copy(self._folder, files, resolve_progress(progress))
        return export.blob

    async def import_from(self, source: Location, progress: Progress | None = None) -> None:
        """Fill this run, which must not exist yet, from what `export_run` wrote."""
        files = await open_location(source)
        manifest = await Manifest.read(files)
        checkpoint = await Checkpoint.read(await files.require(_CHECKPOINTS["last"]))
        await _weights(files, manifest, checkpoint)
        await _tokens(files, manifest)
        await read_tokenizer(files)
        release = await self._lock()
        try:
            async with self._creating():
                await _copy(files, self._folder, resolve_progress(progress))
        finally:
            release()

    async def delete(self) -> None:
        """Delete the run's own files. A model that was exported beside them stays."""
        await self._refuse_foreign_files()
        release = await self._lock()
        try:
            await self._clear()
        finally:
            release()
        if {*await self._folder.file_sizes(), *await self._folder.children()} <= {LOCK_FILE}:
            await self._home.remove(STATE_FOLDER)

    # What follows is for the trainer.

    async def _lock(self) -> Release:
        try:
            release = await self._folder.lock()
        except LockedError:
            raise LockedError(f"the run {self.name} is in use by another tab or trainer") from None
        try:
            await self._folder.sweep()
        except BaseException:
            release()
            raise
        return release

    async def _clear(self) -> None:
        for name in reversed(_FILES):
            await self._folder.remove(name)

    async def _is_ours(self) -> bool:
        """Whether the folder holds a run, or a part of one."""
        if await self._folder.open(_TOKENS) is not None:
            return True
        try:
            await self._manifest()
        except (FormatError, FileNotFoundError):
            return False
        return True

    async def _refuse_foreign_files(self) -> None:
        present = [name for name in await self._folder.file_sizes() if name in _FILES]
        if present and not await self._is_ours():
            raise FileExistsError(
                f"{self._folder.name} holds a {present[0]} that is not a webml run's; "
                "move it, or choose another folder"
            )

    async def _require_new(self) -> None:
        await self._refuse_foreign_files()
        if await self.exists():
            raise FileExistsError(f"{self.name} already holds a run; resume it or delete it")

    @asynccontextmanager
    async def _creating(self) -> AsyncIterator[None]:
        await self._require_new()
        await self._clear()
        try:
            yield
        except BaseException:
            await self._clear()
            raise

    async def _start(
        self,
        settings: Settings,
        text_names: tuple[str, ...],
        model: GPT2,
        tokenizer: Tokenizer,
        tokens: NDArray[Any],
        history: History,
    ) -> None:
        async with self._creating():
            async with self._folder.create(_TOKENS) as write:
                await write_tensors(write, {"tokens": tokens})
            await self._folder.write("tokenizer.json", tokenizer._files()["tokenizer.json"])
            frozen = {name: w for name, w in model.named_parameters() if not w.requires_grad}
            if frozen:
                async with self._folder.create(_FROZEN) as write:
                    await write_tensors(write, frozen)
            await self._save("last", model, history)
            manifest = Manifest(settings, model.config, text_names, time.time())
            await self._folder.write(_MANIFEST, manifest.to_json())

    async def _save(
        self, which: str, model: GPT2, history: History, optimization: Optimization | None = None
    ) -> None:
        name = _CHECKPOINTS[which]
        await write_checkpoint(self._folder, name, trainable(model), history, optimization)

    async def _manifest(self) -> Manifest:
        return await Manifest.read(self._folder)

    async def _change_settings(self, manifest: Manifest, settings: Settings) -> None:
        await self._folder.write(_MANIFEST, replace(manifest, settings=settings).to_json())

    async def _checkpoint(self, which: str) -> Checkpoint:
        if which not in _CHECKPOINTS:
            raise ValueError(f"a checkpoint is 'last' or 'best', not {which!r}")
        if (source := await self._folder.open(_CHECKPOINTS[which])) is None:
            raise FileNotFoundError(f"the run {self.name} has no {which} checkpoint yet")
        return await Checkpoint.read(source)

    async def _best(self) -> Checkpoint | None:
        source = await self._folder.open(_CHECKPOINTS["best"])
        return None if source is None else await Checkpoint.read(source)

    async def _data(self, manifest: Manifest) -> tuple[Tokenizer, NDArray[Any]]:
        return await read_tokenizer(self._folder), await _tokens(self._folder, manifest)

    async def _model(
        self, manifest: Manifest, checkpoint: Checkpoint, device: Any, progress: Progress
    ) -> GPT2:
        entries = await _weights(self._folder, manifest, checkpoint)
        dtype = manifest.settings.weight_dtype
        model = GPT2(manifest.config, device=device, dtype=dtype, initialize=False)
        if manifest.settings.lora_rank:
            add_lora(model, manifest.settings.lora_rank)
        await load_parameters(dict(model.named_parameters()), entries, progress)
        return model


async def _weights(files: Readable, manifest: Manifest, checkpoint: Checkpoint) -> dict[str, Entry]:
    """Return the entries of all weights, once they are known to fit the manifest."""
    rank = manifest.settings.lora_rank
    entries = checkpoint.weights()
    if rank:
        entries |= (await read_header(await files.require(_FROZEN))).entries
    count = 0
    for name, shape in parameter_shapes(manifest.config, rank):
        if name not in entries or entries[name].shape != shape:
            raise FormatError(f"{checkpoint.name} does not fit its run: no {name} of shape {shape}")
        count += 1
    if count != len(entries):
        raise FormatError(f"{checkpoint.name} does not fit its run: it has too many weights")
    return entries


def parameter_shapes(config: GPT2Config, lora_rank: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and shape of each parameter that a model would have, without making it."""
    for name, shape in module_shapes(config):
        yield name, shape
        if lora_rank and name.startswith("h.") and len(shape) == 2:
            yield name.replace(".weight", ".lora_a"), (lora_rank, shape[1])
            yield name.replace(".weight", ".lora_b"), (shape[0], lora_rank)


async def _tokens(files: Readable, manifest: Manifest) -> NDArray[Any]:
    source = await files.require(_TOKENS)
    entry = (await read_header(source)).entries.get("tokens")
    if entry is not None and len(entry.shape) == 1 and entry.code.startswith("U"):
        tokens = await entry.array()
        if tokens.max(initial=0) < manifest.config.vocab_size:
            return tokens
    raise FormatError(f"{source.name} is damaged: it does not hold tokens of the run's vocabulary")


async def _copy(origin: Readable, destination: Writable, progress: Progress) -> None:
    sources = {name: source for name in _FILES if (source := await origin.open(name)) is not None}
    total = sum(source.size for source in sources.values())
    done = 0
    for name, source in sources.items():
        async with destination.create(name) as write:
            async for piece in source.pieces():
                await write(piece)
                done += len(piece)
                progress("Copying", done, total)


async def export_model(
    model: GPT2, tokenizer: Tokenizer, destination: Destination, progress: Progress | None
) -> Any:
    export = Export(destination)
    async with export.open() as files:
        await write_model(model, files, progress)
        await write_tokenizer(tokenizer, files)
    return export.blob

"""The folder of one run: who may write it, and how it stays whole while it changes.

A run exists once its manifest does, which is written last. A run that replaces another is first
written to a folder of its own. With its manifest there it is the run, and is moved into place, the
tokens first and the manifest last. So wherever a writer is killed, one of the two runs opens.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace

from webml._files.errors import FormatError, LockedError
from webml._files.folders import LOCK_FILE, Folder, Progress, Readable, Source
from webml.models import LanguageModel, Tokenizer
from webml.models.tokenizer_files import tokenizer_json
from webml.serialization.tensor_file import write_tensors
from webml.training.checkpoint import History, write_checkpoint
from webml.training.checksums import Recorder, checksum_of
from webml.training.conversation_data import ConversationData
from webml.training.data import TextData
from webml.training.manifest import MANIFEST, Manifest
from webml.training.step import Optimization, trainable
from webml.training.stored_run import (
    CHECKPOINTS,
    FIXED_FILES,
    FROZEN,
    TOKENIZER,
    TOKENS,
    StoredRun,
    arrays_of,
    copy_files,
)

MODEL_FILE = "model.safetensors"
_STATE_FOLDER = "checkpoints"
_NEXT_FOLDER = ".next"
_OUTDATED = ".model-outdated"
# The tokens come first and go last, which tells the remains of a run from another program's files
# of the same names.
_FILES = (*FIXED_FILES, *CHECKPOINTS.values(), MANIFEST)


class _HalfMoved(Readable):
    """A run of which some files have reached their place."""

    def __init__(self, waiting: Folder, moved: Folder) -> None:
        self.name = moved.name
        self._waiting = waiting
        self._moved = moved

    async def open(self, name: str) -> Source | None:
        return await self._waiting.open(name) or await self._moved.open(name)


class RunFiles:
    """Reads and writes the run in `home`, which messages call `name`.

    Anyone may read. Hold the `lock` to call `start`, `save` or `write_manifest`.
    """

    def __init__(self, home: Folder, name: str) -> None:
        self._home = home
        self._folder = home.child(_STATE_FOLDER)
        self._next = self._folder.child(_NEXT_FOLDER)
        self._name = name

    async def _current(self) -> Readable:
        if await self._next.open(MANIFEST) is None:
            return self._folder
        if await self._next.open(TOKENS) is not None:
            return self._next
        return _HalfMoved(self._next, self._folder)

    async def read(self) -> StoredRun:
        return await StoredRun.read(await self._current())

    async def exists(self) -> bool:
        return await (await self._current()).open(MANIFEST) is not None

    async def is_ours(self) -> bool:
        """Whether the folder holds a run, or a part of one."""
        if await (await self._current()).open(TOKENS) is not None:
            return True
        try:
            await self.read()
        except (FormatError, FileNotFoundError):
            return False
        return True

    async def is_locked(self) -> bool:
        return await self._folder.is_locked()

    async def size(self) -> int:
        sizes = [await folder.file_sizes() for folder in (self._folder, self._next)]
        return sum(sum(each.values()) for each in sizes)

    async def is_model_outdated(self) -> bool:
        """Whether a checkpoint was saved after the model that was exported to `home`."""
        return await self._folder.open(_OUTDATED) is not None

    async def note_export(self) -> None:
        if await self.is_model_outdated():
            await self._folder.remove(_OUTDATED)

    async def _note_save(self) -> None:
        # A mark survives a copy of the folder, which the files' times do not.
        if await self._home.open(MODEL_FILE) is not None and not await self.is_model_outdated():
            await self._folder.write(_OUTDATED, b"The checkpoints are newer than the model.\n")

    async def lock(self) -> ExitStack:
        """Become the one writer, until the result is closed or its `with` block ends."""
        with ExitStack() as held:
            try:
                held.callback(await self._folder.lock())
            except LockedError:
                message = f"the run {self._name} is in use by another tab or trainer"
                raise LockedError(message) from None
            await self._folder.sweep()
            await self._settle()
            return held.pop_all()

    async def require_room(self, overwrite: bool) -> None:
        """Raise if another program's files are in the way, or a run that is not to be replaced."""
        present = [name for name in await self._folder.file_sizes() if name in _FILES]
        if present and not await self.is_ours():
            raise FileExistsError(
                f"{self._folder.name} holds a {present[0]} that is not a webml run's; "
                "move it, or choose another folder"
            )
        if not overwrite and await self.exists():
            raise FileExistsError(f"{self._name} already holds a run; resume it or delete it")

    async def start(
        self,
        manifest: Manifest,
        model: LanguageModel,
        tokenizer: Tokenizer,
        data: TextData | ConversationData,
        history: History,
        *,
        overwrite: bool,
    ) -> None:
        """Write a new run at step 0."""
        frozen = {name: each for name, each in model.named_parameters() if not each.requires_grad}
        async with self._creating(overwrite) as files:
            async with files.create(TOKENS) as write:
                await write_tensors(write, arrays_of(data))
            await files.write(TOKENIZER, tokenizer_json(tokenizer))
            if frozen:
                async with files.create(FROZEN) as write:
                    await write_tensors(write, frozen)
            manifest = replace(manifest, checksums=dict(files.checksums))
            await write_checkpoint(files, CHECKPOINTS["last"], trainable(model), history)
            await files.write(MANIFEST, manifest.to_json())

    async def save(
        self,
        which: str,
        model: LanguageModel,
        history: History,
        optimization: Optimization | None = None,
    ) -> None:
        """Replace the "last" or the "best" checkpoint."""
        await self._note_save()
        with suppress(FormatError):  # The steps are worth saving whatever befell the manifest.
            await self._upgrade()
        name = CHECKPOINTS[which]
        await write_checkpoint(self._folder, name, trainable(model), history, optimization)

    async def _upgrade(self) -> None:
        """Give a run of version 1 its checksums."""
        stored = await self.read()
        if stored.manifest.checksums is None:
            sources = await stored.fixed_files()
            checksums = {name: await checksum_of(source) for name, source in sources.items()}
            await self.write_manifest(replace(stored.manifest, checksums=checksums))

    async def write_manifest(self, manifest: Manifest) -> None:
        await self._folder.write(MANIFEST, manifest.to_json())

    async def copy_from(self, sources: dict[str, Source], progress: Progress) -> None:
        """Make this run, which must not exist yet, a copy of another's `whole_files`."""
        with await self.lock():
            async with self._creating(overwrite=False) as files:
                await copy_files(sources, files, progress)

    async def delete(self) -> None:
        """Delete the run's own files, and their folder if nothing else is in it."""
        await self.require_room(overwrite=True)
        with await self.lock():
            await self._clear()
            await self._folder.remove(_OUTDATED)
        if {*await self._folder.file_sizes(), *await self._folder.children()} <= {LOCK_FILE}:
            await self._home.remove(_STATE_FOLDER)

    @asynccontextmanager
    async def _creating(self, overwrite: bool) -> AsyncIterator[Recorder]:
        """Give the place to write a new run, which is left as it was if that fails."""
        await self.require_room(overwrite)
        was_outdated = await self.is_model_outdated()
        if await self.exists():
            folder = self._next
        else:
            folder = self._folder
            await self._clear()
        files = Recorder(folder)
        try:
            await self._note_save()
            yield files
        except BaseException:
            for name in reversed(files.checksums):
                await folder.remove(name)
            if not was_outdated:
                await self._folder.remove(_OUTDATED)
            raise
        finally:
            await self._settle()

    async def _settle(self) -> None:
        """Put a waiting run in place if it is whole, and otherwise discard it."""
        if await self._next.open(MANIFEST) is not None:
            if await self._next.open(TOKENS) is not None:
                await self._clear()
                await self._next.move(TOKENS, self._folder)
            for name in sorted(await self._next.file_sizes(), key=lambda name: name == MANIFEST):
                await self._next.move(name, self._folder)
        await self._folder.remove(_NEXT_FOLDER)

    async def _clear(self) -> None:
        names = list(_FILES)
        with suppress(FormatError, FileNotFoundError):
            listed = (await Manifest.read(self._folder)).checksums or ()
            names += [name for name in listed if name not in _FILES]
        for name in reversed(names):
            await self._folder.remove(name)

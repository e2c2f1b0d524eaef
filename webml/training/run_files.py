"""The files of one run. `Run` is their public face, and the trainer uses them directly."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from numpy.typing import NDArray

from webml._files.errors import FormatError, LockedError
from webml._files.folders import LOCK_FILE, Folder, Progress, Readable, Writable
from webml.models import LanguageModel, Tokenizer
from webml.models.families import check_parameters, restore_model
from webml.models.tokenizer_files import read_tokenizer, tokenizer_json
from webml.serialization.tensor_file import Entry, read_header, write_tensors
from webml.training.checkpoint import Checkpoint, History, write_checkpoint
from webml.training.manifest import MANIFEST, Manifest
from webml.training.step import Optimization, trainable

_STATE_FOLDER = "checkpoints"
_TOKENS = "tokens.safetensors"
_TOKENIZER = "tokenizer.json"
_FROZEN = "frozen.safetensors"
_CHECKPOINTS = {"last": "last.safetensors", "best": "best.safetensors"}
# The manifest is written last, so that a run exists only once it is whole. The tokens come first
# and go last, which tells the remains of a run from another program's files of the same names.
_FILES = (_TOKENS, _TOKENIZER, _FROZEN, *_CHECKPOINTS.values(), MANIFEST)


class RunFiles:
    """Reads and writes the run in `home`, which messages call `name`.

    Anyone may read. Hold the `lock` to call `start`, `save` or `write_manifest`.
    """

    def __init__(self, home: Folder, name: str) -> None:
        self._home = home
        self._folder = home.child(_STATE_FOLDER)
        self._name = name

    async def exists(self) -> bool:
        return await self._folder.open(MANIFEST) is not None

    async def is_ours(self) -> bool:
        """Whether the folder holds a run, or a part of one."""
        if await self._folder.open(_TOKENS) is not None:
            return True
        try:
            await self.manifest()
        except (FormatError, FileNotFoundError):
            return False
        return True

    async def is_locked(self) -> bool:
        return await self._folder.is_locked()

    async def size(self) -> int:
        return sum((await self._folder.file_sizes()).values())

    async def manifest(self) -> Manifest:
        return await Manifest.read(self._folder)

    async def checkpoint(self, which: str) -> Checkpoint:
        if which not in _CHECKPOINTS:
            raise ValueError(f"a checkpoint is 'last' or 'best', not {which!r}")
        if (source := await self._folder.open(_CHECKPOINTS[which])) is None:
            raise FileNotFoundError(f"the run {self._name} has no {which} checkpoint yet")
        return await Checkpoint.read(source)

    async def best(self) -> Checkpoint | None:
        """Return the best checkpoint, if there is one yet."""
        source = await self._folder.open(_CHECKPOINTS["best"])
        return None if source is None else await Checkpoint.read(source)

    async def tokenizer(self) -> Tokenizer:
        return await read_tokenizer(self._folder)

    async def tokens(self, manifest: Manifest) -> NDArray[Any]:
        return await _tokens(self._folder, manifest)

    async def model(
        self, manifest: Manifest, checkpoint: Checkpoint, device: Any, progress: Progress
    ) -> LanguageModel:
        return await restore_model(
            checkpoint.name,
            await _weights(self._folder, manifest, checkpoint),
            manifest.config,
            manifest.settings.lora_rank,
            device=device,
            dtype=manifest.settings.weight_dtype,
            progress=progress,
        )

    async def copy_to(self, destination: Writable, progress: Progress) -> None:
        await _copy(self._folder, destination, progress)

    async def lock(self) -> ExitStack:
        """Become the one writer, until the result is closed or its `with` block ends."""
        with ExitStack() as held:
            try:
                held.callback(await self._folder.lock())
            except LockedError:
                message = f"the run {self._name} is in use by another tab or trainer"
                raise LockedError(message) from None
            await self._folder.sweep()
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
        tokens: NDArray[Any],
        history: History,
        *,
        overwrite: bool,
    ) -> None:
        """Write a new run at step 0."""
        frozen = {name: each for name, each in model.named_parameters() if not each.requires_grad}
        async with self._creating(overwrite):
            async with self._folder.create(_TOKENS) as write:
                await write_tensors(write, {"tokens": tokens})
            await self._folder.write(_TOKENIZER, tokenizer_json(tokenizer))
            if frozen:
                async with self._folder.create(_FROZEN) as write:
                    await write_tensors(write, frozen)
            await self.save("last", model, history)
            await self.write_manifest(manifest)

    async def save(
        self,
        which: str,
        model: LanguageModel,
        history: History,
        optimization: Optimization | None = None,
    ) -> None:
        """Replace the "last" or the "best" checkpoint."""
        name = _CHECKPOINTS[which]
        await write_checkpoint(self._folder, name, trainable(model), history, optimization)

    async def write_manifest(self, manifest: Manifest) -> None:
        await self._folder.write(MANIFEST, manifest.to_json())

    async def copy_from(self, files: Readable, progress: Progress) -> None:
        """Check an exported run, and make this one, which must not exist yet, a copy of it."""
        manifest = await Manifest.read(files)
        checkpoint = await Checkpoint.read(await files.require(_CHECKPOINTS["last"]))
        entries = await _weights(files, manifest, checkpoint)
        check_parameters(checkpoint.name, entries, manifest.config, manifest.settings.lora_rank)
        await _tokens(files, manifest)
        await read_tokenizer(files)
        with await self.lock():
            async with self._creating(overwrite=False):
                await _copy(files, self._folder, progress)

    async def delete(self) -> None:
        """Delete the run's own files, and their folder if nothing else is in it."""
        await self.require_room(overwrite=True)
        with await self.lock():
            await self._clear()
        if {*await self._folder.file_sizes(), *await self._folder.children()} <= {LOCK_FILE}:
            await self._home.remove(_STATE_FOLDER)

    @asynccontextmanager
    async def _creating(self, overwrite: bool) -> AsyncIterator[None]:
        await self.require_room(overwrite)
        await self._clear()
        try:
            yield
        except BaseException:
            await self._clear()
            raise

    async def _clear(self) -> None:
        for name in reversed(_FILES):
            await self._folder.remove(name)


async def _weights(files: Readable, manifest: Manifest, checkpoint: Checkpoint) -> dict[str, Entry]:
    """Return the entries of the weights that train, and of those that LoRA left frozen."""
    entries = checkpoint.weights()
    if manifest.settings.lora_rank:
        entries |= (await read_header(await files.require(_FROZEN))).entries
    return entries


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

"""Reads a run, from a folder or an archive, and finds out which of its files are whole."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from webml._files.errors import FormatError, TruncatedError
from webml._files.folders import Progress, Readable, Source, Writable
from webml.models import LanguageModel, Tokenizer
from webml.models.families import check_parameters, restore_model
from webml.models.tokenizer_files import read_tokenizer
from webml.serialization.tensor_file import Entry, read_header
from webml.training.checkpoint import Checkpoint
from webml.training.checksums import checksum_of, require_equal
from webml.training.conversation_data import ConversationData, Sequences
from webml.training.data import TextData
from webml.training.errors import SalvageableError
from webml.training.manifest import MANIFEST, Manifest

TOKENS = "tokens.safetensors"
TOKENIZER = "tokenizer.json"
FROZEN = "frozen.safetensors"
CHECKPOINTS = {"last": "last.safetensors", "best": "best.safetensors"}
FIXED_FILES = (TOKENS, TOKENIZER, FROZEN)
"""What a run of version 1 writes once. A later one lists such files in its manifest."""


@dataclass(frozen=True)
class Usable:
    """The checkpoints of a run that are whole, and notices about those that are not."""

    latest: Checkpoint
    best: Checkpoint | None
    notices: list[str]


class StoredRun(Readable):
    """A run's content. Whatever it hands out has been compared with its checksum."""

    def __init__(self, files: Readable, manifest: Manifest) -> None:
        self.name = files.name
        self.manifest = manifest
        self._files = files
        self._verified: dict[str, Source] = {}

    @classmethod
    async def read(cls, files: Readable) -> StoredRun:
        return cls(files, await Manifest.read(files))

    async def open(self, name: str) -> Source | None:
        """Return one of the files that are written once."""
        checksums = self.manifest.checksums
        if checksums is None:
            return await self._files.open(name) if name in FIXED_FILES else None
        if name in checksums and name not in self._verified:
            if (source := await self._files.open(name)) is None:
                raise FormatError(f"{self.name} is damaged: {name} is missing")
            require_equal(source.name, await checksum_of(source), checksums[name])
            self._verified[name] = source
        return self._verified.get(name)

    async def fixed_files(self) -> dict[str, Source]:
        """Return the files that are written once, with the tokens first."""
        names = dict.fromkeys([*FIXED_FILES, *(self.manifest.checksums or ())])
        return {name: source for name in names if (source := await self.open(name)) is not None}

    async def header(self, which: str) -> Checkpoint | None:
        """Return a checkpoint, if there is one. This alone is quick, and compares no checksum."""
        if which not in CHECKPOINTS:
            raise ValueError(f"a checkpoint is 'last' or 'best', not {which!r}")
        if (source := await self._files.open(CHECKPOINTS[which])) is not None:
            return await Checkpoint.read(source)
        if which == "last":
            raise TruncatedError(f"{self.name} is damaged: {CHECKPOINTS[which]} is missing")
        return None

    async def checkpoint(self, which: str) -> Checkpoint | None:
        if (checkpoint := await self.header(which)) is not None:
            await checkpoint.verify()
        return checkpoint

    async def usable(self, *, salvage: bool = False) -> Usable:
        """Check every file, and return what training can go on from.

        The best checkpoint stands in for a last one whose content is gone. A last one that only
        reads wrongly may still be mended, from a copy or another reading, so it takes `salvage`.
        """
        await self.fixed_files()
        notices = []
        try:
            best = await self.checkpoint("best")
        except FormatError as error:
            best = None
            notices.append(
                f"{error}. The last checkpoint is whole, and the next validation makes a new best."
            )
        try:
            latest = await self.checkpoint("last")
        except FormatError as error:
            if best is None:
                raise
            if not salvage and not isinstance(error, TruncatedError):
                raise SalvageableError(str(error)) from None
            latest = best
            notices.append(
                f"{error}. The run goes on from its best checkpoint, of step {best.step:,}, which "
                "is whole. That has no state of the optimizer, which starts afresh."
            )
        assert latest is not None
        entries = await self.weights(latest)
        config, settings = self.manifest.config, self.manifest.settings
        check_parameters(latest.name, entries, config, settings.lora_rank, settings.quantize)
        return Usable(latest, best, notices)

    @asynccontextmanager
    async def naming_survivors(self) -> AsyncIterator[None]:
        """Add to an error about damage what can still be had from the run."""
        try:
            yield
        except FormatError as error:
            raise type(error)(f"{error}. Nothing was changed. {await self._survivors()}") from None

    async def _survivors(self) -> str:
        models = []
        for which in CHECKPOINTS:
            with suppress(FormatError, FileNotFoundError):
                if (checkpoint := await self.checkpoint(which)) is not None:
                    await self.weights(checkpoint)
                    await self.tokenizer()
                    models.append(f"{which} model (step {checkpoint.step:,})")
        if not models:
            return "No model of the run is whole"
        verb = "is" if len(models) == 1 else "are"
        return f"The run's {' and its '.join(models)} {verb} whole and can be exported"

    async def tokenizer(self) -> Tokenizer:
        return await read_tokenizer(self)

    async def tokens(self) -> NDArray[Any]:
        source = await self.require(TOKENS)
        entry = (await read_header(source)).entries.get("tokens")
        if entry is not None and len(entry.shape) == 1 and entry.code.startswith("U"):
            tokens = await entry.array()
            if tokens.max(initial=0) < self.manifest.config.vocab_size:
                return tokens
        raise FormatError(
            f"{source.name} is damaged: it does not hold tokens of the run's vocabulary"
        )

    async def data(self) -> TextData | ConversationData:
        settings, tokens = self.manifest.settings, await self.tokens()
        if self.manifest.kind == "text":
            return TextData(tokens, settings.context, settings.seed)
        source = await self.require(TOKENS)
        entries = (await read_header(source)).entries
        if entries.keys() >= set(Sequences._fields):
            others = [await entries[name].array() for name in Sequences._fields[1:]]
            if (sequences := Sequences(tokens, *others)).is_consistent(settings.context):
                return ConversationData(sequences, settings.context, settings.seed)
        raise FormatError(f"{source.name} is damaged: its conversations are malformed")

    async def model(
        self, checkpoint: Checkpoint, device: Any, progress: Progress, *, hollow: bool = False
    ) -> LanguageModel:
        settings = self.manifest.settings
        return await restore_model(
            checkpoint.name,
            await self.weights(checkpoint),
            self.manifest.config,
            settings.lora_rank,
            device=device,
            dtype=settings.weight_dtype,
            quantize=settings.quantize,
            hollow=hollow,
            progress=progress,
        )

    async def weights(self, checkpoint: Checkpoint) -> dict[str, Entry]:
        """Return the entries of the weights that train, and of those that LoRA left frozen."""
        entries = checkpoint.weights()
        if self.manifest.settings.lora_rank:
            entries |= (await read_header(await self.require(FROZEN))).entries
        return entries

    async def whole_files(self) -> tuple[dict[str, Source], list[str]]:
        """Return what a copy of the run needs, in the order to write it, and what it will lack."""
        async with self.naming_survivors():
            usable = await self.usable()
            await self.data()
            await self.tokenizer()
        sources = await self.fixed_files()
        if usable.latest is not usable.best:
            sources[CHECKPOINTS["last"]] = usable.latest.source
        if usable.best is not None:
            sources[CHECKPOINTS["best"]] = usable.best.source
        return sources | {MANIFEST: await self._files.require(MANIFEST)}, usable.notices


def arrays_of(data: TextData | ConversationData) -> dict[str, NDArray[Any]]:
    """Return what a run stores of its data."""
    return {"tokens": data.tokens} if isinstance(data, TextData) else data.sequences._asdict()


async def copy_files(sources: dict[str, Source], destination: Writable, progress: Progress) -> None:
    total = sum(source.size for source in sources.values())
    done = 0
    for name, source in sources.items():
        async with destination.create(name) as write:
            async for piece in source.pieces():
                await write(piece)
                done += len(piece)
                progress("Copying", done, total)

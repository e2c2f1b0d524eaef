"""A run as it is stored: all that is needed to go on with it, in a folder or in a browser."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

from webml import models
from webml._files.archive import Export, Location, open_location
from webml._files.errors import FormatError
from webml._files.folders import Folder, LocalFolder, Progress, Source
from webml._files.progress import resolve_progress
from webml.models import LanguageModel, Tokenizer
from webml.models.export import Destination
from webml.serialization.tensor_file import Entry
from webml.training.checkpoint import Checkpoint
from webml.training.run_files import RunFiles
from webml.training.settings import Settings
from webml.training.stored_run import CHECKPOINTS, StoredRun, copy_files


class Run:
    """The stored state of one training run, in the subfolder `checkpoints` of `folder`.

    In a browser, get one from a `RunStore`. Anyone may read a run, but only one trainer writes it.
    """

    def __init__(self, folder: str | os.PathLike[str] | Folder) -> None:
        self._home = folder if isinstance(folder, Folder) else LocalFolder(folder)
        self.name = self._home.name

    async def exists(self) -> bool:
        """Whether there is something to resume."""
        return await files_of(self).exists()

    async def summary(self) -> dict[str, Any]:
        """Return plain data for a list of runs.

        `error` is None, or why the run is unreadable. `damage` is None, or what is wrong with one
        checkpoint of a run whose other one reads. Only the beginnings of the files are looked at.
        """
        files = files_of(self)
        unknown = ("step", "steps", "best_step", "best_loss", "settings", "text_names", "kind")
        summary: dict[str, Any] = {
            "name": self.name,
            "size": await files.size(),
            "in_use": await files.is_locked(),
            "created": 0.0,
            "updated": 0.0,
            **dict.fromkeys((*unknown, "error", "damage")),
        }
        try:
            stored = await files.read()
        except (FormatError, OSError) as error:
            return summary | {"error": str(error)}
        checkpoints, faults = {}, []
        for which in CHECKPOINTS:
            try:
                checkpoints[which] = await stored.header(which)
            except (FormatError, OSError) as error:
                faults.append(str(error))
        manifest, best = stored.manifest, checkpoints.get("best")
        if (last := checkpoints.get("last") or best) is None:
            return summary | {"error": faults[0]}
        return summary | {
            "damage": faults[0] if faults else None,
            "step": last.step,
            "steps": manifest.settings.steps,
            "best_step": best and best.step,
            "best_loss": best and best.validation_loss,
            "created": manifest.created,
            "updated": last.saved,
            "settings": manifest.settings.to_dict(),
            "text_names": list(manifest.text_names),
            "kind": manifest.kind,
        }

    async def load_model(
        self, which: str = "last", device: Any = None
    ) -> tuple[LanguageModel, Tokenizer]:
        """Return the "last" or the "best" model, in eval mode, and its tokenizer."""
        stored = await files_of(self).read()
        async with stored.naming_survivors():
            checkpoint = await self._checkpoint(stored, which)
            model = await stored.model(checkpoint, device, resolve_progress(None))
            return model.eval(), await stored.tokenizer()

    async def _checkpoint(self, stored: StoredRun, which: str) -> Checkpoint:
        if (checkpoint := await stored.checkpoint(which)) is None:
            raise FileNotFoundError(f"the run {self.name} has no {which} checkpoint yet")
        return checkpoint

    async def export_model(
        self,
        destination: Destination = None,
        which: str = "last",
        progress: Progress | None = None,
        *,
        format: str = "transformers",
    ) -> Any:
        """Write a checkpoint's model, of which only one layer is in memory at a time.

        `destination` and `format` are those of `webml.models.export_model`.
        """
        stored = await files_of(self).read()
        async with stored.naming_survivors():
            checkpoint = await self._checkpoint(stored, which)
            model = await stored.model(checkpoint, "cpu", resolve_progress(None), hollow=True)
            tokenizer, unread = await stored.tokenizer(), await stored.weights(checkpoint)
        settings = stored.manifest.settings
        return await export_model(model, tokenizer, settings, destination, format, progress, unread)

    async def export_run(
        self, destination: Destination = None, progress: Progress | None = None
    ) -> Any:
        """Write the whole run, its text included, for `import_from` or `RunStore.import_run`."""
        sources = await _whole_files(await files_of(self).read())
        export = Export(destination)
        async with export.open() as files:
            await copy_files(sources, files, resolve_progress(progress))
        return export.blob

    async def import_from(self, source: Location, progress: Progress | None = None) -> None:
        """Fill this run, which must not exist yet, from what `export_run` wrote."""
        sources = await _whole_files(await StoredRun.read(await open_location(source)))
        await files_of(self).copy_from(sources, resolve_progress(progress))

    async def delete(self) -> None:
        """Delete the run's own files. A model that was exported beside them stays."""
        await files_of(self).delete()


def files_of(run: Run) -> RunFiles:
    """Return a run's files. This is a function so that they are no part of `Run`'s API."""
    return RunFiles(run._home, run.name)


async def _whole_files(stored: StoredRun) -> dict[str, Source]:
    sources, notices = await stored.whole_files()
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return sources


async def export_model(
    model: LanguageModel,
    tokenizer: Tokenizer,
    settings: Settings,
    destination: Destination,
    format: str,
    progress: Progress | None,
    unread: Mapping[str, Entry] | None = None,
) -> Any:
    blob = await models.export_model(
        model,
        tokenizer,
        destination,
        format,
        base_name=settings.init,
        progress=progress,
        _unread=unread,
    )
    if destination is not None and format == "transformers":
        await files_of(Run(destination)).note_export()
    return blob

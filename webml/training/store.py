"""A place that holds many runs."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from webml._files.archive import Location
from webml._files.folders import Folder, LocalFolder, Progress
from webml._files.waiting import in_browser
from webml.training.run import Run, files_of

_LONGEST_NAME = 60
_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]')


class RunStore:
    """Runs by name, in a folder or in the browser's private file system. Make one with `open`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @classmethod
    async def open(cls, folder: str | os.PathLike[str] | None = None) -> RunStore:
        """Open the store in `folder`, or in a tab the site's own, which survives a reload."""
        if folder is not None:
            return cls(LocalFolder(folder))
        if not in_browser():
            raise ValueError("RunStore.open: on the desktop, name a folder")

        from webml._files.browser_files import PrivateFolder

        private = PrivateFolder("webml", "runs")
        await private.check_available()
        return cls(private)

    def _run(self, name: str) -> Run:
        run = Run(self._folder.child(name))
        run.name = name
        return run

    async def list(self) -> list[dict[str, Any]]:
        """Return each run's `Run.summary`, the most recently saved first."""
        runs = [self._run(name) for name in await self._folder.children()]
        summaries = [await run.summary() for run in runs if await files_of(run).is_ours()]
        return sorted(summaries, key=lambda summary: -summary["updated"])

    async def create(self, name: str) -> Run:
        """Return a new, empty run. Its name is `name` made safe for a file system, and unique."""
        stem = _UNSAFE.sub("_", name)[:_LONGEST_NAME].strip(". ") or "run"
        taken = {other.casefold() for other in await self._folder.children()}
        candidate, number = stem, 1
        while candidate.casefold() in taken or await files_of(self._run(candidate)).is_locked():
            number += 1
            candidate = f"{stem} {number}"
        return self._run(candidate)

    async def get(self, name: str) -> Run:
        """Return the run that `list` calls `name`."""
        if name not in await self._folder.children():
            raise FileNotFoundError(f"there is no run {name!r}")
        return self._run(name)

    async def delete(self, name: str) -> None:
        """Delete a run that no trainer is using."""
        await (await self.get(name)).delete()
        home = self._folder.child(name)
        if not await home.file_sizes() and not await home.children():
            await self._folder.remove(name)

    async def import_run(self, source: Location, progress: Progress | None = None) -> Run:
        """Add the run that `Run.export_run` wrote, under a new name. It is checked first."""
        if isinstance(source, str | os.PathLike):
            name = PurePath(source).stem
        else:
            source = list(source)
            name = PurePath(str(source[0].name)).stem if len(source) == 1 else "imported"
        run = await self.create(name)
        try:
            await run.import_from(source, progress)
        except BaseException:
            with suppress(OSError):
                if not await run.exists():
                    await self.delete(run.name)
            raise
        return run

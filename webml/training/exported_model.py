"""The model that lies beside a run's checkpoints, which a killed run leaves behind them."""

from __future__ import annotations

import shlex
from pathlib import Path

from webml.training.run import Run, files_of
from webml.training.run_files import MODEL_FILE

_CLOCK_SECONDS = 2  # Some file systems keep times no finer.


async def outdated_model_notice(name: str) -> str | None:
    """Return a notice if `name` is a run's folder whose checkpoints are newer than its model."""
    folder = Path(name).expanduser()
    run = Run(folder)
    if not await run.exists():
        return None
    export = f"`webml runs export {shlex.quote(name)} MODEL --model last`"
    weights = folder / MODEL_FILE
    if not weights.exists():
        raise FileNotFoundError(
            f"{name} holds checkpoints but no model yet; write one with {export}"
        )
    # A run of version 1 has no mark, and only the times tell.
    is_older = (await run.summary())["updated"] > weights.stat().st_mtime + _CLOCK_SECONDS
    if is_older or await files_of(run).is_model_outdated():
        return f"the model in {name} is older than its last checkpoint; get that with {export}"
    return None

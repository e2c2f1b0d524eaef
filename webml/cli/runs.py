"""List, export, import and delete training runs.

A run is a folder that `webml train --out` wrote. An exported run is a zip that the page imports,
and the other way round.

    webml runs list
    webml runs export out model.zip --model best
    webml runs export out tuned.gguf --format gguf
    webml runs import run.zip out && webml train --resume --out out
"""

from __future__ import annotations

import argparse
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

from webml.cli.model_commands import TransferBars, execute, notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    add = actions.add_parser("list", help="list the runs in a folder, with sizes").add_argument
    add("folder", nargs="?", type=Path, default=Path(), metavar="FOLDER")

    add = actions.add_parser("export", help="write a whole run, or its model").add_argument
    add("run", type=Path, metavar="DIR")
    add("destination", type=Path, metavar="TO", help="a new folder, or a .zip or .gguf file")
    add("--model", choices=("last", "best"), help="only this checkpoint's model")
    add(
        "--format",
        choices=("transformers", "peft", "gguf", "gguf-q8_0"),
        help="only the model: for transformers, as a LoRA adapter, or for llama.cpp and Ollama in "
        "16 or 8 bits",
    )

    add = actions.add_parser("import", help="make a run from an exported one").add_argument
    add("source", type=Path, metavar="FROM")
    add("run", type=Path, metavar="DIR")

    add = actions.add_parser(
        "delete", help="delete a run's checkpoints, not its model"
    ).add_argument
    add("run", type=Path, metavar="DIR")


def main(arguments: argparse.Namespace) -> int:
    with (
        closing(TransferBars()) as bars,
        warnings.catch_warnings(action="always", category=UserWarning),
    ):
        warnings.showwarning = lambda message, *_, **__: notify(str(message))
        execute(_act, arguments, bars)
    return 0


async def _act(arguments: argparse.Namespace, bars: TransferBars) -> None:
    from webml.training import Run, RunStore

    if arguments.action == "list":
        if not arguments.folder.is_dir():
            raise FileNotFoundError(f"there is no folder {arguments.folder}")
        summaries = await (await RunStore.open(arguments.folder)).list()
        print("\n".join(map(_describe, summaries)) or f"There is no run in {arguments.folder}")
        return
    run = Run(arguments.run)
    if arguments.action == "import":
        await run.import_from(arguments.source, bars)
    elif not await run.exists():
        raise FileNotFoundError(f"there is no run in {arguments.run}")
    elif arguments.action == "delete":
        await run.delete()
    elif arguments.destination.exists():
        raise FileExistsError(f"{arguments.destination} already exists")
    elif arguments.model is None and arguments.format is None:
        if arguments.destination.suffix.lower() == ".gguf":
            raise ValueError(f"to write {arguments.destination} as GGUF, add --format gguf")
        await run.export_run(arguments.destination, bars)
    else:
        which, format = arguments.model or "last", arguments.format or "transformers"
        await run.export_model(arguments.destination, which, bars, format=format)


def _describe(run: dict[str, Any]) -> str:
    parts = [f"{run['size'] / 1e6:,.1f} MB"]
    parts.append(run["error"] or f"step {run['step']:,} of {run['steps']:,}")
    if run["best_loss"] is not None:
        parts.append(f"best validation loss {run['best_loss']:.4f} at step {run['best_step']:,}")
    if run["damage"]:
        parts.append(run["damage"])
    if run["in_use"]:
        parts.append("in use")
    return f"{run['name']}: {', '.join(parts)}"

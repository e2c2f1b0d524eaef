"""Train a GPT on a text or on conversations, or fine-tune a pretrained model.

DIR becomes a model folder in Hugging Face's layout, with the run's checkpoints inside. Ctrl-C saves
and stops, and --resume goes on. The same command gives the same model.

    webml train                              a small model, on Python's language reference
    webml train book.txt --preset baby
    webml train book.txt --init distilgpt2 --lora --out tuned
    webml train chats.jsonl --init HuggingFaceTB/SmolLM2-135M-Instruct --lora
    webml train --resume --out tuned
"""

from __future__ import annotations

import argparse
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from webml._host.script import INTERRUPTED
from webml.cli.errors import CommandError
from webml.cli.model_commands import (
    TransferBars,
    add_device_arguments,
    choose_device,
    execute,
    local_paths,
)
from webml.cli.train_display import Display
from webml.cli.train_flags import add_settings, flag, new_settings, resumed_settings
from webml.training import PRESETS, Conversations, Text, default_text, read_text
from webml.training.conversations import read_training_files
from webml.training.errors import RecordError, SalvageableError, SizeError, TextError

if TYPE_CHECKING:
    from webml._files.folders import Progress
    from webml.training import Run, Trainer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("text", nargs="*", type=Path, metavar="TEXT", help="default: Python's language reference")
    add("--encoding", metavar="NAME", help="of the texts, such as gbk; default: detected")
    add("--raw", action="store_true", help="read JSON and CSV as plain text, not as conversations")
    add("--preset", choices=tuple(PRESETS), help="default: one that suits the device")
    add_settings(parser)
    add("--lora", action="store_true", help="train low-rank adapters only")
    add("--out", type=Path, default=Path("out"), metavar="DIR", help="default: out")
    existing = parser.add_mutually_exclusive_group().add_argument
    existing("--resume", action="store_true", help="go on from the last checkpoint in DIR")
    existing("--overwrite", action="store_true", help="replace the run and the model in DIR")
    add("--salvage", action="store_true", help="with --resume: use best if last is damaged")
    add("--estimate", action="store_true", help="print the memory estimate and stop")
    add("--script", action="store_true", help="print the run as a Python program and stop")
    add_device_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from webml.cli.tab import Callback
    from webml.training.run import Run, files_of

    if arguments.encoding is not None and not arguments.text:
        raise CommandError("--encoding is that of a text file; name one, or leave the flag out")
    if arguments.raw and not arguments.text:
        raise CommandError("--raw says how to read a file; name one, or leave the flag out")
    if arguments.salvage and not arguments.resume:
        raise CommandError("--salvage goes on with a damaged run; add --resume")
    for path in arguments.text:
        if not path.exists():
            raise CommandError(
                f"there is no file {path}; name a text file, or none for the default"
            )
    if arguments.out.exists() and not arguments.out.is_dir():
        raise CommandError(f"{arguments.out} is a file; --out names a folder")
    if arguments.out.suffix.lower() == ".zip":
        raise CommandError("--out names a folder; `webml runs export` makes a zip of it")
    dry = arguments.estimate or arguments.script
    if not dry:
        execute(_check_destination, arguments)
    with ExitStack() as stack:
        if arguments.browser and not dry:  # A tab cannot lock a folder on the desktop.
            stack.enter_context(execute(files_of(Run(arguments.out)).lock))
        bars = stack.enter_context(closing(TransferBars()))
        display = stack.enter_context(closing(Display(bars)))
        finished = execute(
            train,
            arguments,
            None if arguments.text else default_text(),
            Callback(bars),
            Callback(display),
            browser=arguments.browser,
            read=[*arguments.text, *local_paths(arguments.init)],
            write=[arguments.out],
        )
    return 0 if finished else INTERRUPTED


async def _check_destination(arguments: argparse.Namespace) -> None:
    from webml.training import Run

    out = arguments.out
    has_run = await Run(out).exists()
    if arguments.resume and not has_run:
        raise CommandError(f"there is no run in {out} to resume; name its folder with --out")
    if arguments.resume or arguments.overwrite:
        return
    if has_run:
        raise CommandError(
            f"{out} already holds a run; pass --resume, --overwrite or another --out"
        )
    if (out / "config.json").exists() or (out / "model.safetensors").exists():
        raise CommandError(f"{out} already holds a model; pass --overwrite or another --out")


async def train(
    arguments: argparse.Namespace,
    example: str | None,
    progress: Progress,
    display: Callable[[dict[str, Any]], None],
) -> bool:
    """Do the work, on the desktop or in a tab, and return whether the run reached its end."""
    try:
        return await _train(arguments, example, progress, display)
    except SizeError as error:
        raise ValueError(error.worded(flag)) from None
    except RecordError as error:
        raise ValueError(f"{error}. Mend it, or add --raw to train on the plain text") from None
    except SalvageableError as error:
        raise ValueError(f"{error}; add --salvage to go on from it") from None


async def _train(
    arguments: argparse.Namespace,
    example: str | None,
    progress: Progress,
    display: Callable[[dict[str, Any]], None],
) -> bool:
    from webml.training import ConversationData, Trainer, estimate_memory, script
    from webml.training.exported_model import outdated_model_notice
    from webml.training.fit import fitting_estimate
    from webml.training.run import Run, files_of

    device = await choose_device(arguments.device)
    run = Run(arguments.out)
    stored = (await files_of(run).read()).manifest if arguments.resume else None
    encoding = arguments.encoding
    if encoding is None and stored is not None:
        encoding = stored.text_encoding
    is_raw = arguments.raw or (stored is not None and stored.kind == "text")
    read = read_text if is_raw else read_training_files
    text = read(arguments.text, encoding) if example is None else Text(example)
    if stored is None:
        settings, names, kind = new_settings(arguments, device, text.kind), text.names, text.kind
    else:
        settings = resumed_settings(arguments, stored.settings, stored.config.context)
        names, kind = stored.text_names, stored.kind
    if arguments.script:
        print(script(settings, names, encoding, kind=kind), end="")
        return True
    if arguments.estimate:
        display({"kind": "estimate", **await estimate_memory(settings)})
        try:
            await fitting_estimate(settings, device)
        except SizeError as error:
            display({"kind": "notice", "message": error.worded(flag)})
        return True

    if arguments.resume:
        if arguments.text:
            await _check_same_text(run, text)
        trainer = await Trainer.resume(
            run, device=device, steps=arguments.steps, salvage=arguments.salvage, progress=progress
        )
    else:
        if settings.init is not None:
            await outdated_model_notice(settings.init)  # It explains a run that has no model yet.
        display({"kind": "estimate", **await fitting_estimate(settings, device)})
        trainer = await Trainer.create(
            text, settings, device=device, run=run, overwrite=arguments.overwrite, progress=progress
        )
    with closing(trainer):
        for notice in trainer.notices:
            display({"kind": "notice", "message": notice})
        settings, data = trainer.settings, trainer.data
        if isinstance(data, ConversationData):
            summary = data.summary(settings.steps, settings.batch_size)
            shown = {"pieces": data.example(trainer.tokenizer), "summary": summary}
            display({"kind": "example", "has_replies": kind == "conversations", **shown})
        start = {"step": trainer.step, "steps": settings.steps, "device": device}
        display({"kind": "start", "tokens": len(data.tokens), **start})
        with _stopping_on_interrupt(trainer):
            finished = await trainer.train(display) == "finished"
        await trainer.export_model(arguments.out, progress)
    display({"kind": "end", "step": trainer.step, "finished": finished, "out": str(arguments.out)})
    return finished


async def _check_same_text(run: Run, text: Text | Conversations) -> None:
    import numpy as np

    from webml.models import CharTokenizer
    from webml.training.preparation import encode
    from webml.training.run import files_of
    from webml.training.stored_run import arrays_of

    stored = await files_of(run).read()
    async with stored.naming_survivors():
        tokenizer, kept = await stored.tokenizer(), arrays_of(await stored.data())
    is_foreign = isinstance(tokenizer, CharTokenizer) and tokenizer.unknown_characters(text.content)
    given = {}
    if not is_foreign and text.kind == stored.manifest.kind:
        with suppress(TextError):  # The run's own text would do.
            settings = stored.manifest.settings
            given = arrays_of(await encode(text, tokenizer, settings, lambda *_: None))
    if not given or not all(np.array_equal(kept[name], given[name]) for name in kept):
        raise ValueError(
            f"the run in {run.name} is on another text; to train its model on this one, "
            f"use --init {run.name} with a new --out"
        )


@contextmanager
def _stopping_on_interrupt(trainer: Trainer) -> Iterator[None]:
    """Let the first Ctrl-C finish the step and save, and the second end at once."""

    def stop(*_: object) -> None:
        trainer.stop()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)

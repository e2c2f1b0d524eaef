"""Train a GPT on a text, or fine-tune a pretrained one.

DIR becomes a model folder in Hugging Face's layout, with the run's checkpoints inside. Ctrl-C saves
and stops, and --resume goes on. The same command gives the same model.

    webml train                              a small model, on Python's language reference
    webml train book.txt --preset baby
    webml train book.txt --init distilgpt2 --lora --out tuned
    webml train --resume --out tuned
"""

from __future__ import annotations

import argparse
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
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
    notify,
)

if TYPE_CHECKING:
    from webml._files.folders import Progress
    from webml.training import Run, Settings, Text, Trainer

_PRESETS = ("micro", "tiny", "baby", "gpt2", "finetune", "lora")
_SHAPE = ("n_layer", "n_head", "n_embd", "tokenizer")
_SETTINGS: dict[str, tuple[type, str]] = {
    "steps": (int, "where the run and its schedule end"),
    "seed": (int, "of the first weights, the batches and dropout; default: 0"),
    "n_layer": (int, "layers"),
    "n_head": (int, "attention heads"),
    "n_embd": (int, "width"),
    "tokenizer": (str, "char, or GPT-2's bpe"),
    "context": (int, "tokens in a sequence"),
    "dropout": (float, "probability"),
    "batch_size": (int, "sequences in a step"),
    "micro_batch_size": (int, "sequences in memory at once"),
    "learning_rate": (float, "at the end of the warm-up"),
    "final_learning_rate_ratio": (float, "the last rate over the highest"),
    "warmup_steps": (int, "of a linear rise"),
    "beta1": (float, "of AdamW"),
    "beta2": (float, "of AdamW"),
    "weight_decay": (float, "on matrices"),
    "clip_norm": (float, "of the gradient; 0 is off"),
    "lora_rank": (int, "0 trains all weights"),
    "activation_checkpointing": (bool, "less memory for a third more time"),
    "precision": (str, "float32, or float16 for mixed precision"),
    "validate_every": (int, "steps; 0 is never"),
    "validation_tokens": (int, "at most, in each validation"),
    "sample_every": (int, "steps; 0 is never"),
    "sample_tokens": (int, "in each sample"),
    "sample_prompt": (str, "what samples continue"),
    "checkpoint_seconds": (float, "between checkpoints"),
}
_LINE_SECONDS = 5.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("text", nargs="*", type=Path, metavar="TEXT", help="default: Python's language reference")
    add("--preset", choices=_PRESETS, help="default: one that suits the device")
    add("--init", metavar="MODEL", help="start from gpt2, distilgpt2, a hub name or a folder")
    add("--lora", action="store_true", help="train low-rank adapters only")
    add("--out", type=Path, default=Path("out"), metavar="DIR", help="default: out")
    existing = parser.add_mutually_exclusive_group().add_argument
    existing("--resume", action="store_true", help="go on from the last checkpoint in DIR")
    existing("--overwrite", action="store_true", help="replace the run and the model in DIR")
    add("--estimate", action="store_true", help="print the memory estimate and stop")
    add("--script", action="store_true", help="print the run as a Python program and stop")
    add_device_arguments(parser)
    group = parser.add_argument_group("settings", "Each replaces the preset's value.")
    for name, (kind, meaning) in _SETTINGS.items():
        options: dict[str, Any] = {"type": kind, "metavar": {int: "N", float: "X"}.get(kind, "S")}
        if kind is bool:
            options = {"action": argparse.BooleanOptionalAction}
        group.add_argument(_flag(name), help=meaning, **options)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def main(arguments: argparse.Namespace) -> int:
    from webml.cli.tab import Callback
    from webml.training import Run, default_text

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
            stack.callback(execute(Run(arguments.out)._lock))
        bars = stack.enter_context(closing(TransferBars()))
        display = stack.enter_context(closing(_Display(bars)))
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


def _changes(arguments: argparse.Namespace) -> dict[str, Any]:
    values = {name: getattr(arguments, name) for name in ("init", *_SETTINGS)}
    return {name: value for name, value in values.items() if value is not None}


def _settings(arguments: argparse.Namespace, device: str) -> Settings:
    from webml.training import PRESETS, default_settings

    lora = arguments.lora or bool(arguments.lora_rank)
    if arguments.preset is None:
        settings = default_settings(device, arguments.init, lora)
    else:
        settings = PRESETS[arguments.preset]
        if lora:
            settings = settings.replace(lora_rank=PRESETS["lora"].lora_rank)
    changes = _changes(arguments)
    settings = settings.replace(**changes)
    for name in _SHAPE:
        if settings.init is not None and name in changes:
            raise ValueError(f"{_flag(name)} cannot change a pretrained model")
    return settings


async def train(
    arguments: argparse.Namespace,
    default_text: str | None,
    progress: Progress,
    display: Callable[[dict[str, Any]], None],
) -> bool:
    """Do the work, on the desktop or in a tab, and return whether the run reached its end."""
    from webml.training import Run, Text, Trainer, estimate_memory, read_text, script

    device = await choose_device(arguments.device)
    run = Run(arguments.out)
    text = read_text(arguments.text) if default_text is None else Text(default_text)
    if arguments.resume:
        manifest = await run._manifest()
        settings, names = manifest.settings, manifest.text_names
        _check_same_settings(arguments, settings, manifest.config.n_positions)
        if arguments.steps is not None:
            settings = settings.replace(steps=arguments.steps)
    else:
        settings, names = _settings(arguments, device), text.names
    if arguments.script:
        print(script(settings, names), end="")
        return True
    if arguments.estimate or not arguments.resume:
        display({"kind": "estimate", **await estimate_memory(settings)})
    if arguments.estimate:
        return True

    if arguments.resume:
        if arguments.text:
            await _check_same_text(run, text)
        trainer = await Trainer.resume(run, device=device, steps=arguments.steps, progress=progress)
    else:
        trainer = await Trainer.create(
            text, settings, device=device, run=run, overwrite=arguments.overwrite, progress=progress
        )
    with closing(trainer):
        for notice in trainer.notices:
            display({"kind": "notice", "message": notice})
        start = {"step": trainer.step, "steps": trainer.settings.steps, "device": device}
        display({"kind": "start", "tokens": len(trainer.data.tokens), **start})
        with _stopping_on_interrupt(trainer):
            finished = await trainer.train(display) == "finished"
        await trainer.export_model(arguments.out, progress)
    display({"kind": "end", "step": trainer.step, "finished": finished, "out": str(arguments.out)})
    return finished


def _check_same_settings(arguments: argparse.Namespace, stored: Settings, positions: int) -> None:
    from webml.training import PRESETS

    changes = _changes(arguments)
    for name, value in changes.items():
        # A context that was too long for a pretrained model has been shortened.
        is_pretrained = stored.init is not None
        shortened = name == "context" and is_pretrained and value > stored.context == positions
        if name != "steps" and value != getattr(stored, name) and not shortened:
            raise ValueError(
                f"the run has {_flag(name)} {getattr(stored, name)}; only --steps can change on "
                "--resume"
            )
    if (arguments.lora or arguments.preset == "lora") and not stored.lora_rank:
        raise ValueError("the run does not use LoRA; only --steps can change on --resume")
    if arguments.preset is not None and stored.init is None:
        wanted = PRESETS[arguments.preset].replace(**changes)
        if any(getattr(wanted, name) != getattr(stored, name) for name in _SHAPE):
            raise ValueError(f"the run's model is not that of --preset {arguments.preset}")


async def _check_same_text(run: Run, text: Text) -> None:
    import numpy as np

    from webml.training.data import tokenize

    tokenizer, tokens = await run._data(await run._manifest())
    if tokenizer.unknown_characters(text.content) or not np.array_equal(
        tokens, await tokenize(text.content, tokenizer, lambda *_: None)
    ):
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


class _Display:
    """Shows the trainer's events: a bar on a terminal, and plain lines in a log."""

    def __init__(self, transfers: TransferBars) -> None:
        self._transfers = transfers
        self._bar: Any = None
        self._printed = -_LINE_SECONDS

    def __call__(self, event: dict[str, Any]) -> None:
        from tqdm import tqdm

        self._transfers.close()
        match event["kind"]:
            case "estimate":
                self._say(
                    f"{event['parameters']:,} parameters, {event['trainable_parameters']:,} to "
                    f"train; about {event['total'] / 2**20:,.0f} MiB of memory and "
                    f"{event['checkpoint'] / 2**20:,.0f} MiB of checkpoints"
                )
            case "start":
                self._say(
                    f"Training on {event['tokens']:,} tokens, on {event['device']}, "
                    f"from step {event['step']:,} to {event['steps']:,}"
                )
                self._bar = tqdm(
                    initial=event["step"], total=event["steps"], unit="step", disable=None
                )
            case "progress":
                self._progress(event)
            case "validation":
                best = " (best)" if event["best"] else ""
                self._say(f"step {event['step']}: validation loss {event['loss']:.4f}{best}")
            case "sample":
                self._say(f"step {event['step']}: sample {event['prompt'] + event['text']!r}")
            case "notice":
                with tqdm.external_write_mode():
                    notify(event["message"])
            case "end":
                self.close()
                rest = "" if event["finished"] else "; go on with --resume"
                self._say(f"Saved the model of step {event['step']:,} in {event['out']}{rest}")

    def _progress(self, event: dict[str, Any]) -> None:
        state = f"loss {event['losses'][-1]:.4f}, {event['tokens_per_second']:,.0f} tokens/s"
        if not self._bar.disable:
            self._bar.set_postfix_str(state, refresh=False)
            self._bar.update(event["step"] - self._bar.n)
        elif time.monotonic() - self._printed > _LINE_SECONDS or event["step"] == event["steps"]:
            self._printed = time.monotonic()
            self._say(f"step {event['step']}: {state}, {event['seconds_remaining']:,.0f} s left")

    def _say(self, line: str) -> None:
        from tqdm import tqdm

        tqdm.write(line)
        sys.stdout.flush()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

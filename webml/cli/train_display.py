"""What `webml train` prints while it works."""

from __future__ import annotations

import re
import sys
import textwrap
import time
from typing import Any

from webml.cli.model_commands import TransferBars, notify

_LINE_SECONDS = 5.0
_TERMINAL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _marked(pieces: list[tuple[str, bool]]) -> str:
    text = "".join(f"[[{text}]]" if counts else text for text, counts in pieces)
    return _TERMINAL_CODES.sub(lambda code: ascii(code[0])[1:-1], text)


class Display:
    """Shows the trainer's events: a bar on a terminal, and plain lines in a log."""

    def __init__(self, transfers: TransferBars) -> None:
        self._transfers = transfers
        self._bar: Any = None
        self._printed = -_LINE_SECONDS
        self._has_replies = False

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
            case "example":
                self._has_replies = event["has_replies"]
                self._say("An example as the model sees it. What counts is between [[ and ]].")
                self._say(textwrap.indent(_marked(event["pieces"]), "  | ", lambda line: True))
                self._say(event["summary"])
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
            case "sample" if self._has_replies:
                self._say(f"step {event['step']}: {event['prompt']!r} -> {event['text']!r}")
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

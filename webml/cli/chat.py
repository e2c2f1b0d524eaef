"""Talk to a chat model in the terminal.

MODEL is a model with a chat template: a folder that `webml train` wrote, a zip exported from the
page, or a model on the Hugging Face hub.

    webml chat HuggingFaceTB/SmolLM2-135M-Instruct --system "Answer briefly."

Each line is one message. Ctrl-C stops a reply, and these lines are commands:

    /again      answer the last message anew
    /edit TEXT  replace the last message
    /new        start a new conversation
    /exit       leave, as the end of the input does
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from webml._files.folders import Progress
from webml.cli.model_commands import (
    TransferBars,
    add_device_arguments,
    add_sampling_arguments,
    choose_device,
    execute,
    local_paths,
    notify,
    one_line_errors,
)

if TYPE_CHECKING:
    from webml.models import Conversation, Reply

# A tab has no standard input. So each line is one call, and the conversation waits here for it.
_conversation: Conversation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--system", metavar="S", help="default: that of the model's template")
    parser.add_argument("--tokens", type=int, metavar="N", help="the most in one reply")
    add_sampling_arguments(parser)
    parser.add_argument(
        "--repetition-penalty",
        type=float,
        default=1.0,
        metavar="R",
        help="above 1, tokens that have occurred become less likely; default: 1",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--precision",
        choices=("float32", "float16", "bfloat16"),
        default="float32",
        help="of the weights",
    )
    parser.add_argument("--quantize", choices=("int8", "int4"), help="keep the weights that small")
    add_device_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from webml.cli.tab import Callback, Tab

    with one_line_errors(), ExitStack() as stack:
        call: Callable[..., Any] = execute
        if arguments.browser:
            tab = stack.enter_context(Tab(read=local_paths(arguments.model)))
            call = partial(execute, tab=tab)
        with closing(TransferBars()) as bars:
            call(start, arguments, Callback(bars))
        try:
            return _converse(call)
        except BrokenPipeError:  # As under `| head`. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0


def _converse(call: Callable[..., Any]) -> int:
    status = 0
    for line in _lines():
        try:
            if not call(respond, line) and not sys.stdin.isatty():
                status = 1  # A script should learn that a line got no answer.
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            print()
    return status


def _lines() -> Iterator[str]:
    if sys.stdin.isatty():
        with suppress(ImportError):  # Windows edits lines without it.
            import readline  # noqa: F401
        notify("Ctrl-C stops a reply. The commands are /again, /edit TEXT, /new and /exit.")
    with suppress(EOFError):
        while (line := input("> " if sys.stdin.isatty() else "").strip()) != "/exit":
            if line:
                yield line


async def start(arguments: argparse.Namespace, progress: Progress) -> None:
    import webml
    from webml.models import Conversation, load_model_async, load_tokenizer_async
    from webml.models.decoder import Sampling
    from webml.training.exported_model import outdated_model_notice

    global _conversation
    names = ("temperature", "top_k", "top_p", "repetition_penalty")
    options = {name: getattr(arguments, name) for name in names}
    Sampling(**options)  # A bad option should not cost a download.
    if arguments.tokens is not None and arguments.tokens < 1:
        raise ValueError(f"--tokens must be 1 or more, got {arguments.tokens}")
    if (outdated := await outdated_model_notice(arguments.model)) is not None:
        notify(outdated)
    device = await choose_device(arguments.device)
    tokenizer = await load_tokenizer_async(arguments.model, progress=progress)
    tokenizer.apply_chat_template([{"role": "user", "content": ""}])  # Nor should a lack of one.
    dtype = getattr(webml, arguments.precision)
    model = await load_model_async(
        arguments.model, device, dtype=dtype, quantize=arguments.quantize, progress=progress
    )
    options |= {"max_new_tokens": arguments.tokens, "seed": arguments.seed}
    _conversation = Conversation(model, tokenizer, arguments.system, **options)


async def respond(line: str) -> bool:
    """Carry out one line of the user's, and return whether that was possible."""
    if line == "/new":
        _conversation.messages.clear()
        return True
    try:
        reply = _reply_to(line)
    except ValueError as error:  # Such as a full context, which /new or /edit can mend.
        notify(str(error))
        return False
    async with aclosing(aiter(reply)) as pieces:
        async for piece in pieces:
            print(as_text(piece), end="", flush=True)
    print(flush=True)
    if reply.notice is not None:
        notify(reply.notice)
    return True


def as_text(piece: str) -> str:
    """Replace the characters that a terminal would take for commands."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", piece)


def _reply_to(line: str) -> Reply:
    command, _, text = line.partition(" ")
    if line == "/again":
        return _conversation.regenerate()
    if command != "/edit":
        return _conversation.send(line)
    if not text or not _conversation.messages:
        raise ValueError("/edit TEXT replaces the last message; it needs both")
    return _conversation.edit(-2, text)

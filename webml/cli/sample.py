"""Stream text from a model.

MODEL is a folder that `webml train` wrote, a zip exported from the page, gpt2, distilgpt2, or
another model of a supported family on the Hugging Face hub.

    webml sample gpt2 --prompt "The lighthouse keeper" --tokens 50
"""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import aclosing, closing

from webml._files.folders import Progress
from webml.cli.model_commands import (
    TransferBars,
    add_device_arguments,
    add_sampling_arguments,
    choose_device,
    execute,
    local_paths,
    notify,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--prompt", default="", metavar="S", help="the text to continue")
    parser.add_argument("--tokens", type=int, default=200, metavar="N", help="default: 200")
    add_sampling_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--precision", choices=("float32", "float16"), default="float32", help="of the weights"
    )
    add_device_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from webml.cli.tab import Callback

    with closing(TransferBars()) as bars:
        try:
            read = local_paths(arguments.model)
            execute(sample, arguments, Callback(bars), browser=arguments.browser, read=read)
        except BrokenPipeError:  # As under `| head`. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


async def sample(arguments: argparse.Namespace, progress: Progress) -> None:
    import webml
    from webml.models import load_model_async, load_tokenizer_async, stream_text
    from webml.models.decoder import Sampling
    from webml.training.exported_model import outdated_model_notice

    options = arguments.temperature, arguments.top_k, arguments.top_p
    Sampling(*options)  # A bad option should not cost a download.
    if arguments.tokens < 0:
        raise ValueError(f"--tokens must be 0 or more, got {arguments.tokens}")
    if (outdated := await outdated_model_notice(arguments.model)) is not None:
        notify(outdated)
    device = await choose_device(arguments.device)
    dtype = getattr(webml, arguments.precision)
    model = await load_model_async(arguments.model, device, dtype=dtype, progress=progress)
    tokenizer = await load_tokenizer_async(arguments.model, progress=progress)
    stream = stream_text(
        model, tokenizer, arguments.prompt, arguments.tokens, *options, seed=arguments.seed
    )
    for notice in stream.notices if arguments.prompt else ():
        notify(notice)
    print(arguments.prompt, end="", flush=True)
    async with aclosing(aiter(stream)) as pieces:
        async for piece in pieces:
            print(piece, end="", flush=True)
    print()

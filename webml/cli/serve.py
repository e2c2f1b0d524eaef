"""Serve the training page, the playground and the docs on this machine.

The first run fetches Pyodide and the pages' libraries with npm and pip. Models come from your
Hugging Face cache, and packages through pip. Reloading a page picks up changes to the sources.
"""

import argparse
import contextlib
import time

from webml.cli import site
from webml.cli.server import Server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # The browser keeps checkpoints and drafts by port, so the default must never move.
    parser.add_argument(
        "--port", metavar="N", type=_port, default=8000, help="default 8000; 0 takes any free one"
    )


def main(arguments: argparse.Namespace) -> int:
    live = site.LiveSite()
    with Server({}, port=arguments.port, refresh=live.refresh) as server:
        server.files = live.refresh()
        print(f"webml is at {server.url} (Ctrl-C stops it)", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(3600)
    return 0


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 65535")
    return int(text)

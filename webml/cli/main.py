"""Argument parsing and dispatch.

A subcommand is a module of this package with ``add_arguments(parser)`` and ``main(arguments)``.
Its docstring is its help.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from webml._host.script import INTERRUPTED
from webml._version import __version__
from webml.cli.errors import CommandError

_COMMANDS = ("serve", "build", "run", "train", "sample", "chat", "runs", "info")


def _make_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="webml",
        description="PyTorch's programming model on WebGPU, for Python in a browser tab.",
    )
    parser.add_argument("--version", action="version", version=f"webml {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in commands:
        module = importlib.import_module(f"webml.cli.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(command=name)
    return parser


def _use_utf8_streams() -> None:
    """On Windows, Python gives a pipe or a file a code page that lacks most characters."""
    if sys.platform != "win32" or os.environ.get("PYTHONIOENCODING"):
        return
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.encoding.startswith("utf-8"):
            encoding = "utf-8-sig" if stream is sys.stdin else "utf-8"
            stream.reconfigure(encoding=encoding, errors=stream.errors)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    _use_utf8_streams()
    words = list(sys.argv[1:] if argv is None else argv)
    # Only the overview needs every command; importing the trainer would slow the others down.
    commands = words[:1] if words and words[0] in _COMMANDS else _COMMANDS
    arguments = _make_parser(commands).parse_args(words or ["--help"])
    try:
        status: int = importlib.import_module(f"webml.cli.{arguments.command}").main(arguments)
    except CommandError as error:
        print(f"webml: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return status

"""Show the GPU adapter, its features and its limits."""

import argparse
import platform
import sys

from webml._version import __version__
from webml.cli.errors import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--browser", action="store_true", help="ask headless Chromium")


def main(arguments: argparse.Namespace) -> int:
    if arguments.browser:
        from webml.cli.tab import run_in_browser

        run_in_browser(_show)
    else:
        import asyncio

        asyncio.run(_show())
    return 0


async def _show() -> None:
    import numpy

    from webml import webgpu

    _row("webml", __version__)
    _row("python", f"{platform.python_version()} on {sys.platform}, NumPy {numpy.__version__}")
    try:
        await webgpu.init()
    except webgpu.UnavailableError as error:
        raise CommandError(str(error)) from None
    information = dict(webgpu.info())
    kind = "software" if information.pop("is_software") else "hardware"
    _row("adapter", f"{information.pop('name')} ({kind})")
    limits = information.pop("limits")
    for name, value in information.items():
        is_list = isinstance(value, list | tuple | set | frozenset)
        _row(name, (", ".join(sorted(map(str, value))) or "none") if is_list else value)
    print("limits")
    for name, value in limits.items():
        print(f"  {name:<44}{value:>16,}")


def _row(name: str, value: object) -> None:
    print(f"{name:<11} {value}")

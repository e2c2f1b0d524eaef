"""Run a Python script on the desktop or in a headless browser.

The script may use `await` at its top level. Its output is streamed and its exit status is
returned. In the browser, the script's folder is the working directory: what lies there can be
imported and read, and what the script writes there is written to your disk.
"""

import argparse
from pathlib import Path

from webml._host import script
from webml.cli.errors import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--browser", action="store_true", help="run in headless Chromium")
    parser.add_argument("--torch", action="store_true", help="make `import torch` give webml")
    parser.add_argument("script", metavar="SCRIPT", type=Path, help="a Python file")
    parser.add_argument(
        "arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="passed to the script"
    )


def main(arguments: argparse.Namespace) -> int:
    path: Path = arguments.script
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise CommandError(f"{path} {problem}: give the path of a Python file")
    if not arguments.browser:
        return script.run_on_desktop(path, arguments.arguments, arguments.torch)

    from webml.cli.tab import run_in_browser

    path = path.resolve()
    status: int = run_in_browser(
        script.run_in_tab, path, arguments.arguments, arguments.torch, write=[path.parent]
    )
    return status

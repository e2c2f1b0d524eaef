"""Run a Python script, a module or a notebook on the desktop or in a headless browser.

The program may use `await` at its top level. Its output is streamed and its exit status is
returned. In the browser it can read and write this working directory and its own folder, on your
disk, and it can read its repository and the folders of PYTHONPATH. Other packages are loaded there
when they are imported, or asked for by --with or a PEP 723 block. On the desktop nothing is
installed, and those requirements are only checked.
"""

import argparse
import os
import re
import sys
from pathlib import Path

from webml._host import notebook, script
from webml._host.packages import scan
from webml._host.packages.errors import PackageError
from webml.cli.errors import CommandError
from webml.cli.shares import to_tab


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--browser", action="store_true", help="run in headless Chromium")
    parser.add_argument("--torch", action="store_true", help="make `import torch` give webml")
    parser.add_argument(
        "--with",
        dest="requirements",
        metavar="PACKAGE",
        action="append",
        default=[],
        help="a package that the program needs, such as einops>=0.8",
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for `python -m`"
    )
    parser.add_argument("script", metavar="SCRIPT", type=Path, help="a .py or an .ipynb file")
    parser.add_argument(
        "arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="passed to the script"
    )


def main(arguments: argparse.Namespace) -> int:
    target = str(arguments.script)
    program = script.Program(
        target, arguments.arguments, arguments.is_module, arguments.torch, arguments.requirements
    )
    _check(program)
    if arguments.browser:
        return _run_in_browser(program)
    return script.run_on_desktop(_check_requirements(program))


def _check_requirements(program: script.Program) -> script.Program:
    """Refuse an unmet --with, and mention what a PEP 723 block lacks. Nothing is installed."""
    try:
        declared = scan.declared_dependencies(program.source())
    except (PackageError, OSError) as error:
        print(f"webml: {error}", file=sys.stderr)
        declared = []
    for text in [*program.requirements, *declared]:
        from webml.cli.installed import is_torch, lack

        is_option = text in program.requirements
        # A block leaves an installed PyTorch in place, as it did before blocks were read.
        if is_torch(text) and (program.torch or is_option or lack("torch")):
            program = program._replace(torch=True)
        elif (problem := lack(text)) and is_option:
            raise CommandError(problem)
        elif problem:
            print(f"webml: {problem}", file=sys.stderr)
    return program


def _check(program: script.Program) -> None:
    path = Path(program.target)
    if program.is_module:
        if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", program.target):
            raise CommandError(f"{path} is no name of a module: give one such as package.train")
    elif not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise CommandError(f"{path} {problem}: give the path of a Python file")
    elif program.is_notebook:
        try:
            notebook.read_cells(path)
        except notebook.NotebookError as error:
            raise CommandError(str(error)) from None


def _run_in_browser(program: script.Program) -> int:
    from webml.cli import cache
    from webml.cli.tab import run_in_browser

    directory = Path.cwd()
    folders = [directory]
    if not program.is_module:
        path = Path(program.target)
        folders += [path.absolute().parent, path.resolve().parent]
        if not program.is_notebook and _counts_on_its_own_folder(program):
            directory = path.resolve().parent
            print(f"webml: running in {directory}, where the script's files are", file=sys.stderr)
            path = path.resolve()
        program = program._replace(target=to_tab(path))
    search_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    # Programs reach their repository's other folders through `..`.
    read = [*map(_repository, folders), *map(Path, search_path)]
    store = cache.tab_store()
    status: int = run_in_browser(
        script.run_in_tab, program, directory, store, read=read, write=[*folders, store]
    )
    return status


def _repository(folder: Path) -> Path:
    """Return the root of the Git repository that holds a folder, or else the folder."""
    folder = Path(os.path.abspath(folder))
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    # Some keep their home folder in Git, and that is no program's project.
    return folder if Path.home().is_relative_to(root) else root


def _counts_on_its_own_folder(program: script.Program) -> bool:
    """Whether a script names files that lie beside it, and none in the working directory.

    Version 0.1 ran every script in its own folder, and those written for that must keep working.
    """
    path = Path(program.target).resolve()
    source = path.read_text("utf-8", "replace")
    quoted = re.findall(r"""["']([^"'\n]+)["']""", source)
    names = [*quoted, *(argument.rpartition("=")[2] for argument in program.arguments)]
    places = {
        (os.path.exists(name), os.path.exists(path.parent / name))
        for name in names
        if name not in (path.name, program.target)
    }
    return "__file__" not in source and (False, True) in places and (True, False) not in places

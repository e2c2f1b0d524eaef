"""Loads other people's packages into a tab when a program imports them, or asks for them.

`catalog` says which packages an import may load, and `requirements` finds any other one. `sources`
fetches and keeps their wheels, `installer` puts them in place, and `bytecode` keeps what was
compiled. `finder` is the import hook, `adapters` lists what webml replaces or adjusts, and `scan`
reads a program before it runs. A program that needs no package loads only the last three.
"""

import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path

from webml._host.packages import adapters, finder, scan
from webml._host.packages.errors import PackageError


async def prepare(source: str, folder: Path) -> str:
    """Get a tab ready to run source whose own modules lie in `folder`.

    Return the source with `pass` in the place of each `%pip install`. What cannot be had gets a
    line on standard error, and the program goes on, as it does in Jupyter.
    """
    enable()
    if not scan.is_python(source):
        return source
    source, commands = scan.take_pip_commands(scan.as_typed(source))
    for requirements in scan.requirements(source, commands, folder, _note):
        for problem in await install(requirements.texts, requirements.with_dependencies):
            _note(problem)
    await finder.load_ahead(source, folder)
    return source


def enable(store: Path | None = None) -> None:
    """Turn on the import hooks, unless they are on. `store` replaces the browser's storage."""
    if finder.Finder not in sys.meta_path:
        finder.store = store
        adapters.enable()
        sys.meta_path.append(finder.Finder)


async def install(requirements: Iterable[str], with_dependencies: bool = True) -> list[str]:
    """Install requirements such as "einops>=0.8". Return a line for each one that failed."""
    problems = []
    for requirement in requirements:
        try:
            await finder.installer().install(requirement, with_dependencies)
        except PackageError as error:
            problems.append(str(error))
    return problems


async def finish() -> None:
    """Keep the bytecode that a run has compiled."""
    if finder.installer.cache_info().currsize:
        with contextlib.suppress(OSError):  # Without it, the next import is only slower.
            await finder.installer().bytecode.save()


def _note(text: str) -> None:
    print(f"webml: {text}", file=sys.stderr)

"""Compares a program's requirements with what the desktop's Python has."""

import re
import shlex
import sys
from importlib import metadata

from webml._host.packages.errors import PackageError
from webml._host.packages.requirements import parse


def is_torch(text: str) -> bool:
    """Whether a requirement is on PyTorch itself."""
    return bool(re.match(r"\s*torch(?![\w.-])", text, re.IGNORECASE))


def lack(text: str) -> str | None:
    """Say how this Python falls short of a requirement, if it does."""
    try:
        requirement = parse(text)
    except PackageError as error:
        return str(error)
    if requirement.marker and not requirement.marker.evaluate():
        return None
    try:
        version = metadata.version(requirement.name)
    except metadata.PackageNotFoundError:
        has = f"no {requirement.name}"
    else:
        if requirement.specifier.contains(version, prereleases=True):
            return None
        has = f"{requirement.name} {version}"
    return (
        f"this Python has {has}, and webml installs nothing on the desktop: "
        f"run `pip install {_quoted(text)}`, or add --browser"
    )


def _quoted(text: str) -> str:
    if sys.platform == "win32":  # Its Command Prompt knows only double quotes.
        return '"' + text.replace('"', "'") + '"'
    return shlex.quote(text)

"""Write the site as static files, for any web host.

The result works under any path, needs no special headers, and asks other hosts only for models and
for the packages that it does not hold. DIR must be new, empty, or an earlier build.
"""

import argparse
import json
from pathlib import Path

from webml.cli import site
from webml.cli.errors import CommandError

# Lists what the last build wrote, so that the next one removes that and nothing else.
_RECORD = ".webml-build.json"
# Without this, GitHub Pages leaves out each file of a branch whose name starts with an underscore.
_NO_JEKYLL = ".nojekyll"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path, help="where to write the site")
    parser.add_argument(
        "--with",
        dest="requirements",
        metavar="PACKAGE",
        action="append",
        default=[],
        help="copy a package, and those that it needs, into the site",
    )


def main(arguments: argparse.Namespace) -> int:
    directory: Path = arguments.directory
    earlier = _earlier_files(directory)
    files = {**site.deployed_files(arguments.requirements), _NO_JEKYLL: b""}
    try:
        size = write(files, directory, earlier)
    except OSError as error:
        raise CommandError(f"cannot write {error.filename}: {error.strerror}") from None
    print(f"Wrote {len(files)} files ({size / 1e6:.1f} MB) to {directory}")
    return 0


def write(files: site.Files, directory: Path, earlier: frozenset[str] = frozenset()) -> int:
    """Write the site over the files of an earlier build, and return its size in bytes."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in earlier - files.keys():
        if (directory / name).resolve().is_relative_to(directory.resolve()):
            (directory / name).unlink(missing_ok=True)
    (directory / _RECORD).write_text(json.dumps({"version": 1, "files": sorted(files)}), "utf-8")
    size = 0
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        size += (directory / name).write_bytes(site.read(content))
    return size


def _earlier_files(directory: Path) -> frozenset[str]:
    if not directory.exists():
        return frozenset()
    if not directory.is_dir():
        raise CommandError(f"{directory} is a file: name a folder")
    try:
        return frozenset(json.loads((directory / _RECORD).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        if any(not path.name.startswith(".") for path in directory.iterdir()):
            raise CommandError(f"{directory} holds other files: name a new folder") from None
        return frozenset()

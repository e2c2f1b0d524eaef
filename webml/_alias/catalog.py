"""Which modules `torch` has, and which names each of them has. Nothing else can be reached."""

from __future__ import annotations

import importlib
import importlib.util
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from webml._alias import names, paths
from webml._alias.disguises import disguise, undisguised


class Entry(NamedTuple):
    """One name of a module."""

    load: Callable[[], Any]
    owner: ModuleType | None = None
    """The module of webml that exports it, if one does."""


def _short(path: str) -> str:
    """Return a module's path as the tables write it, without "torch"."""
    return path.partition(".")[2]


def _exports(module: ModuleType) -> list[str]:
    if hasattr(module, "__all__"):
        return list(module.__all__)
    return [
        name
        for name, value in vars(module).items()
        # What it has only imported belongs to another module.
        if name[0] != "_" and getattr(undisguised(value), "__module__", None) == module.__name__
        if not isinstance(value, TypeVar)
    ]


@cache
def mirrored(path: str) -> ModuleType | None:
    """Return the public module of webml that has the same path, if there is one."""
    if path == "torch":
        return importlib.import_module("webml")
    above, _, name = path.rpartition(".")
    parent = mirrored(above)
    if parent is None or not hasattr(parent, "__path__"):
        return None
    own = f"{parent.__name__}.{name}"
    if _short(path) in paths.MIRRORED:
        return importlib.import_module(own) if importlib.util.find_spec(own) else None
    value = getattr(parent, name) if name in _exports(parent) else None
    return value if isinstance(value, ModuleType) else None


def _load_exported(owner: ModuleType, name: str, home: str | None) -> Any:
    value = getattr(owner, name)
    if home is not None and getattr(value, "__name__", None) == name:
        disguise(value, home, name)
    return value


@cache
def _by_file(package: str) -> dict[str, dict[str, Entry]]:
    """Sort the exports of a package of webml into the files in which PyTorch keeps them."""
    owner = mirrored(package)
    files: dict[str, dict[str, Entry]] = {}
    for name in _exports(owner) if owner else ():
        assert owner is not None
        file = paths.file_of(_short(package), name)
        path = f"{package}.{file}" if file else package
        entry = Entry(partial(_load_exported, owner, name, None if file is None else path), owner)
        # A layer within another is printed without ever being named.
        if file and name in vars(owner):
            entry.load()
        while path.startswith(package):
            files.setdefault(path, {})[name] = entry
            path = path.rpartition(".")[0]
    return files


def _exported(path: str) -> dict[str, Entry]:
    """Return the names that a module has from webml."""
    found = dict(_by_file(path).get(path, {}))
    for package in paths.FILES:
        if path.startswith(f"torch.{package}."):
            found = _by_file(f"torch.{package}").get(path, {}) | found
    return found


def _load_provided(provider: Any, attribute: str) -> Any:
    if not isinstance(provider, str):
        return provider
    module, _, shared = provider.partition(":")
    return getattr(importlib.import_module(module, __package__), shared or attribute)


def _provided(row: names.Row) -> Iterator[tuple[str, Entry]]:
    for provider, listed in row.items():
        for word in listed.split():
            name, _, attribute = word.partition("=")
            yield name, Entry(partial(_load_provided, provider, attribute or name))


def _load_placeholder(path: str, members: list[str]) -> Any:
    from webml._alias.placeholders import placeholder

    return placeholder(path, members)


def _importable(path: str) -> Iterator[tuple[str, Entry]]:
    for name, members in re.findall(r"(\w+)(?:\((.*?)\))?", names.IMPORTABLE.get(_short(path), "")):
        yield name, Entry(partial(_load_placeholder, f"{path}.{name}", members.split()))


def by_class(path: str) -> tuple[dict[str, Entry], ...]:
    """Return a module's names from webml, and those of each of the three tables."""
    real, neutral = (dict(_provided(table.get(_short(path), {}))) for table in names.PROVIDED)
    return _exported(path), real, neutral, dict(_importable(path))


@cache
def entries(path: str) -> dict[str, Entry]:
    """Return all of a module's names, apart from the submodules that webml does not export."""
    exported, real, neutral, importable = by_class(path)
    return importable | neutral | exported | real


def starred(path: str) -> list[str]:
    """Return the names that `import *` gives."""
    exported, real, neutral, _ = by_class(path)
    return [name for name in exported | real | neutral if not name.startswith("_")]


@cache
def _listed_paths() -> frozenset[str]:
    """Return the modules of the tables, and the packages above them."""
    listed = [path.split(".") for table in (*names.PROVIDED, names.IMPORTABLE) for path in table]
    prefixes = {".".join(parts[: end + 1]) for parts in listed for end in range(len(parts))}
    return frozenset(f"torch.{path}" for path in prefixes if path)


def is_module(path: str) -> bool:
    """Tell whether `import` finds a path that starts with "torch"."""
    return path in _listed_paths() or mirrored(path) is not None or bool(_exported(path))


def children(path: str) -> list[str]:
    """Return the names of a module's submodules. This imports those that webml has."""
    candidates = {*_listed_paths(), *(f"torch.{each}" for each in paths.MIRRORED)}
    candidates.update(f"{path}.{name}" for name in entries(path))
    for package in paths.FILES:
        if f"{path}.".startswith(f"torch.{package}."):
            candidates.update(_by_file(f"torch.{package}"))
    split = (each.rpartition(".") for each in candidates)
    return sorted(name for above, _, name in split if above == path and is_module(f"{path}.{name}"))


def walk(path: str = "torch") -> Iterator[str]:
    """Yield the paths of a module and of all below it."""
    yield path
    for name in children(path):
        yield from walk(f"{path}.{name}")

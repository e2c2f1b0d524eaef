"""The module objects of `torch`, and the finder that `import` gets them from."""

from __future__ import annotations

import copy
import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType, NoneType, SimpleNamespace
from typing import Any

from webml._alias import catalog

_SETTINGS = (int, float, str, NoneType, SimpleNamespace)

# What webml's modules held before a program replaced it, by the module and the name.
_originals: dict[tuple[str, str], Any] = {}


class Facade(ModuleType):
    """A module of `torch`. It holds the names that have been asked for so far.

    Assigning to one of webml's names also replaces it in webml, where the layers look for it.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        entry = None if name.startswith("__") else catalog.entries(self.__name__).get(name)
        if entry is not None and isinstance(value, Facade):
            # This is `import` at work, which must not hide a function such as `weight_norm`.
            if not isinstance(entry.load(), ModuleType):
                return
        elif entry is not None and entry.owner is not None:
            _originals.setdefault((self.__name__, name), entry.load())
            setattr(entry.owner, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        # This is how `mock.patch` ends, for a name that nothing had asked for before.
        if (self.__name__, name) in _originals:
            setattr(self, name, _originals[self.__name__, name])
            del _originals[self.__name__, name]
        super().__delattr__(name)


def forget_settings() -> None:
    """Have flags such as `torch.backends.cudnn.benchmark` looked up afresh.

    Code stays, since a library that has put some there does so only when it is imported.
    """
    for module in [each for each in sys.modules.values() if type(each) is Facade]:
        for name, value in list(vars(module).items()):
            if not name.startswith("__") and issubclass(type(value), _SETTINGS):
                delattr(module, name)


def _look_up(module: ModuleType, name: str) -> Any:
    path = f"{module.__name__}.{name}"
    if name == "__all__":
        return catalog.starred(module.__name__)
    # Tools ask every module for names such as `__file__`, which must not load anything.
    if not name.startswith("__"):
        entry = catalog.entries(module.__name__).get(name)
        if entry is not None and not isinstance(value := entry.load(), ModuleType):
            # A group of flags, such as `matmul`, keeps its defaults for `forget_settings`.
            is_flags = (
                module.__name__.startswith("torch.backends") and type(value) is SimpleNamespace
            )
            return vars(module).setdefault(name, copy.copy(value) if is_flags else value)
        if catalog.is_module(path):
            return importlib.import_module(path)
    raise AttributeError(f"{path} is not supported by webml", name=name)


def _listing(module: ModuleType) -> list[str]:
    path = module.__name__
    return sorted({*vars(module), *catalog.entries(path), *catalog.children(path)})


class Finder:
    """Answers `import torch.x`, and questions about the installed package `torch`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "torch" or not catalog.is_module(name):
            return None
        # Its path is empty, so no other finder looks into an installed PyTorch.
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Facade(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        # As a method, `__getattr__` would slow down the look-up of every name.
        vars(module).update(
            __getattr__=partial(_look_up, module), __dir__=partial(_listing, module)
        )

    def find_distributions(self, context: Any = None) -> list[Any]:
        if (getattr(context, "name", None) or "torch").lower() != "torch":
            return []
        from webml._alias.metadata import Distribution

        return [Distribution()]

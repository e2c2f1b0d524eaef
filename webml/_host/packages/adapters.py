"""Where webml stands in for a package in a tab, or adjusts one after its import."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from webml._host.packages.catalog import canonical


class Substitute(NamedTuple):
    """A module or package of webml's that is imported in the place of someone else's."""

    # The version that `importlib.metadata` reports. Any requirement on the name counts as met.
    version: str
    # The package of webml's that holds it. It has the name of what it replaces, and its parts
    # import each other by relative imports, since they are loaded under that name.
    parent: str


SUBSTITUTES = {
    "IPython": Substitute("9.0.0", "webml._host.jupyter"),
    "matplotlib_inline": Substitute("0.2.1", "webml._host.jupyter"),
    "safetensors": Substitute("0.8.0", "webml._host.substitutes"),
    "tokenizers": Substitute("0.23.3", "webml._host.substitutes"),
}
"""By the name that programs import."""

AFTER_IMPORT = {
    "accelerate.utils.modeling": "webml._host.substitutes.memory:adapt_accelerate",
    "huggingface_hub._snapshot_download": "webml._host.substitutes.hub:adapt_snapshot_download",
    "huggingface_hub.constants": "webml._host.substitutes.hub:adapt_constants",
    "huggingface_hub.file_download": "webml._host.substitutes.hub:adapt_file_download",
    "huggingface_hub.hf_api": "webml._host.substitutes.hub:adapt_api",
    "requests.adapters": "webml._host.network:adapt_requests",
    "transformers.modeling_utils": "webml._host.substitutes.memory:adapt_transformers",
    "transformers.utils.import_utils": "webml._host.packages.shortcuts:remember_import_structure",
    "tqdm.notebook": "webml.display._tqdm:adapt_notebook",
    "tqdm.std": "webml.display._tqdm:adapt",
    "urllib.request": "webml._host.network:adapt_urllib",
}
"""For a module's full name, the "module:function" that is called with it once it is imported."""


def enable() -> None:
    """Heed both tables from now on, also for the modules that are imported already."""
    if _Finder in sys.meta_path:
        return
    # These turn off transformers' threads. Set at its import, they would last for only one run.
    os.environ.update(HF_DEACTIVATE_ASYNC_LOAD="1", DISABLE_SAFETENSORS_CONVERSION="1")
    sys.meta_path.insert(0, _Finder)
    for name in AFTER_IMPORT.keys() & sys.modules.keys():
        _adapt(name)


def substituted() -> dict[str, str]:
    """Return the module of each substitute, by the name of the package that programs require."""
    return {canonical(module): module for module in SUBSTITUTES}


def _adapt(name: str) -> None:
    module, _, function = AFTER_IMPORT[name].partition(":")
    getattr(importlib.import_module(module), function)(sys.modules[name])


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in SUBSTITUTES:
            parts = SUBSTITUTES[name].parent.split(".")[1:]
            return PathFinder.find_spec(name, [str(Path(__file__).parents[2].joinpath(*parts))])
        if name not in AFTER_IMPORT:
            return None
        others = (each.find_spec(name, path, target) for each in sys.meta_path if each is not cls)
        spec = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _AdaptingLoader(spec.loader)  # type: ignore[assignment]
        return spec

    @staticmethod
    def find_distributions(context: Any) -> list[Any]:
        from webml._host.packages.metadata import Distribution

        return [
            Distribution(name, SUBSTITUTES[module].version, [module])
            for name, module in substituted().items()
            if not context.name or name == canonical(context.name)
        ]


class _AdaptingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        spec = module.__spec__
        module.__loader__ = spec.loader = self._loader
        self._loader.exec_module(module)
        _adapt(spec.name)

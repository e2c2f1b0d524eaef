"""Lets a PyTorch program import webml under PyTorch's name."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

import webml
from webml._device import ALIASES
from webml.core import flavor

# PyTorch's modules whose contents have another home here.
_MOVED = {
    "torch.distributions.categorical": "webml.distributions.discrete",
    "torch.distributions.kl": "webml.distributions.distribution",
    "torch.distributions.normal": "webml.distributions.continuous",
    "torch.nn.modules.sparse": "webml.nn.modules.linear",
    "torch.optim.adamw": "webml.optim.adam",
    **dict.fromkeys(
        [f"torch.optim.{name}" for name in ("adadelta", "adagrad", "adamax", "rmsprop")],
        "webml.optim.adaptive",
    ),
}


class _Finder:
    """Answers `import torch.x` with the very module `webml.x`, so that none is loaded twice."""

    def __init__(self, extras: dict[str, ModuleType]) -> None:
        self.extras = extras

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        own = _MOVED.get(name, "webml" + name.removeprefix("torch"))
        # Importing torch.tensor would put a module in the place of the function.
        is_absent = name.rpartition(".")[0] in self.extras or name == "torch.tensor"
        if name not in self.extras and (is_absent or not importlib.util.find_spec(own)):
            raise ModuleNotFoundError(f"{name} is not supported by webml", name=name)
        return ModuleSpec(name, self, loader_state=own)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a placeholder, so that the real module's own spec is left alone."""

    def exec_module(self, module: ModuleType) -> None:
        name, spec = module.__name__, module.__spec__
        assert spec is not None
        sys.modules[name] = self.extras.get(name) or importlib.import_module(spec.loader_state)


def alias_torch() -> None:
    """Make `import torch` give webml, and the devices "cuda" and "mps" mean "webgpu".

    Call it before anything imports PyTorch. It lasts until the interpreter ends.
    """
    present = sys.modules.get("torch")
    if present is webml:
        return
    if present is not None:
        raise RuntimeError("PyTorch is already imported; call webml.alias_torch() before that")
    from webml._alias import queries

    for name, value in queries.ATTRIBUTES.items():
        setattr(webml, name, value)
    extras = queries.modules()
    for name, module in extras.items():
        parent, _, child = name.rpartition(".")
        owner = extras.get(parent) or importlib.import_module(parent.replace("torch", "webml", 1))
        setattr(owner, child, module)
    ALIASES.update(dict.fromkeys(("cuda", "mps"), ALIASES.get("webgpu", "webgpu")))
    flavor.is_pytorch = True
    sys.modules["torch"] = webml
    sys.meta_path.insert(0, _Finder(extras))

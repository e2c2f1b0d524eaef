"""Lets a PyTorch program import webml under PyTorch's name.

`catalog` knows which names each module of `torch` has, from webml's own exports and from the
tables in `names`. `modules` makes the module objects. The other files define what only the alias
has, and each is imported when a program first asks for one of its names.
"""

from __future__ import annotations

import importlib
import os
import sys

import webml
from webml import _patches
from webml._alias import disguises, identity, modules
from webml._device import ALIASES
from webml.core import flavor

# Programs that say `import webml as torch` find these in `webml` too, once the alias is on.
_LENT = {
    *("accelerator", "backends", "compile", "cuda", "distributed", "jit", "mps", "random"),
    *("version", "xpu", "get_float32_matmul_precision", "set_float32_matmul_precision"),
    *("get_num_threads", "set_num_threads", "set_num_interop_threads"),
    "use_deterministic_algorithms",
}


def alias_torch() -> None:
    """Make `import torch` give webml, and the devices "cuda" and "mps" mean "webgpu".

    Call it before anything imports PyTorch. It lasts until the interpreter ends.
    """
    present = sys.modules.get("torch")
    if present is not None and not isinstance(present, modules.Facade):
        raise RuntimeError("PyTorch is already imported; call webml.alias_torch() before that")
    # For a model on "cuda", transformers would fetch kernels that are compiled for PyTorch.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    if present is not None:
        return
    ALIASES.update(dict.fromkeys(("cuda", "mps"), ALIASES.get("webgpu", "webgpu")))
    flavor.is_pytorch = True
    identity.disguise_core()
    _patches.redirect_source_lookups(disguises.undisguised)
    sys.meta_path.insert(0, modules.Finder())
    sys.modules.pop("torch", None)
    torch = importlib.import_module("torch")
    vars(torch).update(__version__=identity.VERSION, __file__=webml.__file__)
    own = vars(webml)["__getattr__"]
    vars(webml)["__getattr__"] = lambda name: getattr(torch, name) if name in _LENT else own(name)

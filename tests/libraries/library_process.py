"""A process that calls functions on PyTorch, or on the alias with no PyTorch to be found."""

import importlib
import importlib.util
import os
import pickle
import subprocess
import sys
import sysconfig
import tempfile
import traceback
import warnings
from pathlib import Path

from paths import ROOT
from side_by_side import plain

LIBRARIES = Path(sys.prefix) / "libraries"


def packages_without_pytorch(folder):
    """Fill a folder with links to all installed packages but PyTorch."""
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("torch", "functorch")):
            (folder / package.name).symlink_to(package)
    return folder


class Process:
    """`send` starts a call, so that two processes can work at once, and `receive` ends it."""

    def __init__(self, side, packages):
        assert LIBRARIES.is_dir(), "tasks.py installs tests/libraries/requirements.txt there"
        path = os.pathsep.join(map(str, [ROOT, ROOT / "tests" / "support", LIBRARIES, packages]))
        self._child = subprocess.Popen(
            [sys.executable, "-S", __file__, side],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": path},
        )

    def send(self, name, *arguments):
        pickle.dump((name, arguments), self._child.stdin)
        self._child.stdin.flush()

    def receive(self):
        """Return the result and None, or None and a traceback."""
        return pickle.load(self._child.stdout)

    def close(self):
        self._child.kill()
        self._child.communicate()


def prepare(side):
    if side == "alias":
        import webml

        assert importlib.util.find_spec("torch") is None
        webml.alias_torch()
        return
    import torch

    if torch.version.cuda is None:
        # torchvision's compiled ops need CUDA's libraries, and it expects these two regardless.
        for name in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)


def call(name, arguments):
    """Call "module.function", with a seed set and in an empty folder."""
    import torch

    module, _, function = name.partition(".")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        os.chdir(folder)
        try:
            found = getattr(importlib.import_module(module), function)
            torch.manual_seed(0)
            return plain(found(*arguments)), None
        except Exception:
            return None, traceback.format_exc()
        finally:
            os.chdir(ROOT)


def serve(side):
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the libraries print must stay out of the replies.
    prepare(side)
    while sys.stdin.buffer.peek():
        replies.write(pickle.dumps(call(*pickle.load(sys.stdin.buffer))))
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])

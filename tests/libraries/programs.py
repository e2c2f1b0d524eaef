"""Runs one of pytorch/examples, unchanged, on a few images in MNIST's format."""

import contextlib
import io
import os
import re
import runpy
import struct
import sys
from pathlib import Path
from unittest import mock

import numpy as np


def write_digits(folder, count=48):
    """Write noisy images in which the place of a bar tells the label."""
    folder.mkdir(parents=True)
    labels = np.arange(count, dtype=np.uint8) % 10
    images = np.random.default_rng(0).integers(0, 64, (count, 28, 28), np.uint8)
    images[np.arange(count), 4 + 2 * labels] = 255
    for part in ("train", "t10k"):
        for kind, values in (("images", images), ("labels", labels)):
            header = struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape)
            (folder / f"{part}-{kind}-idx{values.ndim}-ubyte").write_bytes(
                header + values.tobytes()
            )


def run(device, script, arguments):
    """Return the losses that a script prints, and the files that it writes."""
    write_digits(Path("data/MNIST/raw"))
    Path("work/results").mkdir(parents=True)
    os.chdir("work")
    command = mock.patch.object(sys, "argv", [str(script), *arguments.split()])
    with command, contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(script), run_name="__main__")
    return {
        "losses": [
            float(each) for each in re.findall(r"[lL]oss\w*: ([\d.]+\d)", printed.getvalue())
        ],
        "files": sorted(map(str, Path().rglob("*"))),
    }

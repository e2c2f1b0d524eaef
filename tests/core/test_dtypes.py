"""The table of dtypes: its facts against PyTorch's, and what it takes to add to it."""

import itertools
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import added_dtypes
import pytest
from paths import ROOT
from side_by_side import assert_same

import webml
from webml.core import dtype as dtypes

NAMES = list(dtypes.BY_NAME)


@pytest.mark.parametrize("name", NAMES)
def test_facts_agree_with_pytorch(name):
    import torch

    assert added_dtypes.facts(webml, getattr(webml, name)) == added_dtypes.facts(
        torch, getattr(torch, name)
    )


def test_every_pair_is_promoted_as_in_pytorch():
    import torch

    ours, theirs = (
        added_dtypes.promotions(library, {name: getattr(library, name) for name in NAMES})
        for library in (webml, torch)
    )
    assert len(ours) == len(NAMES) ** 2 and ours == theirs


def test_promotion_does_not_depend_on_the_order_of_operands():
    for a, b, c in itertools.product(dtypes.ALL, repeat=3):
        assert dtypes.join(dtypes.join(a, b), c) is dtypes.join(a, dtypes.join(c, b))


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=NAMES)
def test_each_row_has_its_public_names(dtype):
    cast = getattr(webml.ones(1), dtype.label.lower())()
    assert cast.dtype is dtype is getattr(webml, dtype.name)
    assert isinstance(cast, getattr(webml, f"{dtype.label}Tensor"))


def test_a_pickle_names_the_dtype():
    assert pickle.loads(b"cwebml.core.dtype\nfrom_name\n(Vfloat16\ntR.") is webml.float16
    assert all(pickle.loads(pickle.dumps(dtype)) is dtype for dtype in dtypes.ALL)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A copy of webml that has gained nothing but the rows and codecs of `added_dtypes`."""
    root = tmp_path_factory.mktemp("extended")
    for folder in ("webml", "shaders"):
        shutil.copytree(ROOT / folder, root / folder)
    table = root / "webml/core/dtype.py"
    table.write_text(table.read_text().replace("_TABLE = {", "_TABLE = {" + added_dtypes.ROWS))
    for path, addition in (
        ("webml/backends/codecs.py", added_dtypes.CODECS),
        ("shaders/common.wgsl", added_dtypes.WGSL),
    ):
        (root / path).write_text((root / path).read_text() + addition)
    return root


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
def test_a_new_dtype_is_one_row_and_one_codec(extended, backend, tmp_path):
    import torch
    from safetensors.torch import load_file

    device = "cpu" if backend == "cpu" else "webgpu"
    script = Path(added_dtypes.__file__)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(extended), *sys.path])}
    subprocess.run([sys.executable, script, device], cwd=tmp_path, env=environment, check=True)
    found = pickle.loads((tmp_path / "results.pickle").read_bytes())

    kinds = {name: getattr(torch, name) for name in (*NAMES, *added_dtypes.NAMES)}
    assert_same(found, added_dtypes.results(torch, kinds, "cpu"), tolerance=0)
    saved = load_file(tmp_path / "saved.safetensors")
    torch.testing.assert_close(saved, added_dtypes.samples(torch, kinds, "cpu"), rtol=0, atol=0)

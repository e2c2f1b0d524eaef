"""The programs of probes.py do the same under the alias as under PyTorch."""

import importlib.util
import json
import subprocess
import sys
import warnings

import probes
import pytest


@pytest.fixture(scope="module")
def aliased():
    return json.loads(subprocess.check_output([sys.executable, probes.__file__]))


@pytest.mark.parametrize("name", probes.PROBES)
def test_a_probe_gives_what_it_gives_in_pytorch(aliased, name):
    assert isinstance(aliased[name], list), aliased[name]
    with warnings.catch_warnings(action="ignore"):
        pairs = list(zip(aliased[name], probes.PROBES[name](), strict=True))
    differences = [f"{ours}\nis not\n{theirs}" for ours, theirs in pairs if ours != theirs]
    assert not differences, "\n\n".join(differences)


def test_each_name_has_one_class_and_each_path_is_one_of_pytorchs(aliased):
    assert isinstance(aliased["own"], list), aliased["own"]
    unloaded = [path for path in aliased["own"] if path not in sys.modules]
    assert [path for path in unloaded if not importlib.util.find_spec(path)] == []

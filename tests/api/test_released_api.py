"""A program that was written against a release keeps working. See surface.py."""

import argparse
import functools
import subprocess
import sys
from pathlib import Path

import pytest
import surface

import webml

RELEASES = sorted(Path(__file__).with_name("released").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def lines(release, stem):
    return (release / f"{stem}.txt").read_text().splitlines()


def broken_python(released):
    instances = surface.examples()
    promised = surface.with_inherited(released)
    return [f"{x}: {why}" for x in promised for why in surface.broken_python(x, instances)]


@each_release
def test_no_python_name_goes_or_narrows(release):
    assert broken_python(lines(release, "python")) == []


@each_release
def test_no_flag_goes_or_narrows(release):
    assert list(surface.broken_commands(lines(release, "commands"), surface.flags())) == []


@each_release
def test_no_name_of_the_alias_goes(release):
    program = "\n".join(
        ["import webml; webml.alias_torch(); import torch", *lines(release, "alias")]
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@each_release
def test_no_route_goes(release, built_site):
    assert [name for name in lines(release, "routes") if not (built_site / name).is_file()] == []


@each_release
def test_no_member_of_the_javascript_api_goes(release, page, static_url):
    page.goto(static_url + "docs/")
    members = page.evaluate(
        """async (url) => {
          const classes = { ...(await import(url)), Cell: customElements.get("webml-cell") };
          return Object.entries(classes).flatMap(([name, { prototype }]) =>
            Object.getOwnPropertyNames(prototype).map((member) => `${name}.${member}`),
          );
        }""",
        static_url + "webml.js",
    )
    assert [name for name in lines(release, "javascript") if name not in members] == []


@pytest.mark.parametrize(
    ("today", "complaint"),
    [
        (lambda x, dim=0, *, out=None: 0, None),
        (lambda x, dim=0, more=1, out=None, **others: 0, None),
        (lambda x, dim=0: 0, "no longer takes out"),
        (lambda x, dim=0, **options: 0, "no longer takes out"),
        (lambda x, *, dim=0, out=None: 0, "no longer takes dim"),
        (lambda x, dim=0, /, *, out=None: 0, "dim by name"),
        (lambda input, dim=0, *, out=None: 0, "x by name"),
        (lambda x, dim=1, *, out=None: 0, "default dim=0"),
        (lambda x, dim, *, out=None: 0, "default dim=0"),
        (lambda x, dim=0, *, out=None, more: 0, "requires more"),
    ],
)
def test_a_narrower_signature_is_noticed(monkeypatch, today, complaint):
    monkeypatch.setattr(webml, "cat", today)
    found = broken_python(["def webml.cat (x, dim=0, *, out=None)"])
    assert any(complaint in each for each in found) if complaint else found == []


@pytest.mark.parametrize(
    ("owner", "name", "today", "complaint"),
    [
        (webml, "__all__", sorted({*webml.__all__} - {"meshgrid"}), "is not exported"),
        (webml, "meshgrid", lambda first=0, *tensors: 0, "first before *tensors"),
        (webml.Tensor, "ndim", lambda self: 0, "is no name"),
        (webml.nn.Linear, "train", lambda self: 0, "no longer takes mode"),
    ],
)
def test_a_name_that_stays_but_changes_is_noticed(monkeypatch, owner, name, today, complaint):
    released = [
        "def webml.meshgrid (*tensors)",
        "name webml.Tensor.ndim",
        "def webml.nn.Module.train (self, mode=True)",
        "base webml.nn.Linear webml.nn.Module",
    ]
    assert broken_python(released) == []
    monkeypatch.setattr(owner, name, today)
    (found,) = broken_python(released)
    assert complaint in found


def test_a_lost_name_base_attribute_or_weight_is_noticed():
    released = [
        "def webml.nothing ()",
        f"async webml.cat {surface.signature_of(webml.cat)}",
        "base webml.nn.Linear builtins.dict",
        "attribute webml.nn.Linear nothing",
        "weight webml.nn.Linear nothing",
    ]
    assert len(broken_python(released)) == len(released)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"choices": ["a", "b", "c"]}, None),
        ({"choices": ["a"]}, "fewer choices"),
        ({"default": "b"}, "another default"),
        ({"required": True}, "now required"),
        ({"nargs": 2}, "number of values"),
    ],
)
def test_a_narrower_flag_is_noticed(change, complaint):
    released = [
        'webml --size {"values": null, "type": "str", "choices": ["a", "b"], '
        '"default": "a", "required": false}'
    ]
    parser = argparse.ArgumentParser()
    assert list(surface.broken_commands(released, surface.flags(parser))) == [
        "webml --size is gone"
    ]
    functools.partial(parser.add_argument, "--size", choices=["a", "b"], default="a")(**change)
    found = list(surface.broken_commands(released, surface.flags(parser)))
    assert any(complaint in each for each in found) if complaint else found == []

"""Each setting is described once, and its check, flag, field and row in the docs follow."""

import argparse
import dataclasses
import json
import math
import subprocess
import sys

import pytest
from paths import ROOT

from webml.cli import train_flags
from webml.training import PRESETS, Settings, form
from webml.training.description import FRACTION, describe, setting
from webml.training.presets import SIZES


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 0},
        {"steps": True},
        {"steps": None},
        {"learning_rate": math.nan},
        {"dropout": 1},
        {"batch_size": 2.5},
        {"micro_batch_size": 0},
        {"precision": "float64"},
        {"activation_checkpointing": 1},
        {"sample_prompt": None},
        {"n_head": 5},
        {"lr": 1},
    ],
    ids=str,
)
def test_bad_settings_are_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        Settings().replace(**change)


def test_every_setting_is_described_and_every_size_is_offered():
    assert [each.name for each in describe(Settings)] == list(Settings().to_dict())
    assert list(SIZES) == [name for name, preset in PRESETS.items() if preset.init is None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Extended(Settings):
    smoothing: float = setting(0.0, "Smoothing", "Optimizer", "Try 10%.", limits=FRACTION)


def test_a_new_field_gets_its_check_its_flag_and_its_place_in_the_form(monkeypatch):
    with pytest.raises(ValueError, match="smoothing must be at least 0 and below 1, got 1"):
        Extended(smoothing=1)

    monkeypatch.setattr(train_flags, "Settings", Extended)
    train_flags.add_settings(parser := argparse.ArgumentParser())
    assert parser.parse_args(["--smoothing", "0.5"]).smoothing == 0.5
    assert "Try 10%." in parser.format_help()

    monkeypatch.setattr(form, "Settings", Extended)
    fields = json.loads(form.form_module().partition("FIELDS = ")[2].partition(";\n")[0])
    assert (fields[-1]["label"], fields[-1]["group"]) == ("Smoothing", "Optimizer")
    assert (fields[-1]["input"]["min"], fields[-1]["input"]["max"]) == ("0", "0.999999")


def test_a_subclass_keeps_the_checks_and_may_have_any_annotation():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Short(Settings):
        steps: int = 5
        log: "OnlyForTypeCheckers" = None  # noqa: F821

    assert Short().steps == 5
    with pytest.raises(ValueError, match="steps must be a positive integer"):
        Short(steps=-1)


def table_under(heading):
    section = (ROOT / "docs/training.md").read_text("utf-8").partition(f"## {heading}\n")[2]
    lines = section.partition("\n## ")[0].splitlines()
    return [line for line in lines if line.startswith("| `")]


def row_of(description):
    choices = " or ".join(f"`{choice!r}`" for choice in description.choices or ())
    meaning = description.meaning + (f" It is {choices}." if choices else "")
    return f"| `{description.name}` | `{description.default!r}` | {meaning} |"


def test_the_docs_list_each_setting_as_it_is_described():
    assert table_under("Settings") == [row_of(each) for each in describe(Settings)]


def test_the_docs_give_each_presets_numbers():
    names = ("n_layer", "n_head", "n_embd", "context", "batch_size", "steps", "learning_rate")
    documented = {}
    for row in table_under("Presets"):
        name, _, *numbers, _ = row.replace(",", "").split("|")[1:-1]
        documented[name.strip("` ")] = [float(number) for number in numbers]
    assert documented == {
        name: [getattr(preset, each) for each in names] for name, preset in PRESETS.items()
    }


def test_the_flags_and_the_form_load_neither_the_models_nor_chardet():
    program = "import sys, webml.cli.train, webml.training.form; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "webml.training.settings" in loaded
    assert {"webml.models", "webml.nn", "chardet"}.isdisjoint(loaded)

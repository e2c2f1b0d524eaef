"""docs/compatibility.md lists the public API. Run this file to bring the list up to date."""

import importlib
import inspect
import textwrap
from pathlib import Path

import webml
from webml._alias import queries

PAGE = Path(__file__).parents[2] / "docs" / "compatibility.md"
MARK = "<!-- Generated from here on: python tests/alias/test_compatibility_page.py -->\n"
MODULES = [
    *("autograd", "linalg", "nn", "nn.functional", "nn.init", "nn.utils", "nn.utils.rnn"),
    *("optim", "optim.lr_scheduler", "amp", "utils.data", "utils.checkpoint", "distributions"),
    *("autograd.functional", "testing"),
]


def public(names):
    return [name for name in names if not name.startswith("_")]


def exported(module):
    return [name for name in public(module.__all__) if not inspect.ismodule(getattr(module, name))]


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names, key=str.lower)), 100)


def current_page():
    sections = {"torch": exported(webml), "torch.Tensor": public(dir(webml.Tensor))}
    for name in MODULES:
        sections[f"torch.{name}"] = exported(importlib.import_module(f"webml.{name}"))
    sections["torch.nn.Module"] = public(dir(webml.nn.Module))
    parts = [f"### {title}\n\n{listed(names)}" for title, names in sorted(sections.items())]

    extras = {"torch": queries.ATTRIBUTES}
    extras |= {name: vars(module) for name, module in queries.modules().items()}
    rows = [
        f"| {name} | {' '.join(listed(public(each)).split())} |" for name, each in extras.items()
    ]
    parts.append(
        "\n".join(["### Only under the alias\n", "| Module | Names |", "|---|---|", *rows])
    )
    written, mark, _ = PAGE.read_text().partition(MARK)
    assert mark
    return written + mark + "\n" + "\n\n".join(parts) + "\n"


def test_the_page_lists_the_public_api():
    assert PAGE.read_text() == current_page(), "run: python tests/alias/test_compatibility_page.py"


if __name__ == "__main__":
    PAGE.write_text(current_page())

"""docs/compatibility.md lists the public API. Run this file to bring the list up to date."""

import inspect
import textwrap
from pathlib import Path

import webml
from webml._alias import catalog, identity

PAGE = Path(__file__).parents[2] / "docs" / "compatibility.md"
MARK = "<!-- Generated from here on: python tests/alias/test_compatibility_page.py -->\n"
NOT_PYTORCHS = ("torch.models", "torch.training")
TABLES = {
    "Real, and only under the alias": "These give PyTorch's result, for a machine with one GPU.",
    "Accepted, since they cannot change a result": "These do nothing, or what one device needs.",
    "Importable only": "These can be imported, named in annotations and subclassed. Using one "
    "raises an error that names it.",
}


def public(names):
    return [name for name in names if not name.startswith("_")]


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))


def current_page():
    sections = {
        "torch.Tensor": public({*dir(webml.Tensor), *identity.TENSOR_MEMBERS}),
        "torch.nn.Module": public(dir(webml.nn.Module)),
    }
    tables = {title: [] for title in TABLES}
    for path in catalog.walk():
        if (module := catalog.mirrored(path)) and path not in NOT_PYTORCHS:
            names = public(catalog.by_class(path)[0])
            sections[path] = [name for name in names if not inspect.ismodule(getattr(module, name))]
        for rows, names in zip(tables.values(), catalog.by_class(path)[1:], strict=True):
            if names:
                rows.append(f"| `{path}` | {listed(names)} |")
    parts = [
        f"### {title}\n\n{textwrap.fill(listed(names), 100)}"
        for title, names in sorted(sections.items())
        if names
    ]
    parts += [
        "\n".join([f"## {title}\n\n{TABLES[title]}\n", "| Module | Names |", "|---|---|", *rows])
        for title, rows in tables.items()
    ]
    written, mark, _ = PAGE.read_text().partition(MARK)
    assert mark
    return written + mark + "\n" + "\n\n".join(parts) + "\n"


def test_the_page_lists_the_public_api():
    assert PAGE.read_text() == current_page(), "run: python tests/alias/test_compatibility_page.py"


if __name__ == "__main__":
    PAGE.write_text(current_page())

"""Renders docs/ with MkDocs: ``python -m webml.cli.docs OUTPUT``.

The pages are written for a git host. This plugin takes the navigation from docs/README.md, adds
the API reference, and turns each Python example into a cell that can be run.
"""

import json
import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import BasePlugin
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from webml._resources import folder
from webml.cli import reference

_FENCE = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,})(?P<label>[^`\n]*)\n(?P<code>.*?)^(?P=indent)(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
_LINK = re.compile(r"\[(?P<text>[^\]]+)\]\((?P<target>[^)\s]+)\)")
_RUNNABLE = re.compile(r'<div class="runnable highlight">.*?</div>', re.DOTALL)


def examples(markdown: str) -> Iterator[str]:
    """Yield the source of each example that a page lets its reader run."""
    for block in _FENCE.finditer(markdown):
        if block["label"] == "python":
            yield re.sub(rf"(?m)^{block['indent']}", "", block["code"])


def navigation() -> dict[str, dict[str, str]]:
    """Return the titles and paths that docs/README.md lists, by its headings."""
    sections = {}
    for section in (folder("docs") / "README.md").read_text("utf-8").split("\n## ")[1:]:
        rows = re.findall(r"^\| \[([^\]]+)\]\(([\w/-]+\.md)\)", section, re.MULTILINE)
        if rows:
            sections[section.partition("\n")[0]] = dict(rows)
    return sections


class _Plugin(BasePlugin):  # type: ignore[no-untyped-call, type-arg]
    def on_files(self, files: Files, /, *, config: MkDocsConfig) -> Files:
        sections = {**navigation(), "API": {}}
        for title, markdown in reference.pages():
            # In lower case, since two paths may not differ in case alone on most desktops.
            path = sections["API"][title] = f"api/{title.lower()}.md"
            files.append(File.generated(config, path, content=markdown))
        bases = json.dumps(reference.bases())
        files.append(File.generated(config, "search/bases.json", content=bases))
        config.nav = [
            {"Introduction": "README.md"},
            *({title: [dict([row]) for row in rows.items()]} for title, rows in sections.items()),
        ]
        return files

    def on_page_markdown(self, markdown: str, /, *, page: Page, **_: Any) -> str:
        if page.file.src_uri.startswith("api/"):
            return markdown
        return _FENCE.sub(_relabel, _LINK.sub(lambda link: _relink(link, page), markdown))

    def on_page_content(self, html: str, /, **_: Any) -> str:
        return _RUNNABLE.sub(r"<webml-cell continues>\g<0></webml-cell>", html)


def _relabel(block: re.Match[str]) -> str:
    labels = {"python": "{.python .runnable}", "python no-run": "python"}
    return block[0].replace(block["label"], labels.get(block["label"], block["label"]), 1)


def _relink(link: re.Match[str], page: Page) -> str:
    """The site has no copy of the repository, but its playground has the examples."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(page.file.src_uri), link["target"]))
    if not path.startswith("../"):
        return link[0]
    if re.fullmatch(r"\.\./examples/[a-z]\w*\.py", path):
        root = "../" * (page.url.count("/") + 1)
        return f'<a href="{root}playground/#example={posixpath.basename(path)}">{link["text"]}</a>'
    return link["text"]


def _render(output: Path) -> None:
    settings = folder("site") / "theme" / "mkdocs.yml"
    config = load_config(str(settings), docs_dir=str(folder("docs")), site_dir=str(output))
    config.plugins["webml"] = _Plugin()
    build(config)


if __name__ == "__main__":
    _render(Path(sys.argv[1]))

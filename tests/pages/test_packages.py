"""Lessons that use other people's packages, in the playground of a static host."""

import re

import pytest
from package_hosts import make_wheel, package_hosts, pinned_wheels
from playwright.sync_api import expect
from preludes import NO_JSPI, before_the_worker
from test_playground import Playground

from webml.cli import build, site
from webml.cli.main import main

LESSON = """\
%pip install -q greeting
import csv
import torch
from tqdm import tqdm
import greeting, helper

rows = [[float(x) for x in row] for row in tqdm(list(csv.reader(open("data.csv"))))]
print(greeting.WORD, helper.transposed(torch.tensor(rows)).tolist())
"""
FILES = {
    "data.csv": b"1,2\n3,4\n",
    "helper.py": b"def transposed(x):\n  import einops\n  return einops.rearrange(x, 'a b->b a')",
}
RESULT = "hello [[1.0, 3.0], [2.0, 4.0]]"


@pytest.fixture
def hosts():
    index = pinned_wheels("einops", "packaging", "tqdm")
    index |= make_wheel("greeting", "1.0", {"greeting.py": "from words import WORD"}, ["words"])
    index |= make_wheel("words", "1.0", {"words.py": "WORD = 'hello'"})
    with package_hosts(index=index) as hosts:
        yield hosts


@pytest.fixture
def without_docs(monkeypatch):
    """They take most of a build's time."""
    monkeypatch.setattr(site, "docs_files", dict)


def run_the_lesson(playground):
    files = [{"name": name, "mimeType": "", "buffer": data} for name, data in FILES.items()]
    playground.page.set_input_files("#upload", files)
    playground.run(LESSON)
    expect(playground.output).to_contain_text(RESULT)
    expect(playground.output).to_contain_text("2/2")


def test_a_lesson_loads_its_packages_and_runs_again_offline(page, plain_host, hosts, tmp_path):
    build.write(site.page_files(), tmp_path)
    hosts.files["/full/certifi-2026.4.22-py3-none-any.whl"] += b"!"
    requested = []
    page.context.on("request", lambda request: requested.append(request.url))
    with plain_host(tmp_path) as url:
        playground = Playground(page, url + "playground/")
        playground.run("import json, torch\ntorch.ones(1).item()")
        expect(playground.output).to_have_text("1.0")
        assert not any("packages" in each.removeprefix(url) for each in requested)

        run_the_lesson(playground)
        output = playground.output
        playground.run("import certifi")
        expect(output).to_contain_text("has the wrong SHA-256 digest")
        playground.run("!pip install absent\nimport tqdn")
        expect(output).to_contain_text("webml: absent has no build for a tab")
        expect(output).to_contain_text("ask for its package with `%pip install`")
        assert not any("tqdn" in each for each in requested)

        page.context.route("**/contourpy-*", lambda route: None)
        playground.start("import contourpy")
        expect(page.locator("#status")).to_have_text("Loading contourpy…")
        playground.button.click()
        expect(output.locator(".note")).to_have_text("Stopped.")
        page.context.unroute("**/contourpy-*")

        page.context.route(hosts.url + "**", lambda route: route.abort())
        page.reload()
        run_the_lesson(playground)
        playground.run("import contourpy")
        expect(playground.output).to_contain_text(
            re.compile(r"ModuleNotFoundError: could not fetch contourpy, since \S+ gave no answer")
        )
        playground.run(
            "from webml._host.packages import finder\nfinder.installer().bytecode.computed"
        )
        expect(playground.output).to_have_text("0")


def test_a_site_that_holds_its_packages_asks_no_other_host_and_needs_no_jspi(
    page, plain_host, hosts, tmp_path, without_docs
):
    wanted = [f"--with={name}" for name in ("tqdm", "einops", "contourpy", "greeting")]
    assert main(["build", str(tmp_path), *wanted]) == 0
    refused = []
    with plain_host(tmp_path) as url:
        page.context.route(
            lambda address: not address.startswith(url),
            lambda route: (refused.append(route.request.url), route.abort()),
        )
        before_the_worker(page, NO_JSPI)
        playground = Playground(page, url + "playground/")
        run_the_lesson(playground)
        playground.run("__import__('contourpy')")
        expect(playground.output).to_contain_text("put `import contourpy` at the top")
        playground.run(
            "import contourpy\nlen(contourpy.contour_generator(z=[[0, 1]] * 2).lines(0.5))"
        )
        expect(playground.output).to_have_text("1")
    assert not refused


CELL = """\
%pip install greeting
import einops, greeting, webml
from tqdm.auto import tqdm
from tqdm.notebook import trange

for _ in tqdm(range(2)):
    for _ in trange(3):
        pass
print(greeting.WORD, einops.__version__)
"""


@pytest.mark.slow
def test_a_cell_on_a_foreign_page_loads_packages(page, plain_host, hosts, tmp_path, without_docs):
    build.write(site.page_files(), tmp_path / "site")
    with plain_host(tmp_path / "site") as url, plain_host(tmp_path) as foreign_url:
        script = f'<script type="module" src="{url}webml.js"></script>'
        (tmp_path / "index.html").write_text(f"{script}<webml-cell><pre>{CELL}</pre></webml-cell>")
        page.goto(foreign_url)
        page.get_by_role("button", name="Run").click()
        log = page.get_by_role("log")
        expect(log).to_contain_text("hello 0.8.2")
        expect(log).to_contain_text("2/2")
        expect(log).not_to_contain_text("Warning")

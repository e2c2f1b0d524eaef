"""The built site: its links, its docs pages, and life without a network or without WebGPU."""

import html.parser
import re
from urllib.parse import unquote, urldefrag, urljoin

import pytest
from playwright.sync_api import expect
from preludes import NO_WEBGPU, before_the_worker

from webml._resources import folder
from webml.cli import build, docs

ROOT = folder("docs").parent


class Document(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.links, self.loads, self.anchors = [], [], set()
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.anchors.add(attributes.get("id"))
        if target := attributes.get("href") or attributes.get("src"):
            (self.links if tag == "a" else self.loads).append(target)


def test_every_link_of_the_site_leads_somewhere(built_site):
    pages = {path.as_uri(): Document(path) for path in built_site.rglob("*.html")}
    files = {path.as_uri() for path in built_site.rglob("*")}
    broken = []
    for address, page in pages.items():
        inner_links = [link for link in page.links if not link.startswith("https://")]
        for link in inner_links + page.loads:
            target, anchor = urldefrag(urljoin(address, link))
            target += "index.html" if target.endswith("/") else ""
            if anchor.startswith("example="):
                target = (built_site / "examples" / anchor.removeprefix("example=")).as_uri()
            elif anchor and target in pages and unquote(anchor) not in pages[target].anchors:
                target = None
            if target not in files and not link.startswith("data:"):
                broken.append((address, link))
    assert len(pages) > 20
    assert not broken


def test_every_link_of_the_markdown_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *folder("docs").rglob("*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose):
            if not (page.parent / target).exists():
                broken.append((page.name, target))
    assert not broken


def test_the_index_lists_every_page():
    listed = {path for section in docs.navigation().values() for path in section.values()}
    pages = {path.relative_to(folder("docs")).as_posix() for path in folder("docs").rglob("*.md")}
    assert listed == pages - {"README.md"}


def test_docs_show_without_python_and_can_be_searched(page, static_url):
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    page.goto(static_url + "docs/")
    expect(page.locator("webml-cell").get_by_role("button", name="Run")).to_be_visible()
    page.get_by_role("searchbox").fill("AdamW")
    page.locator("#results a[href*='api/webml.optim/#AdamW']").first.click()
    expect(page.locator("#AdamW + .signature")).to_contain_text("weight_decay=0.01")
    for name in ("Train", "Playground", "Docs", "Benchmark"):
        link = page.locator("webml-header").get_by_role("link", name=name)
        assert page.request.get(link.get_attribute("href")).ok
    assert all(url.startswith(static_url) and "/runtime/" not in url for url in requests)


def test_after_one_visit_an_example_runs_offline(new_page, plain_host, built_site):
    page = new_page(service_workers="allow")
    with plain_host(built_site.parents[1]) as host:
        url = host + "some/path/"
        page.goto(url + "docs/")
        page.wait_for_function("navigator.serviceWorker.controller")
    page.context.set_offline(True)

    page.goto(url + "docs/tutorials/tensors/")
    cell = page.locator("webml-cell").nth(1)
    cell.get_by_role("textbox").press("ControlOrMeta+a")
    page.keyboard.insert_text("print(x.device, webml.special.expit(x * 0).sum().item())\nx.nothing")
    page.keyboard.press("Shift+Enter")
    # The first example, which defines x, has been run for it.
    expect(cell.get_by_role("log")).to_contain_text("webgpu 3.0")
    expect(cell.locator(".error-line")).to_have_text("x.nothing")
    cell.get_by_role("button", name="Reset").click()
    expect(cell.get_by_role("textbox")).not_to_contain_text("nothing")

    first = page.locator("webml-cell").first
    first.get_by_role("textbox").press("#")
    expect(first.get_by_role("status")).to_have_text("Edited since it ran")
    cell.evaluate("(cell) => { cell.code = 'x'; return cell.run(); }")
    expect(cell.get_by_role("log")).to_contain_text("An earlier example was edited after it ran")


@pytest.mark.slow
def test_without_webgpu_the_docs_run_on_numpy_and_say_so(page, static_url):
    before_the_worker(page, NO_WEBGPU)
    page.goto(static_url + "docs/")
    cell = page.locator("webml-cell")
    cell.get_by_role("button", name="Run").click()
    expect(cell.get_by_role("log")).to_have_text("tensor([2., 4., 6.])")
    expect(cell.locator(".lack")).to_contain_text("no WebGPU")


def test_a_build_replaces_only_its_own_files(tmp_path):
    (tmp_path / ".webml-build.json").write_text('{"version": 1, "files": ["old.js", "kept.js"]}')
    for name in ("old.js", "kept.js", "CNAME"):
        (tmp_path / name).write_text("before")
    build.write({"kept.js": b"after"}, tmp_path, build._earlier_files(tmp_path))
    written = {path.name: path.read_text() for path in tmp_path.glob("[!.]*")}
    assert written == {"kept.js": "after", "CNAME": "before"}

"""The docs' search box, and their pages on a narrow screen."""

import re

import pytest
from playwright.sync_api import expect

from webml.cli import reference

FIRST_RESULTS = {
    "nn.Conv2d": "webml.nn/#Conv2d",
    "optim.Adam": "webml.optim/#Adam",
    "torch.nn.functional.cross_entropy": "webml.nn.functional/#cross_entropy",
    "F.conv2d(x, weight)": "webml.nn.functional/#conv2d",
    "torch.tensor": "webml/#tensor",
    "torch.sum": "webml/#sum",
    "x.sum()": "webml.tensor/#sum",
    "Tensor.add_": "webml.tensor/#add_",
    "model.state_dict": "webml.nn/#Module.state_dict",
    "nn.Linear.to": "webml.nn/#Module.to",
    "optim.AdamW.state_dict": "webml.optim/#Optimizer.state_dict",
    "StepLR.state_dict": "webml.optim.lr_scheduler/#LRScheduler.state_dict",
    "torch.distributions.normal.Normal": "webml.distributions/#Normal",
    "torch.nn.functional": "webml.nn.functional/#webmlnnfunctional",
    "dataloader": "webml.utils.data/#DataLoader",
    "torch.optim.RMSpr": "webml.optim/#RMSprop",
}
MISPLACED = """async (names) => {
    const search = await (await import("./search.js")).loadSearch();
    return names.filter((name) => search(name.replace("webml", "torch"))[0].name !== name);
}"""


def test_a_name_brings_its_reference_entry_first(page, static_url):
    page.goto(static_url + "docs/")
    box, first = page.get_by_role("searchbox"), page.locator("#results a").first
    found = {}
    for query in FIRST_RESULTS:
        box.fill(query)
        found[query] = first.get_attribute("href").removeprefix(f"{static_url}docs/api/")
    assert found == FIRST_RESULTS

    box.fill("half precision")
    expect(first).to_have_attribute("href", re.compile("docs/half-precision/"))
    for query in ("qqqq.constructor.(", ".", "<img src=qqqq>"):
        box.fill(query)
        expect(page.locator("#results")).to_have_text("Nothing found.")


@pytest.mark.slow
def test_every_entry_is_first_for_its_own_name(page, static_url):
    anchors = {title: re.findall(r"\{: #(\S+) \}", text) for title, text in reference.pages()}
    names = [f"{title}.{anchor}" for title in anchors for anchor in anchors[title]]
    assert len(names) > 1500
    page.goto(static_url + "docs/")
    assert page.evaluate(MISPLACED, [*anchors, *names]) == []


def test_a_search_whose_parts_failed_to_load_can_be_tried_again(page, static_url):
    page.goto(static_url + "docs/")
    page.route("**/minisearch.js*", lambda route: route.abort())
    page.get_by_role("searchbox").fill("nn.Conv2d")
    retry = page.get_by_role("button", name="Try again")
    expect(retry).to_be_visible()

    # Chromium fetches a missing script again by itself, but no browser forgets a damaged one.
    page.unroute_all()
    damaged = {"body": "export default class {", "content_type": "text/javascript"}
    page.route("**/minisearch.js*", lambda route: route.fulfill(**damaged))
    with page.expect_response("**/minisearch.js*"):
        retry.click()
    expect(retry).to_be_visible()

    page.unroute_all()
    page.route("**/search_index.json", lambda route: route.fulfill(status=503))
    with page.expect_response("**/search_index.json"):
        retry.click()
    expect(page.locator("#results")).to_contain_text("could not be loaded")

    page.unroute_all()
    retry.click()
    page.keyboard.press("Enter")  # Even before the index has arrived.
    expect(page).to_have_url(re.compile("api/webml.nn/#Conv2d$"))


@pytest.mark.parametrize(
    "pattern", ["api/*parametrize/index.html", pytest.param("**/*.html", marks=pytest.mark.slow)]
)
def test_pages_fit_a_narrow_screen(new_page, static_url, built_site, pattern):
    page = new_page(viewport={"width": 320, "height": 700})
    widths = {}
    for path in (built_site / "docs").glob(pattern):
        page.goto(static_url + path.relative_to(built_site).as_posix())
        widths[page.evaluate("document.documentElement.scrollWidth")] = page.url
    assert list(widths) == [320], widths

"""The page on which a visitor measures their own GPU."""

import re

import pytest
from playwright.sync_api import expect
from preludes import NO_JSPI, NO_WEBGPU, before_the_worker

ROWS = "#rows tr:not(.section)"
PRODUCT = "within .* of float64.*FLOP/s"
STOP_AFTER_THE_FIRST_RESULT = """() => {
    const observer = new MutationObserver(() => {
        if (!document.querySelector("#rows .done")) return;
        observer.disconnect();
        document.querySelector("#stop").click();
    });
    observer.observe(document.querySelector("#rows"), { childList: true });
}"""


def test_a_visitor_runs_stops_and_copies_without_jspi(new_page, site_url):
    page = new_page(permissions=["clipboard-read", "clipboard-write"])
    before_the_worker(page, NO_JSPI)
    page.goto(site_url + "benchmark/")
    run, copy = (page.get_by_role("button", name=name) for name in ("Run", "Copy"))
    status, rows = page.get_by_role("status"), page.locator(ROWS)
    expect(run).to_be_enabled()
    is_software = "software" in page.locator("#setup").inner_text()
    expect(page.get_by_label("Size")).to_have_value("toy" if is_software else "laptop")
    expect(page.locator("#software")).to_be_visible(visible=is_software)

    page.get_by_label("Size").select_option("full")
    expect(rows.first).to_contain_text("4096")
    page.get_by_label("Size").select_option("toy")
    # From within the page, since a fast GPU could finish before Playwright had pressed Stop.
    page.evaluate(STOP_AFTER_THE_FIRST_RESULT)
    run.click()
    expect(status).to_have_text("Stopped")
    expect(rows.first).to_have_text(re.compile(PRODUCT), timeout=5000)
    expect(rows.last).to_have_class("waiting", timeout=5000)

    copy.click()
    expect(status).to_have_text("Copied as Markdown")
    copied = page.evaluate("navigator.clipboard.readText()")
    for cell in rows.first.locator("td").all_inner_texts():
        assert f"| {cell} |" in copied
    assert page.locator("#setup").inner_text() in copied

    page.evaluate("navigator.clipboard.writeText = () => Promise.reject(new Error()), null")
    copy.click()
    expect(page.get_by_label("The table as Markdown")).to_be_visible()
    expect(page.get_by_label("The table as Markdown")).to_have_value(copied)

    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.locator(".card").evaluate("card => card.scrollWidth <= card.clientWidth")


@pytest.mark.slow
def test_a_run_after_a_stop_measures_every_workload_without_jspi(new_page, site_url):
    page = new_page(permissions=["clipboard-read", "clipboard-write"])
    before_the_worker(page, NO_JSPI)
    page.goto(site_url + "benchmark/")
    run = page.get_by_role("button", name="Run")
    status, rows = page.get_by_role("status"), page.locator(ROWS)
    expect(run).to_be_enabled()
    page.get_by_label("Size").select_option("toy")
    run.click()
    page.get_by_role("button", name="Stop").click()
    expect(status).to_have_text("Stopped")

    run.click()
    for row in rows.all():
        expect(row).to_have_class(re.compile("done|failed"))
    expect(status).to_have_text("Done", timeout=5000)
    patterns = [PRODUCT, "loss went from 4.* ms", "agree.*tokens/s"]
    patterns += ["MLP.*loss went.* mscaptured: .* ms", "CNN.*loss went.* mscaptured: .* ms"]
    patterns += ["times as fast.*loss went from 4.* msbefore: .* ms"]
    expect(rows).to_have_text(list(map(re.compile, patterns)), timeout=5000)

    page.get_by_role("button", name="Copy").click()
    expect(status).to_have_text("Copied as Markdown")
    copied = page.evaluate("navigator.clipboard.readText()")
    for cell in page.locator("#rows td").all_inner_texts():
        assert re.sub("\n(.*)", r" (\1)", f"| {cell}") + " |" in copied


def test_a_failed_start_can_be_tried_again_and_a_lack_of_webgpu_is_named(page, site_url):
    before_the_worker(page, NO_WEBGPU)
    page.context.route("**/manifest.json", lambda route: route.abort(), times=1)
    page.goto(site_url + "benchmark/")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("alert")).to_contain_text("WebGPU")
    assert not re.search("NumPy|device=", page.locator("main").text_content())
    expect(page.get_by_role("button", name="Try again")).to_be_hidden()
    expect(page.get_by_role("button", name="Run")).to_be_disabled()

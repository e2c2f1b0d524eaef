"""Photographs the training page in mid-run, for the README. It is meant for a real GPU.

PYTHONPATH=tests/support python tests/pages/take_screenshot.py docs/images/training-page.png [TEXT]
"""

import sys

from page_driver import TrainingPage
from playwright.sync_api import sync_playwright

from webml.cli import browser, site
from webml.cli.server import Server


def main(destination, text=None):
    with Server(site.page_files()) as server, sync_playwright() as playwright:
        chromium = browser.launch(playwright, browser.launch_options())
        page = chromium.new_page(viewport={"width": 1280, "height": 980})
        page.set_default_timeout(600_000)
        app = TrainingPage(page, server.url)
        if text:
            app.choose("Choose text files", text)
        steps = int(app["[name=steps]"].input_value())
        app.press("Train")
        app.wait_for_step(steps * 0.8)
        page.screenshot(path=destination)


if __name__ == "__main__":
    main(*sys.argv[1:])

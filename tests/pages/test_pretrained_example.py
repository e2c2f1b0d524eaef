"""The gallery's example of transformers, in the playground and with the hub's own models."""

import re

import pytest
from playwright.sync_api import expect
from transformers_tab import hosts_with_regex

from webml.cli import site
from webml.cli.server import Server

EXAMPLE = "examples/pretrained.py"


@pytest.mark.slow
def test_the_pretrained_example_judges_and_writes(page, tmp_path):
    with hosts_with_regex(), Server(files := site.page_files()) as server:
        # A software adapter needs many seconds for each token.
        files[EXAMPLE] = site.read(files[EXAMPLE]).replace(b"tokens=30", b"tokens=3")
        page.goto(server.url + "playground/")
        page.select_option("#gallery", label="Pretrained models from transformers")
        expect(page.get_by_role("textbox", name="Python code")).to_contain_text("DistilBERT")
        button, output = page.locator("#run"), page.get_by_role("log", name="Output")
        button.click()
        expect(button).not_to_have_text("Run")
        expect(button).to_have_text("Run", timeout=1800_000)
        page.screenshot(path=tmp_path / "page.png")
        expect(output).to_contain_text(re.compile(r"POSITIVE \S+\s+A warm and funny film"))
        expect(output).to_contain_text(re.compile(r"NEGATIVE \S+\s+I want my two hours back"))
        expect(output).to_contain_text(re.compile(r"The best thing about the sea is( \w+){2}"))
        expect(output).not_to_contain_text(re.compile("Warning|Traceback|not supported|0.00B"))

"""Works the playground as a visitor does."""

from playwright.sync_api import expect


class Playground:
    def __init__(self, page, url):
        self.page = page
        self.editor = page.get_by_role("textbox", name="Python code")
        self.output = page.get_by_role("log", name="Output")
        self.button = page.locator("#run")
        page.goto(url)

    def write(self, code):
        self.editor.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(code)

    def start(self, code):
        self.write(code)
        self.button.click()

    def run(self, code):
        self.start(code)
        expect(self.button).to_have_text("Run")

    def download(self, name):
        return self.saved_by(f"Download {name}")

    def saved_by(self, button):
        """Press a button, and return the bytes that it downloads."""
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button, exact=True).click()
        return download.value.path().read_bytes()

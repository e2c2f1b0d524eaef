"""Uses the chat page as a person does, for its tests and for benchmarks/assistant.py."""

from page_driver import expect
from preludes import before_the_worker


class ChatPage:
    """``prelude`` is JavaScript that runs in the worker before anything else."""

    def __init__(self, page, site_url, prelude="", fragment=""):
        self.page = page
        if prelude:
            before_the_worker(page, prelude)
        page.goto(f"{site_url}chat/{fragment}")
        expect(self["#chat[data-state=idle], #notices .error"]).to_be_visible()
        errors = self["#notices .error"].all_inner_texts()
        assert errors == [], errors

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def in_python(self, source):
        script = """async (source) => (await import("./backend.js")).python.run(source)"""
        return self.page.evaluate(script, source)

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def choose_folder(self, folder):
        with self.page.expect_file_chooser() as chooser:
            self.press("Choose a folder")
        chooser.value.set_files(folder)
        expect(self["#model-files-name"]).to_contain_text(f"{folder.name}: ")

    def talk_to_folder(self, folder):
        self["#origin"].select_option("files")
        self.choose_folder(folder)

    def talk_to_hub(self, name):
        self["#origin"].select_option("hub")
        self["#hub-name"].fill(name)

    def configure(self, **options):
        if self["#advanced"].get_attribute("open") is None:
            self["#advanced summary"].click()
        for name, value in options.items():
            self[f"[name={name}]"].fill(str(value))

    def send(self, text):
        self["#message"].fill(text)
        self["#message"].press("Enter")

    def ask(self, text):
        """Returns the text of each side's reply, and fails if one shows an error."""
        self.send(text)
        expect(self["#message"]).to_have_value("")
        return self.replies()

    def replies(self):
        self.wait_until_idle()
        errors = self.last(".error").all_inner_texts()
        assert errors == [], errors
        return self.last("article .words").all_text_contents()

    def last(self, selector):
        """A part of the last turn."""
        return self[f"#turns > li:last-child {selector}"]

    def wait_until_idle(self):
        expect(self["#chat"]).to_have_attribute("data-state", "idle")

    def start_anew(self):
        self.press("New chat")
        self.press("Start anew")
        expect(self["#turns > li"]).to_have_count(0)

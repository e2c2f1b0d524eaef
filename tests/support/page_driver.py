"""Uses the training page as a person does, for the tests of that page."""

import zipfile
from pathlib import Path

import pytest
import small_gpt
from preludes import before_the_worker

from webml.cli import hub_mirror

HUB_NAME = "tests/small-gpt"
# Settings for the small model, which keep a run short.
QUICK = {"batch_size": 2, "validation_tokens": 32, "sample_tokens": 4, "learning_rate": 0.01}


def expect(subject):
    from playwright.sync_api import expect

    return expect(subject)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves a small GPT-2 as HUB_NAME, and gives the list of the files that were asked for."""
    folder = small_gpt.write_model(tmp_path / "small-gpt")
    requested = []

    def fetch(repository, revision, name, progress):
        requested.append(name)
        return folder / name if repository == HUB_NAME and (folder / name).exists() else None

    monkeypatch.setattr(hub_mirror, "fetch", fetch)
    return requested


class TrainingPage:
    """``prelude`` is JavaScript that runs in the worker before anything else."""

    def __init__(self, page, url, prelude="", wait=True):
        self.page = page
        if prelude:
            before_the_worker(page, prelude)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        if wait:
            self.wait_until_ready()

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def wait_until_ready(self):
        expect(self["#train:enabled, #notices .error"]).to_be_visible()
        errors = self["#notices .error"].all_inner_texts()
        assert errors == [], errors

    def reload(self):
        self.page.reload()
        self.wait_until_ready()

    def in_worker(self, source):
        return self.page.workers[-1].evaluate(source)

    def run_python(self, source):
        run = """async (source) => (await import("./train/backend.js")).python.run(source)"""
        return self.page.evaluate(run, source)

    def when_saving(self, step, fault):
        """Calls ``fault(stream, done)`` as a run that saves each step begins to save ``step``."""
        self.in_worker(f"""() => {{
            const {{ createWritable }} = FileSystemFileHandle.prototype;
            const {{ promise, resolve }} = Promise.withResolvers();
            self.hasHappened = promise.then(() => true);
            let saves = 0;
            FileSystemFileHandle.prototype.createWritable = async function () {{
                const stream = await createWritable.call(this);
                if (this.name === "last.safetensors" && saves++ === {step}) {{
                    ({fault})(stream, () => resolve());
                }}
                return stream;
            }};
        }}""")

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def choose(self, button, files):
        with self.page.expect_file_chooser() as chooser:
            self.press(button)
        chooser.value.set_files(files)

    def choose_text(self, files):
        """``files`` holds bytes by name."""
        uploads = [
            {"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()
        ]
        self.choose("Choose text files", uploads)

    def drop(self, name, text):
        self.page.evaluate(
            """([name, text]) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([text], name));
                document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }""",
            [name, text],
        )

    def choose_encoding(self, label):
        self.page.get_by_label("Encoding").select_option(label=label)

    def start_from_hub(self, method, name=HUB_NAME):
        self["#origin"].select_option("hub")
        self["#hub-name"].fill(name)
        self["#hub-name"].blur()
        self.page.get_by_role("radio", name=method).check()

    def configure(self, **settings):
        if self["#advanced"].get_attribute("open") is None:
            self["#advanced summary"].click()
        for name, value in settings.items():
            self[f"[name={name}]"].fill(str(value))

    def train(self, name):
        """Presses Train, and waits until the run ``name`` has begun."""
        self.press("Train")
        self.wait_for(
            """(name) => $("#run-name").textContent === name && $("#step").textContent !== "–" """,
            name,
        )

    def wait_for(self, predicate, argument=None):
        """Waits for a JavaScript function, and fails at once if the page shows an error."""
        self.page.wait_for_function(
            f"""(argument) => {{
                const $ = (selector) => document.querySelector(selector);
                if (({predicate})(argument)) return true;
                const error = $(".results .notice.error");
                if (error) throw new Error(error.textContent);
            }}""",
            arg=argument,
        )

    def wait_for_status(self, status):
        self.wait_for("""(status) => $("#run-status").textContent === status""", status)

    def wait_for_step(self, step):
        self.wait_for(
            """(step) => parseInt($("#step").textContent.replace(",", "")) >= step""", step
        )

    def stop(self):
        self.press("Stop")
        self.wait_for_status("Stopped")

    @property
    def step(self):
        return int(self["#step"].inner_text().split(" / ")[0].replace(",", ""))

    def saved(self, name):
        """The row of a run or a model in the list of what the browser keeps."""
        return self.page.get_by_role("listitem", name=name, exact=True)

    def generate(self, prompt, tokens, temperature=0.8):
        """Returns the text of each new token."""
        self["#prompt"].fill(prompt)
        self["#prompt-tokens"].fill(str(tokens))
        self["#temperature"].fill(str(temperature))
        self.press("Generate")
        self.wait_for("""() => !$("#attention").hidden""")
        return self["#output span"].all_text_contents()

    def export(self, choice, destination, saved=None, format="transformers"):
        """Downloads the open run, or a saved one. Unless ``destination`` is a zip, unpacks it."""
        self.press("Export", self.saved(saved) if saved else self["#run"])
        self["#export-format"].select_option(format)
        with self.page.expect_download() as download:
            self["#export-choices"].get_by_role("button", name=choice).click()
        if Path(destination).suffix == ".zip":
            download.value.save_as(destination)
        else:
            with zipfile.ZipFile(download.value.path()) as archive:
                archive.extractall(destination)
        self.press("Close")
        return destination


def exported_weights(folder):
    from safetensors.numpy import load_file

    return load_file(folder / "model.safetensors")

"""From the training page to the chat page: a run answers beside its base, and is taken away."""

import json
from urllib.parse import quote

import pytest
import small_llama
from chat_driver import ChatPage
from page_driver import TrainingPage, expect
from preludes import NO_JSPI, NO_WEBGPU
from test_chat_page import on_the_desktop

from webml.cli import hub_mirror

ANSWER = "<i>Yes"
PROMPTS = ("1?", "2?", "3?", "Hello")
CHATS = "".join(json.dumps({"prompt": each, "completion": ANSWER}) + "\n" for each in PROMPTS)
SETTINGS = {"steps": 30, "warmup_steps": 0, "learning_rate": 0.02, "sample_every": 0}


def open_with_chats(page, site_url, chats=CHATS):
    trainer = TrainingPage(page, site_url, NO_WEBGPU + NO_JSPI)
    trainer.drop("my #1 + 2.jsonl", chats)
    expect(trainer["#text-size"]).to_have_text("4 conversations")
    return trainer


def start_from_folder(trainer, folder, method):
    trainer["#origin"].select_option("files")
    trainer.choose("Choose a folder", folder)
    trainer.page.get_by_role("radio", name=method).check()


def train(trainer, quantize=None, **changes):
    """Returns the name of the finished run."""
    trainer.configure(**SETTINGS | changes)
    if quantize:
        trainer["[name=quantize]"].select_option(quantize)
    trainer.press("Train")
    trainer.wait_for_status("Finished")
    return trainer["#run-name"].inner_text()


def chat_with(trainer, site_url, run):
    """Follows the link in the run's row, in another tab."""
    address = trainer.saved(run).get_by_role("link", name="Chat").get_attribute("href")
    app = ChatPage(
        trainer.page.context.new_page(), site_url, fragment=address.removeprefix("chat/")
    )
    app.configure(temperature=0, max_new_tokens=12)
    return app


@pytest.mark.slow
@pytest.mark.parametrize("quantize", [None, "int8"])
def test_the_whole_loop_from_a_dropped_file_to_gguf(page, site_url, tmp_path, quantize):
    import gguf

    small_llama.write_model(base := tmp_path / "llama")
    trainer = open_with_chats(page, site_url)
    start_from_folder(trainer, base, "LoRA")
    run = train(trainer, quantize)

    app = chat_with(trainer, site_url, run)
    expect(app["#model-status"]).to_have_text("Loaded.")
    options = {"loading": {"quantize": quantize}, "max_new_tokens": 12}
    assert app.ask("1?") == [ANSWER, on_the_desktop(base, "1?", **options)]
    expect(app.last("h3")).to_have_text([f"{run} · step 30", "llama · base model"])
    expect(app.last("article:first-child .notice")).to_have_count(0)  # It wrote its end token.
    # Each side goes on from its own replies, and the base has no weights of its own.
    assert app.ask("2?")[1] == on_the_desktop(base, "1?", "2?", **options)
    assert app.in_python(
        "import chat_page\n"
        "tuned, base = ({id(weight) for weight in side.model.state_dict(keep_vars=True).values()}"
        " for side in chat_page._sides.values())\n"
        "base < tuned"
    )
    app.page.get_by_label("Answer beside its base model").uncheck()
    assert len(app.ask("3?")) == 1

    adapter = trainer.export("Latest model", tmp_path / "adapter", format="peft")
    assert json.loads((adapter / "adapter_config.json").read_text())["peft_type"] == "LORA"
    folder = trainer.export("Latest model", tmp_path / "gguf", format="gguf")
    fields = gguf.GGUFReader(folder / "model.gguf").fields
    assert fields["tokenizer.chat_template"].contents() == small_llama.TEMPLATE

    merged = trainer.export("Latest model", tmp_path / "merged.zip")
    app.start_anew()
    app["#origin"].select_option("files")
    app["#model-files"].set_input_files(merged)
    assert app.ask("1?") == [ANSWER]


@pytest.mark.slow
def test_a_fully_trained_run_needs_its_bases_files(page, site_url, tmp_path):
    small_llama.write_model(base := tmp_path / "llama")
    small_llama.write_model(other := tmp_path / "other", intermediate_size=32)
    trainer = open_with_chats(page, site_url)
    start_from_folder(trainer, base, "Full")
    app = chat_with(trainer, site_url, train(trainer))
    expect(app["#model-files-name"]).to_contain_text("started from the files of llama")

    app.choose_folder(other)
    app.send("1?")
    expect(app.last(".error")).to_contain_text("did not start from other")
    expect(app.last(".replies .words").first).to_have_text(ANSWER)
    app.choose_folder(base)
    app.press("Regenerate")
    assert app.replies() == [ANSWER, on_the_desktop(base, "1?", max_new_tokens=12)]


@pytest.mark.slow
def test_either_checkpoint_can_answer(page, site_url, tmp_path):
    small_llama.write_model(base := tmp_path / "llama")
    # Whichever of these is held out only gets less likely, so an early validation is the best.
    chats = "".join(json.dumps({"prompt": "?", "completion": each * 9}) + "\n" for each in "abcd")
    trainer = open_with_chats(page, site_url, chats)
    start_from_folder(trainer, base, "Full")
    app = chat_with(trainer, site_url, run := train(trainer, validate_every=1))
    app["#compare"].uncheck()
    replies = []
    for checkpoint in ("Latest", "Best"):
        option = app["#checkpoint option"].filter(has_text=checkpoint).text_content()
        app["#checkpoint"].select_option(label=option)
        folder = trainer.export(f"{checkpoint} model", tmp_path / checkpoint)
        replies += app.ask("Hi")
        assert replies[-1] == on_the_desktop(folder, "Hi", max_new_tokens=12)
        expect(app.last("h3")).to_have_text(option.replace(f"{checkpoint},", f"{run} ·"))
        app.start_anew()
    assert replies[0] != replies[1]


@pytest.mark.slow
def test_runs_of_models_that_had_no_template(page, site_url, tmp_path, monkeypatch):
    trainer = open_with_chats(page, site_url)
    app = chat_with(trainer, site_url, train(trainer, steps=100))
    # Its tokens are characters, so its reply ends in a blank line and not in a token.
    assert app.ask("1?") == [ANSWER]
    expect(app.last(".notice")).to_have_count(0)
    expect(app["#compare"]).to_be_hidden()

    small_llama.write_model(base := tmp_path / "plain")
    small_llama.write_tokenizer(base, template=None)
    files = {file.name: file for file in base.iterdir()}
    monkeypatch.setattr(hub_mirror, "fetch", lambda _, __, name, progress: files.get(name))
    trainer.start_from_hub("Full", "tests/plain")
    trainer.configure(**SETTINGS | {"steps": 2})
    trainer.train(run := "my #1 + 2-plain")
    trainer.wait_for_status("Finished")
    app.start_anew()
    app.page.evaluate("(hash) => location.hash = hash", f"run={quote(run)}")
    expect(app["#compare"]).to_be_visible()
    expect(app["#model-status"]).to_have_text("Loaded.")
    assert len(app.ask("1?")) == 2
    expect(app.last("h3").last).to_have_text("plain · base model")

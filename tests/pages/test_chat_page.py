"""The chat page's controls. Its replies are compared with `Conversation`'s on the desktop."""

import json
import re
import threading

import pytest
import small_llama
from chat_driver import ChatPage
from page_driver import HUB_NAME, expect
from page_driver import hub as hub
from paths import ROOT
from preludes import NO_JSPI, NO_WEBGPU
from test_page_faults import KILL_PYTHON, lose_the_device_at

import webml
from webml.cli import hub_mirror
from webml.models import Conversation, load_model, load_tokenizer

GREEDY = {"temperature": 0, "max_new_tokens": 6}


@pytest.fixture
def llama(tmp_path):
    small_llama.write_model(tmp_path / "llama")
    return tmp_path / "llama"


def on_the_desktop(folder, *messages, loading=None, **options):
    """Return the reply to the last of some messages, between which the model replies."""
    model = load_model(folder, "cpu", **loading or {})
    chat = Conversation(model, load_tokenizer(folder), **GREEDY | options)
    return ["".join(chat.send(message)) for message in messages][-1]


def test_a_conversation_without_webgpu_or_jspi(page, site_url, llama):
    app = ChatPage(page, site_url, NO_WEBGPU + NO_JSPI)
    expect(app["#notices"]).to_contain_text("runs on the CPU")
    app["#origin"].select_option("files")
    app.send("<b>Hi</b>")
    expect(app["#model-notices"]).to_contain_text("Choose the model's folder")
    expect(app["#message"]).to_have_value("<b>Hi</b>")

    for name, advice in {
        "model.gguf": "is for llama.cpp",
        "adapter_config.json": "without its base model",
        "run.json": "Import a run on the training page",
    }.items():
        app["#model-files"].set_input_files({"name": name, "mimeType": "", "buffer": b"{}"})
        app.press("Load the model")
        expect(app["#model-notices"]).to_contain_text(advice)

    app.choose_folder(llama)
    app.configure(**GREEDY)
    assert app.ask("<b>Hi</b>") == [first := on_the_desktop(llama, "<b>Hi</b>")]
    expect(app.last(".question .words")).to_have_text("<b>Hi</b>")
    expect(app.last(".notice")).to_contain_text("Cut off after 6 tokens")
    assert first in app["#announcement"].text_content()
    expect(app["#message"]).to_be_focused()

    read = int(re.search(r"Read (\d+) new of \1 ", app.last(".hint").inner_text())[1])
    assert app.ask("More") == [on_the_desktop(llama, "<b>Hi</b>", "More")]
    new, total = map(int, re.findall(r"\d+", app.last(".hint").inner_text())[:2])
    assert total - new >= read

    # What does not fit stays on the page, and does not block what follows.
    app.send("long " * 40)
    expect(app.last(".error")).to_contain_text(re.compile(r"context is full: .* sees 128\. Edit"))
    app.configure(max_new_tokens="")
    app.ask("?")
    expect(app.last(".warning")).to_contain_text("the context is full")
    expect(app["#context"]).to_have_text("128 of the context's 128 tokens")

    app.configure(**GREEDY)
    app.press("Edit", app["#turns > li"].first)
    page.get_by_role("textbox", name="Edit").fill("Other")
    page.keyboard.press("Enter")
    expect(app["#question"]).to_have_text("Drop your 3 later messages?")
    app.press("Cancel", app["#question-dialog"])
    expect(app["#turns > li"]).to_have_count(4)
    app.press("Send the edit")
    app.press("Drop")
    expect(app["#turns > li"]).to_have_count(1)
    assert app.replies() == [plain := on_the_desktop(llama, "Other")]

    app["#system"].fill("Be brief.")
    app.press("Regenerate")
    assert app.replies() == [brief := on_the_desktop(llama, "Other", system="Be brief.")]
    assert brief != plain
    with page.expect_download() as download:
        app.press("Download")
    saved = json.loads(download.value.path().read_text("utf-8"))["messages"]
    assert [message["content"] for message in saved] == ["Be brief.", "Other", brief]

    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    with page.expect_event("dialog") as leaving:
        page.close(run_before_unload=True)
    assert leaving.value.type == "beforeunload"
    leaving.value.accept()


def test_the_cost_of_few_bits_is_the_one_in_the_docs():
    hints = (ROOT / "site/chat/picker.js").read_text("utf-8")
    table = (ROOT / "docs/quantization.md").read_text("utf-8")
    for row, name in [("None", "float32"), ('"int8"', "int8"), ('"int4"', "int4")]:
        stated, measured = (
            set(re.findall(r"[\d.]+(?:%| MB)", re.search(start + ".*", text)[0]))
            for start, text in [(f"  {name}: ", hints), (rf"\| `{row}` \|", table)]
        )
        assert stated == measured != set()


@pytest.mark.slow
def test_each_option_and_precision_reaches_the_model(page, site_url, llama):
    app = ChatPage(page, site_url, NO_WEBGPU)
    app.talk_to_folder(llama)
    greedy = {"temperature": 0, "max_new_tokens": 40}
    app.configure(**greedy)
    assert app.ask("Hi") == [plain := on_the_desktop(llama, "Hi", **greedy)]

    def again(**options):
        app.configure(**{"top_k": "", "top_p": "", "repetition_penalty": 1, **greedy, **options})
        app.press("Regenerate")
        return app.replies()[0]

    penalized = on_the_desktop(llama, "Hi", **greedy, repetition_penalty=3)
    assert again(repetition_penalty=3) == penalized != plain
    assert len({plain, *(again(temperature=2) for _ in range(4))}) > 2
    assert again(temperature=1, top_k=1) == again(temperature=1, top_p=0.01) == plain

    for precision, loading in {
        "float16": {"dtype": webml.float16},
        "bfloat16": {"dtype": webml.bfloat16},
        "int8": {"quantize": "int8"},
        "int4": {"quantize": "int4"},
    }.items():
        app["#precision"].select_option(precision)
        expect(app["#model-status"]).to_be_empty()
        assert again() == on_the_desktop(llama, "Hi", loading=loading, **greedy)
        expect(app.last("h3")).to_have_text(f"llama · {precision}")
        weights = "__import__('chat_page')._sides['model'].model.state_dict().values()"
        wanted = load_model(llama, "cpu", **loading).state_dict()
        sizes = app.in_python(f"[weight.nbytes for weight in {weights}]")
        assert sizes == [weight.nbytes for weight in wanted.values()]

    expect(app["#precision-hint"]).to_contain_text(
        re.compile("clearly worse.*CPU it is also slower")
    )

    app.configure(top_p=2)
    app["#advanced summary"].click()
    app.send("Kept")
    expect(app["[name=top_p]"]).to_be_focused()
    expect(app["#message"]).to_have_value("Kept")


@pytest.mark.slow
def test_stop_keeps_what_was_written_and_a_dead_python_loses_nothing(page, site_url, tmp_path):
    small_llama.write_model(folder := tmp_path / "long", max_position_embeddings=100_000)
    app = ChatPage(page, site_url, NO_WEBGPU)
    app.talk_to_folder(folder)
    # Without an end token, only Stop ends a reply.
    app.press("Load the model")
    expect(app["#model-status"]).to_have_text("Loaded.")
    app.in_python("import chat_page\nchat_page._sides['model'].conversation._ends = []")
    app.configure(max_new_tokens="", temperature=2)
    for stop in (lambda: app.press("Stop"), lambda: page.keyboard.press("Escape")):
        app.send("Go")
        expect(app.last("article[aria-busy=true] .words")).to_contain_text(re.compile(r"\S"))
        app.send("Too soon")
        stop()
        assert app.replies()[0]
        expect(app.last(".notice")).to_have_text("Stopped.")
        expect(app["#message"]).to_have_value("Too soon")

    app.press("Regenerate")
    expect(app["#stop"]).to_be_focused()
    page.workers[-1].evaluate(KILL_PYTHON)
    expect(app.last(".error")).to_contain_text(re.compile("Python died.*messages are kept"))
    app.configure(**GREEDY)
    app.press("Regenerate")
    expect(app.last(".hint")).to_contain_text("wrote")
    expect(app["#turns > li"]).to_have_count(2)

    # Work that never lets a message in gives way to a second press.
    app.in_python(
        "import chat_page, itertools\n"
        "chat_page.reply = lambda *_: any(n < 0 for n in itertools.count())"
    )
    app.press("Regenerate")
    app.press("Stop")
    app["#stop"].press("Enter")
    expect(app.last(".notice")).to_have_text("Stopped.")
    app.press("Regenerate")
    expect(app.last(".hint")).to_contain_text("wrote")


@pytest.mark.slow
def test_hub_names_addresses_and_their_faults(page, site_url, hub, llama, monkeypatch):
    app = ChatPage(page, site_url, NO_WEBGPU, "#run=gone")
    expect(app["#model-notices"]).to_contain_text("no run named “gone”")
    for typed, message in {
        "just words": "as owner/name",
        "https://example.org/a/b": "as owner/name",
        "https://huggingface.co/datasets/a/b": "as owner/name",
        "https://huggingface.co/a/b/tree/main/onnx": "subfolder",
        "tests/absent": "tests/absent",
        HUB_NAME: "only continues texts",
    }.items():
        app.talk_to_hub(typed)
        app.press("Load the model")
        expect(app["#model-notices"]).to_contain_text(message)
    assert "model.safetensors" not in hub

    revisions, may_finish = set(), threading.Event()

    def fetch(repository, revision, name, progress):
        revisions.add((repository, revision))
        if name == "model.safetensors":
            progress("", 1000, 4000)
            may_finish.wait(120)
        return llama / name if (llama / name).exists() else None

    monkeypatch.setattr(hub_mirror, "fetch", fetch)
    app.talk_to_hub(" https://hf.co/tests/llama/blob/v2/config.json?download=true ")
    app.configure(**GREEDY)
    app.send("Hi")
    expect(app["#transfer"]).to_contain_text("Downloading model.safetensors: 1 kB of 4 kB")
    app.press("Stop")
    expect(app.last(".notice")).to_have_text("Stopped.")
    expect(app["#transfer"]).to_be_hidden()
    may_finish.set()
    app.press("Regenerate")
    assert app.replies() == [on_the_desktop(llama, "Hi")]
    assert revisions == {("tests/llama", "v2")}


@pytest.mark.slow
def test_on_the_gpu_without_jspi_a_conversation_outlives_its_device(page, site_url, llama):
    app = ChatPage(page, site_url, NO_JSPI)
    expect(app["#device"]).to_contain_text("WebGPU")
    app.talk_to_folder(llama)
    app.configure(**GREEDY)
    assert app.ask("Hi") == [on_the_desktop(llama, "Hi")]
    assert app.in_python("import webml\nwebml.webgpu.stats()['dispatches']") > 0

    page.workers[-1].evaluate(lose_the_device_at("createCommandEncoder"))
    app.send("More")
    expect(app.last(".error")).to_contain_text("device was lost")
    app.press("Regenerate")
    assert app.replies() == [on_the_desktop(llama, "Hi", "More")]

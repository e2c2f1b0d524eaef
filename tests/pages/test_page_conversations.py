"""The training page with conversations."""

import json

import pytest
import small_llama
from page_driver import TrainingPage, expect
from preludes import NO_JSPI, NO_WEBGPU

CHATS = "".join(
    json.dumps({"prompt": f"What is <b>{n}</b>?", "completion": "It is odd." * (1 + n // 5 * 20)})
    + "\n"
    for n in range(6)
).encode()


@pytest.mark.slow
def test_conversations_are_shown_learned_and_kept(page, site_url, tmp_path):
    small_llama.write_model(tmp_path / "llama")
    app = TrainingPage(page, site_url, NO_WEBGPU + NO_JSPI)
    app.choose_text({"chats.jsonl": CHATS + b'{"prompt": "Why?"}'})
    expect(app["#text-notices"]).to_contain_text("chats.jsonl, line 7: the completion is missing")
    app.press("Read it as plain text")
    expect(app["#text-size"]).to_contain_text("characters")
    expect(app["#example"]).to_be_hidden()

    app.choose_text({"chats.jsonl": CHATS})
    expect(app["#text-size"]).to_have_text("6 conversations")
    expect(app["#example-text"]).to_contain_text("User:")
    app["#origin"].select_option("files")
    app.choose("Choose a folder", tmp_path / "llama")
    expect(app["#example-text mark"]).to_have_text("It is odd.<|im_end|>")
    expect(app["#example-text"]).to_contain_text("<|im_start|>user")
    expect(app["#example-facts"]).to_contain_text("128 tokens: 1 of 6 conversations")

    app.configure(steps=2, sample_tokens=3)
    app.train("chats-llama-lora")
    app.wait_for_status("Finished")
    reply = app["#sample-after"].text_content()
    assert reply.startswith("What is <b>0</b>?\n")
    address = "chat/#run=chats-llama-lora"
    expect(app["#chat"]).to_be_visible()
    expect(app["#chat"]).to_have_attribute("href", address)

    app.reload()
    expect(app.saved("chats-llama-lora").get_by_role("link")).to_have_attribute("href", address)
    app.press("Open", app.saved("chats-llama-lora"))
    app.wait_for_status("Finished")
    assert app["#sample-after"].text_content() == reply
    app.press("Show the Python")
    expect(app["#script"]).to_contain_text("read_conversations(['chats.jsonl'])")

"""End tokens, the repetition penalty, a cache that grows and is reused, and `webml chat`."""

import asyncio
import io
import json
import os
import subprocess
import sys

import pytest
import small_llama
from systems import posix_only

import webml
from webml.cli.chat import as_text
from webml.cli.main import main
from webml.models import (
    ContextFullError,
    Conversation,
    decoder,
    generation,
    load_model,
    load_model_async,
    load_tokenizer,
    load_tokenizer_async,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, small_llama.write_model(folder, "llama3", pad_token_id=7, eos_token_id=2)


@pytest.fixture
def chat(saved):
    folder = saved[0]
    return Conversation(load_model(folder), load_tokenizer(folder), temperature=0, max_new_tokens=5)


def afresh(chat, reply):
    """Return the reply's tokens as they come without a cache."""
    ids = webml.tensor([reply.prompt_ids])
    for _ in reply.ids:
        logits = chat._model(ids)[:, -1:, : chat._tokenizer.vocab_size]
        ids = webml.cat([ids, logits.argmax(-1)], 1)
    return ids[0, len(reply.prompt_ids) :].tolist()


@pytest.mark.parametrize("penalty", [0.5, 1.8])
def test_the_penalty_and_end_tokens_are_those_of_transformers(saved, penalty):
    import torch

    folder, reference = saved
    model, ids = load_model(folder), [[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]]
    plain = model.generate(webml.tensor(ids), 16, 0)
    penalized = model.generate(webml.tensor(ids), 16, 0, repetition_penalty=penalty)
    assert not webml.equal(plain, penalized)
    for ends in (None, penalized[0, 7].item(), [penalized[0, 7].item(), penalized[1, 15].item()]):
        options = {"max_new_tokens": 16, "repetition_penalty": penalty, "eos_token_id": ends}
        expected = reference.generate(torch.tensor(ids), **options).tolist()
        assert model.generate(webml.tensor(ids), temperature=0, **options).tolist() == expected
    assert len(expected[0]) < 21


def test_the_cache_grows_with_the_text_and_not_with_the_context(saved, monkeypatch):
    monkeypatch.setattr(generation, "_FIRST_CAPACITY", 4)
    monkeypatch.setattr(decoder, "_PROMPT_PART", 8)
    model = load_model(saved[0])
    model.config = model.config.replace(max_position_embeddings=131072)
    chat = Conversation(model, load_tokenizer(saved[0]), temperature=0, max_new_tokens=15)
    list(reply := chat.send("Hi"))
    assert len(reply.prompt_ids) < 32 < len(reply.prompt_ids + reply.ids)
    assert reply.ids == afresh(chat, reply)
    assert generation._idle[chat._keeper].decoder.capacity == 64


def test_a_later_turn_computes_only_its_new_tokens(chat):
    computed = []
    chat._model.embed_tokens.register_forward_hook(
        lambda _, inputs, __: computed.append(inputs[0].shape[1])
    )
    assert "".join(first := chat.send("Hello")) == first.text == chat.messages[1]["content"]
    assert (first.reused_tokens, first.finish_reason) == (0, "length")
    turns = (lambda: chat.send("And then?"), chat.regenerate, lambda: chat.edit(2, "And now?"))
    for turn, most in zip(turns, (45, 1, 18), strict=True):
        computed.clear()
        list(reply := turn())
        assert computed[0] == len(reply.prompt_ids) - reply.reused_tokens <= most
        assert reply.reused_tokens >= len(first.prompt_ids)
        assert reply.ids == afresh(chat, reply)
    assert [message["content"] for message in chat.messages[::2]] == ["Hello", "And now?"]

    chat.system = "Be brief."
    list(reply := chat.regenerate())
    assert (reply.reused_tokens, reply.ids) == (1, afresh(chat, reply))


def train_between_turns(device, folder):
    model = load_model(folder, device)
    chat = Conversation(model, load_tokenizer(folder), temperature=0, max_new_tokens=1)
    optimizer = webml.optim.AdamW(model.parameters())

    @webml.capture
    def step(ids):
        optimizer.zero_grad()
        model.loss(ids, ids).backward()
        optimizer.step()

    ids = webml.tensor([[5, 6]], device=device)
    for _ in range(4):
        step(ids)
    list(chat.send("Hello"))
    list(before := chat.regenerate())
    step(ids)
    list(after := chat.regenerate())
    return before.reused_tokens > 0, after.reused_tokens


@pytest.mark.backends("cpu")
def test_changed_weights_make_the_cache_void(run, saved):
    assert run(train_between_turns, saved[0]) == (True, 0)


def test_a_stopped_reply_keeps_its_text_and_its_cache(chat):
    chat.max_new_tokens = None
    for piece in (reply := chat.send("Hello")):
        assert piece == reply.text
        chat.stop()
    assert (reply.finish_reason, chat.messages[-1]["content"]) == ("stopped", piece)
    for _ in (again := chat.regenerate()):
        break
    assert (again.text, again.reused_tokens) == (piece, len(again.prompt_ids) - 1)


def test_a_reply_ends_at_any_end_token_of_the_files(chat, saved, tmp_path):
    list(reply := chat.send("Hello"))
    chat._model.save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [reply.ids[2]]}))
    chat = Conversation(load_model(tmp_path), chat._tokenizer, temperature=0)
    assert "".join(ended := chat.send("Hello")) == chat._tokenizer.decode(reply.ids[:2])
    assert (ended.ids, ended.finish_reason, ended.notice) == (reply.ids[:3], "end", None)


def test_a_full_context_is_explained_and_changes_nothing(chat):
    list(reply := chat.send("x" * 107))
    assert (reply.finish_reason, len(reply.prompt_ids + reply.ids)) == ("context", 128)
    assert "context is full" in reply.notice
    with pytest.raises(ContextFullError, match="the model sees 128"):
        chat.send("More")
    assert len(chat.messages) == 2


def test_the_command_answers_each_line(chat, saved, monkeypatch, capsys):
    lines = ["Hello", "", "Go on", "/edit Stop", "/again", "x" * 200, "/new", "Bye", "/exit", "No"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    options = "--device cpu --temperature 0 --tokens 5 --system Hm --repetition-penalty 2"
    assert main(["chat", str(saved[0]), *options.split()]) == 1
    chat.system, chat.repetition_penalty = "Hm", 2
    replies = ["".join(chat.send("Hello")), "".join(chat.send("Go on"))]
    replies += ["".join(chat.edit(2, "Stop"))] * 2 + ["".join(chat.edit(0, "Bye"))]
    captured = capsys.readouterr()
    assert captured.out == as_text("\n".join([*replies, ""]))
    assert "webml: the context is full" in captured.err
    assert as_text("\x1b[2J\ta\n") == "\ufffd[2J\ta\n"


@posix_only
@pytest.mark.parametrize("command", ["chat", "sample"])
def test_a_command_ends_quietly_when_nothing_reads_it_any_more(saved, command):
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "webml", command, saved[0], "--device=cpu", "--tokens=20"]
    with open(writing, "wb") as closed:
        done = subprocess.run(words, input=b"Hello\n", stdout=closed, stderr=subprocess.PIPE)
    assert done.stderr == b""


async def converse(device, folder):
    generation._FIRST_CAPACITY, first = 16, generation._FIRST_CAPACITY
    try:
        model, tokenizer = (
            await load_model_async(folder, device),
            await load_tokenizer_async(folder),
        )
        chat = Conversation(
            model, tokenizer, temperature=0, max_new_tokens=14, repetition_penalty=2
        )
        for text in ("12", "<|im_end|>"):
            async for _ in (reply := chat.send(text)):
                pass
        return chat.messages, reply.ids, reply.reused_tokens
    finally:
        generation._FIRST_CAPACITY = first


@pytest.mark.slow
def test_a_conversation_is_the_same_on_a_gpu(run_gpu, saved):
    assert run_gpu(converse, saved[0]) == asyncio.run(converse("cpu", saved[0]))


@pytest.mark.slow
def test_the_command_works_in_a_browser(chat, saved, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\nGo on\n"))
    assert main(["chat", str(saved[0]), "--browser", "--temperature", "0", "--tokens", "5"]) == 0
    replies = ["".join(chat.send(text)) for text in ("Hello", "Go on")]
    assert capsys.readouterr().out == as_text("\n".join([*replies, ""]))

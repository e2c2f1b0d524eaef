"""Conversations as training data: their files, their batches, and runs on them."""

import asyncio
import contextlib
import csv
import io
import json
import runpy
import shutil
import sys
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import small_gpt
import small_llama
from paths import FIXTURES, ROOT

from webml.cli.main import main
from webml.models import load_tokenizer
from webml.training import (
    Run,
    TextError,
    Trainer,
    encode_conversations,
    read_conversations,
    read_text,
)
from webml.training.conversations import read_training_files

PAIRS = [(f"What is {n}?", "It is " + "very " * (n % 7 * 2) + "odd.") for n in range(24)]
SETTINGS = small_gpt.SETTINGS.replace(context=128, lora_rank=2, micro_batch_size=3)
QUICK = ["--steps", "2", "--sample-tokens", "3", "--device", "cpu"]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def chat(*contents):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": each} for at, each in enumerate(contents)]


def table(**cells):
    """Write one row as pandas does, which gives a list in Python's notation."""
    csv.writer(file := io.StringIO()).writerows([cells, cells.values()])
    return file.getvalue()


def read(content, name="chats.jsonl"):
    return read_conversations([(name, content.encode())])


CHATS = lines(*({"messages": chat(*pair)} for pair in PAIRS))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chats.jsonl").write_text(CHATS)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    small_llama.write_model(folder := tmp_path_factory.mktemp("llama"))
    return str(folder)


@pytest.fixture
def tokenizer(tmp_path):
    return load_tokenizer(small_llama.write_tokenizer(tmp_path))


ASKED = 'Add, "é"\n\n2;2'
QUOTED = '"Add, ""é""\n\n2;2"'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff\r\n" + lines({"messages": chat(ASKED, "4", "Thanks")}) + "\n"),
        ("a.txt", lines({"Prompt": ASKED, "COMPLETION": 4, "id": 7})),
        ("a.jsonl", lines({"prompt": chat(ASKED), "completion": chat("", "4")[1:]})),
        ("a.jsonl", lines({"messages": chat([{"type": "text", "text": ASKED}], "4")})),
        (
            "a.json",
            json.dumps([{"instruction": ASKED[:8], "input": "2;2", "output": "4"}], indent=1),
        ),
        ("a.json", json.dumps({"instruction": ASKED, "input": None, "output": "4", "text": "x"})),
        ("a.csv", f"prompt,completion\n{QUOTED},4"),
        ("a.CSV", f"\ufeffMy chats;;\r\n\r\nId; Prompt ;Completion;\r\n1; {QUOTED};4 ;\r\n;;\r\n"),
        ("a.txt", f"output\tinstruction\n4\t{QUOTED}\n"),
        ("a.csv", 'messages\n"{}"\n'.format(json.dumps(chat(ASKED, "4")).replace('"', '""'))),
        ("a.csv", table(messages=chat(ASKED, "4"))),
        ("a.csv", table(prompt=json.dumps(chat(ASKED)), completion=chat("", "4")[1:])),
    ],
)
def test_every_form_gives_the_same_conversation(name, content):
    assert [each.content for each in read(content, name).examples] == [chat(ASKED, "4")]


GOOD = '{"prompt": "a", "completion": "b"}'


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("a.jsonl", f'{GOOD}\n\n{{"prompt": "a",\n{GOOD}', "line 3: it is not valid JSON"),
        ("a.jsonl", f'{{"prompt": "a\n{GOOD}', "line 1: it is not valid JSON"),
        ("a.jsonl", f'{{"question": "a"}}\n{GOOD}', "line 1: it needs messages"),
        ("a.jsonl", f'{GOOD}\n{{"prompt": "a"}}', "line 2: the completion is missing"),
        ("a.jsonl", '{"prompt": "\\ud83d", "completion": "b"}', "line 1: .*half of a character"),
        ("a.jsonl", lines({"messages": chat("a")}), "line 1: .*no message from the assistant"),
        ("a.jsonl", lines({"messages": [{"role": "tool"}]}), "line 1: in message 1, .*'tool'"),
        ("a.json", f"[\n{GOOD},\n\n7]", "line 4: it is not an object"),
        ("a.json", f"[\n{GOOD},\n", "line 2: .*closing"),
        ("a.csv", 'prompt,completion\n"a\nb",c\nd,\n', "line 4: the completion is empty"),
        ("a.csv", "prompt,completion\na,b, and c\n", "line 2: it has 3 cells"),
        ("a.csv", 'prompt,completion\na,"b\nc,d\n', "line 2: its quotes do not match"),
        ("a.csv", "instruction,output,text\na,b,ab\nc,,c\n", "line 3: the output is empty"),
        ("a.csv", table(messages="[{'role': 'user'} {}]"), "line 2: .*not a list in JSON"),
        ("a.csv", "prompt,completion,Prompt\na,b,c\n", "line 1: two columns"),
    ],
)
def test_a_bad_record_is_named_by_its_line(name, content, error):
    with pytest.raises(TextError, match=f"^{name}, {error}"):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '[Scene 1] He typed {"text": "hello"}.'),
        ("a.txt", "text\nand more of it"),
        ("a.json", '{"posts": [{"text": "hello"}]}'),
        ("a.json", "Once upon a time"),
    ],
)
def test_what_only_resembles_records_is_plain_text(name, content):
    assert read_training_files([(name, content.encode())]).content == content


def test_a_text_is_read_beside_empty_columns_and_a_reply_in_json_stays_text():
    mixed = read("prompt,completion,text\n,,a\n", "a.csv"), read('{"prompt": "b", "text": "a"}')
    assert [each.examples[0].content for each in mixed] == ["a", "a"]
    reply = json.dumps(chat("b"))
    assert read(lines({"prompt": "a", "completion": reply})).examples[0].content == chat("a", reply)


def test_a_template_that_writes_the_date_gives_the_same_tokens_each_day(tokenizer, monkeypatch):
    tokenizer.chat_template = "{{ strftime_now('%d %b') }}" + small_llama.TEMPLATE
    tokens = []
    for day in (5, 6):
        clock = SimpleNamespace(now=lambda day=day: datetime(2030, 7, day))
        monkeypatch.setattr("webml.models.chat_template.datetime", clock)
        assert tokenizer.apply_chat_template(chat("a"), tokenize=False).startswith(f"0{day} Jul")
        tokens.append(encode_conversations(read(CHATS), tokenizer, 128).tokens)
    np.testing.assert_array_equal(*tokens)


def test_only_replies_and_their_end_tokens_count(tokenizer):
    records = read(lines({"messages": chat("a <|im_end|>", "b", "c", "d e")}))
    data = encode_conversations(records, tokenizer, 128, hold_out=False)
    ids, targets = (each.numpy()[0] for each in data.batch(0, 1))
    assert tokenizer.decode(targets[targets != -100]) == "b<|im_end|>d e<|im_end|>"
    assert (ids == tokenizer.eos_token_id).sum() == 3  # The one that the user typed is text.
    assert [text for text, counts in data.example(tokenizer) if counts] == [
        "b<|im_end|>",
        "d e<|im_end|>",
    ]


def test_epochs_see_each_conversation_once_and_never_those_held_out(tokenizer):
    data = encode_conversations(read(CHATS * 2), tokenizer, 100)

    def rows(batches):
        return [tokenizer.decode(row, True) for ids, _ in batches for row in ids.tolist()]

    held_out = rows(data.validation_batches(4, 10**6))
    first, second = (rows(data.batch(step, 2) for step in range(at, at + 23)) for at in (0, 23))
    assert (len(held_out), len(set(held_out)), len(set(first))) == (2, 1, 23)
    assert held_out[0] not in first
    assert first != second
    assert sorted(first) == sorted(second)
    assert {data.batch(step, 1)[0].shape[1] for step in range(46)} == {64, 100}


def test_what_is_too_long_is_counted(tokenizer):
    pairs = [("a", "b"), ("a", "b" * 50), ("a" * 60, "b")]
    records = read(lines(*({"messages": chat(*pair)} for pair in pairs)))
    data = encode_conversations(records, tokenizer, 32, hold_out=False)
    assert data.sequences.lengths.tolist() == [21, 33]
    assert "2 of 3 conversations" in data.notices[0]
    assert "leaves 1 without a reply" in data.notices[0]
    assert "needs 79 (chats.jsonl, line 3)" in data.notices[0]
    with pytest.raises(TextError, match="use a longer context"):
        encode_conversations(records, tokenizer, 8)


def test_a_long_document_is_split_and_every_token_counts_once(tokenizer):
    data = encode_conversations(read("text\nabcdefghijk\n", "a.csv"), tokenizer, 4, hold_out=False)
    [(_, targets)] = data.validation_batches(8, 1000)
    pieces = sorted(tokenizer.decode(row[row != -100]) for row in targets.numpy())
    assert pieces == ["bcde", "fghi", "jk<|im_end|>"]


async def straight_and_resumed(device, llama, folder):
    settings = SETTINGS.replace(init=llama, steps=16, batch_size=2, micro_batch_size=1)
    straight = await Trainer.create(read(CHATS), settings, device=device)
    await straight.train()
    settings = settings.replace(sample_every=7, sample_tokens=0)
    first = await Trainer.create(read(CHATS), settings, device=device, run=Run(folder))
    await first.train(lambda event: event["step"] == 7 and first.stop())
    first.close()
    with contextlib.closing(await Trainer.resume(Run(folder), device=device)) as second:
        assert second.step == 7
        await second.train()
    models = straight.model, second.model
    small_gpt.assert_same_weights(*[await small_gpt.weights_of(model) for model in models])
    assert len({straight.data.batch(step, 2)[0].shape for step in range(16)}) == 2
    assert device == "cpu" or straight._optimization._step.why_not_replayed() is None


@pytest.mark.backends("cpu")
def test_a_resumed_run_has_the_same_weights_and_its_steps_are_replayed(run, llama, tmp_path):
    run(straight_and_resumed, llama, str(tmp_path / "run"))


def test_the_script_takes_the_same_steps(llama, monkeypatch):
    monkeypatch.setattr("webml.training.default_device", lambda: "cpu")
    settings = SETTINGS.replace(init=llama, steps=3)
    trainer = asyncio.run(Trainer.create(read_conversations("chats.jsonl"), settings, device="cpu"))
    asyncio.run(trainer.train())
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(trainer.script(), {})
    printed = [float(line.split()[-1]) for line in output.getvalue().splitlines()[:3]]
    np.testing.assert_allclose(printed, trainer.history["train"], atol=1e-4)


def test_a_run_of_version_3_resumes():
    shutil.copytree(FIXTURES / "run-v3", "run")
    with contextlib.closing(asyncio.run(Trainer.resume(Run("run"), device="cpu"))) as old:
        assert old.step == 3
        asyncio.run(old.train())
    new = asyncio.run(Trainer.create(read(CHATS), old.settings, device="cpu"))
    asyncio.run(new.train())
    np.testing.assert_allclose(old.history["train"], new.history["train"], atol=1e-4)
    assert old.history["samples"] == new.history["samples"]


def test_a_model_without_a_template_gets_one_and_its_export_keeps_it(capsys):
    from transformers import AutoTokenizer

    config = small_gpt.CONFIG.replace(n_positions=64)
    small_gpt.write_model(Path("gpt"), small_gpt.random_weights(config), n_positions=64)
    assert main(["train", "chats.jsonl", "--init", "gpt", "--lora", *QUICK]) == 0
    shown = capsys.readouterr()
    assert "  | Assistant:\n  | [[It is odd.<|endoftext|>]]" in shown.out
    assert "step 2: 'What is 0?' -> " in shown.out
    assert "of 24 conversations" in shown.err

    Path("chats.csv").write_text("Prompt;Completion\n" + "".join(f"{a};{b}\n" for a, b in PAIRS))
    assert main(["train", "chats.csv", "--resume", "--steps", "3"]) == 0
    assert main(["runs", "export", "out", "model", "--model", "last"]) == 0
    for folder in ("out", "model"):
        theirs = AutoTokenizer.from_pretrained(folder)
        text = theirs.apply_chat_template(chat("a", "b"), tokenize=False)
        assert text == "User:\na\n\nAssistant:\nb<|endoftext|>\n\n"

    Path("chats.jsonl").write_text(CHATS.replace("odd", "old"))
    assert main(["train", "chats.jsonl", "--resume"]) == 1
    assert "is on another text" in capsys.readouterr().err


def test_files_can_still_be_plain_text(capsys):
    Path("table.csv").write_text("year,rain\n" + "1999,7\n" * 20)
    assert main(["train", "table.csv", "--out", "table", *QUICK]) == 0
    assert "table.csv is read as plain text" in capsys.readouterr().err

    Path("chats.jsonl").write_text(CHATS + "{")
    assert main(["train", "chats.jsonl", *QUICK]) == 1
    error = capsys.readouterr().err
    assert "chats.jsonl, line 25" in error
    assert "--raw" in error
    assert not Path("out").exists()
    assert main(["train", "chats.jsonl", "--raw", *QUICK]) == 0
    assert main(["train", "chats.jsonl", "--resume", "--steps", "3"]) == 0
    assert read_text("chats.jsonl").content == CHATS + "{"


def test_holding_out_some_invented_facts_leaves_every_fact_to_learn(tokenizer, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["invented_facts.py"])
    runpy.run_path(str(ROOT / "examples/invented_facts.py"), run_name="__main__")
    data = encode_conversations(read_conversations("facts.jsonl"), tokenizer, 512)
    targets = data.batch(0, 190)[1].numpy()
    assert len({tokenizer.decode(row[row != -100]) for row in targets}) == 50

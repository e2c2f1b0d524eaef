"""Text as people save it."""

import codecs
import io
import random
import zipfile

import pytest
import small_gpt

from webml.models import load_tokenizer
from webml.training import TextData, TextError, read_text, text
from webml.training.data import tokenize

CLEAN = "“Naïve café” – 5 €\nsecond line\n\nend\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding", "announced"),
    [
        (b"", "utf-8", None),
        (codecs.BOM_UTF8, "utf-8", None),
        (codecs.BOM_UTF16_LE, "utf-16-le", None),
        (codecs.BOM_UTF16_BE, "utf-16-be", None),
        (codecs.BOM_UTF32_LE, "utf-32-le", None),
        (b"", "utf-16-le", "UTF-16"),
        (b"", "utf-16-be", "UTF-16"),
        (b"", "cp1252", "Windows-1252"),
    ],
)
def test_encodings_and_line_ends_give_the_clean_text(mark, encoding, announced, line_end):
    result = read_text([("a.txt", mark + CLEAN.replace("\n", line_end).encode(encoding))])
    assert result.content == CLEAN
    assert [announced in notice for notice in result.notices] == ([True] if announced else [])


@pytest.mark.parametrize("content", [CLEAN, "one é\n", "a real \ufffd stays\n"])
def test_utf8_that_is_cut_in_a_character_stays_utf8(content):
    result = read_text([("a.txt", (content + "é").encode()[:-1])])
    assert result.content == content
    assert "1 damaged" in result.notices[0]


def test_a_stray_zero_byte_does_not_make_a_text_utf16():
    content = "a line of plain words \0" + "and more of them\n" * 21
    assert len(content) % 2 == 0
    assert read_text([("a.txt", content.encode())]) == text.Text(content, ("a.txt",))


def test_several_files_each_start_a_line(tmp_path):
    (tmp_path / "première partie.txt").write_bytes("é".encode("cp1252"))
    (tmp_path / "b.txt").write_text("b\n", "utf-16")
    result = read_text([tmp_path / "première partie.txt", tmp_path / "b.txt", ("c", b"c")])
    assert result.content == "é\nb\nc"
    assert "première partie.txt" in result.notices[0]


def docx():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("word/document.xml", "text")
    return file.getvalue()


REFUSALS = {
    "is empty": codecs.BOM_UTF8 + b" \r\n",
    "is a PDF": b"%PDF-1.7\nplain looking text",
    "is a Word document": docx(),
    "is a binary file": random.Random(0).randbytes(4000),
    "is marked as UTF-16 but is damaged": "abc".encode("utf-16")[:-1],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_not_text_is_named(message):
    with pytest.raises(TextError, match=f"notes.txt {message}"):
        read_text([("notes.txt", REFUSALS[message])])


def test_the_size_limit_counts_all_files(monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 10)
    with pytest.raises(TextError, match="the limit is"):
        read_text([("a", b"123456"), ("b", b"123456")])


@pytest.mark.parametrize(("context", "needed"), [(1, 11), (16, 19), (64, 73)])
def test_a_short_text_is_told_what_it_needs(context, needed):
    with pytest.raises(TextError, match=f"too short.*at least {needed};"):
        TextData(range(needed - 1), context)
    data = TextData(range(needed), context)
    assert data.batch(0, 2)[0].shape == (2, context)
    assert len(list(data.validation_batches(2, 1000))) == 1


def test_batches_keep_to_their_part_of_the_text():
    data = TextData(range(100), context=4)
    ids, targets = data.batch(0, 2000)
    assert (targets == ids + 1).all()
    assert (ids.min().item(), targets.max().item()) == (0, 89)
    [(ids, targets)] = data.validation_batches(8, 1000)
    assert ids.flatten().tolist() == list(range(90, 98))


async def tokenize_megabytes(folder, megabytes):
    tokenizer = load_tokenizer(folder)
    # The emoji makes Python store four bytes for every character.
    copy = f"{small_gpt.TEXT.strip()} 😀<|endoftext|>"
    copies = megabytes * 10**6 // len(copy.encode())
    content = read_text([("long.txt", copy.encode() * copies)]).content
    tokens = await tokenize(content, tokenizer, lambda *_: None)
    assert (tokens.reshape(copies, -1) == tokenizer.encode(copy)).all()


@pytest.mark.parametrize(
    "megabytes", [1, *(pytest.param(size, marks=pytest.mark.slow) for size in (10, 100, 200))]
)
def test_a_text_up_to_the_limit_is_tokenized_in_a_tab(tab, tmp_path, megabytes):
    tab.call(tokenize_megabytes, small_gpt.write_model(tmp_path / "model"), megabytes)

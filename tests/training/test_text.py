"""Text as people save it."""

import codecs
import io
import os
import random
import sys
import zipfile
from unittest import mock

import pytest
import small_gpt

from webml.models import load_tokenizer
from webml.training import TextError, default_text, read_text, text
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


LANGUAGES = {
    "gbk": "今天天气很好，我们下午去公园散步，然后一起吃晚饭。\n",
    "cp932": "今日は天気が良いので、午後は公園を散歩します。①から始めましょう。\n",
    "cp949": "오늘은 날씨가 좋아서 오후에 공원으로 산책하러 갑니다. 똠방각하\n",
    "cp1251": "Сегодня хорошая погода, и после обеда мы идём гулять в парк.\n",
    "cp1250": "Příliš žluťoučký kůň úpěl ďábelské ódy, a proto jsme šli večer domů.\n",
    "cp1252": "Aujourd’hui, il fait très beau : nous irons déjeuner près de la forêt.\n",
}


@pytest.mark.parametrize("before", ["", "A long preface.\n" * 20_000], ids=["alone", "after ASCII"])
@pytest.mark.parametrize("encoding", LANGUAGES)
def test_a_guessed_encoding_gives_the_text_and_can_be_named(encoding, before):
    content = before + LANGUAGES[encoding]
    files = [("a.txt", content.encode(encoding))]
    guessed = read_text(files)
    assert guessed.content == content
    announced = guessed.notices[0].partition("read as ")[2].partition(".")[0]
    assert read_text(files, announced) == text.Text(content, ("a.txt",), (), announced)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_utf16_needs_no_mark(language, encoding):
    content = f"Chapter 1\n{LANGUAGES[language]}" * 3
    assert read_text([("a.txt", content.encode(encoding))]).content == content


@pytest.mark.parametrize("encoding", ["utf-8", "cp932"])
def test_a_few_damaged_bytes_are_left_out_and_counted(encoding):
    content = LANGUAGES["cp932"] * 2000
    result = read_text([("a.txt", content.encode(encoding) + b"\x81\n")])
    assert result.content == content + "\n"
    assert "1 damaged" in result.notices[0]


def test_a_named_encoding_overrides_the_guess():
    assert read_text([("a.txt", b"na\xefve")], "cp1251").content == "naпve"
    assert read_text([("a.txt", "café".encode())], "cp1252").content == "cafÃ©"
    assert read_text([("a.txt", "café".encode("utf-8-sig"))], "utf8").notices == ()


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"text", "klingon", "there is no text encoding 'klingon'"),
        (b"text", "base64", "there is no text encoding 'base64'"),
        (b"caf\xe9 au lait", "utf-8", "a.txt is not in utf-8.*position 3"),
        (CLEAN.encode("utf-16"), "cp1252", "not plain text when it is read as cp1252"),
        (CLEAN.encode("utf-16-le"), "cp1252", "not plain text when it is read as cp1252"),
    ],
    ids=range(5),
)
def test_an_unknown_or_wrong_encoding_is_refused(data, encoding, message):
    with pytest.raises(TextError, match=message):
        read_text([("a.txt", data)], encoding)


def test_without_chardet_only_a_guess_fails_and_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "chardet", None)
    assert read_text([("a.txt", CLEAN.encode())]).content == CLEAN
    assert read_text([("a.txt", CLEAN.encode("cp1252"))], "cp1252").content == CLEAN
    with pytest.raises(TextError, match="`pip install chardet`, or name the encoding"):
        read_text([("a.txt", CLEAN.encode("cp1252"))])


def guess_without_and_with_the_site(files):
    # Stock Pyodide has neither chardet nor a site to fetch it from.
    without = mock.patch.dict(os.environ, clear=True), mock.patch.dict(sys.modules, chardet=None)
    with without[0], without[1], pytest.raises(TextError, match=r'micropip.install\("chardet"\)'):
        read_text(files)
    return read_text(files).content


def test_a_tab_gets_chardet_from_the_site(tab):
    files = [(encoding, content.encode(encoding)) for encoding, content in LANGUAGES.items()]
    assert tab.call(guess_without_and_with_the_site, files) == "".join(LANGUAGES.values())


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


def test_the_default_text_is_sentences():
    content = default_text()
    paragraphs = content.splitlines()
    assert len(content) > 100_000
    assert all(each[0].isupper() and each.endswith(".") for each in paragraphs)
    assert len(set(paragraphs)) == len(paragraphs)
    assert not any(part in content for part in ("  ", "|", "---", "===", "***", "__"))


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

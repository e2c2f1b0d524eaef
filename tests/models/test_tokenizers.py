"""The tokenizers, against the tokenizers library."""

import json
import tracemalloc

import pytest
import small_gpt
from hypothesis import given, settings
from hypothesis import strategies as st

from webml.models import CharTokenizer, GPT2Tokenizer, bpe, load_tokenizer
from webml.serialization import FormatError

AWKWARD = [
    *" \n\t\r\x0b\x1c\x85\xa0\u2003\u2028_'#a1²½é東😀\u0301٣",
    *("'s", "'LL", "'re", "the", "aaa", "  ", "<|endoftext|>"),
]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return GPT2Tokenizer.from_pretrained(small_gpt.write_model(tmp_path_factory.mktemp("model")))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(AWKWARD), max_size=12).map("".join))
def test_ids_and_words_are_those_of_the_reference(tokenizer, text):
    reference = small_gpt.trained_tokenizer()
    ids = tokenizer.encode(text)
    assert ids == reference.encode(text).ids
    assert tokenizer.decode(ids) == "".join(tokenizer.pieces(ids)) == text
    spans = [span for _, span in reference.pre_tokenizer.pre_tokenize_str(text)]
    assert bpe._words(text) == [text[start:stop] for start, stop in spans]


def test_blocks_do_not_change_the_ids(tokenizer, monkeypatch):
    text = "a  b \n\n  the's\n東 \u2003 x" * 40
    monkeypatch.setattr(bpe, "BLOCK_CHARACTERS", 7)
    assert len(list(tokenizer.encode_blocks(text))) > 40
    assert tokenizer.encode(text) == small_gpt.trained_tokenizer().encode(text).ids


def test_a_long_word_costs_a_bounded_number_of_lookups_a_byte(tokenizer, monkeypatch):
    class Counting(dict):
        lookups = 0

        def get(self, pair):
            self.lookups += 1
            return super().get(pair)

    monkeypatch.setattr(tokenizer, "_ranks", Counting(tokenizer._ranks))
    word = "aaaathe" * 5000
    assert tokenizer.encode(word) == small_gpt.trained_tokenizer().encode(word).ids
    assert len(word) // 4 < tokenizer._ranks.lookups < 6 * len(word)


def test_working_memory_does_not_grow_with_the_text(tokenizer, monkeypatch):
    monkeypatch.setattr(bpe, "BLOCK_CHARACTERS", 1000)
    text = small_gpt.TEXT * 50
    tracemalloc.start()
    count = sum(map(len, tokenizer.encode_blocks(text)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count


def test_vocab_and_merges_files_keep_merges_that_start_with_a_hash(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    assert len(tokenizer.encode("##")) == 1
    text = "## " + small_gpt.TEXT + "<|endoftext|>"
    assert load_tokenizer(tmp_path).encode(text) == tokenizer.encode(text)


def test_characters():
    tokenizer = CharTokenizer("b a\n😀a")
    assert tokenizer.alphabet == "\n ab😀"
    assert tokenizer.encode("a😀 ") == [2, 4, 1]
    assert tokenizer.decode([2, 4, 1]) == "a😀 "
    with pytest.raises(ValueError, match="does not have 'c', '🙂'"):
        tokenizer.encode("a🙂c")
    with pytest.raises(IndexError, match="outside the vocabulary"):
        tokenizer.decode([-1])
    with pytest.raises(IndexError, match="outside the vocabulary"):
        tokenizer.token_bytes(5)


def test_the_wrong_kind_names_the_way_out(tmp_path):
    CharTokenizer("abc").save_pretrained(tmp_path)
    assert load_tokenizer(tmp_path).alphabet == "abc"
    with pytest.raises(FormatError, match="load_tokenizer"):
        GPT2Tokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalizer": {"type": "StripAccents"}}, "normalizer StripAccents"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "pre_tokenizer is Whitespace"),
        ({"pre_tokenizer": {"type": "ByteLevel", "use_regex": False}}, "use_regex"),
        ({"post_processor": {"type": "Other"}}, "post_processor Other"),
        ({"decoder": {"type": "Metaspace"}}, "decoder Metaspace"),
        ({"model": {"type": "WordPiece"}}, "only BPE"),
        ({"model": {}}, "lacks 'vocab'"),
    ],
)
def test_other_pipelines_are_refused(tmp_path, change, message):
    pipeline = json.loads(small_gpt.trained_tokenizer().to_str()) | change
    (tmp_path / "tokenizer.json").write_text(json.dumps(pipeline))
    with pytest.raises(FormatError, match=message):
        load_tokenizer(tmp_path)

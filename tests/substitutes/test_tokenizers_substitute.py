"""The substitute for `tokenizers` beside the real package. Node.js runs its JavaScript here."""

import copy
import functools
import itertools
import json
import pickle
import subprocess
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import pytest
import tokenizers as real
import write_character_classes
from awkward_texts import FIELDS, TEXTS, described, mixed_texts

from webml._host.substitutes import tokenizers as ours
from webml._host.substitutes.tokenizers import _javascript
from webml.cli import cache

SERVE = """
const library = Function(fs.readFileSync(process.argv[1], "utf8") + "; return library")();
const prepared = [];
readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const [name, text] = JSON.parse(line);
  console.log(name in library ? prepared.push(library[name](text)) - 1 : prepared[name](text));
});
"""
SAMPLES = TEXTS + mixed_texts(40)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
LLAMA_WORDS = (
    r"(?i:'s|'t|'re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+(?!\S)|\s+"
)
NORMALIZERS = [
    *(
        f"{name}()"
        for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]
    ),
    "BertNormalizer()",
    "BertNormalizer(False, False, True, False)",
    "BertNormalizer(strip_accents=False)",
    "Strip()",
    "Strip(left=False)",
    "Replace('a', '$&b')",
    r"Replace(Regex(r'\s{2,}|\d'), '')",
    "Replace(Regex('a*'), '-')",
    "Sequence([Strip(), NFKD(), Prepend('▁x'), NFC()])",
]
PRE_TOKENIZERS = [
    *(f"{name}()" for name in ["BertPreTokenizer", "Whitespace", "WhitespaceSplit", "Digits"]),
    "Digits(True)",
    "FixedLength(3)",
    "CharDelimiterSplit('a')",
    "ByteLevel()",
    "ByteLevel(add_prefix_space=False, use_regex=False)",
    "Metaspace(split=False)",
    "Metaspace(prepend_scheme='never')",
    "Sequence([WhitespaceSplit(), Metaspace(prepend_scheme='first')])",
    f"Split(Regex({LLAMA_WORDS!r}), 'isolated')",
    "Split(Regex('[ab]*+b|a?+a'), 'isolated')",
    *(f"Punctuation({behavior!r})" for behavior in BEHAVIORS),
    *(f"Split(' ', {behavior!r}, invert=True)" for behavior in BEHAVIORS),
]
PROCESSORS = [
    "BertProcessing(('</s>', 2), ('<s>', 1))",
    "RobertaProcessing(('</s>', 2), ('<s>', 1))",
    "RobertaProcessing(('</s>', 2), ('<s>', 1), add_prefix_space=False)",
    "ByteLevel(trim_offsets=False)",
    "TemplateProcessing('<s> $1', '$B <s>:1 $A:2 </s>', [('<s>', 1), (2, '</s>')])",
    "Sequence([ByteLevel(), TemplateProcessing('<s> $A', '<s> $A <s>:1 $B:1', [('<s>', 1)])])",
]
DECODERS = [
    *(f"{name}()" for name in ["ByteLevel", "WordPiece", "Metaspace", "BPEDecoder", "CTC"]),
    "WordPiece('▁', cleanup=False)",
    "Metaspace(prepend_scheme='never')",
    "Sequence([Replace('▁', ' '), ByteFallback(), Fuse(), Strip(' ', 1, 0)])",
    "Sequence([Replace(Regex('[a-c]+'), '#'), Strip('#', left=1)])",
]
PRETRAINED = [
    "distilbert/distilgpt2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.fixture(scope="module", autouse=True)
def node():
    command = ["node", "--eval", SERVE, cache.bundles() / "tokenizers.js"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as process, pytest.MonkeyPatch.context() as patch:

        def ask(name, text):
            print(json.dumps([name, text]), file=process.stdin, flush=True)
            return process.stdout.readline()

        def export(name):
            return lambda settings: functools.partial(ask, int(ask(name, settings)))

        names = ["bytePairs", "wordPieces", "unigrams", "matches", "graphemes"]
        library = SimpleNamespace(**{name: export(name) for name in names})
        patch.setattr(_javascript, "_library", lambda: library)
        yield


def make(package, module, source):
    return eval(source, {"Regex": package.Regex, **vars(getattr(package, module))})


def both(**steps):
    """Return the same tokenizer from each package. Its tokens are single characters."""
    pair = []
    for package in (ours, real):
        symbols = ["<unk>", "<s>", "</s>", *"abcdefghijĠ"]
        vocabulary = {symbol: id for id, symbol in enumerate(symbols)}
        tokenizer = package.Tokenizer(package.models.BPE(vocabulary, [], unk_token="<unk>"))
        for name, source in steps.items():
            setattr(tokenizer, name, make(package, name.removeprefix("post_") + "s", source))
        pair.append(tokenizer)
    return pair


def assert_alike(substitute, original, texts=SAMPLES):
    assert json.loads(substitute.to_str()) == json.loads(original.to_str())
    for tokenizer in (substitute, ours.Tokenizer.from_str(original.to_str())):
        for text, expected in zip(texts, original.encode_batch(texts), strict=True):
            assert described(tokenizer.encode(text)) == described(expected), ascii(text)
            for skips in (False, True):
                assert tokenizer.decode(expected.ids, skips) == original.decode(expected.ids, skips)


@pytest.mark.parametrize("source", NORMALIZERS)
def test_normalizers(source):
    substitute, original = both(normalizer=source)
    for text in SAMPLES:
        assert substitute.normalizer.normalize_str(text) == original.normalizer.normalize_str(text)
    assert_alike(substitute, original)


@pytest.mark.parametrize("source", PRE_TOKENIZERS)
def test_pre_tokenizers(source):
    substitute, original = both(pre_tokenizer=source)
    for text in SAMPLES:
        expected = original.pre_tokenizer.pre_tokenize_str(text)
        assert substitute.pre_tokenizer.pre_tokenize_str(text) == expected
    assert_alike(substitute, original, TEXTS)


@pytest.mark.parametrize("source", DECODERS)
def test_decoders(source):
    substitute, original = both(decoder=source)
    tokens = ["▁a▁b", "##c", "do not", ".", "'", "n't", "Ã", "©", "Ġé中", "x</w>", "<pad>", "|"]
    tokens += ["|", "<0xC3>", "<0xA9>", "a", "<0xE4>", "<0xB8>"]
    for start, end in itertools.combinations(range(len(tokens) + 1), 2):
        chosen = tokens[start:end]
        assert substitute.decoder.decode(chosen) == original.decoder.decode(chosen)
    assert_alike(substitute, original, TEXTS[:3])


def trained(model, trainer, **settings):
    tokenizer = real.Tokenizer(model)
    tokenizer.pre_tokenizer = real.pre_tokenizers.Metaspace()
    special = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainer(vocab_size=420, special_tokens=special, show_progress=False, **settings)
    tokenizer.train_from_iterator([" ".join(text.split()) for text in TEXTS[2:6]] * 2, trainer)
    return json.loads(tokenizer.to_str()) | {"added_tokens": []}


@pytest.mark.parametrize(
    ("kind", "training", "settings"),
    [
        ("BPE", {}, {}),
        ("BPE", {}, {"unk_token": "<unk>", "fuse_unk": True, "ignore_merges": True}),
        ("BPE", {}, {"byte_fallback": True}),
        ("BPE", {"end_of_word_suffix": "</w>"}, {"unk_token": "<unk>"}),
        ("WordPiece", {}, {"unk_token": "<unk>", "max_input_chars_per_word": 7}),
        ("WordLevel", {}, {}),
        ("Unigram", {"unk_token": "<unk>"}, {}),
        ("Unigram", {"unk_token": "<unk>"}, {"byte_fallback": True}),
    ],
)
def test_models(kind, training, settings, tmp_path):
    model = getattr(real.models, kind)()
    fields = trained(model, type(model.get_trainer()), **training)
    fields["model"] |= settings
    original = real.Tokenizer.from_str(json.dumps(fields))
    substitute = ours.Tokenizer.from_str(original.to_str())
    assert_alike(substitute, original)
    if kind != "Unigram":
        files = substitute.model.save(str(tmp_path), "ours")
        theirs = original.model.save(str(tmp_path), "theirs")
        assert [Path(f).read_bytes() for f in files] == [Path(f).read_bytes() for f in theirs]
        substitute.model = type(substitute.model).from_file(*files)
        original.model = type(original.model).from_file(*files)
        assert substitute.get_vocab() == original.get_vocab()


@pytest.mark.parametrize("source", PROCESSORS)
def test_pairs_truncation_and_padding(source):
    pair = both(pre_tokenizer="ByteLevel()", post_processor=source)
    assert_alike(*pair, TEXTS[:4])
    inputs = ["a b  cde ", ("ab", "c d e f g"), ("a b c d", "e"), ("abcde", "fghij"), ("", "a")]
    strategies = ["longest_first", "only_first", "only_second"]
    for length, strategy, side in itertools.product([4, 9, 12], strategies, ["left", "right"]):
        for tokenizer in pair:
            tokenizer.enable_truncation(
                length, stride=length // 10, strategy=strategy, direction=side
            )
            tokenizer.enable_padding(direction=side, pad_id=7, pad_type_id=3, pad_to_multiple_of=5)
        for entry, special in itertools.product(inputs, [False, True]):
            batch = [entry, ("a", "")]
            try:
                expected = pair[1].encode_batch(batch, add_special_tokens=special)
            except BaseException:  # The real package panics at a stride that is too long.
                with pytest.raises(ValueError, match="truncation|stride"):
                    pair[0].encode_batch(batch, add_special_tokens=special)
                continue
            found = pair[0].encode_batch(batch, add_special_tokens=special)
            fields = f"{FIELDS} sequence_ids n_sequences"
            assert [described(e, fields) for e in found] == [described(e, fields) for e in expected]
    assert (pair[0].padding, pair[0].truncation) == (pair[1].padding, pair[1].truncation)
    assert_alike(*pair, [])


def test_looking_up_words_and_characters():
    pair = both(pre_tokenizer="Whitespace()", post_processor=PROCESSORS[0])
    for inputs, is_split in [(("ab, c", " de f"), False), ((["a b", "c"], ["", "d!"]), True)]:
        found, expected = (each.encode_batch([inputs], is_split)[0] for each in pair)
        assert described(found) == described(expected)
        for index, sequence in itertools.product(range(12), range(2)):
            for name in ("word_to_tokens", "word_to_chars", "char_to_token", "char_to_word"):
                assert getattr(found, name)(index, sequence) == getattr(expected, name)(
                    index, sequence
                )
            for name in ("token_to_sequence", "token_to_chars", "token_to_word"):
                assert getattr(found, name)(index) == getattr(expected, name)(index)


@pytest.mark.parametrize("splits_special", [False, True])
def test_added_tokens(splits_special):
    pair = both(normalizer="Sequence([Lowercase(), NFKC()])", pre_tokenizer="Metaspace()")
    answers = []
    for package, tokenizer in zip((ours, real), pair, strict=True):
        token = package.AddedToken
        plain = ["a", "Hello", "hel", "", "hel", token("ab", single_word=True), "中文"]
        plain += [token("Å", normalized=False), token("two", lstrip=True, rstrip=True)]
        special = ["<s>", token("<mask>", lstrip=True), token("[MASK]", normalized=True), "hel"]
        counts = tokenizer.add_tokens(plain), tokenizer.add_special_tokens(special)
        tokenizer.encode_special_tokens = splits_special
        answers.append(
            [counts, repr(special[1]), repr(sorted(tokenizer.get_added_tokens_decoder().items()))]
            + [tokenizer.get_vocab(), tokenizer.get_vocab_size(), tokenizer.get_vocab_size(False)]
            + [[tokenizer.id_to_token(id) for id in range(30)], tokenizer.token_to_id("Hello")]
            + [described(tokenizer.encode(text)) for text in [*SAMPLES, "ab abab éab (ab)"]]
        )
    assert answers[0] == answers[1]
    if not splits_special:
        assert_alike(pickle.loads(pickle.dumps(copy.deepcopy(pair[0]))), pair[1])


def test_a_stream_gives_whole_characters():
    symbols = sorted(real.pre_tokenizers.ByteLevel.alphabet())
    pieces = []
    for package in (ours, real):
        tokenizer = package.Tokenizer(package.models.BPE({s: i for i, s in enumerate(symbols)}, []))
        tokenizer.pre_tokenizer = package.pre_tokenizers.ByteLevel()
        tokenizer.decoder = package.decoders.ByteLevel()
        ids = tokenizer.encode("é中 a 👩").ids
        for start in range(4):
            stream = package.decoders.DecodeStream(ids[:start])
            pieces.append([stream.step(tokenizer, id) for id in ids[start:]])
    assert pieces[:4] == pieces[4:]


@pytest.mark.parametrize("pattern", [r"(?<!\n)^", "$", r"\B"])
def test_no_match_lies_inside_a_character(pattern):
    pair = both(normalizer=f"Replace(Regex({pattern!r}), '_')")
    found, expected = (each.normalizer.normalize_str("a😀b\n😀😀c") for each in pair)
    assert found == expected


@pytest.mark.parametrize("fuses", [False, True])
def test_unknown_characters_among_those_that_have_bytes(fuses):
    settings = {"unk_token": "?", "byte_fallback": True, "fuse_unk": fuses}
    models = [
        each.models.BPE({"?": 0, "a": 1, "<0x78>": 2}, [], **settings) for each in (ours, real)
    ]
    found, expected = ([t.as_tuple() for t in each.tokenize("yxyayyxy")] for each in models)
    assert found == expected


def test_a_changed_setting_takes_effect():
    model = ours.models.WordPiece({"[UNK]": 0, "a": 1, "##a": 2})
    assert [token.id for token in model.tokenize("aa")] == [1, 2]
    model.max_input_chars_per_word = 1
    assert [token.id for token in model.tokenize("aa")] == [0]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("trainers.BpeTrainer()", "BpeTrainer"),
        ("Tokenizer(models.BPE()).train_from_iterator(['a'])", "training"),
        ("models.BPE(dropout=0.1).tokenize('a')", "dropout"),
        ("models.BPE(continuing_subword_prefix='##').tokenize('a')", "continuing_subword_prefix"),
        ("models.Unigram(alpha=0.1).tokenize('a')", "alpha"),
        ("pre_tokenizers.PreTokenizer.custom(object())", "custom"),
        ("pre_tokenizers.Split(Regex('(?>a+)b'), 'isolated').pre_tokenize_str('a')", r"\(\?>"),
        ("""Tokenizer.from_str('{"model": {"type": "Magic"}}')""", "Magic"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(source, named):
    with pytest.raises(NotImplementedError, match=named):
        eval(source, dict(vars(ours)))


@pytest.mark.slow
@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_tokenizers(name):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(name, "tokenizer.json")
    substitute, original = ours.Tokenizer.from_file(path), real.Tokenizer.from_file(path)
    manual = "\n".join(topics.values())[:60_000].split("\n\n")
    # Newer characters than these are unknown to the desktop's Python, though not to the tab's.
    known = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c) not in "Cn Cs")
    alphabet = [known[start : start + 20] for start in range(0, len(known), 20)]
    for text in [*TEXTS, *mixed_texts(2000), *manual, *alphabet]:
        expected = original.encode(text)
        assert described(substitute.encode(text)) == described(expected), ascii(text)
        assert substitute.decode(expected.ids) == original.decode(expected.ids)
    assert real.Tokenizer.from_str(substitute.to_str()).to_str() == original.to_str()


@pytest.mark.slow
def test_the_classes_of_characters_are_the_real_packages():
    assert write_character_classes.FILE.read_text() == write_character_classes.source()

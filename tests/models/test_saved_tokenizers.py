"""Tokenizers as people save them, and as webml saves them again, against transformers."""

import asyncio
import json
import random
import zipfile

import pytest
import small_gpt

import webml
from webml.models import load_tokenizer
from webml.serialization import FormatError
from webml.training import Run, Trainer

pytestmark = pytest.mark.filterwarnings("ignore:the tokenizer lacks", "ignore:.* is not applied")

FAST = {"tokenizer_class": "PreTrainedTokenizerFast"}
ROLES = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
WORDS = ["<s>", "</s>", "<pad>", "<|endoftext|>", "<x>", "guests", "Cafe", "had 3"]
PARTS = [*WORDS, *"  \n\t\x1c_a1.Σéﬁ東", "e\u0301", " the", "cafe", "[PAD]"]
TEMPLATE = "{% for m in messages %}{{ bos_token + m.content }}«\n{% endfor %}"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
ROBERTA = BYTE_LEVEL | {"type": "RobertaProcessing", "cls": ["a", 65], "sep": ["b", 66]}


def token(content, **flags):
    names = ("special", "normalized", "lstrip", "rstrip", "single_word")
    return {"content": content} | dict.fromkeys(names, False) | flags


def pipeline(added=(), without="", model=None, **parts):
    """The content of a tokenizer.json. Tokens with a character of `without` are left out."""
    content = json.loads(small_gpt.trained_tokenizer().to_str()) | parts
    names = [name for name in content["model"]["vocab"] if not set(name) & set(without)]
    content["model"] |= {
        "vocab": {name: number for number, name in enumerate(names)},
        "merges": [pair for pair in content["model"]["merges"] if "".join(pair) in names],
        **(model or {}),
    }
    content["added_tokens"] += [{"id": len(names) + at, **each} for at, each in enumerate(added)]
    return {"tokenizer.json": content}


def vocabulary_and_merges():
    model = pipeline()["tokenizer.json"]["model"]
    merges = ["#version: 0.2", *map(" ".join, model["merges"])]
    return {"vocab.json": model["vocab"], "merges.txt": "\r\n".join(merges)}


def write(folder, files, options=None, encoding="utf-8"):
    files = {"config.json": {"model_type": "gpt2"}, "tokenizer_config.json": options} | files
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (folder / name).write_text(text, encoding)
    return folder


def texts():
    draw = random.Random(0)
    return ["", *("".join(draw.choices(PARTS, k=draw.randint(1, 9))) for _ in range(60))]


def behaviour(tokenizer, size):
    encoded = [tokenizer.encode(text) for text in texts()]
    return {
        "size": size,
        "eos": tokenizer.eos_token_id,
        "ids": encoded,
        "bare ids": [tokenizer.encode(text, add_special_tokens=False) for text in texts()[:9]],
        "text": [tokenizer.decode(ids) for ids in encoded],
        "plain text": [tokenizer.decode(ids, skip_special_tokens=True) for ids in encoded],
    }


def in_transformers(folder):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    unused = tokenizer.special_tokens_map, tokenizer.chat_template, tokenizer.model_max_length
    return behaviour(tokenizer, len(tokenizer)), unused


def check(folder):
    expected, unused = in_transformers(folder)
    tokenizer = load_tokenizer(folder)
    assert behaviour(tokenizer, tokenizer.vocab_size) == expected
    tokenizer.save_pretrained(folder / "saved")
    assert in_transformers(folder / "saved") == (expected, unused)
    tokenizer = load_tokenizer(folder / "saved")
    assert behaviour(tokenizer, tokenizer.vocab_size) == expected


EDGES = [
    token("<x>", lstrip=True),
    token("<pad>", rstrip=True, special=True),
    token("Cafe", single_word=True, normalized=True),
    token("had 3", normalized=True),
]
LOWER = {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"}]}
FOLDERS = {
    "roles beside a vocabulary": lambda: (vocabulary_and_merges(), ROLES),
    "a token around each text": lambda: (
        vocabulary_and_merges(),
        ROLES | {"add_bos_token": True, "add_eos_token": True, "add_prefix_space": True},
    ),
    "the older files": lambda: (
        vocabulary_and_merges()
        | {
            "added_tokens.json": {"guests": 302, "<s>": 301},
            "special_tokens_map.json": {
                "bos_token": "<s>",
                "pad_token": token("<pad>", lstrip=True),
                "additional_special_tokens": ["<x>"],
            },
        },
        {"model_max_length": 16},
    ),
    "numbered in the options": lambda: (
        pipeline([token("guests")]),
        {"added_tokens_decoder": {"301": token("<x>", special=True)}, "image_token": "<s>"},
    ),
    "add_bos_token beside a pipeline": lambda: (pipeline(), {"add_bos_token": True}),
    "a prefix space in the options": lambda: (pipeline(), {"add_prefix_space": True}),
    "a prefix space in the pipeline": lambda: (pipeline(pre_tokenizer=BYTE_LEVEL), FAST),
    "parts that GPT-2's class leaves out": lambda: (
        pipeline(pre_tokenizer=BYTE_LEVEL, normalizer=LOWER),
        None,
    ),
    "edges of added tokens": lambda: (pipeline(EDGES), ROLES),
    "normalizers": lambda: (pipeline(EDGES, normalizer=LOWER), FAST | ROLES),
    "a post-processor": lambda: (pipeline(post_processor=ROBERTA), FAST),
    "split special tokens": lambda: (pipeline(EDGES), ROLES | {"split_special_tokens": True}),
    "missing bytes": lambda: (pipeline(without="Ā1©"), None),
    "an unknown token": lambda: (
        pipeline(without="Ā1©Ã", model={"unk_token": "?", "fuse_unk": True}),
        FAST,
    ),
    "chat templates": lambda: (
        pipeline() | {"chat_template.jinja": TEMPLATE, "additional_chat_templates/rag.jinja": "r"},
        None,
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_loads_and_saves_as_in_transformers(tmp_path, name):
    check(write(tmp_path, *FOLDERS[name]()))


def random_folder(draw):
    def sometimes(**choices):
        return {key: value for key, value in choices.items() if draw.random() < 0.35}

    flags = dict.fromkeys(("special", "normalized", "lstrip", "rstrip", "single_word"), True)
    words = [word for word in WORDS if word != "<|endoftext|>"]
    added = [token(word, **sometimes(**flags)) for word in draw.sample(words, draw.randint(0, 4))]
    options = sometimes(
        **ROLES,
        **dict.fromkeys(("add_bos_token", "add_eos_token", "add_prefix_space"), True),
        split_special_tokens=True,
        unk_token=None,
        additional_special_tokens=["<x>"],
        added_tokens_decoder={301 + at: each for at, each in enumerate(added[:3])},
    )
    files = sometimes(
        **{
            "special_tokens_map.json": sometimes(**ROLES, additional_special_tokens=["guests"]),
            "added_tokens.json": {each["content"]: 301 + at for at, each in enumerate(added)},
        }
    )
    if draw.random() < 0.3:
        return files | vocabulary_and_merges(), options
    parts = sometimes(pre_tokenizer=BYTE_LEVEL, normalizer=LOWER, post_processor=ROBERTA)
    return files | pipeline(added, **parts, **sometimes(without="Ā1©")), options | sometimes(**FAST)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(150))
def test_any_mixture_of_options_loads_and_saves_as_in_transformers(tmp_path, seed):
    check(write(tmp_path, *random_folder(random.Random(seed))))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_a_windows_editor_is_read_and_saved_clean(tmp_path, encoding):
    load_tokenizer(write(tmp_path / "in", pipeline(), ROLES, encoding)).save_pretrained(tmp_path)
    assert in_transformers(tmp_path) == in_transformers(
        write(tmp_path / "plain", pipeline(), ROLES)
    )


def test_chat_templates_survive_saving_in_place(tmp_path):
    before = in_transformers(write(tmp_path, *FOLDERS["chat templates"]()))
    load_tokenizer(tmp_path).save_pretrained(tmp_path)
    assert in_transformers(tmp_path) == before


def test_chat_templates_come_out_of_a_zip(tmp_path):
    folder = write(tmp_path / "in", *FOLDERS["chat templates"]())
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    load_tokenizer(tmp_path / "in.zip").save_pretrained(tmp_path / "out")
    assert in_transformers(tmp_path / "out") == in_transformers(folder)


def test_what_is_left_out_is_announced(tmp_path):
    with pytest.warns(UserWarning, match="the normalizer in .* is not applied"):
        tokenizer = load_tokenizer(write(tmp_path, pipeline(without="1", normalizer=LOWER)))
    with pytest.warns(UserWarning, match="lacks bytes of '1'"):
        tokenizer.encode("a1")


@pytest.mark.parametrize(
    "options", [{"tokenizer_class": "BertTokenizer"}, {"fast_tokenizer_files": ["other.json"]}]
)
def test_options_that_are_not_followed_are_refused(tmp_path, options):
    with pytest.raises(FormatError, match=next(iter(options))):
        load_tokenizer(write(tmp_path, pipeline(), options))


def assert_no_dropout(model):
    ids = webml.tensor([[1, 2, 3]])
    assert webml.equal(model.eval()(ids), model.train()(ids))


async def fine_tune(device, folder):
    settings = small_gpt.SETTINGS.replace(init=str(folder / "base"), steps=1)
    run = Run(folder / "run")
    trainer = await Trainer.create(small_gpt.TEXT, settings, device="cpu", run=run)
    await trainer.train()
    assert_no_dropout(trainer.model)
    await trainer.export_model(folder / "first")
    trainer.close()
    await run.export_run(folder / "run.zip")
    run = Run(folder / "moved")
    await run.import_from(folder / "run.zip")
    trainer = await Trainer.resume(run, device="cpu", steps=2)
    await trainer.train()
    assert_no_dropout(trainer.model)
    await trainer.export_model(folder / "resumed")
    trainer.close()
    await run.export_model(folder / "stored.zip")


@pytest.mark.backends("cpu")
def test_a_fine_tuned_export_keeps_all_but_the_weights(run, tmp_path):
    from tokenizers import Tokenizer

    weights = small_gpt.random_weights(small_gpt.CONFIG.replace(vocab_size=304))
    weights["lm_head.weight"] = -weights["wte.weight"]
    others = {"vocab_size": 304, "tie_word_embeddings": False, "bos_token_id": 302, "mine": [1]}
    others |= {"resid_pdrop": 0.5, "attn_pdrop": 0.25}
    base = small_gpt.write_model(tmp_path / "base", weights, **others)
    files = {"config.json": None, "generation_config.json": {"top_k": 7, "do_sample": True}}
    files |= pipeline([token("guests", normalized=True)]) | {"chat_template.jinja": TEMPLATE}
    write(base, files, ROLES | {"tokenizer_class": "GPT2Tokenizer"})

    run(fine_tune, tmp_path)
    zipfile.ZipFile(tmp_path / "stored.zip").extractall(tmp_path / "stored")
    for export in (tmp_path / name for name in ("first", "resumed", "stored")):
        for name in ("config.json", "generation_config.json"):
            assert json.loads((export / name).read_text()) == json.loads((base / name).read_text())
        for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
            assert (export / name).read_bytes() == (base / name).read_bytes()
    assert in_transformers(tmp_path / "stored") == in_transformers(base)
    stored = Tokenizer.from_file(str(tmp_path / "run/checkpoints/tokenizer.json"))
    assert stored.encode("guests").ids == [301]


def test_a_text_may_not_use_an_added_token_that_has_no_weights(tmp_path):
    write(small_gpt.write_model(tmp_path), {"config.json": None}, ROLES)
    settings = small_gpt.SETTINGS.replace(init=str(tmp_path))
    with pytest.raises(ValueError, match="the text has '<pad>'"):
        asyncio.run(Trainer.create(small_gpt.TEXT + "<pad>", settings, device="cpu"))

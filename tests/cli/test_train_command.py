"""`webml train`, `webml sample` and `webml runs`."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import small_gpt
from systems import posix_only

from webml.cli.main import main
from webml.training import PRESETS, Run, Settings, Trainer

QUICK = ["--preset", "micro", "--sample-every", "0", "--device", "cpu"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a text.txt").write_text(small_gpt.TEXT, "utf-8")


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def test_every_preset_and_setting_has_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    words = capsys.readouterr().out.split()
    assert "{" + ",".join(PRESETS) + "}" in words
    flags = {"--" + name.replace("_", "-") for name in Settings().to_dict()}
    assert flags <= {word.rstrip(",") for word in words}


def test_the_default_text_is_learned_and_sampled(capsys):
    assert main(["train", *QUICK, "--steps", "50"]) == 0
    lines = capsys.readouterr().out.splitlines()
    first, last = (float(line.split()[4]) for line in lines if "validation loss" in line)
    assert last < first - 1
    assert main(["sample", "out", "--prompt", "The ☃", "--tokens", "40", "--device", "cpu"]) == 0
    output = capsys.readouterr()
    assert len(output.out) == len("The ☃") + 40 + 1
    assert "never seen '☃'" in output.err


def test_the_same_text_and_seed_give_the_same_model(capsys):
    Path("notepad.txt").write_bytes(small_gpt.TEXT.replace("\n", "\r\n").encode("cp1252"))
    for out, words in {
        "a": ["a text.txt"],
        "b": ["notepad.txt"],
        "c": ["notepad.txt", "--seed=1"],
    }.items():
        assert main(["train", *words, *QUICK, "--steps", "3", "--out", out]) == 0
    assert weights("a") == weights("b") != weights("c")
    assert "notepad.txt is not UTF-8, and was read as Windows-1252" in capsys.readouterr().err


def test_a_named_encoding_reaches_the_run_its_script_and_a_resume(capsys):
    Path("mac.txt").write_text(small_gpt.TEXT, "mac-roman")
    words = ["train", *QUICK, "--steps=1"]
    assert main([*words, "a text.txt", "--out=a"]) == 0
    assert main([*words, "mac.txt", "--encoding=mac-roman"]) == 0
    assert weights("out") == weights("a")
    assert Path("out/tokenizer.json").read_bytes() == Path("a/tokenizer.json").read_bytes()
    assert main([*words, "mac.txt", "--resume"]) == 0
    assert capsys.readouterr().err == ""
    for source in (["mac.txt", "--encoding=mac-roman"], ["--resume"]):
        assert main([*words, *source, "--script"]) == 0
        assert "read_text(['mac.txt'], encoding='mac-roman')" in capsys.readouterr().out


def test_fine_tuning_gives_a_folder_for_transformers(tmp_path):
    from transformers import AutoTokenizer

    small_gpt.write_model(tmp_path / "base")
    assert main(["train", "a text.txt", "--init=base", "--lora", "--steps=2", "--device=cpu"]) == 0
    text = "## the café<|endoftext|> 😀"
    expected = small_gpt.trained_tokenizer().encode(text).ids
    assert AutoTokenizer.from_pretrained("out")(text).input_ids == expected
    assert small_gpt.reference_logits("out", [expected[:9]]).shape == (1, 9, 301)


@posix_only
def test_ctrl_c_saves_and_an_imported_run_ends_with_the_same_weights(capsys):
    words = ["train", "a text.txt", *QUICK, "--steps", "150", "--batch-size", "2"]
    command = [sys.executable, "-m", "webml", *words, "--out", "stopped"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "validation" in line)
        process.send_signal(signal.SIGINT)
        assert "go on with --resume" in process.stdout.read()
    assert process.returncode == 130
    assert main(["runs", "export", "stopped", "run.zip"]) == 0
    assert main(["runs", "import", "run.zip", "moved"]) == 0
    assert main(["runs", "delete", "stopped"]) == 0
    assert main([*words, "--resume", "--out", "moved"]) == 0
    assert main([*words, "--out", "straight"]) == 0
    assert weights("moved") == weights("straight") != weights("stopped")
    capsys.readouterr()
    assert main(["runs", "list"]) == 0
    names = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["straight", "moved"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "absent.txt", "--out", "new"], "there is no file absent.txt"),
        (["train", "short.txt", "--out", "new"], "too short"),
        (["train", "short.txt", "--overwrite"], "too short"),
        (["train", "--init", "absent", "--out", "new"], "there is no folder absent"),
        (["train", "--lora", "--out", "new"], "LoRA adapts a pretrained model"),
        (["train", "--steps", "0", "--out", "new"], "steps must be a positive integer"),
        (["train", "--precision", "half", "--out", "new"], "'float32' or 'float16', got 'half'"),
        (["train", "short.txt", "--encoding=ascii", "--out", "new"], "short.txt is not in ascii"),
        (["train", "short.txt", "--encoding=wrong", "--out", "new"], "no text encoding 'wrong'"),
        (["train", "--encoding=gbk", "--out", "new"], "--encoding is that of a text file"),
        (["train", "--resume", "--out", "new"], "there is no run in new"),
        (["train"], "already holds a run"),
        (["train", "short.txt", "--resume"], "another text"),
        (["train", "--resume", "--seed", "4"], "the run has --seed 0"),
        (["train", "--resume", "--preset", "lora"], "does not use LoRA"),
        (["train", "--out", "new.zip"], "--out names a folder"),
        (["train", "--out", "theirs"], "best.safetensors that is not a webml run's"),
        (["train", "--out", "theirs", "--overwrite"], "that is not a webml run's"),
        (["train", "--n-layer=1000000", "--overwrite"], "--n-layer (1,000,000) is too large"),
        (["train", "--n-embd=1000000", "--out=new"], "--n-embd (1,000,000) is too large"),
        (["train", "--salvage", "--out=new"], "add --resume"),
        (["sample", "absent"], "there is no folder absent"),
        (["sample", "out", "--top-p", "2"], "top_p"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(capsys, words, message):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("[!.]*")}

    Path("short.txt").write_text("The café", "utf-8")
    Path("theirs/checkpoints").mkdir(parents=True)
    Path("theirs/checkpoints/best.safetensors").write_text("another program's")
    assert main(["train", "a text.txt", *QUICK, "--steps", "1"]) == 0
    before = files()
    capsys.readouterr()
    assert main([*words, "--device", "cpu"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert files() == before


def test_other_files_among_the_checkpoints_are_neither_listed_nor_deleted(capsys):
    theirs = [Path(name, "checkpoints", "epoch-3.partial") for name in ("out", "other")]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_text("another program's")
    assert main(["train", "a text.txt", *QUICK, "--steps", "1"]) == 0
    assert main(["runs", "delete", "out"]) == 0
    capsys.readouterr()
    assert main(["runs", "list"]) == 0
    assert "There is no run" in capsys.readouterr().out
    assert set(Path().glob("*/checkpoints/[!.]*")) == set(theirs)


def test_sampling_tells_of_a_checkpoint_that_is_newer_than_the_model(capsys):
    assert main(["train", "a text.txt", *QUICK, "--steps", "1"]) == 0
    for is_stale in (False, True):
        assert main(["sample", "out", "--tokens=1", "--device=cpu"]) == 0
        assert ("older than its last checkpoint" in capsys.readouterr().err) == is_stale
        os.utime("out/model.safetensors", (0, 0))


def test_fine_tuning_tells_of_weights_that_a_killed_resume_left_newer(capsys):
    async def resume_without_exporting():
        with closing(await Trainer.resume(Run("out"), device="cpu", steps=2)) as trainer:
            await trainer.train()

    def is_told(model):
        words = ["train", "a text.txt", "--init", model, "--steps=1", "--sample-every=0"]
        assert main([*words, "--device=cpu", "--out=tuned", "--overwrite"]) == 0
        return "older than its last checkpoint" in capsys.readouterr().err

    assert main(["train", "a text.txt", *QUICK, "--steps=1"]) == 0
    assert not is_told("out")
    asyncio.run(resume_without_exporting())
    shutil.copytree("out", "copy", copy_function=shutil.copy)  # Its files' times say nothing.
    assert is_told("out")
    assert is_told("copy")
    assert main(["train", "a text.txt", "--init=out", "--overwrite", "--device=cpu"]) == 1
    assert "overwriting the run would lose it" in capsys.readouterr().err
    assert main(["train", "--resume", "--device=cpu"]) == 0
    assert not is_told("out")


@contextmanager
def files_no_larger_than(size):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@posix_only
def test_overwriting_on_a_full_disk_keeps_the_old_run_and_its_model(capsys):
    def files():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    words = ["train", "a text.txt", *QUICK, "--steps=1"]
    assert main(words) == 0
    before = files()
    with files_no_larger_than(20_000):
        assert main([*words, "--overwrite", "--seed=1"]) == 1
    assert "File too large" in capsys.readouterr().err
    assert files() == before


def test_a_damaged_run_is_salvaged_only_when_asked(capsys):
    assert main(["train", "a text.txt", *QUICK, "--steps=1"]) == 0
    with Path("out/checkpoints/last.safetensors").open("r+b") as file:
        file.write(bytes(4096))
    assert main(["train", "--resume", "--steps=2", "--device=cpu"]) == 1
    assert "best model (step 1) is whole and can be exported; add --salv" in capsys.readouterr().err
    assert main(["train", "--resume", "--steps=2", "--device=cpu", "--salvage"]) == 0
    assert "goes on from its best checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", pytest.param("webgpu", marks=pytest.mark.slow)])
def test_training_and_sampling_in_chromium(capsys, device):
    Path("notepad.txt").write_text(small_gpt.TEXT, "cp1252")
    words = ["train", "notepad.txt", "--preset=micro", "--steps=3", "--sample-every=0"]
    browser = ["--browser", "--device=cpu"] if device == "cpu" else ["--browser"]
    assert main([*words, *browser, "--out", "tab"]) == 0
    in_tab, notices = capsys.readouterr()
    assert main([*words, "--device=cpu"]) == 0
    assert f"on {device}" in in_tab
    assert "read as Windows-1252" in notices
    losses = [
        [float(line.split()[4]) for line in output.splitlines() if "validation loss" in line]
        for output in (in_tab, capsys.readouterr().out)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=2e-4)
    texts = []
    for place in (browser, ["--device=cpu"]):
        assert main(["sample", "tab", "--prompt=The", "--tokens=8", *place]) == 0
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1]

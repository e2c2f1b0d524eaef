"""An installed package, away from the checkout, can serve the site and train in the browser."""

import gzip
import io
import subprocess
import sys
import urllib.request
import venv
import zipfile

import pytest
import small_llama
from paths import ROOT

from webml.cli import bytecode, wheel


def build_wheel(folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory"]
    subprocess.run([*command, folder], cwd=ROOT, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def fetch_from_serve(command, directory, paths):
    with subprocess.Popen(
        [*command, "serve", "--port", "0"], cwd=directory, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[3]
            return [urllib.request.urlopen(url + path).read() for path in paths]
        finally:
            server.terminate()


def test_the_wheel_holds_all_that_the_site_is_made_of(tmp_path):
    zipfile.ZipFile(build_wheel(tmp_path)).extractall(tmp_path / "installed")
    paths = ["", "examples/index.json", *(f"runtime/{name}" for name in bytecode.build().parts)]
    # `python -m` takes the package in the working directory before any other.
    home, gallery, early, late = fetch_from_serve(
        [sys.executable, "-m", "webml"], tmp_path / "installed", paths
    )
    assert home == (ROOT / "site/index.html").read_bytes()
    assert b".py" in gallery
    archive = late + gzip.decompress(early)
    assert set(wheel.sources()) < set(zipfile.ZipFile(io.BytesIO(archive)).namelist())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_environment_serves_and_trains(tmp_path, monkeypatch, source):
    monkeypatch.setenv("WEBML_CACHE", str(tmp_path / "cache"))
    venv.create(tmp_path / "environment", with_pip=True)
    programs = tmp_path / "environment" / ("Scripts" if sys.platform == "win32" else "bin")
    requirement = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([programs / "pip", "install", "--quiet", requirement], check=True)

    home, docs = fetch_from_serve([programs / "webml"], tmp_path, ["", "docs/"])
    assert b"webml-header" in home
    assert b"webml-cell" in docs

    train = ["train", "--browser", "--preset", "micro", "--steps", "3", "--out", "model"]
    subprocess.run([programs / "webml", *train], cwd=tmp_path, check=True)
    assert (tmp_path / "model" / "model.safetensors").stat().st_size > 1000

    # These import the other dependencies, which may be newer here than beside the tests' libraries.
    (tmp_path / "base").mkdir()
    small_llama.write_model(tmp_path / "base")
    small_llama.write_tokenizer(tmp_path / "base")
    (tmp_path / "chats.jsonl").write_text('{"prompt": "Hi", "completion": "Hello"}\n')
    for command in (
        "train chats.jsonl --init base --lora --steps 1 --validate-every 0 --out tuned",
        "runs export tuned tuned.gguf --format gguf",
    ):
        subprocess.run([programs / "webml", *command.split()], cwd=tmp_path, check=True)
    assert (tmp_path / "tuned.gguf").read_bytes().startswith(b"GGUF")

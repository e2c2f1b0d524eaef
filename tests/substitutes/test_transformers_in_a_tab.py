"""transformers and huggingface_hub in a tab, with a tiny random model on a stand-in for the hub."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from awkward_texts import TEXTS
from transformers_tab import hosts_with_regex, load

pytestmark = pytest.mark.xdist_group("transformers")

MODEL = "tests/tiny"
LARGE = bytes(range(256)) * 400


class Hub(BaseHTTPRequestHandler):
    """Serves a folder as every repository, and breaks off the first download of `large.data`."""

    def do_OPTIONS(self):
        self.answer(204, b"")

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((self.path, start, self.headers.get("Authorization")))
        folder = self.server.folder
        if self.server.is_down:
            return None
        if "/private/" in self.path and not self.headers.get("Authorization"):
            return self.answer(401, b"")
        if self.path.startswith("/api/"):
            files = [str(path.relative_to(folder)) for path in folder.rglob("*.*")]
            listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            return self.answer(200, json.dumps(listing).encode())
        path = folder / unquote(re.sub(".*/resolve/[^/]+/", "", self.path))
        if not path.exists():
            return self.answer(404, b"")
        is_cut = path.name == "large.data" and not start
        return self.answer(206 if start else 200, path.read_bytes()[start:], is_cut)

    def answer(self, status, body, is_cut=False):
        self.send_response(status)
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Access-Control-Allow-Headers", "authorization, range")
        self.send_header("Access-Control-Expose-Headers", "*")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if is_cut else body)
        if is_cut:
            threading.Event().wait(0.5)  # A browser drops unread bytes when a connection fails.

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    import tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer, set_seed

    folder = tmp_path_factory.mktemp("hub")
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS, vocab_size=299, min_frequency=1, show_progress=False)
    GPT2Tokenizer(*trained.save_model(str(tmp_path_factory.mktemp("bpe")))).save_pretrained(folder)
    set_seed(0)
    sizes = {"vocab_size": 300, "n_embd": 32, "n_layer": 1, "n_head": 1, "n_positions": 32}
    config = GPT2Config(**sizes, bos_token_id=299, eos_token_id=299, initializer_range=0.3)
    GPT2LMHeadModel(config).save_pretrained(folder, max_shard_size="50KB")
    (folder / "extra").mkdir()
    (folder / "extra/large.data").write_bytes(LARGE)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.is_down = folder, [], False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def hub_tab(hub, new_tab, tmp_path_factory):
    with hosts_with_regex(), new_tab() as tab:
        address = f"http://127.0.0.1:{hub.server_port}"
        tab.call(load, tmp_path_factory.mktemp("store"), "huggingface_hub", HF_ENDPOINT=address)
        yield tab


def generate(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name)
    inputs = tokenizer(TEXTS[4][:12], return_tensors="pt")
    text = tokenizer.decode(model.generate(**inputs, max_new_tokens=5, do_sample=False)[0])
    encodings = dict(tokenizer(TEXTS, return_offsets_mapping=True))
    return model(**inputs).logits.detach().numpy(), text, encodings


def forget_the_tabs_paths():
    """Leave only what the browser would have kept for the next visit."""
    import shutil

    from huggingface_hub import constants

    shutil.rmtree(constants.HF_HUB_CACHE)


def test_a_model_in_shards_loads_by_name_and_then_offline(hub, hub_tab):
    their_logits, *expected = generate(hub.folder)
    assert len(list(hub.folder.glob("*.safetensors"))) > 1
    for is_first in (True, False):
        hub.requests.clear()
        logits, *found = hub_tab.call(generate, MODEL)
        assert found == expected
        np.testing.assert_allclose(logits, their_logits, atol=1e-4)
        assert bool(hub.requests) == is_first
        hub_tab.call(forget_the_tabs_paths)


def place_automatically(name):
    from transformers import AutoModelForCausalLM

    budgets = (None, {"cpu": "1GB", 0: "1GB"}, {"cpu": "1GB"})
    load = AutoModelForCausalLM.from_pretrained
    return [load(name, device_map="auto", max_memory=each).device.type for each in budgets]


def test_an_automatic_device_map_chooses_the_gpu_unless_it_is_left_out(hub_tab):
    assert hub_tab.call(place_automatically, MODEL) == ["cuda", "cuda", "cpu"]


def download(*arguments, **options):
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(*arguments, **options)
    except OSError as error:
        return f"{type(error).__name__}: {error}"
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_downloads_resume_and_are_kept(hub, hub_tab, tmp_path, capsys):
    digest, name = hashlib.sha256(LARGE).hexdigest(), "extra/large.data"
    options = {"repo_type": "dataset", "revision": "refs/pr/1"}
    hub.requests.clear()
    assert hub_tab.call(download, "a/b", name, **options) == digest
    assert "large.data" in capsys.readouterr().err
    assert hub_tab.call(download, "a/b", name, **options, local_dir=tmp_path) == digest
    assert (tmp_path / name).read_bytes() == LARGE
    route = f"/datasets/a/b/resolve/refs%2Fpr%2F1/{name}"
    assert hub.requests == [(route, 0, None), (route, len(LARGE) // 2, None)]
    assert hub_tab.call(download, "a/b", name, **options, force_download=True) == digest
    assert len(hub.requests) == 4


def read_across_a_second_download():
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download("a/b", "config.json"), "rb") as file:
        return Path(hf_hub_download("a/b", "config.json")).read_bytes(), file.read()


def test_an_open_file_outlives_a_second_download(hub, hub_tab):
    expected = (hub.folder / "config.json").read_bytes()
    assert hub_tab.call(read_across_a_second_download) == (expected, expected)


def take_snapshot(**options):
    from huggingface_hub import snapshot_download

    return sorted(path.name for path in Path(snapshot_download("a/c", **options)).iterdir())


def test_a_snapshot_has_the_files_that_match(hub_tab):
    patterns = {"allow_patterns": "*config.json", "ignore_patterns": "generation*"}
    assert hub_tab.call(take_snapshot, **patterns) == ["config.json", "tokenizer_config.json"]


def stop_retrying():
    from webml._files import browser_hub

    browser_hub._RETRY_SECONDS = ()


def test_each_failure_is_named(hub, hub_tab, monkeypatch):
    def fail(*arguments, **options):
        return hub_tab.call(download, *arguments, **options)

    assert fail("a/d", "absent.json").startswith("RemoteEntryNotFoundError: a/d has no absent.json")
    assert "LocalEntryNotFoundError" in fail("a/d", "config.json", local_files_only=True)
    assert "private or gated" in fail("private/d", "config.json")
    assert "Error" not in hub_tab.call(download, "private/d", "config.json", token="secret")
    assert hub.requests[-1][2] == "Bearer secret"
    hub_tab.call(stop_retrying)
    monkeypatch.setattr(hub, "is_down", True)
    assert re.match("LocalEntryNotFoundError.*check the connection", fail("a/d", "config.json"))

"""Downloads from a hub that misbehaves, on the desktop and in a tab."""

import hashlib
import json
import os
import re
import threading
import uuid
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler
from unittest import mock
from urllib.parse import unquote

import numpy as np
import pytest
import small_gpt

from webml._files.desktop_hub import _forwarding_bar
from webml._files.waiting import in_browser
from webml.models import (
    GPT2,
    HubError,
    cached_models,
    load_model_async,
    load_tokenizer_async,
    remove_cached_model,
)
from webml.models.hub import check_download
from webml.serialization import FormatError

WEIGHTS = "model.safetensors"
ROUTES = DESKTOP, DIRECT, RELAYED = "desktop", "chromium", "chromium through the local server"


class Handler(BaseHTTPRequestHandler):
    """Serves a folder. Each of the server's `faults` spoils one GET of the weights."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.server.referrers.add(self.headers.get("Referer"))
        route = re.search(r"/(resolve|tree)/([^/]+)/([^?]+)", self.path)
        kind, revision, name = map(unquote, route.groups())
        path = self.server.revisions.get(revision, self.server.folder) / name
        if kind == "tree" and path.exists():
            entry = {"type": "file", "size": 1, "oid": "0"}
            listed = [entry | {"path": f"{name}/{each.name}"} for each in path.iterdir()]
            return self.answer(200, json.dumps(listed).encode())
        if not path.exists():
            self.server.misses.append(name)
            return self.answer(404, b"")
        is_get = self.command == "GET"
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        faults = self.server.faults if name == WEIGHTS else []
        fault = faults[0] if faults else None
        if is_get:
            self.server.requests.append((name, start))
            del faults[:1]
        data = path.read_bytes()
        data = {"html": b"<html>Log in</html>", "half": data[: len(data) // 2]}.get(fault, data)
        if is_get and isinstance(fault, int):
            return self.answer(fault, b"")
        if is_get and fault == "silence":
            return self.server.closing.wait()
        if is_get and fault == "slow":
            self.server.closing.wait(3)
        etag = hashlib.sha256(data).hexdigest()
        return self.answer(206 if start else 200, data[start:], etag, cut=fault == "cut")

    def answer(self, status, body, etag="", cut=False):
        self.send_response(status)
        for header, value in {
            "Access-Control-Allow-Origin": "*",
            "Access-Control-Expose-Headers": "*",
            "Content-Length": len(body),
            "ETag": f'"{etag}"',
            "X-Repo-Commit": "0" * 40 if "/main/" in self.path else "1" * 40,
        }.items():
            self.send_header(header, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        if cut and self.command == "GET":
            self.server.closing.wait(0.3)  # A browser drops unread bytes when a connection fails.

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = small_gpt.write_model(tmp_path / "model")
        server.faults, server.requests, server.closing = [], [], threading.Event()
        server.revisions, server.misses, server.referrers = {}, [], set()
        server.model = f"tests/{uuid.uuid4().hex}"
        server.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


async def download(environment, name, overrides):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, environment))
        if in_browser():
            overrides = {"_PART_BYTES": 10_000, "_RETRY_SECONDS": (0, 0)} | overrides
            stack.enter_context(mock.patch.multiple("webml._files.browser_hub", **overrides))
        labels = set()
        model = await GPT2.from_pretrained_async(name, progress=lambda text, *_: labels.add(text))
        await load_tokenizer_async(name)
    return model.wte.weight.detach().numpy(), labels


def loader(hub, call):
    def load(**overrides):
        weights, labels = call(download, hub.environment, hub.model, overrides)
        np.testing.assert_array_equal(weights, small_gpt.random_weights()["wte.weight"])
        return labels

    return load


def through_the_local_server(hub, tab, monkeypatch):
    for name, value in hub.environment.items():
        monkeypatch.setenv(name, value)
    hub.environment = {}
    return loader(hub, tab.call)


@pytest.fixture(params=ROUTES)
def load(request, hub, monkeypatch):
    import asyncio

    if request.param.endswith("server"):
        return through_the_local_server(hub, request.getfixturevalue("tab"), monkeypatch)
    if request.param == "chromium":
        return loader(hub, request.getfixturevalue("tab").call)
    return loader(hub, lambda function, *arguments: asyncio.run(function(*arguments)))


def repeats_are_slow(*cases):
    """Pair every route with every fault. Pairs that are not among `cases` are slow tests."""
    faults = dict.fromkeys(case[1:] for case in cases)
    return [
        pytest.param(route, *fault, marks=() if (route, *fault) in cases else pytest.mark.slow)
        for route in ROUTES
        for fault in faults
    ]


def test_a_second_load_downloads_nothing(hub, load):
    assert load() >= {"Downloading model.safetensors", "Loading weights"}
    hub.requests.clear()
    assert load() == {"Loading weights"}
    assert hub.requests == []
    assert hub.referrers == {None}  # The hub refuses those of some hosts.


def test_the_two_bars_of_a_xet_download_only_go_forward():
    from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

    reports = []
    bar = _forwarding_bar(lambda _, *amounts: reports.append(amounts), "Downloading")
    with XetDownloadProgressReporter(
        reconstruction_desc="", total=100, log_level=0, tqdm_class=bar
    ) as bars:
        for arrived, written in [(60, 10), (70, 20), (120, 100)]:
            bars.transfer_bar.n, bars.reconstruction_bar.n = arrived, written
            bars.transfer_bar.refresh()
            bars.reconstruction_bar.refresh()
    assert reports == sorted(reports)
    assert set(reports) == {(0, 100), (60, 100), (70, 100), (100, 100)}


@pytest.mark.parametrize(
    ("load", "fault", "message"),
    repeats_are_slow(
        (DESKTOP, "html", "HTML page"),
        (DESKTOP, "half", "truncated"),
        (DIRECT, "half", "truncated"),
        (RELAYED, "html", "HTML page"),
    ),
    indirect=["load"],
)
def test_a_bad_download_is_refused_and_not_cached(hub, load, fault, message):
    hub.faults.append(fault)
    with pytest.raises(FormatError, match=message):
        load()
    load()
    assert hub.requests.count((WEIGHTS, 0)) == 2


@pytest.mark.parametrize(
    ("load", "fault"),
    repeats_are_slow((DESKTOP, "cut"), (DESKTOP, 429), (DIRECT, "cut"), (DIRECT, 429)),
    indirect=["load"],
)
def test_passing_faults_are_retried(hub, load, fault):
    hub.faults.append(fault)
    load()
    assert [name for name, _ in hub.requests].count(WEIGHTS) == 2


def test_a_failing_hub_and_a_missing_model_are_explained(hub, load):
    hub.faults += [503] * 9
    with pytest.raises(HubError, match=r"try again later \(HTTP 503\)"):
        load()
    hub.model += "-misspelt"
    (hub.folder / "config.json").unlink()
    with pytest.raises(HubError, match="no such model"):
        load()


async def download_revisions(environment, name):
    found = []
    with mock.patch.dict(os.environ, environment):
        for revision in ("refs/pr/1", None, "refs/pr/1"):
            model = await load_model_async(name, revision=revision, progress=False)
            tokenizer = await load_tokenizer_async(name, revision=revision, progress=False)
            has_template = "chat_template.jinja" in tokenizer._files()
            found.append((model.wte.weight[0, 0].item(), has_template))
    return found


@pytest.mark.parametrize("route", [DESKTOP, DIRECT, pytest.param(RELAYED, marks=pytest.mark.slow)])
def test_each_revision_has_its_own_files(hub, route, request, tmp_path, monkeypatch):
    import asyncio

    import torch

    other = hub.revisions["refs/pr/1"] = small_gpt.write_model(tmp_path / "other")
    weights = {name: -torch.tensor(value) for name, value in small_gpt.random_weights().items()}
    torch.save(weights, other / "pytorch_model.bin")
    (other / WEIGHTS).unlink()
    (other / "chat_template.jinja").write_text("{{ messages }}")
    if route == DESKTOP:
        found = asyncio.run(download_revisions(hub.environment, hub.model))
    else:
        tab = request.getfixturevalue("tab")
        if route == RELAYED:
            through_the_local_server(hub, tab, monkeypatch)
        found = tab.call(download_revisions, hub.environment, hub.model)
        assert hub.misses.count("added_tokens.json") == 2  # Once for each revision.
        assert [model["name"] for model in tab.call(cached_models)].count(hub.model) == 1
        tab.call(remove_cached_model, hub.model)
        assert not any(hub.model in model["name"] for model in tab.call(cached_models))
    first = weights["wte.weight"][0, 0].item()
    assert found == [(first, True), (-first, False), (first, True)]
    assert hub.requests.count(("pytorch_model.bin", 0)) == 1


async def templates_of(environment, name):
    with mock.patch.dict(os.environ, environment):
        tokenizer = await load_tokenizer_async(name, progress=False)
    listed = json.loads(tokenizer._files()["tokenizer_config.json"])["chat_template"]
    return {each["name"]: each["template"] for each in listed}


@pytest.mark.parametrize(
    "route", [DESKTOP, *(pytest.param(each, marks=pytest.mark.slow) for each in (DIRECT, RELAYED))]
)
def test_named_chat_templates_are_downloaded(hub, route, request, monkeypatch):
    import asyncio

    (hub.folder / "additional_chat_templates").mkdir()
    (hub.folder / "additional_chat_templates/rag.jinja").write_text("r")
    (hub.folder / "chat_template.jinja").write_text("d")
    if route == DESKTOP:
        found = asyncio.run(templates_of(hub.environment, hub.model))
    else:
        tab = request.getfixturevalue("tab")
        if route == RELAYED:
            through_the_local_server(hub, tab, monkeypatch)
        found = tab.call(templates_of, hub.environment, hub.model)
    assert found == {"default": "d", "rag": "r"}


def test_a_revision_is_never_ignored(tmp_path):
    with pytest.raises(ValueError, match="is for a model on the hub"):
        GPT2.from_pretrained(tmp_path, revision="v1")
    with pytest.raises(ValueError, match="must be a branch"):
        GPT2.from_pretrained("tests/model", revision="../v1")


def test_a_cached_model_opens_on_the_desktop_while_the_hub_is_silent(hub, monkeypatch):
    import asyncio

    load = loader(hub, lambda function, *arguments: asyncio.run(function(*arguments)))
    load()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.warns(UserWarning, match="could not ask the hub"):
        load()


def test_a_wrong_architecture_downloads_no_weights(hub, load):
    small_gpt.write_model(hub.folder, model_type="llama")
    with pytest.raises(FormatError, match="llama"):
        load()
    assert hub.requests == [("config.json", 0)]


def holdings(tab):
    return {model["name"]: model["holds"] for model in tab.call(cached_models)}


async def download_file(environment, model, name):
    from webml._files.browser_hub import BrowserRepository

    with mock.patch.dict(os.environ, environment):
        await BrowserRepository(model, lambda *_: None, check_download).open_optional(name)


def test_a_model_in_shards_is_whole_in_chromium_only_with_the_last(hub, tab):
    shards = {"a": "1.safetensors", "b": "2.safetensors"}
    (hub.folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": shards}))
    for name in shards.values():
        (hub.folder / name).write_bytes((hub.folder / WEIGHTS).read_bytes())
    for name, holds in {
        "config.json": "config",
        "absent.json": "config",
        "tokenizer.json": "files",
        f"{WEIGHTS}.index.json": "part",
        "1.safetensors": "part",
        "2.safetensors": "model",
    }.items():
        tab.call(download_file, hub.environment, hub.model, name)
        assert holdings(tab)[hub.model] == holds, name


def test_a_later_visit_in_chromium_resumes_a_download(hub, tab):
    load = loader(hub, tab.call)
    hub.faults += ["cut", "silence", 500]
    with pytest.raises(HubError, match="500"):
        load(_SILENCE_SECONDS=1)
    assert holdings(tab)[hub.model] == "part"
    hub.requests.clear()
    load()
    assert holdings(tab)[hub.model] == "model"
    size = (hub.folder / WEIGHTS).stat().st_size
    assert hub.requests[0] == (WEIGHTS, size // 2)

    sizes = {model["name"]: model["size"] for model in tab.call(cached_models)}
    assert size < sizes[hub.model] < 1.2 * size
    tab.call(remove_cached_model, hub.model)
    assert hub.model not in [model["name"] for model in tab.call(cached_models)]


def test_a_slow_download_through_the_local_server_is_no_silence(hub, tab, monkeypatch):
    hub.faults.append("slow")
    labels = through_the_local_server(hub, tab, monkeypatch)(_SILENCE_SECONDS=2, _RETRY_SECONDS=())
    assert labels >= {f"Downloading {WEIGHTS}", f"Storing {WEIGHTS}"}  # Each counts up once.
    assert hub.requests.count((WEIGHTS, 0)) == 1


def test_chromium_never_joins_parts_of_two_versions(hub, tab):
    load = loader(hub, tab.call)
    small_gpt.write_model(hub.folder, {k: -v for k, v in small_gpt.random_weights().items()})
    hub.faults += ["cut", 500, 500]
    with pytest.raises(HubError):
        load()
    small_gpt.write_model(hub.folder)
    load()


async def open_stored_download():
    from webml._files.browser_files import PrivateFolder
    from webml._files.browser_hub import BrowserRepository

    folder = PrivateFolder("webml", "models", "tests%2Fstored", "config.json")
    stored = {"0": b'{"a"', "1": b": 1}", "download.json": b'{"version":1,"etag":"e","size":8}'}
    for name, data in stored.items():
        await folder.write(name, data)
    repository = BrowserRepository("tests/stored", print, check_download)
    source = await repository._download("config.json").cached()
    return await source.read_json()


async def open_stored_model_offline(environment, files):
    from webml._files.browser_files import PrivateFolder

    for name, data in files.items():
        folder = PrivateFolder("webml", "models", "tests%2Foffline", name)
        await folder.write("0", data)
        await folder.write("download.json", b'{"version":1,"etag":"e","size":%d}' % len(data))
    with pytest.warns(UserWarning, match="could not ask the hub"):
        weights, _ = await download(environment, "tests/offline", {})
    return weights


def test_a_model_of_version_1_opens_in_chromium_while_the_hub_is_silent(hub, tab):
    files = {path.name: path.read_bytes() for path in hub.folder.iterdir()}
    hub.RequestHandlerClass = BaseRequestHandler  # It hangs up without a word.
    weights = tab.call(open_stored_model_offline, hub.environment, files)
    np.testing.assert_array_equal(weights, small_gpt.random_weights()["wte.weight"])


async def open_stored_absence(environment):
    from webml._files.browser_files import PrivateFolder
    from webml._files.browser_hub import BrowserRepository

    folder = PrivateFolder("webml", "models", "tests%2Fstored%40v1", "tokenizer.json")
    await folder.write("download.json", b'{"version":2,"etag":null,"size":null,"absent":true}')
    with mock.patch.dict(os.environ, environment):
        repository = BrowserRepository("tests/stored", print, check_download, "v1")
        return await repository.open_optional("tokenizer.json") is None


def test_an_absence_of_version_2_is_still_known_in_chromium(hub, tab):
    assert tab.call(open_stored_absence, hub.environment)
    assert hub.requests == []


def test_a_download_of_version_1_still_opens_in_chromium(tab):
    assert tab.call(open_stored_download) == {"a": 1}


async def templates_among_files(names):
    import js

    from webml._files.archive import open_location

    files = await open_location([js.File.new(js.Array.of("t"), name) for name in names])
    return list(await files.named_templates())


def test_named_chat_templates_are_found_among_a_pages_files_in_chromium(tab):
    names = ["chat_template.jinja", "other.jinja", "additional_chat_templates/rag.jinja"]
    assert tab.call(templates_among_files, names) == ["rag"]

"""The local server gives out the site, model files and shared folders, and nothing else."""

import http.client
import json
from urllib.parse import urlencode

import huggingface_hub.constants
import pytest

from webml.cli.errors import CommandError
from webml.cli.server import Server
from webml.cli.shares import Shares

WEIGHTS = bytes(range(200))
MODEL = "/hub/owner/model/resolve/main/"


@pytest.fixture
def server(tmp_path):
    for name in ("work", "input"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "data.txt").write_text(name)
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "work" / "link.txt").symlink_to(tmp_path / "private.txt")
    (tmp_path / "work" / "up").symlink_to(tmp_path)
    files = {
        "index.html": b"home",
        "docs/index.html": b"docs",
        "a.wasm": tmp_path / "work/data.txt",
    }
    shares = Shares(read=[tmp_path / "input"], write=[tmp_path / "work"])
    with Server(files, shares=shares) as server:
        yield server


@pytest.fixture
def model_cache(tmp_path, monkeypatch):
    repository = tmp_path / "cache" / "models--owner--model"
    for name, data in {
        "refs/main": b"abc",
        "snapshots/abc/model.safetensors": WEIGHTS,
        "snapshots/abc/code.py": b"",
        ".no_exist/abc/absent.json": b"",
    }.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_bytes(data)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def request(server, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    is_underway = response.status == 202
    return request(server, path, method, body, **headers) if is_underway else response


def operate(server, operation, path, body=b"", **query):
    query = urlencode({"path": path, "position": 0, "length": 100, **query})
    return request(server, f"/{server.shares_path}{operation}?{query}", "POST", body).body


def test_it_serves_the_site_on_loopback(server):
    assert server.server_address[0] == "127.0.0.1"
    assert request(server, "/?query").body == b"home"
    assert request(server, "/docs/").body == b"docs"
    assert request(server, "/docs").getheader("Location") == "/docs/"
    assert request(server, "/a.wasm").getheader("Content-Type") == "application/wasm"


@pytest.mark.parametrize(
    "host", ["example.test", "localhost.example.test:80", "127.0.0.1.test", ""]
)
def test_it_refuses_other_host_names(server, host):
    assert request(server, "/", Host="localhost:1234").status == 200
    assert request(server, "/", Host=host).status == 403
    assert request(server, f"/{server.shares_path}list?path=/", "POST", Host=host).status == 403


def test_no_url_leaves_the_site(server, tmp_path):
    for path in ("/../private.txt", "/%2e%2e/private.txt", f"/{tmp_path}/private.txt", "/%00"):
        assert request(server, path).status == 404


def test_a_port_in_use_gets_a_clear_line(server):
    port = server.server_address[1]
    with pytest.raises(CommandError, match=f"port {port} is in use.*--port"):
        Server({}, port=port)


def test_shared_folders_need_the_tabs_secret(server, tmp_path):
    query = urlencode({"path": tmp_path / "work"})
    assert request(server, f"/{server.shares_path}list?{query}", "POST").status == 200
    assert request(server, f"/desktop-0/list?{query}", "POST").status == 404


def test_only_shared_paths_can_be_seen(server, tmp_path):
    assert operate(server, "read", tmp_path / "input/data.txt") == b"input"
    assert json.loads(operate(server, "list", tmp_path)) == ["input", "work"]
    for name in ("private.txt", "work/../private.txt"):
        assert operate(server, "read", f"{tmp_path}/{name}") == b"ENOENT"
        assert operate(server, "stat", f"{tmp_path}/{name}") == b"ENOENT"
    for name in ("work/link.txt", "work/up/private.txt"):
        assert operate(server, "read", tmp_path / name) == b"EACCES"
        assert operate(server, "readlink", tmp_path / name) == b"EACCES"
    # Of a link that leads out, the tab learns only that it is one.
    link = {"mode": 0o120777, "size": 0, "modified": 0, "links": 1}
    assert json.loads(operate(server, "stat", tmp_path / "work/link.txt")) == link
    for operation, name in [("stat", "work/up/private.txt"), ("list", "work/up")]:
        assert operate(server, operation, tmp_path / name) == b"EACCES"


@pytest.mark.parametrize(
    "operation", ["write", "create", "truncate", "unlink", "mkdir", "rename", "chmod"]
)
def test_only_writable_folders_can_be_changed(server, tmp_path, operation):
    for name in ("private.txt", "input/data.txt", "work/link.txt", "work/up/private.txt"):
        path = tmp_path / name
        assert operate(server, operation, path, b"x", target=tmp_path / "work/new") == b"EACCES"
        assert operate(server, "rename", tmp_path / "work/data.txt", target=path) == b"EACCES"
    assert (tmp_path / "private.txt").read_text() == "private"
    assert (tmp_path / "input/data.txt").read_text() == "input"


def test_model_files_come_from_the_desktops_cache(server, model_cache):
    whole = request(server, MODEL + "model.safetensors")
    assert (whole.status, whole.body) == (200, WEIGHTS)
    rest = request(server, MODEL + "model.safetensors", Range="bytes=150-")
    assert (rest.status, rest.body) == (206, WEIGHTS[150:])
    assert rest.getheader("Content-Range") == "bytes 150-199/200"
    assert rest.getheader("ETag") == whole.getheader("ETag")
    assert request(server, MODEL + "model.safetensors", Range="bytes=200-").status == 416


def test_a_missing_model_file_differs_from_an_unreachable_hub(server, model_cache):
    assert request(server, MODEL + "absent.json").status == 404
    unreachable = request(server, MODEL + "config.json")
    assert unreachable.status == 424
    assert b"could not download owner/model/config.json" in unreachable.body


def test_the_hub_route_serves_only_model_files_to_its_own_pages(server, model_cache):
    for name in ("code.py", "../../../../private.txt", "..%2f..%2f..%2f..%2fprivate.txt"):
        assert request(server, MODEL + name).status == 404
    assert request(server, MODEL + "model.safetensors", Sec_Fetch_Site="cross-site").status == 403

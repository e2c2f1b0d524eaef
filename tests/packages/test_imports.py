"""Imports in a headless tab, whose packages come from a stand-in for Pyodide's distribution."""

import gzip
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from webml._host import packages
from webml._host.packages import adapters, finder

CURIOUS = """
import importlib.metadata, importlib.util

def probes():
    found = [importlib.util.find_spec("optional") is not None]
    for probe in (__import__, importlib.metadata.version):
        try:
            found.append(bool(probe("optional")))
        except ImportError:
            found.append(False)
    return found

def need():
    import needed
    return needed.__name__
"""
SOURCES = {
    "curious": {"curious/__init__.py": CURIOUS, "curious/unused.py": "", "curious/a.txt": "data"},
    **{name: {f"{name}.py": ""} for name in ("optional", "needed", "adapted", "gone")},
}


@pytest.fixture(scope="module")
def hosts():
    from package_hosts import make_wheel, package_hosts

    wheels = {}
    for name, files in SOURCES.items():
        wheels |= make_wheel(name, "1.5", files)
    with package_hosts(wheels) as hosts:
        yield hosts


@pytest.fixture(scope="module")
def loading_tab(hosts, new_tab, tmp_path_factory):
    with new_tab() as tab:
        tab.store = tmp_path_factory.mktemp("store")
        tab.call(packages.enable, tab.store)
        yield tab


pytestmark = pytest.mark.xdist_group("packages")


def probe():
    import curious

    present = finder.installer().present
    assert curious.probes() == [False, False, False]
    assert importlib.util.find_spec("optional") is not None
    assert importlib.metadata.version("Optional") == "1.5"
    assert "optional" not in present()
    assert importlib.util.find_spec("unheard_of") is None

    import optional

    assert curious.probes() == [True, True, True]
    assert optional.__spec__.origin == optional.__file__
    assert Path(curious.__file__).with_name("a.txt").read_text() == "data"
    assert curious.need() == "needed"


def test_a_probe_fetches_nothing_and_agrees_with_the_import(loading_tab):
    loading_tab.call(probe)


def draw_contours():
    import contourpy

    lines = contourpy.contour_generator(z=[[0.0, 1.0], [0.0, 1.0]]).lines(0.25)
    return sorted(lines[0].tolist())


def test_a_compiled_package_of_the_distribution_works(loading_tab):
    assert loading_tab.call(draw_contours) == [[0.25, 0.0], [0.25, 1.0]]


def unpack_and_list(archives):
    from webml._host.packages.unpacking import unpack

    for file, data in archives.items():
        unpack({file: data})
    return sorted(
        str(path) for top in ("/lib", "/usr", "/share") for path in Path(top).rglob("odd_*")
    )


def test_each_part_of_an_archive_goes_to_its_place(loading_tab):
    from package_hosts import make_wheel

    from webml.cli.wheel import zipped

    schemes = {"b-1.data/purelib/both/odd_b.py": "", "b-1.data/data/share/odd_b.txt": ""}
    archives = {
        **make_wheel("a", "1", {"both/odd_a.py": "", "odd_a.so": ""}, tag="py3-none-linux_x86_64"),
        **make_wheel("b", "1", {**schemes, "b-1.data/scripts/odd_b": ""}),
        "c-1.zip": zipped({"odd_c.so": b""}),
    }
    assert loading_tab.call(unpack_and_list, archives) == [
        "/lib/python3.14/site-packages/both/odd_a.py",
        "/lib/python3.14/site-packages/both/odd_b.py",
        "/share/odd_b.txt",
        "/usr/lib/odd_c.so",
    ]


async def count_compilations():
    """Import einops as three visits would: afresh, from the store, and from a damaged store."""
    bytecode = finder.installer().bytecode
    package = finder.installer().catalog.packages["einops"]
    counts = []
    for visit in range(3):
        before = bytecode.computed
        importlib.import_module("einops")
        counts.append(bytecode.computed - before)
        imported = [name for name in sys.modules if name.startswith("einops")]
        for name in imported:
            del sys.modules[name]
        await packages.finish()
        if visit == 1:
            (file,) = (finder.store / "einops").iterdir()
            file.write_bytes(file.read_bytes()[:-9])
        await bytecode.load(package)
    return counts, len(imported)


def test_only_what_is_imported_is_compiled_and_only_once(loading_tab):
    counts, modules = loading_tab.call(count_compilations)
    assert counts == [modules, 0, modules]


def test_stored_bytecode_of_version_1_is_used_for_its_own_wheel_and_python(tmp_path, monkeypatch):
    from paths import ROOT

    from webml._files.folders import LocalFolder
    from webml._files.waiting import block
    from webml._host.packages import bytecode, catalog

    monkeypatch.setattr(sys, "path_hooks", list(sys.path_hooks))
    package = catalog.Package("a", "1.0", "a.whl", "1" * 64, ("a",), (), "pypi")

    def recall(package, file):
        (tmp_path / file / "a").mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "tests/fixtures/package-bytecode-v1", tmp_path / file / "a" / file)
        store = bytecode.Bytecode(LocalFolder(tmp_path / file), "/absent")
        block(store.load(package), "await")
        return store.remember("a", "key", lambda: "computed")

    name = f"bytecode-1-{importlib.util.MAGIC_NUMBER.hex()}"
    assert recall(package, name) == {"stored": [1, 2]}
    assert recall(package._replace(sha256="2" * 64), name) == "computed"
    assert recall(package, "bytecode-1-00000d0a") == "computed"


def mark(module):
    module.mark = "after"


def use_adapters():
    adapters.AFTER_IMPORT["adapted"] = f"{__name__}:mark"
    adapters.SUBSTITUTES["progress"] = adapters.Substitute("7.0", "webml._files")
    import adapted
    import progress

    return (
        adapted.mark,
        progress.resolve_progress.__module__,
        importlib.metadata.version("progress"),
    )


def test_webml_can_stand_in_for_a_package_or_adjust_one(loading_tab):
    assert loading_tab.call(use_adapters) == ("after", "progress", "7.0")


def test_a_package_that_cannot_be_fetched_is_an_import_error_of_one_line(loading_tab, hosts):
    del hosts.files["/full/gone-1.5-py3-none-any.whl"]
    with pytest.raises(ModuleNotFoundError, match=r"^could not fetch gone from 127\S+ \(Not Found"):
        loading_tab.call(import_gone)


def import_gone():
    import gone  # noqa: F401


class FileHost(BaseHTTPRequestHandler):
    def do_GET(self, prefix=b""):
        body = gzip.compress(prefix + bytes(range(256)))
        self.send_response(404 if self.path == "/absent" else 200)
        if self.path != "/private":
            self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET(self.rfile.read(int(self.headers["Content-Length"])))

    def log_message(self, *arguments):
        pass


def download(url, folder):
    import requests

    content = bytes(range(256))
    urllib.request.urlretrieve(url + "file", folder / "file")
    assert (folder / "file").read_bytes() == requests.get(url + "file").content == content
    request = urllib.request.Request(url + "file", b"\xff=1", {"User-Agent": "mine"})
    with urllib.request.urlopen(request, timeout=60) as response:
        assert (response.status, response.length, response.url) == (200, 259, url + "file")
        assert response.read(3) + response.read() == b"\xff=1" + content
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(url + "absent")
    with pytest.raises(urllib.error.URLError, match="sends no CORS header"):
        urllib.request.urlopen(url + "private")
    with pytest.raises(requests.ConnectionError, match="sends no CORS header"):
        requests.get(url + "private")


def test_urllib_and_requests_download_or_name_the_cause(loading_tab, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), FileHost) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            loading_tab.call(download, f"http://127.0.0.1:{server.server_port}/", tmp_path)
        finally:
            server.shutdown()


def run_in_browser(folder, *words):
    command = [sys.executable, "-m", "webml", "run", "--browser", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_pytest_runs_a_suite_in_chromium_with_its_report_and_status(tmp_path, hosts):
    (tmp_path / "test_mine.py").write_text(
        "import pytest, webml\n"
        "def test_good(): assert pytest.importorskip('einops')\n"
        "def test_bad(): assert webml.ones(2, device='webgpu').sum().item() == 3\n"
    )
    failed = run_in_browser(tmp_path, "-m", "pytest", "--junitxml=report.xml")
    assert failed.returncode == 1, failed.stderr
    assert "assert 2.0 == 3" in failed.stdout and "1 failed, 1 passed" in failed.stdout
    assert 'failures="1"' in (tmp_path / "report.xml").read_text()
    assert run_in_browser(tmp_path, "-m", "pytest", "-k", "good").returncode == 0


@pytest.mark.slow
def test_a_script_asks_for_packages_through_the_desktops_pip(tmp_path):
    from package_hosts import make_wheel, package_hosts, pinned_wheels

    index = pinned_wheels("packaging")
    index |= make_wheel("webml-test-a", "1.0", {"first.py": "import torch"}, ["torch"])
    index |= make_wheel("webml-test-b", "1.0", {"second.py": ""})
    block = '# /// script\n# dependencies = ["webml-test-b"]\n# ///\n'
    (tmp_path / "a.py").write_text(block + "import first, second\nprint(first.torch.ones(1))")
    with package_hosts(index=index):
        result = run_in_browser(tmp_path, "--with", "webml-test-a", "a.py")
        assert (result.returncode, result.stdout) == (0, "tensor([1.])\n"), result.stderr
        result = run_in_browser(tmp_path, "--with", "webml-test-c", "a.py")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("webml: webml-test-c has no build for a tab")
    assert result.stderr.count("\n") == 1

"""What is read from a program before it runs, and how a requirement becomes wheels."""

import asyncio
import json
import urllib.error
import urllib.request

import pytest
from package_hosts import make_wheel, package_hosts

from webml._host.packages import adapters, catalog, requirements, scan
from webml._host.packages.errors import PackageError, no_build
from webml.cli import cache, packages
from webml.cli.main import main
from webml.cli.server import Server

PROGRAM = '''
import a, b.c as d  # import comment
from e.f import g; import h
from . import relative
"""
import text
%pip install text
"""
try: import i
except ImportError:
    !pip install -q i \\
       j
'''
INDEX = {
    **make_wheel("top", "1.0", {"top.py": ""}),
    **make_wheel(
        "top",
        "2.0",
        {"top/__init__.py": ""},
        ["leaf<2", "torch==1.0", "numpy", "absent; os_name == 'nt'", "einops; extra == 'more'"],
    ),
    **make_wheel("top", "3.0", {}, tag="cp314-cp314-manylinux_2_28_x86_64"),
    **make_wheel("top", "4.0rc1", {}),
    **make_wheel("leaf", "1.0", {"leaf.py": ""}, ["top"]),
    **make_wheel("leaf", "2.0", {"leaf.py": ""}),
    **make_wheel("einops", "0.1", {"einops.py": ""}),
    **make_wheel("private", "1.0", {}, ["leaf @ https://host/leaf.zip"]),
}


def test_imports_are_found_in_the_program_and_its_own_modules(tmp_path):
    (tmp_path / "e").mkdir()
    (tmp_path / "e/deep.py").write_text("def f():\n    import k, a")
    (tmp_path / "a.py").write_text("import m, e")
    assert scan.certain_imports(PROGRAM) == ["a", "b", "e"]
    found = scan.possible_imports(PROGRAM, [str(tmp_path)], ("/lib",))
    assert found == ["a", "b", "e", "h", "i", "m", "k"]
    assert "k" not in scan.possible_imports(PROGRAM, [str(tmp_path)], (str(tmp_path),))


def test_pip_commands_give_way_to_python_on_the_same_lines():
    source, commands = scan.take_pip_commands(PROGRAM)
    assert [each.split() for each in commands] == [["-q", "i", "j"]]
    assert source == PROGRAM.replace("!pip install -q i \\\n       j", "pass\n")


@pytest.mark.parametrize(
    ("source", "asked", "noted"),
    [
        ("%pip install -qU 'a >= 1' b[c] > /dev/null 2>&1 # d", ["a >= 1", "b[c]"], ""),
        ("!{sys.executable} -m pip -q install -r list.txt", ["x==1", "y"], ""),
        ("!pip install a --index-url private", [], "does not take --index-url"),
        ("!pip install -r absent.txt", [], "absent.txt"),
        ("!pip list", [], ""),
        ("pip install a", ["a"], ""),
        ("%pip install -qr marked.txt --requirement=wide.txt", ["x", "y"], ""),
        ("!pip --no-input install --progress-bar off a --root-user-action=ignore", ["a"], ""),
        ("!pip install a==1; echo done", [], "'a==1;' does not name a package"),
        ("!pip install a&& echo done", [], "does not name a package"),
        ("!pip install a|tee log", [], "does not name a package"),
        ("!pip install a> log", [], "does not name a package"),
        ("!pip install a == 1", [], "does not name a package"),
        ("!pip install -r private.txt", [], "'--index-url private' does not name a package"),
        ("""!pip install "a[b]>1,!=2.*; os_name=='x'" """, ["a[b]>1,!=2.*; os_name=='x'"], ""),
        ("!pip install a git+https://host/b", ["a", "git+https://host/b"], ""),
        ('# /// script\n# dependencies = [\n#   "a",\n#\n# ]\n# ///\n', ["a"], ""),
        ("# /// script\n# dependencies = [\n# ///\n", [], "not valid TOML"),
        ("# /// script\n# dependencies = 'a'\n# ///\n", [], "a list of strings"),
    ],
)
def test_what_a_program_asks_for(tmp_path, source, asked, noted):
    (tmp_path / "list.txt").write_text("# first\nx==1  # why\n\ny\n")
    (tmp_path / "private.txt").write_text("--index-url private\nours\n")
    (tmp_path / "marked.txt").write_text("x\r\n", "utf-8-sig")
    (tmp_path / "wide.txt").write_text("y\r\n", "utf-16")
    notes = []
    found = scan.requirements(*scan.take_pip_commands(source), tmp_path, notes.append)
    assert [text for each in found for text in each.texts] == asked
    assert noted in notes[0] if noted else not notes


class Index:
    async def wheel(self, package):
        return INDEX[package.file]

    async def find(self, requirement):
        if (file := requirements.best_wheel(requirement, INDEX)) is None:
            raise no_build(requirement)
        return requirements.describe(file, INDEX[file])


def versions_for(text, present=None, **options):
    listed, present = packages.make_catalog(), {"numpy": "2.6.0rc1", **(present or {})}
    names = asyncio.run(requirements.resolve(text, listed, Index(), present, **options))
    met = {"torch", *adapters.substituted()}
    return {each.name: each.version for each in listed.closure(names, {*present, *met})}


def test_a_requirement_takes_the_catalog_first_and_then_the_newest_wheel_for_a_tab():
    assert versions_for("Top") == {"top": "2.0", "leaf": "1.0"}
    assert versions_for("top[more]") == {"top": "2.0", "leaf": "1.0", "einops": "0.8.2"}
    assert versions_for("top", with_dependencies=False) == {"top": "2.0"}
    assert versions_for("einops<0.2") == {"einops": "0.1"}
    assert versions_for("scikit_learn").keys() == {
        "scikit-learn",
        "scipy",
        "joblib",
        "threadpoolctl",
    }
    assert versions_for("IPython") == versions_for("matplotlib_inline") == {}
    assert versions_for("torch==1.0") == versions_for("top; sys_platform == 'linux'") == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("top==3.0", "top==3.0 has no build for a tab"),
        ("top", "leaf<2 cannot be met, since the tab has leaf 2.0"),
        ("top @ file:///top.whl", "does not name a package"),
        ("private", "'leaf @ .*' does not name a package"),
        ("--help", "does not name a package"),
        ("requirements.txt", "does not name a package"),
        ("top===${HOME}", "does not name a package"),
    ],
)
def test_a_requirement_that_cannot_be_met_is_named(text, message):
    with pytest.raises(PackageError, match=message):
        versions_for(text, {"leaf": "2.0"})


def test_the_catalog_is_whole_and_made_for_this_pyodide():
    listed = packages.make_catalog()
    assert len(listed.closure(listed.packages, {"torch"})) == len(listed.packages) > 250
    assert listed.provider("sklearn").origin == "pyodide"
    assert listed.provider("tqdm").origin == "pypi"
    information = json.loads(cache.pyodide_lock())["info"]
    assert information["python"] == catalog.PYTHON
    assert information["abi_version"] in catalog.PLATFORM


def test_the_server_relays_checked_wheels_to_its_own_pages_only(tmp_path, monkeypatch):
    def get(route, **headers):
        try:
            return urllib.request.urlopen(urllib.request.Request(server.url + route, None, headers))
        except urllib.error.HTTPError as error:
            return error

    with package_hosts() as hosts:
        listed = packages.make_catalog()
        monkeypatch.setenv("WEBML_CACHE", str(tmp_path))
        good, bad = listed.packages["contourpy"], listed.packages["certifi"]
        hosts.files[f"/full/{bad.file}"] += b"!"
        foreign = {"Sec-Fetch-Site": "cross-site"}
        with Server({catalog.FILE: listed.to_json()}) as server:
            route = f"packages/{good.sha256}/{good.file}"
            assert get(route, **foreign).status == 403
            assert get(route).read() == get(route).read() == hosts.files[f"/full/{good.file}"]
            assert hosts.requested.count(f"/full/{good.file}") == 1
            assert b"wrong SHA-256" in get(f"packages/{bad.sha256}/{bad.file}").read()
            assert get(f"packages/{'0' * 64}/..").status == 404
            assert b"does not name a package" in get("packages/find/-r").read()
            assert b"does not name a package" in get("packages/find/a===%2F..%2Fb").read()
            assert json.load(get(catalog.FILE))["has_relay"]
            assert not json.load(get(catalog.FILE, **foreign))["has_relay"]


@pytest.mark.slow
def test_without_its_index_the_desktop_gives_the_wheel_that_it_has(tmp_path, monkeypatch):
    with package_hosts(index=make_wheel("webml-test-a", "1.0", {"a.py": ""})) as hosts:
        monkeypatch.setattr(cache, "root", lambda: tmp_path)
        found = packages.find(requirements.parse("webml-test-a"))
    monkeypatch.setenv("WEBML_INDEX_URL", hosts.url + "simple/")
    assert packages.find(requirements.parse("webml-test-a")) == found
    with pytest.raises(PackageError, match="webml-test-a>1, since PyPI gave no answer"):
        packages.find(requirements.parse("webml-test-a>1"))


def test_the_desktop_checks_requirements_and_installs_nothing(tmp_path, capsys, monkeypatch):
    programs = []
    monkeypatch.setattr(
        "webml._host.script.run_on_desktop", lambda each: programs.append(each) or 0
    )
    script = tmp_path / "a.py"
    script.write_text('# /// script\n# dependencies = ["numpy", "absent"]\n# ///\n')

    assert main(["run", "--with", "numpy<1", str(script)]) == 1
    assert "run `pip install 'numpy<1'`, or add --browser" in capsys.readouterr().err
    assert main(["run", "--with", "torch==1.0", str(script)]) == 0
    assert capsys.readouterr().err.startswith("webml: this Python has no absent")
    assert [program.torch for program in programs] == [True]

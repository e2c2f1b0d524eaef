"""Third-party parts of the site, fetched once with npm and pip into the user's cache.

An entry's name holds a digest of all that went into it, so entries never change and never clash.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from webml._files.replacing import replace
from webml._host.packages.catalog import PLATFORM, PYTHON
from webml._resources import cache_root, folder
from webml.cli.errors import CommandError

PYODIDE = "pyodide@314.0.8"
_PYODIDE_SHA256 = "9a52704e0ae5b07aaacb8e4fed9f1658e8024694a078695ea45ac79dee4cefcb"
LOCK_FILE = "pyodide-lock.json"
_PYODIDE_FILES = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    LOCK_FILE,
    "python_stdlib.zip",
)
_RUNTIME_WHEELS = {
    "micropip==0.11.1": "768de165adb8e66906039d8fec4127a57f522dfdf8e6fbff877a4616941ecfd3",
    "numpy==2.6.0rc1": "e716de8a724cf127b8a0accf200d13cc1f985021dfa99894085ea60c16755da8",
}
CHARDET = {"chardet==7.7.0": "11cf9b719ea3675a2a7d8a3071bbe4d7ea24b26bfe39a51588d515ddd05cacad"}
# pyodide-build, and what its `py-compile` imports. The site does not ship these.
_COMPILER_WHEELS = {
    "click==8.5.1": "8bb5376d2006950386f8c6427613334a2acadc5f559cb80e638d00b4df957e37",
    "packaging==26.4": "81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2",
    "platformdirs==4.16.0": "b1e850499b77dd0c1d949a34c72f54efa964c59e66eb94bcc9ea05ceeb33dc18",
    "pyodide-build==0.39.2": "9041cbb02e561a253674a42aaf90a86c32a11867aee46a9d41d049173604f1d9",
    "rich==15.0.0": "33bd4ef74232fb73fe9279a257718407f169c09b78a87ad3d296f548e27de0bb",
}
_ZIG = "ziglang==0.16.0"
# Linux, macOS and Windows, each on x86-64 and on ARM.
_ZIG_SHA256 = (
    "9fcda73f62b851dd72a54b710ad40a209896db14cfb13649e62191243556342b",
    "e27d409812b11e0fb89ed0200cf2e55b6464d43f9461553104e4a4f9a94a1fd5",
    "18e14f6b25678d7b7c65708c82501ee6090fe39ed5c783477d56267af1fa5629",
    "b61e5413c49508d9d62e5dcea543e3af491594154d74a00ff52f84ed508260cc",
    "089a16a4eb5a2f45151993342f8fabad24ff1a0723dc146642895c29208a3939",
    "e44a5271f7b72f7980017bb615823ed52e765f96b6482d93a2fd338cd53101bf",
)
_CLANG = (
    "clang -c --target=wasm32-unknown-emscripten -std=gnu23 -O2 -msimd128 -ffp-contract=off -fPIC "
    "-fvisibility=hidden -ffreestanding -nostdinc -isystem ziglang/lib/include -Wall -Werror"
)
_LINKER = "wasm-ld -shared --experimental-pic --unresolved-symbols=import-dynamic --strip-all"
_PRECOMPILE = Path(__file__).with_name("precompile.mjs")


def root() -> Path:
    """Return the folder of the cache."""
    return cache_root()


def runtime() -> Path:
    """Return the folder of Pyodide, NumPy and micropip, as the site serves them."""

    def fill(target: Path) -> None:
        _fetch_pyodide(target)
        _fetch_wheels(_RUNTIME_WHEELS, target)
        # Pyodide would look for these packages in the site. webml loads them itself.
        lock = target / LOCK_FILE
        lock.write_text(json.dumps({**json.loads(lock.read_bytes()), "packages": {}}), "utf-8")
        precompile(target, [target / "python_stdlib.zip", *target.glob("*.whl")])

    inputs = [*_compiler_inputs(), *_RUNTIME_WHEELS]
    return _entry("runtime", inputs, "Pyodide and NumPy", fill)


def stock_runtime() -> Path:
    """Return the same parts as their makers publish them, for comparisons."""

    def fill(target: Path) -> None:
        _fetch_pyodide(target)
        _fetch_wheels(_RUNTIME_WHEELS, target)

    return _entry("stock", [PYODIDE, *_RUNTIME_WHEELS], "stock Pyodide", fill)


def pyodide_lock() -> bytes:
    """Return the list of the packages in Pyodide's distribution."""

    def fill(target: Path) -> None:
        _fetch_pyodide(target, [LOCK_FILE])

    return (_entry("lock", [PYODIDE], "Pyodide's list of packages", fill) / LOCK_FILE).read_bytes()


def default_index() -> str:
    """Return PyPI's address, as pip has it when no setting names a private index."""

    def fill(target: Path) -> None:
        variables = {**os.environ, "PIP_CONFIG_FILE": os.devnull, "COLUMNS": "200", "NO_COLOR": "1"}
        command = [*_pip(), "--isolated", "download", "--help"]
        done = subprocess.run(command, env=variables, capture_output=True, errors="replace")
        if not (found := re.search(r"(?s)--index-url\b.*?(https://[\w./-]+)", done.stdout)):
            raise CommandError("pip names no package index: set WEBML_INDEX_URL")
        (target / "address").write_text(found[1].rstrip("/") + "/", "utf-8")

    return (_entry("index", [], "PyPI's address", fill) / "address").read_text("utf-8")


def tab_store() -> Path:
    """Return where a headless tab, whose own storage is lost with it, keeps packages' bytecode."""
    store = root() / "package-bytecode"
    with contextlib.suppress(OSError):  # With a cache that cannot be written, imports are slower.
        store.mkdir(parents=True, exist_ok=True)
    return store


def wheels(pins: Mapping[str, str]) -> list[Path]:
    """Return more wheels for the tab, given each requirement's SHA-256."""

    def fill(target: Path) -> None:
        _fetch_wheels(pins, target)
        precompile(runtime(), list(target.glob("*.whl")))

    inputs = [*_compiler_inputs(), *pins]
    return sorted(_entry("wheels", inputs, ", ".join(pins), fill).glob("*.whl"))


def simd_kernels() -> bytes | None:
    """Return the tab's CPU kernels in WebAssembly, or say why they cannot be built."""
    return _compiled(tuple((path.name, path.read_text("utf-8")) for path in simd_sources()))


def simd_sources() -> list[Path]:
    """Return the C files of those kernels."""
    return sorted(Path(__file__).parents[1].glob("backends/cpu/simd/*.[ch]"))


@functools.cache
def _compiled(sources: tuple[tuple[str, str], ...]) -> bytes | None:
    def fill(target: Path) -> None:
        # The compiler takes 200 MB and is rarely needed again, so only its result is kept.
        with tempfile.TemporaryDirectory(dir=target.parent) as work:
            zig = _fetch_zig(Path(work))
            for name, text in sources:
                Path(work, name).write_text(text, "utf-8")
            units = [name.removesuffix(".c") for name, _ in sources if name.endswith(".c")]
            for unit in units:
                _run([zig, *_CLANG.split(), f"{unit}.c"], work)
            objects = [f"{unit}.o" for unit in units]
            _run([zig, *_LINKER.split(), *objects, "-o", str(target / "kernels.wasm")], work)

    inputs = [_ZIG, _CLANG, _LINKER, repr(sources)]
    try:
        entry = _entry("simd", inputs, "a C compiler for the tab's CPU kernels", fill)
        return (entry / "kernels.wasm").read_bytes()
    except (CommandError, OSError) as error:
        print(f"The tab's CPU will compute with NumPy alone, since {error}", file=sys.stderr)
        return None


def _fetch_zig(target: Path) -> str:
    """Unpack Zig's one program, which has clang and its linker inside, and clang's headers."""
    hashes = [f"--hash=sha256:{digest}" for digest in _ZIG_SHA256]
    _check(pip_download([" ".join([_ZIG, *hashes])], target, platform=None))
    program = "ziglang/zig.exe" if sys.platform == "win32" else "ziglang/zig"
    with zipfile.ZipFile(next(target.glob("*.whl"))) as archive:
        headers = [name for name in archive.namelist() if name.startswith("ziglang/lib/include/")]
        archive.extractall(target, [program, *headers])
    (target / program).chmod(0o755)
    return str(target / program)


def bundles() -> Path:
    """Return the folder of npm libraries, bundled as ``site/vendor/package.json`` says."""
    return npm_bundles(folder("site") / "vendor", "bundles", "the pages' JavaScript libraries")


def npm_bundles(package: Path, kind: str, title: str) -> Path:
    """Return what the ``bundle`` script of an npm package writes to ``dist``."""
    sources = sorted(path for path in package.iterdir() if path.is_file())

    def fill(target: Path) -> None:
        with tempfile.TemporaryDirectory() as work:
            for source in sources:
                shutil.copy(source, work)
            _run([_node_tool("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"], work)
            _run([_node_tool("npm"), "run", "bundle"], work)
            shutil.copytree(Path(work) / "dist", target, dirs_exist_ok=True)

    inputs = [source.read_text("utf-8") for source in sources]
    return _entry(kind, inputs, title, fill)


def _entry(kind: str, inputs: Sequence[str], title: str, fill: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]
    entry = root() / f"{kind}-{digest}"
    if entry.is_dir():
        return entry
    try:
        root().mkdir(parents=True, exist_ok=True)
        work = tempfile.TemporaryDirectory(prefix=".partial-", dir=root())
    except OSError as error:
        raise CommandError(
            f"cannot write to {root()} ({error.strerror}): set WEBML_CACHE to another folder"
        ) from None
    print(f"Fetching {title} into {root()} (only once)...", file=sys.stderr)
    with work:
        partial = Path(work.name) / kind
        partial.mkdir()
        fill(partial)
        # One rename publishes the entry, so no process sees half of it. If another process
        # got there first, its copy is as good as this one.
        try:
            replace(partial, entry)
        except OSError:
            if not entry.is_dir():
                raise
    return entry


def _fetch_pyodide(target: Path, names: Sequence[str] = _PYODIDE_FILES) -> None:
    with tempfile.TemporaryDirectory() as work:
        _run([_node_tool("npm"), "pack", PYODIDE], work)
        (package,) = Path(work).glob("*.tgz")
        if hashlib.sha256(package.read_bytes()).hexdigest() != _PYODIDE_SHA256:
            raise CommandError(f"npm's {PYODIDE} has the wrong checksum: check your npm registry")
        with tarfile.open(package) as archive:
            for name in names:
                member = archive.extractfile(f"package/{name}")
                assert member is not None
                (target / name).write_bytes(member.read())


def _fetch_wheels(pins: Mapping[str, str], target: Path) -> None:
    lines = [f"{requirement} --hash=sha256:{digest}" for requirement, digest in pins.items()]
    _check(pip_download(lines, target))


def pip_download(
    lines: Sequence[str], target: Path, platform: str | None = PLATFORM, more: Sequence[str] = ()
) -> subprocess.CompletedProcess[str]:
    """Let pip fetch the wheels that lines of a requirements file name, and nothing else.

    With no platform they are for this machine.
    """
    with tempfile.TemporaryDirectory() as work:
        (Path(work) / "pins.txt").write_text("\n".join(lines), "utf-8")
        options = ["--no-deps", "--only-binary=:all:", "--dest", str(target), *more]
        options += ["--python-version", PYTHON, *(["--platform", platform] if platform else [])]
        return _execute([*_pip(), "download", *options, "--requirement", "pins.txt"], work)


def _compiler_inputs() -> list[str]:
    """Return all that decides which bytes ``precompile`` makes of an archive."""
    scripts = (_PRECOMPILE, _PRECOMPILE.with_suffix(".py"))
    return [PYODIDE, *_COMPILER_WHEELS, *(script.read_text("utf-8") for script in scripts)]


def precompile(pyodide: Path, archives: Sequence[Path]) -> None:
    """Replace each archive by one of bytecode. The tag in a wheel's name changes."""
    fill = functools.partial(_fetch_wheels, _COMPILER_WHEELS)
    compiler = _entry("compiler", list(_COMPILER_WHEELS), "pyodide-build", fill)
    command = [_node_tool("node"), *map(str, [_PRECOMPILE, pyodide, compiler, *archives])]
    try:
        _run(command, str(pyodide))
    except CommandError as error:
        print(f"Python will start more slowly in the tab, since {error}", file=sys.stderr)


def _pip() -> list[str]:
    # After `find_spec("pip")`, this process could no longer import setuptools on Python 3.11.
    if any(importlib.metadata.distributions(name="pip")):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip3") or shutil.which("pip"):
        return [program]
    raise CommandError("pip is needed to fetch NumPy for the tab: run `python -m ensurepip`")


def _node_tool(name: str) -> str:
    if program := shutil.which(name):
        return program
    raise CommandError(
        f"{name} is needed once, to fetch the tab's runtime: install Node.js 20 or later, "
        "or set WEBML_CACHE to a copy of another machine's cache"
    )


def _run(command: Sequence[str], directory: str) -> None:
    _check(_execute(command, directory))


def _execute(command: Sequence[str], directory: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=directory, capture_output=True, errors="replace")


def _check(result: subprocess.CompletedProcess[str]) -> None:
    if result.returncode != 0:
        raise CommandError(f"{failure(result)}: check your network and try again")


def failure(result: subprocess.CompletedProcess[str]) -> str:
    """Say in one line which tool failed, and what it reported."""
    lines = [line.strip() for line in result.stderr.splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower()] or lines
    name = "pip" if "download" in result.args else Path(result.args[0]).stem
    return f"{name} failed ({'; '.join(errors[:3])[:300]})"

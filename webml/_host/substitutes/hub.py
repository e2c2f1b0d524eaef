"""Sends the downloads of `huggingface_hub` through webml's resumable cache, and spares it threads.

Its callers want paths. So each file of the browser's storage is mounted, and linked to where the
library's own cache would have it. Only the part of a file that is read enters memory. A snapshot's
folder is named after the revision that was asked for, and not after a commit, which only the
network could tell.
"""

import contextlib
import functools
import json
import re
import shutil
import tempfile
from collections.abc import Awaitable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import js
from pyodide_js import FS

from webml._files.browser_files import BlobSource
from webml._files.browser_hub import BrowserRepository
from webml._files.downloads import LISTING, LONGEST_LISTING, MAIN, HubError, UnreachableError
from webml._files.folders import PIECE_BYTES, Progress
from webml._files.waiting import block
from webml._patches import replace_hub_downloads
from webml.models.hub import check_any_download

Result = TypeVar("Result")

_MOUNT_PREFIX = "webml-hub-"


def adapt_constants(module: Any) -> None:
    """A tab asks the hub only for what a program needs."""
    module.HF_HUB_DISABLE_TELEMETRY = True


def adapt_file_download(module: Any) -> None:
    replace_hub_downloads(module, _download)


def adapt_snapshot_download(module: Any) -> None:
    module.snapshot_download = functools.wraps(module.snapshot_download)(_snapshot)


def adapt_api(module: Any) -> None:
    """Answer the two questions that a model's loading asks, so that it needs no network twice."""
    ask_for_tree = module.HfApi.list_repo_tree

    def list_repo_tree(
        api: Any, repo_id: str, path_in_repo: str | None = None, **options: Any
    ) -> Any:
        entries = None if options.get("expand") else _listing(api, repo_id, options)
        if entries is None or len(entries) >= LONGEST_LISTING:
            return ask_for_tree(api, repo_id, path_in_repo, **options)
        folder = re.escape(path_in_repo.rstrip("/") + "/") if path_in_repo else ""
        inside = re.compile(folder + (".+" if options.get("recursive") else "[^/]+"))
        kinds = {"file": module.RepoFile, "directory": module.RepoFolder}
        return (kinds[each["type"]](**each) for each in entries if inside.fullmatch(each["path"]))

    def resolve_revision(api: Any, repo_id: str, **options: Any) -> Any:
        from huggingface_hub.errors import RevisionResolutionError

        raise RevisionResolutionError("a tab does not support resolve_revision; name the revision")

    module.HfApi.list_repo_tree = list_repo_tree
    module.HfApi.resolve_revision = resolve_revision


def _wait(step: Awaitable[Result]) -> Result:
    return block(step, "await webml.models.load_model_async(...)")


def _repository(
    name: str,
    kind: str | None,
    revision: str | None,
    endpoint: str | None,
    headers: dict[str, str],
    progress: Progress = lambda label, done, total: None,
) -> BrowserRepository:
    prefix = "" if kind in (None, "model") else f"{kind}s/"
    repository = BrowserRepository(prefix + name, progress, check_any_download, revision or MAIN)
    repository.host = endpoint or repository.host
    repository.headers = {key: each for key, each in headers.items() if key.lower() != "user-agent"}
    return repository


def _not_found(kind: type, message: str) -> Any:
    from huggingface_hub.utils import httpx

    return kind(message, response=httpx.Response(404, request=httpx.Request("GET", "/")))


def _listing(api: Any, name: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    from huggingface_hub import errors, is_offline_mode
    from huggingface_hub.utils import build_hf_headers, httpx

    token = api.token if options.get("token") is None else options["token"]
    headers = build_hf_headers(token=token, headers=api.headers)
    kind, revision = options.get("repo_type"), options.get("revision")
    repository = _repository(name, kind, revision, api.endpoint, headers)
    is_offline = is_offline_mode() or options.get("local_files_only")
    try:
        listing = _wait((repository.cached if is_offline else repository.open)(LISTING))
    except UnreachableError as error:
        raise httpx.ConnectError(str(error)) from None
    except HubError as error:
        raise _not_found(errors.HfHubHTTPError, str(error)) from None
    if listing is None and is_offline:
        raise errors.OfflineModeIsEnabled(f"the files of {repository.name} were never listed")
    if listing is None:
        raise _not_found(errors.HfHubHTTPError, f"the hub does not list {repository.name}")
    return list(json.loads(_wait(listing.read_all())))


@contextlib.contextmanager
def _progress_bar(name: str, bar_class: Any) -> Iterator[Progress]:
    """The bar appears with the first bytes, so a file that is cached or absent has none."""
    from huggingface_hub.utils import tqdm

    with contextlib.ExitStack() as stack:

        @functools.cache
        def bar() -> Any:
            return stack.enter_context((bar_class or tqdm)(desc=name, unit="B", unit_scale=True))

        def show(label: str, done: int, total: int) -> None:
            if done or bar.cache_info().currsize:
                bar().total = total or None
                bar().update(done - bar().n)

        yield show


def _snapshot_folder(cache: str | Path | None, name: str, kind: str | None, revision: str) -> Path:
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    root = Path(cache or constants.HF_HUB_CACHE).expanduser().resolve()
    root /= repo_folder_name(repo_id=name, repo_type=kind or "model")
    return root / "snapshots" / quote(revision, safe="")


def _download(
    *,
    repo_id: str,
    filename: str,
    repo_type: str,
    revision: str,
    cache_dir: str,
    endpoint: str | None,
    headers: dict[str, str],
    local_files_only: bool,
    force_download: bool,
    tqdm_class: Any,
    dry_run: bool,
    local_dir: str | None = None,
    # The token is in the headers, and webml's downloads have time limits of their own.
    token: object,
    etag_timeout: float,
) -> str:
    from huggingface_hub import errors, is_offline_mode

    is_offline = local_files_only or is_offline_mode()
    if dry_run:
        raise NotImplementedError("a tab does not support hf_hub_download(dry_run=True)")
    if force_download and is_offline:
        raise ValueError("force_download=True needs the network, which has been turned off")
    if not {"", ".", ".."}.isdisjoint(filename.split("/")):
        raise ValueError(f"{filename!r} is not the name of a file in a repository")
    with _progress_bar(filename, tqdm_class) as progress:
        repository = _repository(repo_id, repo_type, revision, endpoint, headers, progress)
        if force_download:
            _wait(repository.forget(filename, LISTING))
        try:
            source = _wait(repository.open_once(filename, is_offline))
        except UnreachableError as error:
            raise errors.LocalEntryNotFoundError(str(error)) from None
    if source is None and is_offline:
        raise errors.LocalEntryNotFoundError(f"{repository.name}/{filename} was never downloaded")
    if source is None:
        message = f"{repository.name} has no {filename}; force_download=True asks the hub again"
        raise _not_found(errors.RemoteEntryNotFoundError, message)

    assert isinstance(source, BlobSource)
    snapshot = _snapshot_folder(cache_dir, repo_id, repo_type, revision)
    path = Path(local_dir or snapshot, filename)
    _place(source, path, may_link=local_dir is None)
    if local_dir is None:
        reference = snapshot.parents[1] / "refs" / revision
        reference.parent.mkdir(parents=True, exist_ok=True)
        reference.write_text(snapshot.name)
    return str(path)


def _place(source: BlobSource, path: Path, may_link: bool) -> None:
    mounted = Path(tempfile.mkdtemp(prefix=_MOUNT_PREFIX), "file")
    blobs = js.Array.of(js.Object.new(name=mounted.name, data=source.blob))
    FS.mount(FS.filesystems.WORKERFS, js.Object.new(blobs=blobs), str(mounted.parent))
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() and path.readlink().parent.name.startswith(_MOUNT_PREFIX):
        _unmount(path.readlink())
    path.unlink(missing_ok=True)
    # A folder of the desktop could not follow a link into the tab.
    if may_link and path.parent.stat().st_dev == Path("/").stat().st_dev:
        path.symlink_to(mounted)
    else:
        with mounted.open("rb") as file, path.open("wb") as copy:
            shutil.copyfileobj(file, copy, PIECE_BYTES)
        _unmount(mounted)


def _unmount(mounted: Path) -> None:
    """A file that is open can still be read."""
    FS.unmount(str(mounted.parent))
    mounted.parent.rmdir()


def _snapshot(
    repo_id: str,
    *,
    allow_patterns: list[str] | str | None = None,
    ignore_patterns: list[str] | str | None = None,
    max_workers: int = 8,  # It is an upper limit, and a tab has one worker.
    **options: Any,
) -> str:
    from huggingface_hub import HfApi, errors, hf_hub_download
    from huggingface_hub.utils import filter_repo_objects, httpx

    names = [allow_patterns] if isinstance(allow_patterns, str) else allow_patterns
    if names is None or any(re.search(r"[*?\[]|/$", name) for name in names):
        api = HfApi(options.get("endpoint"), headers=options.get("headers"))
        try:
            entries = _listing(api, repo_id, options)
        except (httpx.ConnectError, errors.OfflineModeIsEnabled) as error:
            raise errors.LocalEntryNotFoundError(str(error)) from None
        if len(entries) >= LONGEST_LISTING:
            raise NotImplementedError(
                f"{repo_id} has too many files for a tab; name those you need"
            )
        names = [entry["path"] for entry in entries if entry["type"] == "file"]
    patterns: dict[str, Any] = {
        "allow_patterns": allow_patterns,
        "ignore_patterns": ignore_patterns,
    }
    for name in filter_repo_objects(names, **patterns):
        with contextlib.suppress(errors.RemoteEntryNotFoundError):  # A pattern may match nothing.
            hf_hub_download(repo_id, name, **options)
    kind, revision = options.get("repo_type"), options.get("revision") or MAIN
    snapshot = _snapshot_folder(options.get("cache_dir"), repo_id, kind, revision)
    return str(Path(options.get("local_dir") or snapshot).expanduser().resolve())

"""The desktop's half of the tab's file system (``js_bridge/desktop_files.js`` is the other).

The tab sees only the paths that were shared with it, inside ancestors that look otherwise empty.
"""

import errno
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any


class Shares:
    """Carries out the tab's file operations, and refuses those outside the shared paths."""

    def __init__(self, read: Iterable[Path] = (), write: Iterable[Path] = ()) -> None:
        self.writable = [_absolute(path) for path in write]
        self.roots = [_absolute(path) for path in read] + self.writable
        self.working_directory = Path.cwd()

    def perform(self, operation: str, query: Mapping[str, str], body: bytes) -> Any:
        """Return bytes for a read, and JSON data otherwise. Failures are ``OSError``."""
        path = _from_tab(query["path"])
        match operation:
            case "stat":
                return self._stat(path)
            case "list":
                return self._list(path)
            case "read":
                with self._readable(path).open("rb") as file:
                    file.seek(int(query["position"]))
                    return file.read(int(query["length"]))
            case "write":
                with self._writable(path).open("r+b") as file:
                    file.seek(int(query["position"]))
                    file.write(body)
            case "create":
                self._writable(path).open("ab").close()
                return path.stat().st_mode
            case "chmod":
                self._writable(path).chmod(int(query["mode"]) & 0o777)
            case "readlink":
                return self._link_target(self._readable(path))
            case "truncate":
                os.truncate(self._writable(path), int(query["length"]))
            case "sync":
                with self._writable(path).open("r+b") as file:
                    os.fsync(file.fileno())
            case "mkdir":
                self._writable(path).mkdir(parents=True)
            case "rmdir":
                self._writable(path).rmdir()
            case "unlink":
                self._writable(path).unlink()
            case "rename":
                self._writable(path).replace(self._writable(_from_tab(query["target"])))
            case _:
                raise OSError(errno.ENOSYS, operation)
        return None

    def _stat(self, path: Path) -> dict[str, Any]:
        if not _under(path, self.roots) and self._leads_to_a_share(path):
            return {"mode": stat.S_IFDIR | 0o755, "size": 0, "modified": 0, "links": 1}
        try:
            self._readable(path)
        except PermissionError:
            # A tab looks at each name that it lists, and an import lists its folder. So a link
            # that leads out is shown, and is refused only when it is followed.
            if _stays_under(path.parent, self.roots) and path.is_symlink():
                return {"mode": stat.S_IFLNK | 0o777, "size": 0, "modified": 0, "links": 1}
            raise
        is_link = self._link_target(path) is not None
        status = path.lstat() if is_link else path.stat()
        if is_link:
            mode = stat.S_IFLNK | 0o777
        elif stat.S_ISDIR(status.st_mode):
            mode = stat.S_IFDIR | 0o755
        else:
            mode = stat.S_IFREG | status.st_mode & (0o777 if _under(path, self.writable) else 0o555)
        modified = status.st_mtime * 1000
        return {
            "mode": mode,
            "size": status.st_size,
            "modified": modified,
            "links": status.st_nlink,
        }

    def _link_target(self, path: Path) -> str | None:
        """Return where a link leads, if the tab can follow it. Others pass for their targets."""
        if path in self.roots or not path.is_symlink():
            return None
        target = _absolute(path.parent / os.path.relpath(_real(path), _real(path.parent)))
        is_same = _under(target, self.roots) and _real(target) == _real(path)
        return Path(os.path.relpath(target, path.parent)).as_posix() if is_same else None

    def _list(self, path: Path) -> list[str]:
        if _under(path, self.roots):
            return os.listdir(self._readable(path))
        below = [root for root in self.roots if path in root.parents and root.exists()]
        return sorted({root.relative_to(path).parts[0] for root in below})

    def _leads_to_a_share(self, path: Path) -> bool:
        return any(root.is_relative_to(path) for root in [*self.roots, self.working_directory])

    def _readable(self, path: Path) -> Path:
        if not _under(path, self.roots):
            raise OSError(errno.ENOENT, "not shared")
        # A model folder in Hugging Face's cache consists of links to files that lie elsewhere.
        is_input = path.parent in self.roots and path.parent not in self.writable
        is_input = is_input and not (path.parent / ".git").exists()
        if not (is_input and path.is_file()) and not _stays_under(path, self.roots):
            raise OSError(errno.EACCES, "a link leads out of the shared folders")
        return path

    def _writable(self, path: Path) -> Path:
        if not (_under(path, self.writable) and _stays_under(path, self.writable)):
            raise OSError(errno.EACCES, "not shared for writing")
        return path


def to_tab(path: PurePath) -> str:
    """Spell a desktop path as the tab does: ``C:\\data`` becomes ``/C:/data``."""
    if path.anchor and not path.is_absolute():  # Windows has `\data` and `C:data`.
        path = type(path)(os.path.abspath(path))
    # A network drive keeps its backslashes, and so is one name in the tab as well.
    return "/".join(["", path.drive, *path.parts[1:]]) if path.drive else path.as_posix()


def _from_tab(text: str) -> Path:
    return _absolute(Path(_windows_path(text) if os.name == "nt" else text))


def _windows_path(text: str) -> PureWindowsPath:
    """Undo `to_tab`. A drive starts the path anew, since a tab takes ``C:\\data`` for relative."""
    path = PureWindowsPath("/")
    for name in filter(None, text.split("/")):
        part = PureWindowsPath(f"{name}/")
        # What is written to `log:1` would go into a hidden stream of the file `log`.
        if ":" in str(part).removeprefix(part.drive if part.is_absolute() else ""):
            raise OSError(errno.EINVAL, "Windows allows no colon in a name")
        path /= part
    return path


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _real(path: Path) -> Path:
    """As `Path.resolve`, which before Python 3.13 raises for a link that leads to itself."""
    return Path(os.path.realpath(path))


def _under(path: Path, roots: Iterable[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)


def _stays_under(path: Path, roots: Iterable[Path]) -> bool:
    return _under(_real(path), map(_real, roots))

"""llama.cpp's programs: those on the PATH, or else conda-forge's, which micromamba installs."""

import shutil
import subprocess
from pathlib import Path

from filelock import FileLock
from paths import ROOT


def llama_cpp_folder():
    if found := shutil.which("llama-completion"):
        return Path(found).parent
    home = ROOT / ".venv/llama.cpp"
    with FileLock(home.with_name("llama.cpp.lock")):  # Two workers may both need it.
        if not home.exists():
            assert shutil.which("micromamba"), "put llama.cpp or micromamba on the PATH"
            install = ["micromamba", "create", "-y", "-p", home, "-c", "conda-forge"]
            subprocess.run([*install, "llama.cpp=*=cpu*"], check=True)
    return home / "bin"

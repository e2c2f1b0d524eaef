"""Finds a browser, and the flags that give it WebGPU without a window."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from webml.cli.errors import CommandError

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Playwright

_COMMANDS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "microsoft-edge",
    "microsoft-edge-stable",
)
# On these systems a browser is not on the PATH, and is installed for all users or for one.
_MAC_APPLICATIONS = ("Google Chrome", "Chromium", "Microsoft Edge")
_WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")
_WINDOWS_PROGRAMS = (
    "Google/Chrome/Application/chrome.exe",
    "Chromium/Application/chrome.exe",
    "Microsoft/Edge/Application/msedge.exe",
)
# The first flag admits the software adapter, for machines without a GPU.
_FLAGS = ("--enable-unsafe-webgpu",)
_HARDWARE_FLAGS = ("--enable-gpu", "--ignore-gpu-blocklist")
# On Windows, Chromium ignores a page's `powerPreference`, and takes a laptop's integrated GPU.
_DISCRETE_FLAGS = ("--force-high-performance-gpu",)
_VULKAN_FLAGS = ("--use-angle=vulkan", "--enable-features=Vulkan", "--disable-vulkan-surface")
# Left to clear workgroup memory itself, SwiftShader compiles a store for each word of it, which is
# most of a kernel's compile time. With this flag the browser clears it in a loop.
_SOFTWARE_FLAGS = ("--disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension",)


def launch_options() -> dict[str, Any]:
    """Return Playwright's launch options, from ``WEBML_BROWSER`` and ``WEBML_BROWSER_ARGS``."""
    flags = [*_FLAGS, *_gpu_flags(), *_users_flags()]
    options: dict[str, Any] = {"headless": True, "args": flags}
    if program := find_program():
        options["executable_path"] = program
    else:
        # Playwright's full Chromium: its default headless shell uses no GPU on some systems.
        options["channel"] = "chromium"
    return options


def launch(playwright: "Playwright", options: dict[str, Any]) -> "Browser":
    """Start the browser, or say what to install."""
    from playwright.sync_api import Error

    try:
        # Ctrl-C is passed on to Python in the tab, which may want to save its work first.
        return playwright.chromium.launch(**options, handle_sigint=False)
    except Error as error:
        if "executable_path" not in options:
            raise CommandError(
                "no browser found: install Chromium, Chrome or Edge, "
                "run `playwright install chromium`, or set WEBML_BROWSER"
            ) from None
        reason = error.message.partition("\n")[0]
        raise CommandError(
            f"{options['executable_path']} did not start ({reason}): "
            "set WEBML_BROWSER to a working Chromium, Chrome or Edge"
        ) from None


def find_program() -> str | None:
    """Return the browser that ``WEBML_BROWSER`` names, or else one that is installed."""
    if chosen := os.environ.get("WEBML_BROWSER"):
        if program := shutil.which(chosen):
            return program
        raise CommandError(f"WEBML_BROWSER names {chosen}, which is not a program: fix or unset it")
    return next(filter(None, map(shutil.which, [*_COMMANDS, *_usual_places()])), None)


def _usual_places() -> list[str]:
    if sys.platform == "darwin":
        folders = [Path("/Applications"), Path.home() / "Applications"]
        programs = [f"{name}.app/Contents/MacOS/{name}" for name in _MAC_APPLICATIONS]
    else:
        folders = [Path(os.environ[name]) for name in _WINDOWS_FOLDERS if name in os.environ]
        programs = list(_WINDOWS_PROGRAMS)
    return [str(folder / program) for program in programs for folder in folders]


def _users_flags() -> list[str]:
    text = os.environ.get("WEBML_BROWSER_ARGS", "")
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""  # Backslashes belong to paths there.
    try:
        return list(words)
    except ValueError as error:
        raise CommandError(f"WEBML_BROWSER_ARGS cannot be read ({error}): {text}") from None


def _gpu_flags() -> tuple[str, ...]:
    if sys.platform != "linux":
        return _HARDWARE_FLAGS + _DISCRETE_FLAGS
    has_gpu = Path("/dev/nvidiactl").exists() or any(Path("/dev/dri").glob("renderD*"))
    return _HARDWARE_FLAGS + _VULKAN_FLAGS if has_gpu else _SOFTWARE_FLAGS

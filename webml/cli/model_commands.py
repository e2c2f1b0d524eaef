"""What `train`, `sample`, `chat` and `runs` share."""

from __future__ import annotations

import argparse
import asyncio
import io
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from webml.cli.errors import CommandError

if TYPE_CHECKING:
    from webml.cli.tab import Tab

Result = TypeVar("Result")


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=("cpu", "webgpu"),
        help="default: webgpu, unless the desktop has only a software adapter or none",
    )
    parser.add_argument("--browser", action="store_true", help="run in headless Chromium")


def add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--temperature", type=float, default=0.8, metavar="T", help="0 is greedy; default: 0.8"
    )
    parser.add_argument("--top-k", type=int, metavar="K", help="choose among the K likeliest")
    parser.add_argument(
        "--top-p", type=float, metavar="P", help="choose among the likeliest that add up to P"
    )


async def choose_device(requested: str | None) -> str:
    """Start the GPU if it is wanted. Its absence is an error only if it was asked for."""
    import webml
    from webml.training import default_device

    if requested != "cpu":
        try:
            await webml.webgpu.init()
        except webml.webgpu.UnavailableError:
            if requested is not None:
                raise
            return "cpu"
    return requested or default_device()


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Report the failures that a user can act on without a traceback."""
    import webml
    from webml.training import NonFiniteLossError

    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, ValueError, NonFiniteLossError, webml.webgpu.GPUError) as error:
        raise CommandError(str(error)) from None
    except MemoryError as error:
        raise CommandError(
            f"out of memory ({error or 'no size given'}); use a smaller model, batch or text"
        ) from None


def execute(
    function: Callable[..., Coroutine[Any, Any, Result]],
    *arguments: Any,
    browser: bool = False,
    read: Iterable[Path] = (),
    write: Iterable[Path] = (),
    tab: Tab | None = None,
) -> Result:
    """Run a module-level coroutine function here, in `tab`, or in a new one that sees the paths."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A model can write any character.
    with one_line_errors():
        if browser or tab:
            from webml.cli.tab import run_in_browser

            call = tab.call if tab else partial(run_in_browser, read=read, write=write)
            result: Result = call(function, *arguments)
            return result
        # asyncio.run would turn Ctrl-C into a cancellation, which a blocking download never sees.
        loop = asyncio.new_event_loop()
        try:
            return loop.run_until_complete(function(*arguments))
        finally:
            loop.close()


def local_paths(model: str | None) -> list[Path]:
    """Return the path that a model's name stands for, if it is not the hub's."""
    return [Path(model)] if model is not None and Path(model).exists() else []


class TransferBars:
    """Shows one bar after another, for a `progress` argument."""

    def __init__(self) -> None:
        self._label: str | None = None
        self._bar: Any = None

    def __call__(self, label: str, done: int, total: int) -> None:
        from tqdm import tqdm

        if label != self._label:
            self.close()
            self._label = label
            self._bar = tqdm(
                desc=label, unit="B", unit_scale=True, delay=0.5, leave=False, disable=None
            )
        self._bar.total = total or None
        self._bar.update(done - self._bar.n)
        if done == total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._label = self._bar = None


def notify(message: str) -> None:
    print(f"webml: {message}", file=sys.stderr, flush=True)

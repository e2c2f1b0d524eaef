"""Each place where webml changes Python, Pyodide, wgpu or the browser, or uses their internals.

``js_bridge/patches.js`` has those that are written in JavaScript. Read both before moving to
another Pyodide or wgpu. Each patch says why it is there and when it can go; if the test that it
names passes without it, that time has come. Importing this module changes nothing, and since
``import webml`` does so, it must not load asyncio or wgpu.
"""

import _signal  # type: ignore[import-not-found]
import atexit
import builtins
import functools
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

fast_signal: Any = _signal
"""The ``signal`` module without its conversions to enums, which cost more than a whole replay.

This can go when ``signal.signal`` is as quick.
"""


def limit_stack_before_each_step(limit_stack: Callable[[], None]) -> None:
    """Call ``limitStack`` of patches.js before the event loop runs any callback.

    The limit belongs to a thread state, and Pyodide takes a new one whenever a task suspends.
    asyncio has no hook for the start of a step. This goes when ``limitStack`` does.
    """
    import asyncio

    run_step = _internal(asyncio.Handle, "_run", "to keep deep recursion from killing Python")

    def run_step_within_the_stack(self: asyncio.Handle) -> None:
        limit_stack()
        run_step(self)

    asyncio.Handle._run = run_step_within_the_stack  # type: ignore[method-assign]


def keep_exits_inside_python(loop: Any) -> None:
    """Let KeyboardInterrupt and SystemExit in a task reach only whoever awaits that task.

    Pyodide's loop would also throw them into JavaScript, where nothing catches them. This can go
    when the loop has a public way to set these two handlers.
    """
    for name in ("_keyboard_interrupt_handler", "_system_exit_handler"):
        _internal(loop, name, "to stop a program and keep its variables")
        setattr(loop, name, lambda *status: None)


def quick_waiter() -> Callable[[Any], Any]:
    """Return a ``run_sync`` for a JavaScript promise that takes no turn of the event loop.

    Pyodide's takes five, which cost more than the GPU's round trip. The future here calls back at
    once, and through C functions alone, so that a Ctrl-C reaches the code that waits. This can go
    when ``run_sync`` hands a promise straight to the browser.
    """
    import asyncio
    from functools import partial

    from pyodide.code import run_js
    from pyodide.ffi import create_once_callable, run_sync

    follow = run_js(
        "(promise, settle, wake) => void promise.catch(() => {}).then(settle).then(() => wake())"
    )

    class Settlement(asyncio.Future[Any]):
        promise: Any

        def add_done_callback(self, callback: Any, /, *, context: Any = None) -> None:
            steps = (self.set_result, partial(callback, self))
            follow(self.promise, *map(create_once_callable, steps))

    def wait(promise: Any) -> Any:
        settlement = Settlement()
        settlement.promise = promise
        result = run_sync(settlement)
        # A rejection comes as None, and is raised the slow way.
        return run_sync(promise) if result is None else result

    return wait


def replace_mmap(replacement: type) -> None:
    """Make ``mmap.mmap`` another class.

    Emscripten's loses what is written once the file is closed, as ``np.memmap`` does at once, and
    cannot map the desktop's files. This can go when it keeps its own descriptor, and needs only
    reads and writes of a file system (``test_memory_maps_read_and_write_as_on_the_desktop``).
    """
    import mmap

    vars(mmap)["mmap"] = replacement


def give_errors_a_stack() -> None:
    """Make a full disk raise in Python, and in Safari a failed download.

    Pyodide takes an error that has no ``stack`` for no exception, so awaiting it never returns.
    This can go when Pyodide accepts such errors
    (``test_an_error_without_a_stack_raises_in_python``).
    """
    import js

    if not js.Reflect.has(js.Error.prototype, "stack"):  # Firefox computes every stack there.
        js.Error.prototype.stack = ""


def accept_future(future: Any) -> None:
    """Do what a task does with a future that its coroutine yields, so that it can be awaited again.

    This is for stepping a coroutine by hand. It can go when every supported browser has JSPI,
    since Pyodide's ``run_sync`` can then run the whole coroutine.
    """
    _internal(future, "_asyncio_future_blocking", "to wait for a file or a download")
    future._asyncio_future_blocking = False


stepping = SimpleNamespace(depth=0)
"""How many coroutines are being stepped by hand.

Without JSPI those cannot await, but the GPU's relay can block for them. This goes when
``accept_future`` does (``test_reads_block_through_a_second_worker``).
"""


def run_exit_functions() -> None:
    """Call what ``atexit`` has registered.

    A tab is closed without shutting Python down. This can go when ``atexit`` has a public
    function for it, or Pyodide has one that shuts down.
    """
    _internal(atexit, "_run_exitfuncs", "to finish a script")()


def replace_hub_downloads(file_download: Any, download: Callable[..., str]) -> None:
    """Have ``hf_hub_download`` call ``download`` once it has checked its arguments.

    This can go when huggingface_hub lets a program bring its own cache
    (``test_downloads_resume_and_are_kept``).
    """
    for name in ("_hf_hub_download_to_cache_dir", "_hf_hub_download_to_local_dir"):
        _internal(file_download, name, "to keep the hub's files in the browser")
        setattr(file_download, name, download)


def divert_exit_functions(is_own: Callable[[str], bool]) -> list[Callable[[], object]]:
    """Return a list that gets, in the place of ``atexit``, what the files of a program register.

    A page runs many programs in one Python, whose libraries must not be shut down between them.
    This can go when ``atexit`` can list its functions.
    """
    register, unregister = atexit.register, atexit.unregister
    functions: list[Any] = []

    def register_own(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not is_own(sys._getframe(1).f_code.co_filename):
            return register(function, *arguments, **keywords)
        functions.append(functools.partial(function, *arguments, **keywords))
        return function

    def unregister_own(function: Any, /) -> None:
        functions[:] = [each for each in functions if each.func != function]
        unregister(function)

    vars(atexit).update(register=register_own, unregister=unregister_own)
    return functions


def nanoseconds_per_tick(queue: Any) -> float:
    """Return the unit of a wgpu queue's timestamps.

    WebGPU gives timestamps in nanoseconds, but wgpu-py gives the GPU's own ticks. This can go when
    it converts them, or has a public way to ask for their length.
    """
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(queue._internal))


def finish_freeing_buffers(device: Any) -> None:
    """Wait until a wgpu device has given back the memory of the buffers that were destroyed.

    It does that only when it is polled after their work has ended. This can go when wgpu-py has a
    public way to poll.
    """
    device._poll_wait()


def report_attribute_access(report: Callable[[object, str, FrameType], None]) -> Callable[[], None]:
    """Tell ``report`` the owner, name and caller of ``getattr`` and its kin, until the undo.

    ``webml.capture`` has to know which attributes a step reads, and a computed name is in no
    bytecode. This can go when ``sys.monitoring`` gives the arguments of a builtin.
    """
    originals = {
        name: vars(builtins)[name] for name in ("getattr", "hasattr", "setattr", "delattr")
    }
    original_vars = vars

    def reporting(original: Callable[..., Any]) -> Callable[..., Any]:
        def access(owner: object, name: str, /, *rest: object) -> Any:
            report(owner, name, sys._getframe(1))
            return original(owner, name, *rest)

        return access

    def reporting_vars(*owners: object) -> Any:
        if not owners:
            return sys._getframe(1).f_locals
        report(owners[0], "__dict__", sys._getframe(1))
        return original_vars(*owners)

    names = vars(builtins)
    names.update({name: reporting(each) for name, each in originals.items()}, vars=reporting_vars)
    return lambda: names.update(originals, vars=original_vars)


def redirect_source_lookups(redirect: Callable[[Any], Any]) -> None:
    """Make ``inspect`` look for the file and the source of ``redirect(value)``.

    It finds a class through ``__module__``, which the alias changes. This can go when a class can
    name its own file (``test_each_name_has_one_class_and_each_path_is_one_of_pytorchs``).
    """
    import inspect

    find_file, find_source = inspect.getfile, inspect.findsource
    vars(inspect).update(
        getfile=lambda object: find_file(redirect(object)),
        findsource=lambda object: find_source(redirect(object)),
    )


def _internal(owner: object, name: str, purpose: str) -> Any:
    """Return an attribute that a later version may drop, or say that this version has."""
    try:
        return getattr(owner, name)
    except AttributeError:
        runtime = f"Python {sys.version.split()[0]}"
        if pyodide := sys.modules.get("pyodide"):
            runtime = f"Pyodide {pyodide.__version__}"
        raise RuntimeError(
            f"{runtime} has no {getattr(owner, '__name__', type(owner).__name__)}.{name}, which "
            f"webml needs {purpose}: use the Pyodide that `webml build` ships, or upgrade webml"
        ) from None

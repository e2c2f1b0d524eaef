"""The desktop executor, on wgpu-py. It mirrors js_bridge/executor.js."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from webml._patches import finish_freeing_buffers, nanoseconds_per_tick
from webml.backends.webgpu.adapter import Adapter, Limits
from webml.backends.webgpu.errors import UnavailableError
from webml.backends.webgpu.interrupts import Uninterrupted
from webml.backends.webgpu.protocol import (
    EARLY_BYTES,
    EARLY_COPY,
    FAULT_BUFFER,
    FAULT_BYTES,
    Binding,
    Executor,
    Failure,
    Opcode,
    Reply,
    Ticket,
    commands,
)

_BINDING_TYPES = {
    Binding.UNIFORM: "uniform",
    Binding.READ: "read-only-storage",
    Binding.WRITE: "storage",
}
_BUFFER_USAGE = "STORAGE|UNIFORM|COPY_SRC|COPY_DST"
_STAGING_BYTES = 4096
# For one dispatch. All layers and heads of a model may share it, each with buffers of its own.
_MOST_BIND_GROUPS = 256
_MOST_QUERIES = 4096
_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x106B: "apple"}


def open_executor(default_limits: bool = False) -> Executor:
    """Open the best adapter."""
    import wgpu

    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError as error:
        raise UnavailableError(
            "no WebGPU adapter: install a Vulkan, Metal or Direct3D 12 driver "
            "(on Debian, mesa-vulkan-drivers), or use device='cpu'"
        ) from error
    return _NativeExecutor(adapter, default_limits)


async def open_executor_async(default_limits: bool) -> Executor:
    """As `open_executor`: on the desktop there is nothing to wait for."""
    return open_executor(default_limits)


def block(function: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run a coroutine that waits only for executors, which never suspend it on the desktop."""
    for _ in function().__await__():
        raise AssertionError("the desktop's GPU was awaited through an event loop")


def may_be_available() -> bool:
    """Answer after a failed attempt to open the device, which is final here."""
    return False


def _wgpu_name(limit: str) -> str:
    return re.sub("[A-Z]", lambda capital: "-" + capital[0].lower(), limit)


@dataclass
class _Dispatch:
    pipeline: Any
    layout: Any
    grid: Sequence[int]
    parameters: dict[str, Any]
    submits: bool
    bindings: list[Sequence[int]]
    bind_groups: dict[tuple[int, ...], Any] = field(default_factory=dict)


class _Mapping(Ticket):
    """A staging buffer that is being mapped."""

    def __init__(self, executor: _NativeExecutor, staging: Any, size: int) -> None:
        self._executor = executor
        self._staging = staging
        self._size = size
        self._failure = executor.failure
        self._promise = None if self._failure else staging.map_async("READ_NOSYNC")
        self._reply: Reply | None = None

    def wait(self) -> Reply:
        if self._reply is None:
            with Uninterrupted():  # Cut short, wgpu's wait would look like a lost device.
                self._reply = self._receive()
        return self._reply

    def _receive(self) -> Reply:
        if self._promise is None:
            return Reply(self._failure, memoryview(b""), [])
        try:
            self._promise.sync_wait()
        except RuntimeError as error:
            return Reply(Failure("lost", 0, str(error)), memoryview(b""), [])
        data = self._staging.read_mapped(0, self._size)
        self._staging.unmap()
        if self._staging.size == _STAGING_BYTES:
            self._executor.spare_staging.append(self._staging)
        return Reply(None, data, self._executor.take_times())


class _NativeExecutor(Executor):
    # wgpu ties a mapping to the running event loop, and complains if that closes first.
    can_leave_tickets = False

    def __init__(self, adapter: Any, default_limits: bool) -> None:
        best = Limits(*[adapter.limits[_wgpu_name(name)] for name in Limits._fields])
        limits = Limits() if default_limits else best
        features = set() if default_limits else adapter.features & {"timestamp-query"}
        self.device = adapter.request_device_sync(
            required_features=sorted(features),
            required_limits={_wgpu_name(name): value for name, value in limits._asdict().items()},
        )
        info = adapter.info
        self.adapter = Adapter(
            name=info["device"],
            vendor=_VENDORS.get(info["vendor_id"], info["vendor"].lower()),
            is_software=info["adapter_type"] == "CPU",
            features=frozenset(features),
            limits=limits,
            is_on_windows=sys.platform == "win32",
        )
        self.failure: Failure | None = None
        self.spare_staging: list[Any] = []
        self._early_copy: Any = None
        self._timings: list[Any] = []
        self._queries: Any = None
        self._pipelines: dict[int, tuple[Any, Any]] = {}
        self._programs: dict[int, list[_Dispatch]] = {}
        self._sizes = {FAULT_BUFFER: FAULT_BYTES}
        self._buffers: dict[int, Any] = {}
        self._encoder: Any = None
        self._pass: Any = None

    def take_times(self) -> list[float]:
        """Return the timestamps so far, in nanoseconds."""
        if not self._timings:
            return []
        queue = self.device.queue
        period = nanoseconds_per_tick(queue)
        timings, self._timings = self._timings, []
        return [tick * period for each in timings for tick in queue.read_buffer(each).cast("Q")]

    def close(self) -> None:
        # wgpu aborts the process on the use of a destroyed device, so it is only let go.
        self.failure = Failure("lost", 0, "it was destroyed")
        self._pipelines.clear()
        self._programs.clear()
        self._destroy(list(self._buffers))

    def send(self, serial: int, message: bytearray) -> Ticket | None:
        import wgpu

        staging, size, reads = None, 0, False
        for opcode, words, payload in commands(message):
            reads = opcode is Opcode.READ
            try:
                if opcode is Opcode.READ and not self.failure:
                    staging, size = self._copy_out(serial, *words)
                else:
                    self._execute(opcode, words, payload)
            except (wgpu.GPUError, MemoryError) as error:
                self._fail(serial, error)
        try:
            self._submit()
        except wgpu.GPUError as error:
            self._fail(serial, error)
        return _Mapping(self, staging, size) if reads else None

    def _fail(self, serial: int, error: Exception) -> None:
        self._encoder = self._pass = None
        text = str(error).strip()
        kind = "memory" if isinstance(error, MemoryError) else "error"
        self.failure = self.failure or Failure("lost" if " lost" in text else kind, serial, text)

    def _execute(self, opcode: Opcode, words: Sequence[int], payload: memoryview) -> None:
        if opcode is Opcode.RESUME:
            self._resume(after_failure=bool(words[0]))
        elif opcode is Opcode.ALLOCATE:
            self._allocate(words)
        elif opcode is Opcode.DESTROY:
            self._destroy(words)
        elif self.failure:
            return
        elif opcode is Opcode.RUN:
            self._run(words)
        elif opcode is Opcode.WRITE:
            # A write lands before all that is submitted later, so earlier work goes first.
            self._submit()
            self.device.queue.write_buffer(self._buffer(words[0]), words[1], payload)
        elif opcode is Opcode.PIPELINE:
            self._pipelines[words[0]] = self._compile(words[1:], bytes(payload).decode())
        elif opcode is Opcode.PROGRAM:
            self._programs[words[0]] = self._define(words[1:], payload)
        elif opcode is Opcode.DROP_PIPELINE:
            del self._pipelines[words[0]]
        elif opcode is Opcode.DROP_PROGRAM:
            del self._programs[words[0]]

    def _resume(self, after_failure: bool) -> None:
        if self.failure and self.failure.kind == "lost":
            return
        if after_failure:
            self._pipelines.clear()
            self._programs.clear()
            self._timings.clear()
            self._queries = None
            self.failure = None
        else:
            self._submit()
            self.device.queue.write_buffer(self._buffer(FAULT_BUFFER), 0, bytes(FAULT_BYTES))

    def _buffer(self, identifier: int) -> Any:
        if identifier not in self._buffers:
            self._buffers[identifier] = self._create(self._sizes[identifier], _BUFFER_USAGE)
        return self._buffers[identifier]

    def _create(self, size: int, usage: str) -> Any:
        import wgpu

        try:
            return self.device.create_buffer(size=size, usage=usage)
        except wgpu.GPUError as error:
            if isinstance(error, MemoryError) or "memory" in str(error).lower():
                raise MemoryError(f"could not allocate {size:,} bytes") from error
            raise

    def _allocate(self, words: Sequence[int]) -> None:
        end = 1 + 2 * words[0]
        self._sizes.update(zip(words[1:end:2], words[2:end:2], strict=True))
        if self.failure:
            return
        for identifier in words[1:end:2]:
            try:
                self._buffer(identifier)
            except MemoryError:
                self._give_up(words[end:])
                finish_freeing_buffers(self.device)
                self._buffer(identifier)

    def _give_up(self, identifiers: Sequence[int]) -> None:
        """Free buffers' memory. wgpu aborts if a submit uses one, so encoded work goes first."""
        self._submit()
        for identifier in identifiers:
            if identifier in self._buffers:
                self._buffers.pop(identifier).destroy()
        for program in self._programs.values():
            for dispatch in program:
                dispatch.bind_groups.clear()

    def _destroy(self, identifiers: Sequence[int]) -> None:
        self._give_up(identifiers)
        for identifier in identifiers:
            del self._sizes[identifier]

    def _compile(self, bindings: Sequence[int], source: str) -> tuple[Any, Any]:
        entries = [
            {"binding": index, "visibility": "COMPUTE", "buffer": {"type": _BINDING_TYPES[kind]}}
            for index, kind in enumerate(map(Binding, (Binding.UNIFORM, *bindings)))
        ]
        layout = self.device.create_bind_group_layout(entries=entries)
        pipeline = self.device.create_compute_pipeline(
            layout=self.device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={
                "module": self.device.create_shader_module(code=source),
                "entry_point": "main",
            },
        )
        return pipeline, layout

    def _define(self, words: Sequence[int], parameters: memoryview) -> list[_Dispatch]:
        uniform = self._create(len(parameters), "UNIFORM|COPY_DST")
        self.device.queue.write_buffer(uniform, 0, parameters)
        dispatches = []
        position = 0
        while position < len(words):
            pipeline, x, y, offset, size, submits, count = words[position : position + 7]
            first, position = position + 7, position + 7 + 3 * count
            dispatches.append(
                _Dispatch(
                    *self._pipelines[pipeline],
                    grid=(x, y),
                    parameters={"buffer": uniform, "offset": offset, "size": size},
                    submits=bool(submits),
                    bindings=[words[start : start + 3] for start in range(first, position, 3)],
                )
            )
        return dispatches

    def _bind_group(self, dispatch: _Dispatch, table: Sequence[int]) -> Any:
        key = tuple([table[binding[0]] for binding in dispatch.bindings])
        if key not in dispatch.bind_groups:
            if len(dispatch.bind_groups) >= _MOST_BIND_GROUPS:
                dispatch.bind_groups.clear()
            resources = [dispatch.parameters] + [
                {"buffer": self._buffer(table[register]), "offset": offset, "size": size}
                for register, offset, size in dispatch.bindings
            ]
            entries = [{"binding": i, "resource": resource} for i, resource in enumerate(resources)]
            group = self.device.create_bind_group(layout=dispatch.layout, entries=entries)
            dispatch.bind_groups[key] = group
        return dispatch.bind_groups[key]

    def _run(self, words: Sequence[int]) -> None:
        (program, is_timed, copy_after, copied), table = words[:4], words[4:]
        dispatches = self._programs[program]
        if len(self._buffers) < len(self._sizes):
            # Buffers that gave up their memory get it back first, so that no run stops halfway.
            for identifier in table:
                self._buffer(identifier)
        if is_timed:
            for start in range(0, len(dispatches), _MOST_QUERIES // 2):
                self._encode_timed(dispatches[start : start + _MOST_QUERIES // 2], table)
            return
        if copy_after:
            self._early_copy = self._early_copy or self._staging(EARLY_BYTES)
        for number, dispatch in enumerate(dispatches, 1):
            self._encode(dispatch, table)
            if number == copy_after:
                self._copy(self._early_copy, table[copied], 0, EARLY_BYTES)
                self._submit()

    def _encode(self, dispatch: _Dispatch, table: Sequence[int]) -> None:
        if self._pass is None:
            self._pass = self._outside_pass().begin_compute_pass()
        self._pass.set_pipeline(dispatch.pipeline)
        self._pass.set_bind_group(0, self._bind_group(dispatch, table))
        self._pass.dispatch_workgroups(*dispatch.grid)
        if dispatch.submits:
            self._submit()

    def _encode_timed(self, dispatches: Sequence[_Dispatch], table: Sequence[int]) -> None:
        """Timestamps belong to passes, so each dispatch gets its own."""
        queries = self._query_set()
        for index, dispatch in enumerate(dispatches):
            writes = {
                "query_set": queries,
                "beginning_of_pass_write_index": 2 * index,
                "end_of_pass_write_index": 2 * index + 1,
            }
            self._pass = self._outside_pass().begin_compute_pass(timestamp_writes=writes)
            self._encode(dispatch, table)
        count = 2 * len(dispatches)
        resolved = self._create(8 * count, "QUERY_RESOLVE|COPY_SRC")
        self._outside_pass().resolve_query_set(queries, 0, count, resolved, 0)
        self._timings.append(resolved)
        self._submit()

    def _query_set(self) -> Any:
        """One serves all runs, which resolve it in turn. Metal allows only 32 at once."""
        if self._queries is None:
            self._queries = self.device.create_query_set(type="timestamp", count=_MOST_QUERIES)
        return self._queries

    def _copy_out(self, serial: int, identifier: int, offset: int, size: int) -> tuple[Any, int]:
        if identifier == EARLY_COPY:
            staging, self._early_copy = self._early_copy, None
            return staging, FAULT_BYTES + size
        try:
            staging = self._staging(size)
        except MemoryError as error:
            self._submit()  # The work of this message is whole, and only the read is lost.
            self._fail(serial + 1, error)
            return None, 0
        self._copy(staging, identifier, offset, size)
        return staging, FAULT_BYTES + size

    def _staging(self, size: int) -> Any:
        if FAULT_BYTES + size <= _STAGING_BYTES and self.spare_staging:
            return self.spare_staging.pop()
        return self._create(max(FAULT_BYTES + size, _STAGING_BYTES), "MAP_READ|COPY_DST")

    def _copy(self, staging: Any, identifier: int, offset: int, size: int) -> None:
        encoder = self._outside_pass()
        encoder.copy_buffer_to_buffer(self._buffer(FAULT_BUFFER), 0, staging, 0, FAULT_BYTES)
        if size:
            encoder.copy_buffer_to_buffer(
                self._buffer(identifier), offset, staging, FAULT_BYTES, size
            )

    def _outside_pass(self) -> Any:
        if self._pass is not None:
            self._pass.end()
            self._pass = None
        if self._encoder is None:
            self._encoder = self.device.create_command_encoder()
        return self._encoder

    def _submit(self) -> None:
        if self._encoder is not None:
            encoder = self._outside_pass()
            self._encoder = None
            self.device.queue.submit([encoder.finish()])

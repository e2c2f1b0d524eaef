"""Lowers programs for any GPU on a machine that has none, and runs them as on another GPU."""

import contextlib
import dataclasses

import pytest
import subgroup_emulation
from tensor_core_emulation import emulate

from webml import _device, webgpu
from webml.backends.webgpu import backend
from webml.backends.webgpu.adapter import TENSOR_CORES, Adapter, Limits
from webml.backends.webgpu.protocol import FAULT_BYTES, Executor, Opcode, Reply, Ticket, commands
from webml.backends.webgpu.queue import WebGPUBackend
from webml.backends.webgpu.target import Target

GIB = 1 << 30
# The limits of Chromium's software adapter, which can therefore run these targets' kernels.
_ROOMY = Limits(GIB, GIB, 10, 32 << 10)


def _target(vendor, limits, features=(), is_software=False):
    return Target.of(Adapter(vendor, vendor, is_software, frozenset(features), limits))


TARGETS = {
    "software": _target("google", _ROOMY, is_software=True),
    "nvidia": _target("nvidia", _ROOMY),
    "apple": _target("apple", _ROOMY),
    "default limits": _target("intel", Limits()),
    "h100": _target("nvidia", Limits(4 * GIB, 2 * GIB, 16, 48 << 10), [TENSOR_CORES]),
}


async def reopen(device, default_limits):
    await webgpu.reset(default_limits=default_limits)


def tuned(target, **changes):
    return dataclasses.replace(target, tuning=target.tuning._replace(**changes))


class _Zeros(Ticket):
    def __init__(self, size):
        self.size = size

    def wait(self):
        return Reply(None, memoryview(bytearray(FAULT_BYTES + self.size)), [])


class _NoGPU(Executor):
    """Computes nothing, and answers each read with zeros."""

    def __init__(self, adapter):
        self.adapter = adapter

    def send(self, serial, message):
        sizes = [words[2] for opcode, words, _ in commands(message) if opcode is Opcode.READ]
        return _Zeros(*sizes) if sizes else None

    def nudge(self):
        return True  # As a browser does.

    def close(self):
        pass


@contextlib.contextmanager
def lowered_for(target):
    """Yield a list that receives each launch of the block's "webgpu" tensors. None is run."""
    launches = []
    absent = WebGPUBackend()
    absent._adopt(_NoGPU(target.adapter))
    absent.device.self_test.verdict = "not run"
    absent.retarget(target)
    run = absent.device.run

    def note_and_run(plan, *arguments):
        launches.extend(plan.launches)
        run(plan, *arguments)

    absent.device.run = note_and_run
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(_device._backends, "webgpu", absent)
        yield launches
        absent.flush()


@contextlib.contextmanager
def posing_as(target):
    """Run another GPU's kernels on this one. What this one lacks is emulated."""
    real, programs = backend.device.target, backend.device.programs
    compile_shader = programs._pipeline

    def compile_emulation(shader, message):
        if "subgroupMatrix" in shader.source and not real.adapter.has_tensor_cores:
            shader = shader._replace(source=emulate(shader.source))
        elif "subgroupShuffleXor" in shader.source:
            source = subgroup_emulation.emulate(shader.source, real.adapter.has_subgroups)
            shader = shader._replace(source=source)
        return compile_shader(shader, message)

    # lavapipe's limit on loops goes by its name.
    adapter = dataclasses.replace(target.adapter, name=real.adapter.name)
    backend.retarget(dataclasses.replace(target, adapter=adapter))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(programs, "_pipeline", compile_emulation)
            yield
    finally:
        backend.retarget(real)

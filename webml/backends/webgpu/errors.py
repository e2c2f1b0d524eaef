"""What can go wrong on the GPU."""


class GPUError(RuntimeError):
    """The GPU could not do its work. Results that depend on that work raise when they are used."""


class OutOfMemoryError(GPUError):
    """A tensor does not fit the GPU. The device stays usable."""


class DeviceLostError(GPUError):
    """The device and its tensors are gone. `await webml.webgpu.reset()` opens a new one."""


class UnavailableError(GPUError):
    """There is no WebGPU adapter, or no way to wait for it here."""

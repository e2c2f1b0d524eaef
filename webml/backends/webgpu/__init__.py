"""The WebGPU backend: queue, fuse, assign buffers, and send one message to an executor."""

from webml.backends.webgpu.queue import WebGPUBackend

backend = WebGPUBackend()

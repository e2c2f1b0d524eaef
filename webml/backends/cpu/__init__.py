"""The device "cpu": runs each instruction at once, with NumPy or, in a tab, with SIMD."""

from webml.backends.cpu.memory import CPUBackend

backend = CPUBackend()

__all__ = ["backend"]

"""Signal processing."""

from webml.signal import windows

__all__ = ["windows"]

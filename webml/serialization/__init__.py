"""Saving and loading tensors, without ever running code from a file."""

from webml._files.errors import FormatError
from webml.serialization.nested import load, load_async, save, save_async

__all__ = ["FormatError", "load", "load_async", "save", "save_async"]
